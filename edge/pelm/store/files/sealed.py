"""The file format of checkpoints, solutions, backups and the inbox: a JSON header, raw arrays and a SHA-256 of both.

Nothing is compressed and no name is a path, so a stranger's file can neither inflate nor escape.
"""

import hashlib
import json
import math
import mmap
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from pelm.arrays import Array
from pelm.errors import StoreDamagedError

MAGIC = b"PELMSEAL"
_DTYPES = ("u1", "i1", "<i4", "<i8", "<f4", "<f8")
_MAX_AXES = 4
_ALIGN = 64
_MAX_HEADER_BYTES = 2**20
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Section:
    """An array to write, as pieces that together fill `shape` in C order."""

    dtype: str
    shape: tuple[int, ...]
    pieces: Iterable[Array | bytes]

    @staticmethod
    def of(array: Array, dtype: str) -> "Section":
        return Section(dtype, array.shape, [array])


@dataclass(frozen=True)
class Sealed:
    meta: dict[str, Any]
    arrays: dict[str, Array]
    """Memory-mapped and read-only."""
    sha256: str


class Writer:
    """The bytes of a sealed file, in chunks. `sha256` is set once they have all been taken."""

    def __init__(self, kind: str, meta: Mapping[str, Any], sections: Mapping[str, Section]) -> None:
        self._sections = sections
        arrays = [[name, section.dtype, section.shape] for name, section in sections.items()]
        self._header = json.dumps({"kind": kind, "meta": meta, "arrays": arrays}).encode()
        self.sha256 = ""

    def __iter__(self) -> Iterator[bytes]:
        digest, pending = hashlib.sha256(), bytearray()
        for piece in self._pieces():
            digest.update(piece)
            pending += piece
            if len(pending) >= _CHUNK_BYTES:
                yield bytes(pending)
                pending.clear()
        self.sha256 = digest.hexdigest()
        yield bytes(pending) + digest.digest()

    def _pieces(self) -> Iterator[bytes]:
        yield MAGIC + struct.pack("<I", len(self._header)) + self._header
        size = len(MAGIC) + 4 + len(self._header)
        for section in self._sections.values():
            yield bytes(-size % _ALIGN)
            size = 0
            for piece in section.pieces:
                data = piece if isinstance(piece, bytes) else piece.astype(section.dtype).tobytes()
                size += len(data)
                yield data


class Place(NamedTuple):
    """Where an array lies in a file."""

    dtype: str
    shape: list[int]
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class SealedHeader:
    meta: dict[str, Any]
    places: dict[str, Place]
    sha256: str


def verify(path: Path, kind: str) -> SealedHeader:
    """Verify the whole file, and say where its arrays lie. FileNotFoundError passes through."""
    with path.open("rb") as file:
        return _verify(file, path, kind)


def read(path: Path, kind: str) -> Sealed:
    """Verify the whole file, then map it. FileNotFoundError passes through."""
    with path.open("rb") as file:
        contents = _verify(file, path, kind)
        view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    arrays = {
        name: np.frombuffer(view, dtype, math.prod(shape), offset).reshape(shape)
        for name, (dtype, shape, offset) in contents.places.items()
    }
    return Sealed(contents.meta, arrays, contents.sha256)


def chunks(path: Path, place: Place) -> Iterator[bytes]:
    """Yield an array's bytes, without holding them all in memory."""
    with path.open("rb") as file:
        file.seek(place.offset)
        for done in range(0, place.size, _CHUNK_BYTES):
            yield file.read(min(_CHUNK_BYTES, place.size - done))


def _verify(file: BinaryIO, path: Path, kind: str) -> SealedHeader:
    size = os.fstat(file.fileno()).st_size - 32
    try:
        start = file.read(len(MAGIC) + 4)
        if size < len(start) or not start.startswith(MAGIC):
            raise ValueError("it does not start like one")
        (length,) = struct.unpack("<I", start[len(MAGIC) :])
        if length > _MAX_HEADER_BYTES:
            raise ValueError("its header is too long")
        header = json.loads(file.read(length))
        if header["kind"] != kind:
            raise ValueError("it is another kind of file")
        places = _places(header["arrays"], len(start) + length, size)
        # Read, not mapped: a bad sector is then an error, where through a map it would be a crash.
        file.seek(0)
        digest = hashlib.sha256()
        for offset in range(0, size, _CHUNK_BYTES):
            digest.update(file.read(min(_CHUNK_BYTES, size - offset)))
        if file.read() != digest.digest():
            raise ValueError("its checksum is wrong")
        return SealedHeader(dict(header["meta"]), places, digest.hexdigest())
    except (ValueError, KeyError, TypeError, RecursionError, OSError) as error:
        raise StoreDamagedError(f"{path} is not a whole pelm {kind} ({error})") from error


def _places(arrays: list[Any], offset: int, end: int) -> dict[str, Place]:
    places = {}
    for name, dtype, shape in arrays:
        if dtype not in _DTYPES or len(shape) > _MAX_AXES or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError("its header is wrong")
        places[name] = Place(dtype, shape, offset + -offset % _ALIGN)
        offset = places[name].offset + places[name].size
    if offset != end:
        raise ValueError("it is not as long as its header says")
    return places
