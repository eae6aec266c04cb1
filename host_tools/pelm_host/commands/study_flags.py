"""The arguments and flags that the studies share."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pelm_host.commands.reading import DataFlags

if TYPE_CHECKING:
    from pelm_host.research.datasets.halves import Halves

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="Class folders, a CSV or an .npz; a folder with train and test of those; or a folder of MNIST's IDX "
        "files, CIFAR's binary files or CORe50.",
    ),
]
Test = Annotated[
    str | None, Option(metavar="DATA", help="The test set. Default: DATA's own, or else a quarter of each class.")
]
Limit = Annotated[int | None, Option(min=2, metavar="N", help="Draw at most N training and N test samples.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Also draw the results, as .png, .svg or .pdf.")]
Seed = Annotated[int, Option(min=0, max=2**31, metavar="N", help="Seeds the random weights.")]


def halves_of(
    data: str, test: str | None, reading: DataFlags, min_per_class: int, limit: int | None, crop: str | None = None
) -> "Halves":
    from pelm_host.research.datasets.halves import find_halves

    tests = None if test is None else reading.source(test)
    return find_halves(reading.source(data), tests, crop=crop, min_per_class=min_per_class, limit=limit)


def names_in(flag: str, text: str, choices: Collection[str], others: Collection[str] = ()) -> list[str]:
    """`all` stands for the `choices`. The `others` must be named."""
    words = [word.strip().lower() for word in text.split(",")]
    names = list(dict.fromkeys(name for word in words for name in (choices if word == "all" else [word])))
    for name in names:
        if name not in (*choices, *others):
            raise typer.BadParameter(f"{name!r} is not one of {', '.join([*choices, *others])}.", param_hint=flag)
    return names


def numbers_in(flag: str, text: str, most: int, separator: str = ",") -> list[int]:
    parts = [part.strip() for part in text.split(separator)]
    if not all(re.fullmatch(r"[0-9]{1,12}", part) and 0 < int(part) <= most for part in parts):
        raise typer.BadParameter(f"{text!r} is not a list of numbers from 1 to {most}.", param_hint=flag)
    return [int(part) for part in parts]


def title_of(data: str) -> str:
    return Path(data).resolve().name
