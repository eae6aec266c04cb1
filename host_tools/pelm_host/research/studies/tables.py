"""The studies' results as text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pelm_host.boards import format_size
from pelm_host.output import percent, plural, say, show, show_table, warn
from pelm_host.research.studies.scenarios import SCENARIOS

if TYPE_CHECKING:
    from pelm_host.cluster.split import Split
    from pelm_host.research.datasets.halves import Arrays, Halves
    from pelm_host.research.studies.continual import Outcome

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


def show_ar1(ar1: dict[str, Any]) -> None:
    show("AR1 trains the CNN, so it is not run. The thesis's figures, for CORe50's new classes with CaffeNet:")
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
