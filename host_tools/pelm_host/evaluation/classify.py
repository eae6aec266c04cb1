"""How an evaluation of the classify task is shown: its figures, its table and the sections of its report."""

from collections import Counter
from html import escape
from pathlib import Path

from PIL import Image

from pelm import InputError
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import Sample, load
from pelm.quality.evaluate import Evaluation, Mistake
from pelm.results import Summary
from pelm_host.evaluation.report import img
from pelm_host.evaluation.trade import trade_svg
from pelm_host.output import percent

_MAX_MATRIX_CLASSES = 120


def figures(result: Evaluation) -> list[tuple[str, str]]:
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


def table(result: Evaluation) -> list[tuple[object, ...]]:
    rows = [(label, result.tally.totals[label], percent(recall)) for label, recall in result.per_class.items()]
    return [("class", "samples", "correct"), *rows] if rows else []


def sections(result: Evaluation, store: Summary) -> str:
    framing = None if store.input_size is None else Framing(*store.input_size, store.fit, store.step)
    return _trade(result, store.strictness) + _mistakes(result, framing) + _matrix(result) + _classes(result)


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
        return img(Image.fromarray(load(sample).pixels(framing)))
    except InputError:
        return ""  # An embedding has no picture.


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
