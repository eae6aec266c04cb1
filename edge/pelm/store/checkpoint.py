"""M, P and n in a sealed file."""

from pathlib import Path

import numpy as np

from pelm.errors import StoreDamagedError
from pelm.head import packed
from pelm.head.recipe import Recipe
from pelm.head.sums import ClassSums, Sums
from pelm.store import disk, sealed
from pelm.store.sealed import Sealed, Section


def write(folder: Path, sums: Sums, recipe: Recipe) -> tuple[str, str]:
    """Returns the new file's name and SHA-256."""
    numbers = sorted(sums.classes.n)
    p, n = sums.classes.stack(numbers)
    # No entry of M exceeds its diagonal, and no entry of P exceeds 127 n.
    largest = max(sums.m[packed.diagonal_index(sums.width)].max(), 127 * n.max(initial=0))
    dtype = "<f4" if not recipe.exact else "<i4" if largest < 2**31 else "<i8"
    sections = {
        "classes": Section.of(np.array(numbers), "<i8"),
        "n": Section.of(n, "<i8"),
        "p": Section.of(p, dtype if recipe.exact else "<f8"),
        "m": Section(dtype, sums.m.shape, packed.columns(sums.m, sums.width)),
    }
    name, writer = f"checkpoint-{disk.token()}.bin", sealed.Writer("checkpoint", {}, sections)
    disk.write_new(folder / name, writer)
    return name, writer.sha256


def read(path: Path, sha256: str | None, width: int) -> Sealed:
    try:
        file = sealed.read(path, "checkpoint")
    except FileNotFoundError as error:
        raise StoreDamagedError(f"its checkpoint {path.name} is missing") from error
    shapes = {name: array.shape for name, array in file.arrays.items()}
    count = shapes.get("classes", ())[:1]
    expected = {"classes": count, "n": count, "p": (*count, width), "m": (packed.size(width),)}
    if file.sha256 != sha256 or shapes != expected or not count:
        raise StoreDamagedError(f"{path.name} is not the checkpoint that the database names")
    return file


def add_classes(file: Sealed, classes: ClassSums) -> None:
    for number, count, column in zip(file.arrays["classes"], file.arrays["n"], file.arrays["p"], strict=True):
        classes.add_column(int(number), column[: classes.width], int(count))


def to_sums(file: Sealed | None, width: int) -> Sums:
    sums = Sums(width)
    if file is not None:
        add_classes(file, sums.classes)
        for j, column in enumerate(packed.columns(sums.m, width)):
            column[:] = file.arrays["m"][packed.size(j) : packed.size(j + 1)]
    return sums
