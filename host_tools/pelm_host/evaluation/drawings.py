"""Draws answers on their pictures: heat maps, spots, things and marks."""

import colorsys
from collections.abc import Sequence
from dataclasses import replace
from html import escape
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pelm.inputs.pictures.framing import Crop, Framing
from pelm.inputs.samples import Sample, load
from pelm.results import HeatMap, Mark, Prediction, Region, Spot, Thing
from pelm_host.evaluation.report import img

RED, GREEN, GREY = "#e5322d", "#1f9d55", "#566070"
_STATE_COLOURS = {"known": GREEN, "defective": RED}
# Heat is clear below half of the limit's value, amber at the limit, and red above it.
_HEAT_STOPS = {64: (255, 220, 0, 0), 128: (255, 190, 0, 90), 192: (255, 70, 0, 120), 255: (255, 0, 0, 140)}
_HEAT_COLOURS = np.stack(
    [np.interp(np.arange(256), list(_HEAT_STOPS), channel) for channel in zip(*_HEAT_STOPS.values(), strict=True)],
    axis=1,
).astype(np.uint8)
_GOLDEN_RATIO = 0.618
_SIDE_IN_A_REPORT = 640


class Canvas:
    """A copy of a picture to draw on. Lines and letters grow with its size."""

    def __init__(self, picture: Image.Image) -> None:
        self.image = picture.convert("RGB")
        self._pen = ImageDraw.Draw(self.image)
        self._line = max(2, round(max(picture.size) / 400))
        self._font = ImageFont.load_default(6 * self._line)

    def heat(self, heat: HeatMap, crop: Crop | None = None) -> None:
        x, y, w, h = (round(part * side) for part, side in zip(crop or (0, 0, 1, 1), self.image.size * 2, strict=True))
        values = Image.frombytes("L", (heat.columns, heat.rows), heat.values)
        tint = Image.fromarray(
            _HEAT_COLOURS[np.asarray(values.resize((max(w, 1), max(h, 1)), Image.Resampling.BILINEAR))]
        )
        self.image.paste(tint, (x, y), tint)

    def box(self, place: Mark | Thing | Spot, colour: str, caption: str = "") -> None:
        width, height = self.image.size
        left, top = (place.x - place.w / 2) * width, (place.y - place.h / 2) * height
        self._pen.rectangle((left, top, left + place.w * width, top + place.h * height), None, colour, self._line)
        if caption:
            self.caption(caption, colour, max(left, 0), max(top - 8 * self._line, 0))

    def caption(self, text: str, colour: str, x: float = 0, y: float = 0) -> float:
        """Write on a coloured tag whose top left corner is at that pixel. Returns the tag's bottom."""
        right, bottom = x + self._pen.textlength(text, self._font) + 2 * self._line, y + 8 * self._line
        self._pen.rectangle((x, y, right, bottom), colour)
        self._pen.text((x + self._line, y), text, "white", self._font)
        return bottom


def class_colour(index: int) -> str:
    """Return a colour on which white text can be read. Each hue is far from those before it."""
    return (
        "#"
        + bytes(round(255 * part) for part in colorsys.hsv_to_rgb((0.6 + index * _GOLDEN_RATIO) % 1, 0.9, 0.7)).hex()
    )


def annotate(
    picture: Image.Image, answers: Sequence[Prediction], crop: Crop | None = None, regions: Sequence[Region] = ()
) -> Image.Image:
    """Return the whole upright picture with its answers drawn on it. `crop` is the part that was asked about."""
    canvas, top = Canvas(picture), 0.0
    boxes, labels = {region.name: region.box for region in regions}, sorted({one.label or "" for one in answers})
    for answer in answers:
        if answer.region in boxes:
            x, y, w, h = crop or boxes[answer.region]
            colour = GREY if answer.label is None else class_colour(labels.index(answer.label))
            canvas.box(Mark("", x + w / 2, y + h / 2, w, h), colour, answer.label or answer.state)
            continue
        if answer.counts is not None:
            # Names on many boxes would hide the things, so the counts serve as a legend.
            colours = {label: class_colour(index) for index, label in enumerate(answer.counts)}
            for thing in reversed(answer.things or ()):
                canvas.box(thing, colours[thing.label])
            for label in (label for label, count in answer.counts.items() if count):
                top = canvas.caption(f"{answer.counts[label]} {label}", colours[label], y=top)
            continue
        if answer.heat is not None:
            canvas.heat(answer.heat, crop)
        for spot in answer.spots or ():
            canvas.box(spot, RED)
        text = f"{answer.label or answer.state} {answer.score:.2f}"
        top = canvas.caption(text, _STATE_COLOURS.get(answer.state, GREY), y=top)
    return canvas.image


def whole_picture(sample: Sample, longest_side: int = _SIDE_IN_A_REPORT) -> Image.Image:
    """Read all of a sample's picture, upright, and no larger than that."""
    loaded = load(replace(sample, crop=None))
    size = loaded.size()
    scale = min(longest_side / max(size), 1)
    width, height = (max(round(side * scale), 1) for side in size)
    return Image.fromarray(loaded.pixels(Framing(width, height, "whole", step=0)))


def gallery(title: str, note: str, cards: Sequence[tuple[Image.Image, str, str]]) -> str:
    """Return a section of a report. Each card is a drawing, its file's name, and a caption in HTML."""
    figures = "".join(
        f'<figure class="large">{img(drawing, drawing.size)}<figcaption><bdi>{caption}</bdi><br>'
        f'<small title="{escape(name)}">{escape(Path(name).name)}</small></figcaption></figure>'
        for drawing, name, caption in cards
    )
    return f'<h2>{title}</h2><p>{note if cards else "There were none."}</p><div class="cards">{figures}</div>'
