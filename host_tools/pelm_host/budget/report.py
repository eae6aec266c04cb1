"""A budget as tables, with the verdict first, and as a plot. A `~` marks an estimate."""

from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from pelm import InputError
from pelm.limits import MAX_WIDTH
from pelm_host.boards import built_in_boards, format_size
from pelm_host.budget import thesis
from pelm_host.budget.figures import Budget, Figures
from pelm_host.budget.fit import RAM_MARGIN, Limit, flash_needed, ram_needed
from pelm_host.budget.flash import predict_flash
from pelm_host.budget.ram import predict_ram
from pelm_host.output import plural, show, show_table
from pelm_host.plots import COLOURS, GREY, figure, log_axis

_ITEMS = {
    "cnn": "CNN",
    "input_weights": "input weights",
    "biases": "biases",
    "beta": "β",
    "m": "M",
    "p": "P",
    "x": "X",
    "t": "T",
    "h": "H",
}
_OPERATIONS = {
    "hth": "HᵀH",
    "add_to_m": "M + HᵀH",
    "htt": "HᵀT",
    "add_to_p": "P + HᵀT",
    "inverse": "M⁻¹",
    "inverse_times_p": "M⁻¹P",
}
_COMMANDS = {
    "enrol": "enroll, learn",
    "solve": "solve",
    "predict": "predict",
    "solve_and_predict": "predict, if it must solve first",
    "serve": "serve, however much it learns",
}


def show_budget(figures: Figures, whole_thesis: bool = False) -> None:
    if figures["fits"] is not None:
        _show_verdict(figures)
    _show_thesis(figures, whole_thesis)
    if figures["plan"] is not None:
        _show_product(figures)
        _show_growth(figures)
        _show_speeds(figures, figures["presets"])
        show("~ marks an estimate.")


def _show_verdict(figures: Figures) -> None:
    largest = figures["largest_hidden"]
    show(f"With --hidden {figures['eq_3_2']['hn']}: {figures['verdict']}")
    show("No head fits, however narrow." if largest is None else f"The largest that fits is --hidden {largest}.")
    for name, preset in figures["presets"].items():
        show(f"--preset {name} {'fits' if preset['fits'] else 'does not fit'}.")
    show()


def _show_thesis(figures: Figures, is_whole: bool) -> None:
    equation, section = figures["eq_3_2"], figures["section_3_1_3"]

    def row(name: str, elements: int) -> tuple[str, str, str]:
        return f"  {name}", f"{elements:,}", format_size(elements * thesis.ELEMENT_BYTES)

    title = f"The thesis's Eq. 3.2, with wb = {equation['wb']:,} and c = {equation['c']:,}"
    rows = [(title, "elements", "in float32"), row(f"P-ELM, hn = {equation['hn']:,}", equation["pelm"])]
    if equation["ar1"] is not None:
        rows.append(row(f"AR1, hn = {equation['ar1_hn']:,}", equation["ar1"]))
        rows.append(("  P-ELM is smaller up to hn =", f"{equation['crossing_hidden']:,}", ""))
    if is_whole:
        for kind in ("permanent", "temporary"):
            rows.append((f"Section 3.1.3, {kind}", "", ""))
            rows += [row(_ITEMS[name], elements) for name, elements in section[kind].items()]
        rows.append((f"Table 3.5, with bs = {section['bs']:,}", "operations", ""))
        for name, count in figures["table_3_5"].items():
            rows.append((f"  {_OPERATIONS[name]}", f"{count:,}", "a solve" if "inverse" in name else "a batch"))
    show_table(rows, "<>>")


def _size(count: int, mark: str = "~") -> str:
    return mark + format_size(count) if count else "-"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"~{seconds:.2f} s" if seconds < 10 else f"~{seconds:.0f} s"
    return f"~{seconds / 60:.0f} min" if seconds < 6000 else f"~{seconds / 3600:,.1f} h"


