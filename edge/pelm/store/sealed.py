"""The file of checkpoints, solutions and backups: a JSON header, raw arrays and a SHA-256 of both.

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
from typing import Any

import numpy as np

from pelm.arrays import Array
from pelm.errors import StoreDamagedError

MAGIC = b"PELMSEAL"
_DTYPES = ("u1", "i1", "<i4", "<i8", "<f4", "<f8")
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


def read(path: Path, kind: str) -> Sealed:
    """Verify the whole file, then map it. FileNotFoundError passes through."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size - 32
        start = file.read(len(MAGIC) + 4)
        try:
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
            view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            arrays = {
                name: np.frombuffer(view, dtype, math.prod(shape), offset).reshape(shape)
                for name, dtype, shape, offset in places
            }
            return Sealed(dict(header["meta"]), arrays, digest.hexdigest())
        except (ValueError, KeyError, TypeError, RecursionError, OSError) as error:
            raise StoreDamagedError(f"{path} is not a whole pelm {kind} ({error})") from error


def _places(arrays: list[Any], offset: int, end: int) -> list[tuple[str, str, list[int], int]]:
    places = []
    for name, dtype, shape in arrays:
        if dtype not in _DTYPES or len(shape) > 2 or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError("its header is wrong")
        offset += -offset % _ALIGN
        places.append((name, dtype, shape, offset))
        offset += math.prod(shape) * np.dtype(dtype).itemsize
    if offset != end:
        raise ValueError("it is not as long as its header says")
    return places
