"""`init`, whose flags `budget` and `size` share."""

from typing import Annotated

import typer
from typer import Option

from pelm.head.recipe import DEFAULT_HIDDEN
from pelm.limits import DEFAULT_KEEP
from pelm_export import DEFAULT_BACKBONE
from pelm_host.commands import options
from pelm_host.commands.setup_flags import Activation as Activation
from pelm_host.commands.setup_flags import BackboneFlag as BackboneFlag
from pelm_host.commands.setup_flags import Dtype as Dtype
from pelm_host.commands.setup_flags import Fit as Fit
from pelm_host.commands.setup_flags import Readout as Readout
from pelm_host.commands.setup_flags import Weights as Weights
from pelm_host.output import say, show, show_json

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


def init(
    store: options.Store,
    backbone: BackboneFlag = DEFAULT_BACKBONE,
    dim: DimFlag = None,
    hidden: HiddenFlag = DEFAULT_HIDDEN,
    dtype: DtypeFlag = None,
    readout: ReadoutFlag = Readout.cosine,
    seed: SeedFlag = 0,
    keep: KeepFlag = str(DEFAULT_KEEP),
    fit: FitFlag = Fit.crop,
    depth: DepthFlag = 1,
    activation: ActivationFlag = Activation.relu,
    weights: WeightsFlag = Weights.sign,
    direct_link: DirectLinkFlag = True,
    raw: RawFlag = False,
    divide_by: DivideByFlag = 1.0,
    c: CFlag = None,
    as_json: options.Json = False,
) -> None:
    """Make a new, empty store."""
    from pelm import Learner
    from pelm.store.folder import check_vacant
    from pelm_export import backbone_file

    check_vacant(store)
    if backbone == DEFAULT_BACKBONE and not as_json:
        say(f"Preparing {backbone}; the first time, that downloads 47 MB.")
    with Learner.create(
        store, None if backbone == "none" else backbone_file(backbone), dim=dim, hidden=hidden,
        dtype=dtype.value if dtype else None, readout=readout.value, seed=seed, keep=keep, fit=fit.value,
        depth=depth, activation=activation.value, weights=weights.value, direct_link=direct_link, raw=raw,
        divide_by=divide_by, c=c,
    ) as learner:  # fmt: skip
        info = learner.info()
    if as_json:
        show_json(info)
    else:
        source = info.backbone or f"vectors of {info.dim:,} values"
        show(f"Made {store}: {source}, with a head {info.width:,} wide in {info.dtype}.")


def register(app: typer.Typer) -> None:
    app.command()(init)
