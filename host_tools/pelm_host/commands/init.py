"""`init`, and its flags, which `budget`, `size` and `rebuild` share."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import typer
from typer import BadParameter, Option

import pelm_export
from pelm import InputError, Setup
from pelm.head.recipe import ACTIVATIONS, DTYPES, READOUTS, WEIGHTS
from pelm.head.scale import Scale
from pelm.inputs.pictures.framing import FITS
from pelm.settings import TASKS
from pelm_export import DEFAULT_BACKBONE, PRESETS
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.input_flags import TableFlags
from pelm_host.output import say, show, show_json, warn

Dtype = Literal["int8", "float32"]
"""A backbone's precision."""


def _one_of(choices: Collection[str], help: str) -> Any:
    def parse(text: str) -> str:
        if text not in choices:
            raise BadParameter(f"{text!r} is not one of {', '.join(choices)}.")
        return text

    return Option(parser=parse, metavar="|".join(choices), help=help)


BackboneFlag = Annotated[
    str,
    Option(
        metavar="NAME|FILE|none",
        help="A hub name, a folder of its weights, a file from `export backbone`, `random-cnn`, or `none` (vectors).",
    ),
]


@dataclass(frozen=True)
class SetupFlags:
    task: Annotated[str, _one_of(TASKS, "Name each picture, inspect parts for defects, or find and count.")] = (
        Setup.task
    )
    preset: Annotated[str | None, _one_of(PRESETS, "A backbone and a head to suit it. Other flags override it.")] = None
    backbone: BackboneFlag = DEFAULT_BACKBONE
    dim: Annotated[int | None, Option(metavar="D", help="Values in each vector, with --backbone none.")] = None
    hidden: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Random units in each hidden layer; 0 for none. Default: 1,024, or fewer behind a wide backbone.",
        ),
    ] = None
    dtype: Annotated[str | None, _one_of(DTYPES, "The arithmetic. Default: int8, unless flags rule it out.")] = None
    readout: Annotated[str, _one_of(READOUTS, "cosine suits small classes; ridge is the thesis's.")] = Setup.readout
    seed: Annotated[int, Option(metavar="N", help="Seeds the hidden layer. Stores merge only if it is the same.")] = (
        Setup.seed
    )
    keep: Annotated[
        str,
        Option(
            metavar="N|all",
            help="Embeddings kept after a checkpoint, for exact corrections, merges and repairs. 0 gives a store of "
            "constant size, but drops sample ids too, so a picture taught again later counts twice.",
        ),
    ] = str(Setup.keep)
    keep_pictures: Annotated[
        bool, Option(help="Keep a small copy of each picture, to look at and to `rebuild` from.")
    ] = False
    picture_room: Annotated[
        str | None, Option(metavar="SIZE", help="Keep pictures, in at most this much room, such as 200M.")
    ] = None
    fit: Annotated[str, _one_of(FITS, "The backbone sees all of a picture, its centre, or all of it on grey.")] = (
        "whole"
    )
    depth: Annotated[int, Option(metavar="N", help="Hidden layers.")] = Setup.depth
    activation: Annotated[str, _one_of(ACTIVATIONS, "The hidden units' activation.")] = Setup.activation
    weights: Annotated[str, _one_of(WEIGHTS, "Hidden weights: ±1, or U(-1, 1) as in the thesis.")] = Setup.weights
    direct_link: Annotated[bool, Option(help="Whether the readout sees the input beside the hidden units.")] = True
    raw: Annotated[bool, Option("--raw", help="Take vectors as they are, not just their direction.")] = False
    divide_by: Annotated[float, Option(metavar="X", help="With --raw, divide inputs by this, such as 255.")] = 1.0
    scale_from: Annotated[
        str | None,
        Option(metavar="DATA", help="Take vectors, and standardise each feature for good as it varies in DATA."),
    ] = None
    c: Annotated[
        float | None, Option("--c", "-C", metavar="C", help="Regularise by 1/C. Default: follow the data.")
    ] = None
    given: frozenset[str] = frozenset()

    def setup(self, base: Setup | None = None, reading: TableFlags | None = None) -> Setup:
        """Return `base`, or else the defaults, changed by the preset and then by the flags that the user typed.

        Its backbone is still a name. `reading` says how to read the DATA of --scale-from.
        """
        from pelm_host.boards import parse_size

        base = base or Setup(backbone=DEFAULT_BACKBONE)
        if self.preset is not None:
            task = self.task if "task" in self.given else base.task
            base = replace(base, task=task).with_preset(pelm_export.preset(self.preset))
        typed: dict[str, Any] = {name: getattr(self, name) for name in self.given - {"preset", "scale_from"}}
        if typed.get("backbone") == "none":
            typed["backbone"] = None
        if self.picture_room is not None:
            typed["picture_room"] = parse_size(self.picture_room, "--picture-room")
            typed.setdefault("keep_pictures", True)
        if self.scale_from is not None:
            typed |= self._scaled_as(self.scale_from, reading)
        return replace(base, **typed)

    def _scaled_as(self, data: str, reading: TableFlags | None) -> dict[str, Any]:
        from pelm.inputs.sources import read_vectors

        if self.preset is not None or ("backbone" in self.given and self.backbone != "none"):
            raise BadParameter("--scale-from is for a store of vectors; leave out --backbone and --preset.")
        vectors = read_vectors(data if reading is None else reading.source(data))
        warn(vectors.warnings)
        scale = Scale.fit(vectors.x, vectors.features)
        if self.dim not in (None, scale.dim):
            raise InputError(f"Each row of {data} has {scale.dim:,} values, not {self.dim:,}; leave out --dim.")
        return {"backbone": None, "dim": scale.dim, "scale": scale}


def with_backbone_file(setup: Setup, quiet: bool) -> Setup:
    """Put a file in place of the backbone's name. That may download and convert its weights."""
    if setup.backbone is None:
        return setup
    if not quiet and not os.path.exists(setup.backbone) and setup.backbone != "random-cnn":
        size = "22 MB" if setup.backbone == DEFAULT_BACKBONE else "its weights"
        say(f"Preparing {setup.backbone}; the first time, that downloads {size}.")
    return replace(setup, backbone=pelm_export.backbone_file(setup.backbone, setup.task))


@expanded
def init(store: options.Store, flags: SetupFlags, reading: TableFlags, as_json: options.Json = False) -> None:
    """Make a new, empty store."""
    from pelm import Learner

    Learner.check_vacant(store)
    setup = with_backbone_file(flags.setup(reading=reading), quiet=as_json)
    with Learner.create(store, setup=setup) as learner:
        info = learner.info()
    if as_json:
        show_json(info)
    else:
        source = info.backbone or f"vectors of {info.dim:,} values"
        show(f"Made {store} to {info.task}: {source}, with a head {info.width:,} wide in {info.dtype}.")


def register(app: typer.Typer) -> None:
    app.command()(init)
