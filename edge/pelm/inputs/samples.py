"""A picture or vector on its way in, and the id that makes a repeat of it count only once."""

import hashlib
import io
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pelm.arrays import Array
from pelm.errors import Argument, InputError
from pelm.inputs.archives import Member
from pelm.inputs.pictures.decode import Picture, is_deep, load_and_keep, load_crops, load_picture, upright_size
from pelm.inputs.pictures.framing import Crop, Framing
from pelm.inputs.pictures.memory import check_file_size
from pelm.inputs.tables.headings import order_of
from pelm.results import Mark

ID_BYTES = 16
_KEPT_QUALITY = 90


@dataclass(frozen=True)
class Sample:
    name: str
    """The name by which messages and results refer to it."""
    source: Path | Member | Picture | InputError
    """An error stands for a row or a video that cannot be used. `load` raises it, so it is reported in its turn."""
    label: str | None = None
    crop: Crop | None = None
    bgr: bool = False
    id: bytes | None = None
    """The id of the unmirrored original, if `source` is only a stand-in for it, as on the serial line."""
    mirrored: bool = False
    """Whether to flip it left to right, after any crop."""
    levels: tuple[int, int] | None = None
    """The values of black and white, if it turns out to be a 16-bit picture."""
    marks: tuple[Mark, ...] | None = None
    """The things in it, in fractions of the whole upright picture. A marked picture has no label of its own."""
    region: str | None = None
    """The name of the store's region that the label is for."""
    burst: str | None = None
    """The video or camera take that it is a frame of. Frames of one burst are near copies of each other."""
    mask: Path | Member | None = None
    """A picture that is not black where this one has a defect."""


@dataclass(frozen=True)
class Samples:
    """A stream of samples. It can be walked again, unless it comes from a caller's iterator or a pipe."""

    walk: Callable[[], Iterator[Sample]]
    total: int | None
    warnings: tuple[str, ...] = ()
    shape: tuple[int, ...] | None = None
    """The shape of each sample, if they are the rows of one table or array."""
    features: tuple[str, ...] = ()
    """The headings of a table's columns."""
    parts: tuple[str, ...] = ()
    """Which of `train`, `test` and `valid` the data set has, whichever part these samples are."""

    def __iter__(self) -> Iterator[Sample]:
        return self.walk()


@dataclass(frozen=True)
class Loaded:
    """A sample whose file has been read, but not decoded."""

    sample: Sample
    content: Picture
    plain_id: bytes

    @property
    def id(self) -> bytes:
        return mirrored_id(self.plain_id) if self.sample.mirrored else self.plain_id

    def pixels(self, framing: Framing) -> Array:
        """Return what the backbone sees: (height, width, 3) uint8 RGB."""
        with _naming(self.sample):
            return self._facing(
                load_picture(self.content, framing, self.sample.crop, self.sample.bgr, self.sample.levels)
            )

    def size(self) -> tuple[int, int]:
        """Return the width and height of the whole upright picture."""
        with _naming(self.sample):
            return upright_size(self.content)

    def crops(self, framing: Framing, crops: list[Crop]) -> list[Array]:
        """Return `pixels` for each of several crops, from one decoding."""
        with _naming(self.sample):
            return load_crops(self.content, framing, crops, self.sample.bgr, self.sample.levels)

    def pixels_and_jpeg(self, framing: Framing) -> tuple[Array, bytes]:
        """Return `pixels`, and a JPEG to keep: the upright region, a bit larger than the backbone needs."""
        with _naming(self.sample):
            pixels, kept = load_and_keep(self.content, framing, self.sample.crop, self.sample.bgr, self.sample.levels)
        kept = ImageOps.mirror(kept) if self.sample.mirrored else kept
        # Pillow would carry the original's comment over.
        kept.info = {}
        file = io.BytesIO()
        kept.save(file, "JPEG", quality=_KEPT_QUALITY)
        return self._facing(pixels), file.getvalue()

    def vector(self) -> Array:
        """Return the (dim,) float32 values of a sample that was loaded with a `dim`."""
        return np.asarray(self.content)

    def detached(self) -> Sample:
        """Return the same sample with its content and id, for a process that does not have its file."""
        return replace(self.sample, source=self.content, id=self.plain_id)

    def _facing(self, pixels: Array) -> Array:
        return np.ascontiguousarray(pixels[:, ::-1]) if self.sample.mirrored else pixels


