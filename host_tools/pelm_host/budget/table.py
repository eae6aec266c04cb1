"""A budget's figures as tables. A `~` marks an estimate."""

from pelm_host.boards import built_in_boards, format_size
from pelm_host.budget import thesis
from pelm_host.budget.figures import Figures
from pelm_host.output import plural, show, show_table

_ITEMS = {
    "cnn": "CNN", "input_weights": "input weights", "biases": "biases", "beta": "β", "m": "M", "p": "P",
    "x": "X", "t": "T", "h": "H",
}  # fmt: skip
_OPERATIONS = {
    "hth": "HᵀH", "add_to_m": "M + HᵀH", "htt": "HᵀT", "add_to_p": "P + HᵀT", "inverse": "M⁻¹",
    "inverse_times_p": "M⁻¹P",
}  # fmt: skip
_COMMANDS = {
    "enrol": "enroll, learn",
    "solve": "solve",
    "predict": "predict",
    "solve_and_predict": "predict, if it must solve first",
    "serve": "serve, however much it learns",
}


def show_budget(figures: Figures) -> None:
    _show_thesis(figures)
    if figures["plan"] is not None:
        _show_product(figures)
    if figures["limits"] is not None:
        show()
        show(figures["verdict"])
        largest = figures["largest_hidden"]
        show("No head fits, however narrow." if largest is None else f"The largest that fits is --hidden {largest}.")


def _show_thesis(figures: Figures) -> None:
    equation, section = figures["eq_3_2"], figures["section_3_1_3"]

    def row(name: str, elements: int) -> tuple[str, str, str]:
        return f"  {name}", f"{elements:,}", format_size(elements * thesis.ELEMENT_BYTES)

    show(f"The thesis, with wb = {equation['wb']:,}, c = {equation['c']:,} and bs = {section['bs']:,}")
    rows = [("Eq. 3.2", "elements", "in float32"), row(f"P-ELM, hn = {equation['hn']:,}", equation["pelm"])]
    if equation["ar1"] is not None:
        rows.append(row(f"AR1, hn = {equation['ar1_hn']:,}", equation["ar1"]))
        rows.append(("  P-ELM is smaller up to hn =", f"{equation['crossing_hidden']:,}", ""))
    for kind in ("permanent", "temporary"):
        rows.append((f"Section 3.1.3, {kind}", "", ""))
        rows += [row(_ITEMS[name], elements) for name, elements in section[kind].items()]
    rows.append(("Table 3.5", "operations", ""))
    for name, count in figures["table_3_5"].items():
        rows.append((f"  {_OPERATIONS[name]}", f"{count:,}", "a solve" if "inverse" in name else "a batch"))
    show_table(rows, "<>>")


def _show_product(figures: Figures) -> None:
    plan, flash, wear, serial = (figures[key] for key in ("plan", "flash", "wear", "serial"))
    backbone, mark = plan["backbone"], "~" if "flash" in figures["estimates"] else ""
    source = f"{backbone['name']} ({backbone['precision']} {backbone['format']})" if backbone else "no backbone"
    linked = plan["width"] - plan["hidden"]
    show()
    show(f"pelm, with {source}, {plural(plan['classes'], 'class')} and {plural(plan['samples'], 'sample')}")
    show(
        f"The head is {plan['width']:,} wide in {plan['dtype']}: Eq. 3.2's {plan['hidden']:,} hidden units"
        + (f", and the embedding's {linked:,} values." if linked else ".")
    )

    def size(count: int, mark: str = "~") -> str:
        return mark + format_size(count) if count else "-"

    waiting = "" if flash["m_bytes"] else f"in the log until sample {plan['checkpoint_every']:,}"
    years = wear["card_life_years"]
    show_table(
        [
            ("Flash at rest", size(figures["flash_bytes"], mark), ""),
            ("  backbone", size(flash["backbone_bytes"], mark), ""),
            ("  M", size(flash["m_bytes"], mark), waiting or "one triangle"),
            ("  P", size(flash["p_bytes"], mark), waiting),
            ("  β", size(flash["beta_bytes"], mark), "with the class means"),
            ("  log", size(flash["log_bytes"], mark), f"embeddings (--keep {plan['keep']}) and ids"),
            ("Room for a checkpoint", size(figures["checkpoint_room_bytes"]), "free, besides"),
            ("Peak RAM", size(figures["peak_ram_bytes"]), f"of one command, on {plural(plan['threads'], 'thread')}"),
            *((f"  {name}", size(figures["ram"][f"{key}_bytes"]), "") for key, name in _COMMANDS.items()),
            (
                "Written a day",
                size(wear["written_bytes_a_day"]),
                f"for {wear['samples_a_day']:,.10g} samples, {wear['batch']:,} at a time",
            ),
            (
                "Card life",
                f"~{years:,.0f} years" if years >= 2 else f"~{years * 365.25:,.0f} days",
                f"if it takes {wear['endurance_bytes'] / 1e12:,.4g} TB of writes",
            ),
            (
                f"A {'picture' if backbone else 'vector'} on the line",
                f"~{serial['sample_s']:.2f} s",
                f"up to {format_size(serial['sample_bytes'])} at {serial['baud']} baud",
            ),
        ],
        "<><",
    )
    show("~ marks an estimate.")


def show_boards() -> None:
    rows = [("--board", "", "CPU", "RAM", "for the OS", "card", "for the OS")]
    for board in built_in_boards():
        ram = format_size(board.ram_bytes), format_size(board.ram_reserve_bytes)
        card = (f"{(size or 0) / 1e9:g} GB" for size in (board.flash_bytes, board.flash_reserve_bytes))
        rows.append((board.name, board.title, f"{board.cores} × {board.cpu}", *ram, next(card), next(card)))
    show_table(rows, "<<<>>>>")
