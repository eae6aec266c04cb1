"""One picture or vector on its way in, and the id by which it counts once."""

import hashlib
import os
import stat
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from pelm import limits
from pelm.arrays import Array
from pelm.errors import InputError
from pelm.inputs.framing import Crop, Framing
from pelm.inputs.pictures import load_picture

ID_BYTES = 16


@dataclass(frozen=True)
class Sample:
    name: str
    """What messages and results call it."""
    source: Path | bytes | Image.Image | Array
    label: str | None = None
    crop: Crop | None = None
    bgr: bool = False
    id: bytes | None = None
    """Set where `source` is a stand-in for the original, as on the serial line."""


@dataclass(frozen=True)
class Loaded:
    """A sample whose file has been read, but not decoded."""

    sample: Sample
    content: bytes | Image.Image | Array
    id: bytes

    def pixels(self, framing: Framing) -> Array:
        """(height, width, 3) uint8 RGB."""
        try:
            return load_picture(self.content, framing, self.sample.crop, self.sample.bgr)
        except InputError as error:
            raise refusal(self.sample, str(error)) from error

    def vector(self) -> Array:
        """(dim,) float32, for a sample that was loaded with a `dim`."""
        return np.asarray(self.content)


def refusal(sample: Sample, clause: str) -> InputError:
    return InputError(f"Cannot use {sample.name}: {clause}.")


def is_embedding(sample: Sample, dim: int) -> bool:
    """A flat array of the backbone's own width is no picture, so a store of pictures takes it as an embedding."""
    return isinstance(sample.source, np.ndarray) and sample.source.shape == (dim,)


def load(sample: Sample, dim: int | None = None, raw: bool = False) -> Loaded:
    """Read a picture's file, or with `dim` check a vector. `raw` allows one of all zeros."""
    content: bytes | Image.Image | Array
    if dim is not None:
        content = _vector(sample, dim, raw)
    else:
        content = _read(sample, sample.source) if isinstance(sample.source, Path) else sample.source
    return Loaded(sample, content, sample.id or _identify(sample, content, dim is not None))


def _read(sample: Sample, path: Path) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise refusal(sample, "it is not a regular file; save the picture to one")
        if status.st_size > limits.MAX_PICTURE_BYTES:
            raise refusal(sample, f"it is over the limit of {limits.MAX_PICTURE_BYTES >> 30} GiB; scale it down")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise refusal(sample, f"{getattr(error, 'strerror', None) or error}; check the path") from error


def _vector(sample: Sample, dim: int, raw: bool) -> Array:
    source = sample.source
    if not isinstance(source, np.ndarray):
        raise refusal(sample, "this store has no backbone, so it takes vectors; give an .npz with `x`")
    if sample.crop is not None:
        raise refusal(sample, "a vector cannot be cropped; leave out --crop")
    if source.dtype.kind not in "buif":
        raise refusal(sample, f"it holds {source.dtype}; give real numbers")
    if source.size != dim:
        raise refusal(sample, f"it has {source.size} values, and this store takes {dim}; check the source")
    with np.errstate(over="ignore"):
        vector = source.astype("<f4").ravel()
    high = np.abs(vector).max()
    if not np.isfinite(high):
        raise refusal(sample, "it holds NaN or infinity, or a value too large for float32; mend or drop it")
    if raw and high > 1e9:
        raise refusal(sample, "it holds a value over 1e9, whose squares would overflow the sums; scale it")
    if not raw and high == 0:
        raise refusal(sample, "it is all zeros, so it has no direction; mend or drop it")
    return vector


def _identify(sample: Sample, content: bytes | Image.Image | Array, is_vector: bool) -> bytes:
    """SHA-256 of the file's bytes or the float32 vector. Another crop of a file is another sample."""
    if isinstance(content, bytes):
        digest = hashlib.sha256(content)
    elif isinstance(content, Image.Image):
        digest = hashlib.sha256(f"{content.mode} {content.size} ".encode())
        try:
            digest.update(content.tobytes() + bytes(content.getpalette() or ()))
        except (OSError, ValueError, SyntaxError) as error:
            raise refusal(sample, f"the picture is damaged or closed ({error}); replace it") from error
    else:
        digest = hashlib.sha256(b"" if is_vector else f"{content.dtype.str} {content.shape} {sample.bgr} ".encode())
        digest.update(content.tobytes())
    if sample.crop is not None:
        digest.update(np.array(sample.crop, "<f8").tobytes())
    return digest.digest()[:ID_BYTES]