def _show_product(figures: Figures) -> None:
    plan, backbone = figures["plan"], figures["plan"]["backbone"]
    source = f"{backbone['name']} ({backbone['precision']} {backbone['format']})" if backbone else "no backbone"
    taught = f"{plural(plan['classes'], 'class')} and {plural(plan['samples'], 'sample')}"
    linked = plan["width"] - plan["hidden"]
    show()
    show(f"pelm, to {plan['task']} with {source}, {taught}")
    show(
        f"The head is {plan['width']:,} wide in {plan['dtype']}: Eq. 3.2's {plan['hidden']:,} hidden units"
        + (f", and the embedding's {linked:,} values." if linked else ".")
    )
    ram = [
        ("Peak RAM", _size(figures["peak_ram_bytes"]), f"of one command, on {plural(plan['threads'], 'thread')}"),
        *((f"  {name}", _size(figures["ram"][f"{key}_bytes"]), "") for key, name in _COMMANDS.items()),
    ]
    show_table([*_flash_rows(figures), *ram, *_wear_rows(figures["wear"]), *_line_rows(figures)], "<><")


def _flash_rows(figures: Figures) -> list[tuple[str, str, str]]:
    plan, flash, mark = figures["plan"], figures["flash"], "~" if "flash" in figures["estimates"] else ""
    waiting = "" if flash["m_bytes"] else f"in the log until sample {plan['checkpoint_every']:,}"
    rows = [
        ("Flash at rest", _size(figures["flash_bytes"], mark), ""),
        ("  backbone", _size(flash["backbone_bytes"], mark), ""),
        ("  M", _size(flash["m_bytes"], mark), waiting or "one triangle"),
        ("  P", _size(flash["p_bytes"], mark), waiting),
        ("  β", _size(flash["beta_bytes"], mark), "the solution"),
        (
            "  log",
            _size(flash["log_bytes"], mark),
            f"{'embeddings' if plan['task'] == 'classify' else 'cells'}, names and ids",
        ),
    ]
    if plan["picture_room"]:
        rows.append(("  pictures", _size(flash["pictures_bytes"]), f"at most {format_size(plan['picture_room'])}"))
    if plan["removed"]:
        rows.append(("  marks", _size(flash["marks_bytes"]), f"of {plural(plan['removed'], 'removed sample')}"))
    rows.append(("  reserve", _size(flash["reserve_bytes"], mark), "so that it can forget on a full disk"))
    rows.append(("Room for a checkpoint", _size(figures["checkpoint_room_bytes"]), "free, besides; or for a forget"))
    if figures["inbox_room_bytes"]:
        rows.append(("Room for the inbox", _size(figures["inbox_room_bytes"], ""), "at most"))
    return rows


def _show_growth(figures: Figures) -> None:
    growth = {keep: list(points) for keep, points in groupby(figures["growth"], itemgetter("keep"))}
    title = f"Flash at {figures['wear']['samples_a_day']:,.10g} samples a day, after"
    rows = [(title, *(plural(point["years"], "year") for point in growth["all"]))]
    rows += [(f"  with --keep {keep}", *(_size(point["flash_bytes"]) for point in own)) for keep, own in growth.items()]
    show()
    show_table(rows, "<" + ">" * len(growth["all"]))


def _wear_rows(wear: Figures) -> list[tuple[str, str, str]]:
    years = wear["card_life_years"]
    pace = f"for {wear['samples_a_day']:,.10g} samples, {wear['batch']:,} at a time"
    life = f"~{years:,.0f} years" if years >= 2 else f"~{years * 365.25:,.0f} days"
    return [
        ("Written a day", _size(wear["written_bytes_a_day"]), pace),
        ("Card life", life, f"if it takes {wear['endurance_bytes'] / 1e12:,.4g} TB of writes"),
    ]


