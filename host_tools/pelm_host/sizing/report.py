"""`pelm size`'s figures as a table and a plot."""

from itertools import groupby
from pathlib import Path

from pelm_host.boards import format_size
from pelm_host.budget.figures import Figures
from pelm_host.budget.ram import MIB
from pelm_host.output import percent, plural, show, show_table
from pelm_host.plots import GREY, figure, log_axis
from pelm_host.sizing.slope import EARLY_EPOCH


def _shape(point: Figures) -> tuple[int, int, str]:
    return point["hidden"], point["depth"], point["activation"]


def show_advice(figures: Figures) -> None:
    chosen, quality = figures["recommended"], figures["slope"]
    show(
        f"{plural(figures['classes'], 'class')}: trained on {plural(figures['train_samples'], 'sample')}, scored on "
        f"{plural(figures['validation_samples'], 'other')}."
    )
    extra = ["depth", "activation", "slope", "predicted"] if quality else []
    rows = [["hidden", *extra, "accuracy", "M, P, β", "RAM to serve", ""]]
    for point in figures["curve"]:
        if quality:
            kind = [point["depth"], point["activation"]] if point["hidden"] else ["-", "-"]
            extra = [*kind, f"{100 * point['slope']:+.2f}", percent(point["predicted_accuracy"])]
        sizes = [f"~{format_size(point[key])}" for key in ("head_bytes", "ram_needed_bytes")]
        mark = "←" if chosen and _shape(point) == _shape(chosen) else ""
        rows.append([f"{point['hidden']:,}", *extra, percent(point["accuracy"]), *sizes, mark])
    show_table(rows, ">" * len(rows[0]))
    show("~ marks an estimate." + f" The slope is in points an epoch, at epoch {EARLY_EPOCH}." * bool(quality))
    if quality:
        _show_quality(quality)
    show()
    if chosen is None:
        show("These samples do not show which head is enough, so none is recommended.")
        show(
            f"Keep the default: {figures['init']}" if figures["init"] else "`pelm budget` gives the largest that fits."
        )
        return
    enough = percent(figures["accurate_enough"])
    low, high = map(percent, figures["interval"])
    scores = f"has {chosen['hidden']:,} hidden units, and scores {percent(chosen['accuracy'])}"
    if figures["reached"]:
        show(f"The smallest head that reaches {enough} {scores}.")
    else:
        show(f"No head reaches {enough}. The best {scores}.")
    show(f"On more samples like these it may score from {low} to {high} (95% interval).")
    if quality:
        show(f"A store of that shape, which solves for its readout, scores {percent(chosen['store_accuracy'])}.")
    show(figures["init"])


def _show_quality(quality: Figures) -> None:
    def row(name: str, correlation: float | None, error: float) -> tuple[str, str, str]:
        return f"  {name}", "-" if correlation is None else f"{correlation:+.2f}", f"{100 * error:.1f} points"

    show()
    show_table(
        [
            ("As a guide to the final accuracy", "correlation", "mean error"),
            row("the early slope and its tangent", quality["slope_correlation"], quality["tangent_error"]),
            row("the early accuracy alone", quality["early_accuracy_correlation"], quality["early_accuracy_error"]),
        ],
        "<>>",
    )
    show(f"The head with the steepest slope ended {100 * quality['steepest_shortfall']:.1f} points below the best.")


def plot_advice(figures: Figures, path: Path) -> None:
    chosen, ram = figures["recommended"], figures["ram_available_bytes"]

    def kind(point: Figures) -> str:
        return f"{point['activation']}, {plural(point['depth'], 'layer')}"

    def place(point: Figures, key: str) -> tuple[float, float]:
        return point[key] / MIB, 100 * point["accuracy"]

    with figure(path, (10, 4.8)) as drawing:
        stored, held = drawing.subplots(1, 2, sharey=True)
        for axes, key, title in (
            (stored, "head_bytes", "M, P and β (MiB, estimated)"),
            (held, "ram_needed_bytes", "RAM to serve (MiB, estimated)"),
        ):
            for name, group in groupby(sorted(figures["curve"], key=lambda p: (kind(p), p["hidden"])), kind):
                axes.plot(*zip(*(place(point, key) for point in group), strict=True), "o-", ms=4, label=name)
            axes.axhline(100 * figures["accurate_enough"], color=GREY, ls=":", label="accurate enough")
            if chosen:
                axes.plot(*place(chosen, key), "ko", ms=12, fillstyle="none", label=f"--hidden {chosen['hidden']}")
            axes.set_xlabel(title)
        log_axis(stored, "x", 2)
        if ram is not None:
            held.axvline(ram / MIB, color="black", lw=2, label="limit")
        stored.set_ylabel("validation accuracy (%)")
        drawing.legend(*held.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
