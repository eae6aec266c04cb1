"""Decode and scale a large picture one band of rows at a time. The pixels equal those of scaling it whole."""

import io
import math
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias

from PIL import Image

from pelm.inputs.pictures.framing import Box

Bands: TypeAlias = Callable[[Sequence[int]], Iterator[Image.Image]]
"""A function that takes rising row numbers, and yields the band of rows from each number up to the next."""
BAND_PIXELS = 200_000
_MARGIN = 1.5
"""How far outside the box Pillow looks for bicubic scaling, in pixels of the result."""


def bands_of(image: Image.Image) -> Bands:
    return lambda edges: (image.crop((0, top, image.width, bottom)) for top, bottom in pairwise(edges))


def shrink(
    bands: Bands,
    full: tuple[int, int],
    size: tuple[int, int],
    box: Box,
    gap: float,
    convert: Callable[[Image.Image], Image.Image],
) -> Image.Image:
    """Return `convert(picture).resize(size, BICUBIC, box, gap)`, for a picture of size `full`."""
    scale_x, scale_y = (box[2] - box[0]) / size[0], (box[3] - box[1]) / size[1]
    across, down = int(scale_x / gap) or 1, int(scale_y / gap) or 1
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


_SIGNATURE_BYTES = 8
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
"""The number of channels of each PNG colour type."""
_BYTES_AS_MODE = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
"""A PNG's filters work on bytes, so any mode with as many bytes to a pixel undoes them and loses nothing."""
_ANIMATION = (b"acTL", b"fcTL", b"fdAT")
_FED_BYTES = 2**16


class Png:
    def __init__(self, data: bytes) -> None:
        self._data = memoryview(data)
        width, height, depth, colour, _, _, interlaced = struct.unpack_from(">IIBBBBB", data, 16)
        self.size: tuple[int, int] = width, height
        bits = depth * _CHANNELS[colour]
        self._row_bytes, self._pixel_bytes = (width * bits + 7) // 8, max(bits // 8, 1)
        self.comes_in_rows = not interlaced and self._pixel_bytes in _BYTES_AS_MODE and width <= BAND_PIXELS

    @cached_property
    def stub(self) -> Image.Image:
        """A picture of one pixel that has the mode, palette, transparency, profile and EXIF of the whole."""
        image = Image.open(io.BytesIO(self._stub_file), formats=("PNG",))
        image.load()
        return image

    def bands(self, edges: Sequence[int]) -> Iterator[Image.Image]:
        raw_mode = Image.open(io.BytesIO(self._stub_file), formats=("PNG",)).tile[0][3]
        inflated, above = _Inflated(body for kind, body in self._chunks() if kind == b"IDAT"), bytes(self._row_bytes)
        # Each row is coded against the one above, so those before the first band are decoded too.
        skipped = range(0, edges[0], BAND_PIXELS // self.size[0])
        for top, bottom in pairwise([*skipped, *edges]):
            rows = self._unfiltered(above, inflated.read((bottom - top) * (1 + self._row_bytes)), bottom - top)
            above = rows[-self._row_bytes :]
            if top >= edges[0]:
                band = Image.frombytes(self.stub.mode, (self.size[0], bottom - top), rows, "raw", raw_mode)
                if self.stub.mode == "P":
                    band.putpalette(self.stub.getpalette() or [])
                band.info = self.stub.info
                yield band

    def _unfiltered(self, above: bytes, filtered: bytes, count: int) -> bytes:
        mode, size = _BYTES_AS_MODE[self._pixel_bytes], (self._row_bytes // self._pixel_bytes, 1 + count)
        image = Image.frombytes(mode, size, zlib.compress(b"\0" + above + filtered, 0), "zip", mode)
        return image.tobytes()[self._row_bytes :]

    @cached_property
    def _stub_file(self) -> bytes:
        pieces = [bytes(self._data[:_SIGNATURE_BYTES])]
        blank = [_chunk(b"IDAT", zlib.compress(bytes(1 + self._pixel_bytes)))]
        for kind, body in self._chunks():
            if kind == b"IHDR":
                pieces.append(_chunk(kind, struct.pack(">II", 1, 1) + body[8:]))
            elif kind == b"IDAT":
                pieces, blank = pieces + blank if blank else pieces, []
            elif kind not in _ANIMATION:
                pieces.append(_chunk(kind, bytes(body)))
        return b"".join(pieces)

    def _chunks(self) -> Iterator[tuple[bytes, memoryview]]:
        start, kind = _SIGNATURE_BYTES, b""
        while start + 8 <= len(self._data) and kind != b"IEND":
            length, kind = struct.unpack_from(">I4s", self._data, start)
            yield kind, self._data[start + 8 : start + 8 + length]
            start += 12 + length


class _Inflated:
    def __init__(self, bodies: Iterator[memoryview]) -> None:
        self._pieces = (body[i : i + _FED_BYTES] for body in bodies for i in range(0, len(body), _FED_BYTES))
        self._inflater = zlib.decompressobj()

    def read(self, count: int) -> bytes:
        parts = []
        while count:
            piece = self._inflater.unconsumed_tail or next(self._pieces, b"")
            parts.append(self._inflater.decompress(piece, count))
            count -= len(parts[-1])
            if count and (self._inflater.eof or not (piece or parts[-1])):
                raise EOFError("its rows end early")
        return b"".join(parts)


def _chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
