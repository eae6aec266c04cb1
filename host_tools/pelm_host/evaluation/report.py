"""An evaluation as one HTML page that needs no script and no network."""

import base64
import io
from collections import Counter
from html import escape
from pathlib import Path

from PIL import Image

from pelm import InputError
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import Sample, load
from pelm.quality.evaluate import Evaluation, Mistake
from pelm.results import Summary
from pelm_host.evaluation.trade import trade_svg
from pelm_host.files import replacing
from pelm_host.output import percent

_MAX_MATRIX_CLASSES = 120
# The report shows each picture this wide, so one that the backbone saw larger is saved at no more than twice that.
_LARGEST_PICTURE = (320, 320)
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; margin: 2rem; color: #1c2430; background: #fff; }
h1 { font-size: 1.3rem; overflow-wrap: anywhere; } h2 { font-size: 1.1rem; margin: 2rem 0 .3rem; }
p, small { color: #566070; } p { margin: .2rem 0 .8rem; }
.cards { display: flex; flex-wrap: wrap; gap: 1rem; }
.cards div { background: #f1f4f8; padding: .6rem 1rem; border-radius: 6px; }
.cards b { display: block; font-size: 1.3rem; }
figure { margin: 0; width: 160px; font-size: 13px; overflow-wrap: anywhere; }
figure img { width: 160px; border-radius: 4px; }
svg { max-width: 580px; font-size: 13px; fill: #566070; }
table { border-collapse: collapse; } th { text-align: left; }
.classes td, .classes th { padding: .15rem 1.2rem .15rem 0; border-bottom: 1px solid #e3e7ed; }
.classes .n { text-align: right; font-variant-numeric: tabular-nums; }
.scroll { overflow-x: auto; }
.matrix { --cell: 34px; font-size: 13px; } .matrix.dense { --cell: 14px; font-size: 9px; line-height: 1; }
.matrix td { min-width: var(--cell); height: var(--cell); padding: 0; text-align: center; border: 1px solid #eef1f5; }
.matrix th { font-weight: normal; white-space: nowrap; text-align: right; padding: 0 4px; }
.matrix thead th { padding: 4px 0; vertical-align: bottom; text-align: center; }
.matrix thead span { writing-mode: vertical-rl; transform: rotate(180deg); }
"""


def headline(result: Evaluation) -> list[tuple[str, str]]:
    """Return the name and the text of each figure that was measured."""
    rows = [
        ("accuracy", percent(result.accuracy)),
        ("balanced accuracy", percent(result.balanced_accuracy)),
        ("known accepted", f"{percent(result.known_accepted)} of {result.known:,}"),
        ("accepted and right", percent(result.accepted_and_right)),
    ] * bool(result.known)
    if result.unknown:
        rows.append(("unknown rejected", f"{percent(result.unknown_rejected)} of {result.unknown:,}"))
    return rows + ([] if result.auroc is None else [("AUROC", f"{result.auroc:.3f}")])


def write_report(result: Evaluation, path: Path, title: str, store: Summary) -> None:
    figures = [*headline(result), ("strictness", str(store.strictness))]
    cards = "".join(f"<div>{name}<b>{value}</b></div>" for name, value in figures)
    framing = None if store.input_size is None else Framing(*store.input_size, store.fit)
    page = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>pelm: {escape(title)}</title><style>{_STYLE}</style></head><body>
<h1>{escape(title)}</h1><div class="cards">{cards}</div>
{_trade(result, store.strictness)}{_mistakes(result, framing)}{_matrix(result)}{_classes(result)}
</body></html>
"""
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _trade(result: Evaluation, strictness: float) -> str:
    note = "An answer gets a label when its score reaches the strictness. <code>pelm tune</code> sets it."
    if not result.tally.scores.strangers:
        note += " To see how many strangers it rejects, add samples under a label that was not taught."
    return (
        f"<h2>What the strictness costs</h2><p>{note}</p>{trade_svg(result.tally.scores.curve(strictness), strictness)}"
    )


def _mistakes(result: Evaluation, framing: Framing | None) -> str:
    figures = "".join(_figure(mistake, result, framing) for mistake in sorted(result.tally.worst, reverse=True))
    seen = "" if framing is None else ", as the backbone saw them"
    note = f"The wrong answers with the highest scores{seen}." if figures else "There were none."
    return f'<h2>Worst mistakes</h2><p>{note}</p><div class="cards">{figures}</div>'


def _picture(sample: Sample, framing: Framing) -> str:
    try:
        picture = Image.fromarray(load(sample).pixels(framing))
    except InputError:
        return ""  # An embedding has no picture.
    picture.thumbnail(_LARGEST_PICTURE)
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=80)
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}">'


def _figure(mistake: Mistake, result: Evaluation, framing: Framing | None) -> str:
    sample = mistake.sample
    picture = "" if framing is None else _picture(sample, framing)
    rejected = " (rejected)" if mistake.answer.label is None else ""
    untaught = "" if sample.label in result.tally.classes else " (not taught)"
    return (
        f"<figure>{picture}<figcaption><bdi>{escape(sample.label or '')}</bdi>{untaught} taken for "
        f"<strong><bdi>{escape(mistake.answer.best)}</bdi></strong>, {mistake.score:.2f}{rejected}<br>"
        f'<small title="{escape(sample.name)}">{escape(Path(sample.name).name)}</small></figcaption></figure>'
    )


def _matrix(result: Evaluation) -> str:
    recalls = result.per_class
    if not recalls:
        return ""
    rows = sorted(sorted(recalls, key=recalls.__getitem__)[:_MAX_MATRIX_CLASSES])
    shown = set(rows)
    others = sorted({best for label, best in result.tally.confusion if label in shown} - shown)
    columns = rows + others[:_MAX_MATRIX_CLASSES]
    head = "".join(f"<th><span>{escape(label)}</span></th>" for label in columns)
    body = "".join(
        f"<tr><th>{escape(label)}</th>{''.join(_cell(result, label, best) for best in columns)}</tr>" for label in rows
    )
    cut = f" These are the {len(rows)} weakest classes." if len(rows) < len(recalls) else ""
    return (
        f"<h2>Confusion matrix</h2><p>Each row is a label, and each column an answer.{cut}</p>"
        f'<div class="scroll"><table class="matrix{" dense" * (len(columns) > 30)}">'
        f"<thead><tr><th></th>{head}</tr></thead><tbody>{body}</tbody></table></div>"
    )


def _cell(result: Evaluation, label: str, best: str) -> str:
    if not (count := result.tally.confusion[label, best]):
        return "<td></td>"
    share = count / result.tally.totals[label]
    colour = f"rgba({'30,100,200' if label == best else '210,70,30'},{0.12 + 0.88 * share:.2f})"
    style = f"background:{colour}{';color:#fff' * (share > 0.6)}"
    return f'<td style="{style}" title="{escape(label)} → {escape(best)}">{count}</td>'


def _classes(result: Evaluation) -> str:
    answered: Counter[str] = Counter()
    rival: dict[str, str] = {}
    for (label, best), count in result.tally.confusion.most_common():
        answered[best] += count
        if best != label:
            rival.setdefault(label, f"{escape(best)} ({count})")
    recalls, rows = result.per_class, []
    for label in sorted(result.tally.totals, key=lambda label: (recalls.get(label, 2), label)):
        total = result.tally.totals[label]
        precision = result.tally.confusion[label, label] / answered[label] if answered[label] else None
        figures = (
            f"{total:,}",
            percent(recalls.get(label)),
            percent(precision),
            percent(result.tally.accepted[label] / total),
        )
        cells = "".join(f'<td class="n">{figure}</td>' for figure in figures)
        note = rival.get(label, "") if label in recalls else "<small>not taught, so best rejected</small>"
        rows.append(f"<tr><td>{escape(label)}</td>{cells}<td>{note}</td></tr>")
    names = "".join(f'<th class="n">{name}</th>' for name in ("Samples", "Recall", "Precision", "Accepted"))
    return (
        '<h2>Classes</h2><p>The weakest first.</p><table class="classes">'
        f"<thead><tr><th>Label</th>{names}<th>Most often taken for</th></tr></thead>"
        f"<tbody>{''.join(rows)}</tbody></table>"
    )