def mirrored_id(plain_id: bytes) -> bytes:
    return hashlib.sha256(b"mirrored " + plain_id).digest()[:ID_BYTES]


def refusal(sample: Sample, *clause: object) -> InputError:
    return InputError(f"Cannot use {sample.name}: ", *clause, ".")


@contextmanager
def _naming(sample: Sample) -> Iterator[None]:
    """Turn an error that is a clause into a sentence about the sample."""
    try:
        yield
    except InputError as error:
        raise refusal(sample, *error.args) from error


def load(sample: Sample, dim: int | None = None, raw: bool = False) -> Loaded:
    """Read a picture's file, or with `dim` check a vector. `raw` allows one of all zeros."""
    with _naming(sample):
        if isinstance(sample.source, InputError):
            raise sample.source
        content = _content(sample.source) if dim is None else _vector(sample, dim, raw)
        return Loaded(sample, content, sample.id or _identify(sample, content, dim is not None))


def _content(source: Path | Member | Picture) -> Picture:
    if isinstance(source, Member):
        return source.read()
    if not isinstance(source, Path):
        return source
    try:
        status = os.stat(source)
        if not stat.S_ISREG(status.st_mode):
            raise InputError("it is not a regular file; save the picture to one")
        check_file_size(status.st_size)
        return source.read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"{getattr(error, 'strerror', None) or error}; check the path") from error


def _vector(sample: Sample, dim: int, raw: bool) -> Array:
    source = sample.source
    if not isinstance(source, np.ndarray):
        raise InputError("this store has no backbone, so it takes vectors; give a CSV of numbers, or an .npz with `x`")
    if sample.crop is not None:
        raise InputError("a vector cannot be cropped; leave out ", Argument("crop"))
    if sample.mirrored:
        raise InputError("a vector cannot be mirrored; leave out ", Argument("mirror", True))
    if source.dtype.kind not in "buif":
        raise InputError(f"it holds {source.dtype}; give real numbers")
    if source.size != dim:
        raise InputError(f"it has {source.size} values, and this store takes {dim}; check the source")
    with np.errstate(over="ignore"):
        vector = source.astype("<f4").ravel()
    high = np.abs(vector).max()
    if not np.isfinite(high):
        raise InputError("it holds NaN or infinity, or a value too large for float32; mend or drop it")
    if raw and high > 1e9:
        raise InputError("it holds a value over 1e9, whose squares would overflow the sums; scale it")
    if not raw and high == 0:
        raise InputError("it is all zeros, so it has no direction; mend or drop it")
    return vector


def _identify(sample: Sample, content: Picture, is_vector: bool) -> bytes:
    """Hash the file's bytes or the float32 vector. Another crop or scaling of a file is another sample."""
    if isinstance(content, bytes):
        digest = hashlib.sha256(content)
    elif isinstance(content, Image.Image):
        digest = hashlib.sha256(f"{content.mode} {content.size} ".encode())
        try:
            digest.update(content.tobytes() + bytes(content.getpalette() or ()))
        except (OSError, ValueError, SyntaxError) as error:
            raise InputError(f"the picture is damaged or closed ({error}); replace it") from error
    else:
        digest = hashlib.sha256(b"" if is_vector else f"{content.dtype.str} {content.shape} {sample.bgr} ".encode())
        digest.update(content.tobytes())
    if sample.crop is not None:
        digest.update(np.array(sample.crop, "<f8").tobytes())
    if sample.levels is not None and not is_vector and is_deep(content):
        digest.update(np.array(sample.levels, "<u2").tobytes())
    return digest.digest()[:ID_BYTES]


def in_order(samples: Samples, features: Sequence[str]) -> Samples:
    """Put the columns of rows that were read without the store's `features` in the order of those."""
    order = order_of("the table", samples.features, features)
    if order == sorted(order):
        return samples

    def walk() -> Iterator[Sample]:
        for sample in samples:
            yield replace(sample, source=sample.source[order]) if isinstance(sample.source, np.ndarray) else sample

    return replace(samples, walk=walk, features=tuple(features))
