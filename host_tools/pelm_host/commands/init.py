"""`init`, whose flags `budget` and `size` share."""

from typing import Annotated

import typer
from typer import Option

from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.reading import TableFlags
from pelm_host.commands.setup_flags import Activation as Activation
from pelm_host.commands.setup_flags import BackboneFlag as BackboneFlag
from pelm_host.commands.setup_flags import Dtype as Dtype
from pelm_host.commands.setup_flags import Fit as Fit
from pelm_host.commands.setup_flags import Readout as Readout
from pelm_host.commands.setup_flags import SetupFlags, with_backbone_file
from pelm_host.commands.setup_flags import Weights as Weights
from pelm_host.output import show, show_json

DimFlag = Annotated[int | None, Option(metavar="D", help="Values in each vector, with --backbone none.")]
HiddenFlag = Annotated[int, Option(metavar="N", help="Random units in each hidden layer; 0 for none.")]
DtypeFlag = Annotated[
    Dtype | None,
    Option(help="The head's arithmetic. Default: int8, which is exact, unless other flags rule it out."),
]
ReadoutFlag = Annotated[Readout, Option(help="cosine suits classes of few pictures; ridge is the thesis's.")]
SeedFlag = Annotated[int, Option(metavar="N", help="Seeds the hidden layer. Stores merge only if it is the same.")]
KeepFlag = Annotated[
    str,
    Option(
        metavar="N|all",
        help="Embeddings kept after a checkpoint, for exact undo, forget, merge and repair. 0 gives a store of "
        "constant size, but drops sample ids too, so a picture taught again later counts twice.",
    ),
]
FitFlag = Annotated[Fit, Option(help="Show the backbone the centre of each picture, or all of it on grey.")]
DepthFlag = Annotated[int, Option(metavar="N", help="Hidden layers.")]
ActivationFlag = Annotated[Activation, Option(help="The hidden units' activation.")]
WeightsFlag = Annotated[Weights, Option(help="Hidden weights: ±1, or U(-1, 1) with biases as in the thesis.")]
DirectLinkFlag = Annotated[bool, Option(help="Whether the readout sees the input beside the hidden units.")]
RawFlag = Annotated[bool, Option("--raw", help="Take vectors as they are, not just their direction.")]
DivideByFlag = Annotated[float, Option(metavar="X", help="With --raw, divide inputs by this, such as 255.")]
CFlag = Annotated[float | None, Option("--c", "-C", metavar="C", help="Regularise by 1/C. Default: follow the data.")]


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
        show(f"Made {store}: {source}, with a head {info.width:,} wide in {info.dtype}.")


def register(app: typer.Typer) -> None:
    app.command()(init)
