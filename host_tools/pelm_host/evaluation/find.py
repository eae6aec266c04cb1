"""How an evaluation of the find task is shown: its figures, its table and the sections of its report."""

from html import escape

from PIL import Image

from pelm.results import Summary
from pelm.tasks.find.scorecard import Findings, Misses
from pelm_host.evaluation.drawings import GREEN, RED, Canvas, gallery, whole_picture
from pelm_host.output import percent

_MISSED = "#1565d8"


def figures(result: Findings) -> list[tuple[str, str]]:
    """Return the name and the text of each figure."""
    return [
        ("F1", percent(result.f1)),
        ("precision", percent(result.precision)),
        ("recall", percent(result.recall)),
        ("error of a count", f"{result.count_error:.2f}"),
        ("marks", f"{result.marks:,} in {result.samples:,} pictures"),
    ]


def table(result: Findings) -> list[tuple[object, ...]]:
    rows = [
        (label, one.marks, one.found, *map(percent, (one.f1, one.precision, one.recall)), f"{one.count_error:.2f}")
        for label, one in result.per_class.items()
    ]
    return [("class", "marks", "found", "F1", "precision", "recall", "count error"), *rows]


def sections(result: Findings, store: Summary) -> str:
    cards = [(_drawn(one), one.sample.name, _caption(one)) for one in sorted(result.tally.worst, reverse=True)]
    note = "Green things were found rightly, and red ones wrongly. Blue marks were missed."
    heading, *rows = (
        f"<tr><td>{escape(str(label))}</td>{''.join(f'<td class=n>{cell}</td>' for cell in cells)}</tr>"
        for label, *cells in table(result)
    )
    classes = f'<table class="classes"><thead>{heading}</thead><tbody>{"".join(rows)}</tbody></table>'
    return f"<h2>Classes</h2>{classes}{gallery('Pictures with the most mistakes', note, cards)}"


def _caption(misses: Misses) -> str:
    wrong = misses.matches.count(None)
    return f"{misses.score - wrong:.0f} missed, {wrong} found wrongly"


def _drawn(misses: Misses) -> Image.Image:
    canvas = Canvas(whole_picture(misses.sample))
    for thing, matched in zip(misses.answer.things or (), misses.matches, strict=True):
        canvas.box(thing, *((RED, thing.label) if matched is None else (GREEN,)))
    for index, mark in enumerate(misses.sample.marks or ()):
        if index not in misses.matches:
            canvas.box(mark, _MISSED, mark.label)
    return canvas.image
