"""The studies' results, as tables and as plots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pelm_host.boards import format_size
from pelm_host.budget.thesis import ELEMENT_BYTES
from pelm_host.output import percent, plural, say, show, show_table, warn
from pelm_host.plots import COLOURS, figure, log_axis
from pelm_host.research.continual import Cost, Outcome
from pelm_host.research.data import Arrays, Halves
from pelm_host.research.scenarios import SCENARIOS
from pelm_host.research.split import SplitResult

_SHOWN_BATCHES = 9
_HEADINGS = {"cpu_seconds": "CPU s", "beta_difference": "change in beta"}


@dataclass(frozen=True)
class ResultTable:
    title: str
    rows: list[dict[str, Any]]


def show_data(halves: Halves, data: Arrays) -> None:
    for failure in data.failed:
        say(f"skipped: {failure}")
    warn(halves.warnings)
    say(
        f"{plural(len(data.labels), 'class')}; {len(data.y):,} training and {len(data.test_y):,} test samples "
        f"of {plural(data.x.shape[1], 'value')}."
    )


def show_outcome(scenario: str, outcome: Outcome) -> None:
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


def _show_costs(costs: dict[str, Cost]) -> None:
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


def show_split(split: SplitResult) -> None:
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


def plot_continual(outcomes: Mapping[str, Outcome], title: str, path: Path) -> None:
    from matplotlib.ticker import MaxNLocator

    with figure(path, (max(3.4 * len(outcomes), 4.6) + 2, 4.2)) as drawing:
        panels: Any = drawing.subplots(1, len(outcomes), sharey=True, squeeze=False)
        for axes, (scenario, outcome) in zip(panels[0], outcomes.items(), strict=True):
            for number, (name, trace) in enumerate(outcome.methods.items()):
                axes.plot(
                    range(1, len(trace.accuracy) + 1),
                    100 * np.array(trace.accuracy),
                    label=name,
                    marker=".",
                    color=COLOURS[number % len(COLOURS)],
                    linestyle="--" if number >= len(COLOURS) else "-",
                    linewidth=2.5 if name == "p-elm" else 1.3,
                )
            axes.set(title=SCENARIOS[scenario], xlabel="Batches learned")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        panels[0, 0].set_ylabel("Accuracy on the whole test set (%)")
        panels[0, 0].set_ylim(bottom=0)
        drawing.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right center")
        drawing.suptitle(title)


_LABELS = {
    "hidden": "Hidden units",
    "filters": "Filters in the two layers",
    "batch_size": "Batch size",
    "classes": "Classes learned",
    "cpu_seconds": "CPU seconds to train",
    "test_accuracy": "Accuracy (%)",
}


@dataclass(frozen=True)
class _Panel:
    title: str
    x: str
    y: str
    series: str | None = None
    log: str = ""


_PANELS = {
    "width": (
        _Panel("Width", "hidden", "test_accuracy", "activation"),
        _Panel("Width", "hidden", "cpu_seconds", "activation"),
    ),
    "filters": (
        _Panel("Random filters", "filters", "test_accuracy"),
        _Panel("Random filters", "filters", "cpu_seconds"),
    ),
    "batch-size": (_Panel("P-ELM* in batches", "batch_size", "test_accuracy", log="x"),),
    "sequential": (_Panel("Sequential methods", "batch_size", "cpu_seconds", "method", log="xy"),),
    "one-class": (_Panel("One class at a time", "classes", "test_accuracy", "method"),),
    "backprop": (_Panel("ELM against backprop", "cpu_seconds", "test_accuracy", "method"),),
}


def plot_thesis(tables: dict[str, ResultTable], title: str, path: Path) -> None:
    panels = [(panel, table) for name, table in tables.items() for panel in _PANELS[name]]
    rows = -(-len(panels) // 4)
    columns = -(-len(panels) // rows)
    with figure(path, (max(3.2 * columns, 5), 3 * rows + 0.4)) as drawing:
        for number, (panel, table) in enumerate(panels, 1):
            _draw_panel(drawing.add_subplot(rows, columns, number), panel, table)
        drawing.suptitle(title)


def _draw_panel(axes: Any, panel: _Panel, table: ResultTable) -> None:
    is_accuracy = panel.y == "test_accuracy"
    for name in dict.fromkeys(row.get(panel.series or "") for row in table.rows):
        rows = [row for row in table.rows if row.get(panel.series or "") == name]
        x, scale = [row[panel.x] for row in rows], 100 if is_accuracy else 1
        has_train = is_accuracy and "train_accuracy" in rows[0]
        label = ", ".join(filter(None, [name, "test" if has_train else None]))
        (line,) = axes.plot(x, [scale * row[panel.y] for row in rows], "*" if len(rows) == 1 else ".-", label=label)
        line.set_markersize(11 if len(rows) == 1 else 6)
        if has_train:
            train = [100 * row["train_accuracy"] for row in rows]
            axes.plot(x, train, ".:", color=line.get_color(), label=label.replace("test", "train"))
    axes.set(title=panel.title, xlabel=_LABELS[panel.x], ylabel=_LABELS[panel.y])
    for which in panel.log:
        log_axis(axes, which)
    if not is_accuracy and "y" not in panel.log:
        axes.set_ylim(bottom=0)
    if panel.x == "cpu_seconds":
        axes.set_xlim(left=0)
    if panel.x == "filters":
        axes.tick_params("x", labelsize=8)
    if panel.series or is_accuracy:
        axes.legend()
