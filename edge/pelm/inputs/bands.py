"""Scaling a large picture a band of rows at a time, to the very pixels that scaling it whole would give."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TypeAlias

from PIL import Image

from pelm.inputs.framing import Box

Bands: TypeAlias = Callable[[Sequence[int]], Iterator[Image.Image]]
"""Given rising row numbers, it gives the rows from each up to the next."""
REDUCING_GAP = 3.0
"""Pillow first averages whole blocks of pixels, down to no less than this many times the size that is wanted."""
BAND_PIXELS = 200_000
_MARGIN = 1.5
"""How far outside the box Pillow looks for bicubic scaling, in pixels of the result."""


def bands_of(image: Image.Image) -> Bands:
    return lambda edges: (image.crop((0, top, image.width, bottom)) for top, bottom in pairwise(edges))


def shrink(
    bands: Bands, full: tuple[int, int], size: tuple[int, int], box: Box, convert: Callable[[Image.Image], Image.Image]
) -> Image.Image:
    """As `convert(picture).resize(size, BICUBIC, box, REDUCING_GAP)`, for a picture of size `full`."""
    scale_x, scale_y = (box[2] - box[0]) / size[0], (box[3] - box[1]) / size[1]
    across, down = int(scale_x / REDUCING_GAP) or 1, int(scale_y / REDUCING_GAP) or 1
    averages = across > 1 or down > 1
    # Where Pillow averages blocks, they start at the edge of its own margin. Otherwise the margin must only be enough.
    margin_x, margin_y = (_MARGIN * scale if averages else 2 * scale + 3 for scale in (scale_x, scale_y))
    left, right = max(0, int(box[0] - margin_x)), min(full[0], math.ceil(box[2] + margin_x))
    top, bottom = max(0, int(box[1] - margin_y)), min(full[1], math.ceil(box[3] + margin_y))
    # Pillow cuts the picture down only when it averages blocks, and a cut changes how it rounds. Rows of the canvas
    # that are never written take no memory.
    x, y = (left, top) if averages else (0, 0)
    canvas_size = (math.ceil((right - left) / across), math.ceil((bottom - top) / down)) if averages else full
    edges = [*range(top, bottom, max(BAND_PIXELS // full[0] // down, 1) * down), bottom]
    canvas = None
    for row, band in zip(edges, bands(edges), strict=False):
        band = convert(band.crop((left, 0, right, band.height))).reduce((across, down))
        canvas = canvas or Image.new(band.mode, canvas_size, None)
        canvas.paste(band, (left - x, (row - y) // down))
    assert canvas is not None
    box = (box[0] - x) / across, (box[1] - y) / down, (box[2] - x) / across, (box[3] - y) / down
    return canvas.resize(size, Image.Resampling.BICUBIC, box)