def _line_rows(figures: Figures) -> list[tuple[str, str, str]]:
    serial, sync, sample = figures["serial"], figures["sync"], "picture" if figures["plan"]["backbone"] else "vector"
    size = f"up to {format_size(serial['sample_bytes'])} at {serial['baud']} baud"
    return [
        (f"A {sample} on the line", _duration(serial["sample_s"]), size),
        ("A sync of a day's samples", _duration(sync["day_s"]), f"{format_size(sync['sample_bytes'])} for each"),
        ("A sync to an empty device", _duration(sync["whole_s"]), ""),
    ]


def _show_speeds(own: Figures, presets: Figures) -> None:
    columns = {"this one": own, **{f"--preset {name}": preset for name, preset in presets.items()}}
    columns = {name: figures for name, figures in columns.items() if figures["speed"]}
    if not columns:
        return

    def cell(speed: Figures) -> str:
        digits = 1 if speed["at_best"] < 10 else 0
        return f"~{speed['pictures_a_second']:.{digits}f} to {speed['at_best']:.{digits}f}"

    rows = [("Pictures a second", *columns)]
    for board in next(iter(columns.values()))["speed"]:
        rows.append((f"  {board}", *(cell(figures["speed"][board]) for figures in columns.values())))
    show()
    show_table(rows, "<" + ">" * len(columns))


def show_boards() -> None:
    rows = [("--board", "", "CPU", "RAM", "for the OS", "card", "for the OS")]
    for board in built_in_boards():
        ram = format_size(board.ram_bytes), format_size(board.ram_reserve_bytes)
        card = (f"{(size or 0) / 1e9:g} GB" for size in (board.flash_bytes, board.flash_reserve_bytes))
        rows.append((board.name, board.title, f"{board.cores} × {board.cpu}", *ram, next(card), next(card)))
    show_table(rows, "<<<>>>>")


def plot_budget(budget: Budget, path: Path) -> None:
    equation, device = budget.figures["eq_3_2"], budget.device
    widths = np.unique(np.geomspace(32, max(MAX_WIDTH, equation["hn"]), 200).round().astype(int)).tolist()
    plans = []
    for hidden in widths:
        with suppress(InputError):
            plans.append(budget.planner(hidden))
    made = [plan.recipe.hidden for plan in plans]
    with figure(path, (10, 5.6)) as drawing:
        flash, ram = drawing.subplots(1, 2, sharex=True)
        flash.plot(made, [flash_needed(plan) for plan in plans], label="pelm, with room for a checkpoint")
        flash.plot(made, [predict_flash(plan).total for plan in plans], label="pelm, at rest")
        elements = [thesis.pelm_elements(equation["wb"], hidden, equation["c"]) for hidden in widths]
        flash.plot(widths, thesis.ELEMENT_BYTES * np.array(elements), "--", label="Eq. 3.2, P-ELM in float32")
        if equation["ar1"] is not None:
            flash.axhline(equation["ar1_bytes"], ls="--", color=COLOURS[3], label="Eq. 3.2, AR1 in float32")
        ram.plot(made, [ram_needed(plan) for plan in plans], label=f"needed, with a margin of {RAM_MARGIN:.0%}")
        ram.plot(made, [predict_ram(plan).serve for plan in plans], color=COLOURS[2], label="serve")
        ram.plot(made, [predict_ram(plan).peak for plan in plans], label="learn, solve or predict")
        _finish(flash, "Flash (pelm's is estimated)", device.flash if device else None, equation["hn"])
        _finish(ram, "Peak RAM (estimated)", device.ram if device else None, equation["hn"])


def _finish(axes: Any, title: str, limit: Limit | None, hidden: int) -> None:
    if limit is not None:
        axes.axhline(limit.available_bytes, color="black", lw=2, label=f"limit: {limit}")
    if hidden:
        axes.axvline(hidden, color=GREY, ls=":", label=f"--hidden {hidden}")
    log_axis(axes, "x", 2)
    log_axis(axes, "y", 2, format_size)
    axes.set(title=title, xlabel="hidden units")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), frameon=False)
