"""The thesis's tables as one figure."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pelm_host.plots import figure, log_axis
from pelm_host.research.studies.thesis import Table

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


def draw(tables: dict[str, Table], title: str, path: Path) -> None:
    panels = [(panel, table) for name, table in tables.items() for panel in _PANELS[name]]
    rows = -(-len(panels) // 4)
    columns = -(-len(panels) // rows)
    with figure(path, (max(3.2 * columns, 5), 3 * rows + 0.4)) as drawing:
        for number, (panel, table) in enumerate(panels, 1):
            _draw_panel(drawing.add_subplot(rows, columns, number), panel, table)
        drawing.suptitle(title)


def _draw_panel(axes: Any, panel: _Panel, table: Table) -> None:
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
