"""How an evaluation of the inspect task is shown: its figures, its table and the sections of its report."""

from dataclasses import replace
from html import escape

import numpy as np
from PIL import Image, ImageFilter

from pelm.inputs.pictures.framing import Framing
from pelm.quality.evaluate import Mistake
from pelm.results import Summary
from pelm.tasks.inspect.scorecard import Inspection, mask_of
from pelm_host.evaluation.drawings import annotate, gallery, whole_picture
from pelm_host.evaluation.trade import trade_svg
from pelm_host.output import percent

_GALLERIES = {
    "missed": ("Defects that passed", "The highest scores first."),
    "false": ("False alarms", "Teach such parts with <code>pelm enroll</code>, and they pass."),
    "caught": ("Defects that were caught", "The clearest first."),
}
_MASK_COLOUR = (0, 200, 255)


def figures(result: Inspection) -> list[tuple[str, str]]:
    """Return the name and the text of each figure that was measured."""
    rows = []
    if result.unknown_rejected is not None:
        rows.append(("defects caught", f"{percent(result.unknown_rejected)} of {result.unknown:,}"))
    if result.known_accepted is not None:
        rows.append(("false alarms", f"{percent(1 - result.known_accepted)} of {result.known:,}"))
    if result.auroc is not None:
        rows.append(("AUROC", f"{result.auroc:.3f}"))
    if result.masks:
        rows.append(("strongest spot on the mask", f"{percent(result.spot_on_mask)} of {result.masks:,}"))
    if result.pixel_auroc is not None:
        rows.append(("AUROC of the heat map", f"{result.pixel_auroc:.3f}"))
    return rows


def table(result: Inspection) -> list[tuple[object, ...]]:
    tally = result.tally
    rows = [
        (label, "good" if label in tally.products else "defect", tally.totals[label], percent(right))
        for label, right in result.per_class.items()
    ]
    return [("label", "taken as", "pictures", "right"), *rows]


def sections(result: Inspection, store: Summary) -> str:
    curve = trade_svg(result.tally.scores.curve(store.strictness), store.strictness)
    html = (
        "<h2>What the strictness costs</h2><p>Known samples are good parts, and strangers are defects. "
        f"<code>pelm tune --false-alarms</code> sets it.</p>{curve}"
    )
    masks = " Each mask is outlined in blue." if result.masks else ""
    for kind, (title, note) in _GALLERIES.items():
        examples = sorted(result.tally.examples[kind], reverse=True)
        cards = [(_drawn(example), example.sample.name, escape(example.sample.label or "")) for example in examples]
        html += gallery(title, note + masks * (kind != "false"), cards)
    return html


def _drawn(example: Mistake) -> Image.Image:
    sample = example.sample
    picture = annotate(whole_picture(sample), [example.answer], sample.crop)
    if sample.mask is not None:
        mask = mask_of(replace(sample, crop=None), Framing(*picture.size, "whole", step=0))
        grown = np.asarray(Image.fromarray(mask).convert("L").filter(ImageFilter.MaxFilter(5)), bool)
        picture.paste(_MASK_COLOUR, mask=Image.fromarray(grown & ~mask))
    return picture
