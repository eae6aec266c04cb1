"""`study continual`."""

from dataclasses import asdict, dataclass
from enum import Enum
from typing import Annotated

from typer import Option

from pelm.head.recipe import DEFAULT_HIDDEN
from pelm.limits import MAX_WIDTH
from pelm_host.commands import options
from pelm_host.commands.learn import MinPerClass
from pelm_host.commands.reading import DataFlags
from pelm_host.commands.study_flags import Data, Limit, Plot, Test, halves_of, names_in, title_of
from pelm_host.output import progress_bar, say, show_json
from pelm_host.research.studies.training import CNN_METHODS, Training


class Device(str, Enum):
    cpu = "cpu"
    cuda = "cuda"


@dataclass(frozen=True)
class TrainingFlags:
    """For the methods that train the CNN."""

    epochs: Annotated[int, Option(min=1, metavar="N", help="The CNN's passes over each batch.")] = Training.epochs
    rate: Annotated[float, Option(metavar="X", help="The CNN's learning rate. 0 freezes it.")] = Training.rate
    later_rate: Annotated[float, Option(metavar="X", help="AR1's rate after the first batch.")] = Training.later_rate
    head_rate: Annotated[float, Option(metavar="X", help="The rate of its output layer.")] = Training.head_rate
    importance: Annotated[float, Option(metavar="C", help="AR1's weight on a batch's importance.")] = (
        Training.importance
    )
    device: Annotated[Device, Option(help="Where the CNN trains.")] = Device.cpu
    bfloat16: Annotated[bool, Option("--bfloat16", help="Faster, where the processor has it.")] = False

    def training(self) -> Training:
        return Training(**{**vars(self), "device": self.device.value})


def continual(
    data: Data,
    flags: TrainingFlags,
    reading: DataFlags,
    test: Test = None,
    scenario: Annotated[
        str, Option(metavar="LIST", help="ni (new instances), nc (new classes), nic (both, mixed), or all.")
    ] = "all",
    methods: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="Default: p-elm, p-elm-ridge, backprop-output, backprop-hidden, slda, cwr, naive, cumulative. "
            "Also imprinting, nearest, or all of these. ar1, naive-cnn and cumulative-cnn train the CNN, with torch.",
        ),
    ] = None,
    backbone: Annotated[
        str | None,
        Option(metavar="NAME|FILE|none", help="Default: the store's default for picture files, and none for arrays."),
    ] = None,
    size: Annotated[
        int | None, Option(min=16, metavar="N", help="The backbone's input in pixels, for every method.")
    ] = None,
    hidden: Annotated[int, Option(min=0, max=MAX_WIDTH, metavar="N", help="P-ELM's random units.")] = DEFAULT_HIDDEN,
    batches: Annotated[
        int | None, Option(min=1, max=10_000, metavar="N", help="Default: 8 for ni, 9 for nc, 20 for nic.")
    ] = None,
    run: Annotated[int, Option(min=0, metavar="N", help="Seeds the order. For CORe50, its official run, 0 to 9.")] = 0,
    elm_share: Annotated[
        int, Option(min=1, max=100, metavar="PERCENT", help="Of each batch, for the ELM in the backprop variants.")
    ] = 50,
    min_per_class: MinPerClass = 1,
    limit: Limit = None,
    crop: options.Crop = None,
    plot: Plot = None,
    as_json: options.Json = False,
) -> None:
    """Compare continual learners on the same backbone.

    For each: accuracy after each batch, forgetting, time and storage.
    """
    from pelm_host.plots import check_plot
    from pelm_host.research.studies import continual as study
    from pelm_host.research.studies import continual_plot, same_cnn, tables
    from pelm_host.research.studies.methods import DEFAULT_METHODS, METHODS, Setting
    from pelm_host.research.studies.scenarios import SCENARIOS

    scenarios = names_in("--scenario", scenario, SCENARIOS)
    names = DEFAULT_METHODS if methods is None else names_in("--methods", methods, METHODS, CNN_METHODS)
    training, trainable = flags.training(), any(name in CNN_METHODS for name in names)
    if trainable:
        same_cnn.check_trainable(backbone, training)
    if plot is not None:
        check_plot(plot)
    halves = halves_of(data, test, reading, min_per_class, limit, crop)
    study.check_order(halves.layout, batches, run)
    with progress_bar("Embedding") as progress:
        material = study.material(halves, backbone, size, trainable, progress)
    arrays = material.vectors
    tables.show_data(halves, arrays)
    setting = Setting(arrays.x.shape[1], len(arrays.labels), hidden, elm_share / 100)
    outcomes = {}
    for name in scenarios:
        with progress_bar(SCENARIOS[name]) as progress:
            order = study.plan(name, arrays, halves.layout, batches, run)
            outcomes[name] = study.compare(material, order, names, setting, training, progress)
        if not as_json:
            tables.show_outcome(name, outcomes[name])
    if as_json:
        results = {name: asdict(outcome) for name, outcome in outcomes.items()}
        show_json(
            arrays.summary(),
            backbone=material.backbone,
            run=run,
            scenarios=results,
            ar1=study.PUBLISHED_AR1,
            training=asdict(training) if trainable else None,
        )
    elif "ar1" not in names:
        tables.show_published_ar1(study.PUBLISHED_AR1)
    if plot is not None:
        continual_plot.draw(outcomes, title_of(data), plot)
        say(f"Wrote {plot}.")
