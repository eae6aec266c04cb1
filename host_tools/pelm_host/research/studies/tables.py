"""The studies' results as text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pelm_host.boards import format_size
from pelm_host.budget.thesis import ELEMENT_BYTES
from pelm_host.output import percent, plural, say, show, show_table, warn
from pelm_host.research.studies.scenarios import SCENARIOS

if TYPE_CHECKING:
    from pelm_host.research.datasets.arrays import Arrays
    from pelm_host.research.datasets.halves import Halves
    from pelm_host.research.studies.continual import Cost, Outcome
    from pelm_host.research.studies.split import Split

_SHOWN_BATCHES = 9
_HEADINGS = {"cpu_seconds": "CPU s", "beta_difference": "change in beta"}


def show_data(halves: "Halves", data: "Arrays") -> None:
    for failure in data.failed:
        say(f"skipped: {failure}")
    warn(halves.warnings)
    say(
        f"{plural(len(data.labels), 'class')}; {len(data.y):,} training and {len(data.test_y):,} test samples "
        f"of {plural(data.x.shape[1], 'value')}."
    )


def show_outcome(scenario: str, outcome: "Outcome") -> None:
    count = len(outcome.batch_samples)
    shown = sorted({round(i * (count - 1) / (_SHOWN_BATCHES - 1)) for i in range(_SHOWN_BATCHES)})
    show(f"{SCENARIOS[scenario]}: accuracy (%) on the whole test set after each batch")
    rows = [
        (
            name,
            *(f"{100 * trace.accuracy[i]:.1f}" for i in shown),
            f"{100 * trace.forgetting:.1f}",
            f"{sum(trace.cpu_seconds):.2f}",
            format_size(trace.storage_bytes[-1]),
        )
        for name, trace in outcome.methods.items()
    ]
    heading = ("method", *(i + 1 for i in shown), "forgetting", "CPU s", "storage")
    show_table([heading, *rows], "<" + ">" * len(heading))
    show()
    if outcome.with_cnn:
        _show_costs(outcome.with_cnn)


def _show_costs(costs: "dict[str, Cost]") -> None:
    show("With the CNN: its weights, and the time to run or train it")
    rows = [
        (
            name,
            f"{cost.cpu_seconds:,.1f}",
            f"{cost.wall_seconds:,.1f}",
            format_size(cost.storage_bytes),
            "" if cost.equation_elements is None else format_size(ELEMENT_BYTES * cost.equation_elements),
        )
        for name, cost in costs.items()
    ]
    show_table([("method", "CPU s", "wall s", "storage", "Eq. 3.2 in float32"), *rows], "<>>>>")
    show()


def show_published_ar1(ar1: dict[str, Any]) -> None:
    show("`--methods ar1` runs AR1. The thesis's figures for it, on CORe50's new classes with CaffeNet:")
    show(f"  accuracy  {ar1['first_batch_accuracy']:.0%} after the first batch, and at the end {ar1['final_accuracy']}")
    show(f"  storage   {ar1['storage_elements']:,} values with the CNN, against {ar1['p_elm_storage_elements']:,}")


def show_rows(title: str, rows: Sequence[dict[str, Any]]) -> None:
    show(title)
    heading = [_HEADINGS.get(key, key.replace("_", " ")) for key in rows[0]]
    align = "".join("<" if isinstance(value, str) else ">" for value in rows[0].values())
    show_table([heading, *([_cell(key, value) for key, value in row.items()] for row in rows)], align)
    show()


def _cell(key: str, value: Any) -> str:
    if key.endswith("accuracy"):
        return f"{value:.2%}"
    if isinstance(value, float):
        return f"{value:.2f}" if key == "cpu_seconds" else f"{value:.1e}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def show_split(split: "Split") -> None:
    show(f"{split.hidden:,} ReLU units in {plural(split.parts, 'part')}")
    rows = [
        ("", "test accuracy", "seconds", "H held by each"),
        ("split", percent(split.test_accuracy), f"{split.seconds:.2f}", format_size(split.hidden_bytes_each)),
        (
            "one process",
            percent(split.single_test_accuracy),
            f"{split.single_seconds:.2f}",
            format_size(split.single_hidden_bytes),
        ),
    ]
    show_table(rows, "<>>>")
    show(f"The two output layers differ by {split.beta_difference:.1e} of their size.")
