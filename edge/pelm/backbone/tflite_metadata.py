"""Reads a TFLite file's metadata with just enough FlatBuffers, since `tflite-runtime` comes with no schema."""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pelm.backbone.description import Triple

# Field numbers in TFLite's schema.
_MODEL_BUFFERS, _MODEL_METADATA = 4, 6
_METADATA_NAME, _METADATA_BUFFER = 0, 1
_BUFFER_DATA = 0
# The Task Library's and MediaPipe's own metadata, with the field numbers of tflite-support's metadata_schema.fbs.
_TASK_KEY = "TFLITE_METADATA"
_MODEL_SUBGRAPHS = 3
_SUBGRAPH_INPUTS = 2
_TENSOR_PROCESS_UNITS = 4
_UNIT_KIND, _UNIT_OPTIONS = 0, 1
_NORMALISATION = 1
_MEAN, _STD = 0, 1


@dataclass(frozen=True)
class _FlatTable:
    """A FlatBuffers table, whose fields are known by number. Malformed data raises struct.error or IndexError."""

    data: bytes | mmap.mmap
    start: int

    @staticmethod
    def root(data: bytes | mmap.mmap) -> "_FlatTable":
        return _FlatTable(data, 0)._pointed_to(0)

    def number(self, field: int, kind: str = "I") -> int:
        """Read a number whose `struct` code is `kind`. A field that is left out reads as 0."""
        at = self._position(field)
        return self._read(at, kind) if at else 0

    def table(self, field: int) -> "_FlatTable":
        if not (at := self._position(field)):
            raise IndexError(field)
        return self._pointed_to(at)

    def tables(self, field: int) -> list["_FlatTable"]:
        return [self._pointed_to(at) for at in self._items(field, 4)]

    def content(self, field: int, item_bytes: int = 1) -> bytes:
        """Return the bytes of a string, or of a vector of numbers."""
        items = self._items(field, item_bytes)
        return self.data[items.start : items.stop]

    def _read(self, at: int, kind: str = "I") -> int:
        return int(struct.unpack_from(f"<{kind}", self.data, at)[0])

    def _pointed_to(self, at: int) -> "_FlatTable":
        return _FlatTable(self.data, at + self._read(at))

    def _position(self, field: int) -> int:
        """Return where a field starts, or 0 if it is left out."""
        slots = self.start - self._read(self.start, "i")
        slot = 4 + 2 * field
        offset = self._read(slots + slot, "H") if slot < self._read(slots, "H") else 0
        return self.start + offset if offset else 0

    def _items(self, field: int, item_bytes: int) -> range:
        """Return where each item of a vector starts."""
        if not (at := self._position(field)):
            return range(0)
        at += self._read(at)
        return range(at + 4, at + 4 + item_bytes * self._read(at), item_bytes)


def is_tflite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8)[4:] == b"TFL3"


def read_metadata(path: Path, key: str) -> str | None:
    entry = _metadata_bytes(path, key)
    return None if entry is None else entry.decode()


def _metadata_bytes(path: Path, key: str) -> bytes | None:
    """Return one metadata entry, or None. Raise ValueError if the file is cut short or malformed."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            model = _FlatTable.root(data)
            for entry in model.tables(_MODEL_METADATA):
                if entry.content(_METADATA_NAME) == key.encode():
                    return model.tables(_MODEL_BUFFERS)[entry.number(_METADATA_BUFFER)].content(_BUFFER_DATA)
        except (struct.error, IndexError) as error:
            raise ValueError("it is cut short or malformed") from error
    return None


def stated_scaling(path: Path) -> tuple[Triple, Triple] | None:
    """Return the input's mean and deviation for pixels in 0..255, if the file states valid ones."""
    try:
        if not is_tflite(path) or not (data := _metadata_bytes(path, _TASK_KEY)):
            return None
        picture = _FlatTable.root(data).tables(_MODEL_SUBGRAPHS)[0].tables(_SUBGRAPH_INPUTS)[0]
        units = [
            unit for unit in picture.tables(_TENSOR_PROCESS_UNITS) if unit.number(_UNIT_KIND, "B") == _NORMALISATION
        ]
        options = units[0].table(_UNIT_OPTIONS)
        mean, std = (_triple(options.content(field, item_bytes=4)) for field in (_MEAN, _STD))
    except (struct.error, IndexError, ValueError):
        return None
    return (mean, std) if np.isfinite([mean, std]).all() and min(std) > 0 else None


def _triple(floats: bytes) -> Triple:
    """Read one value or three, each as it was typed, so that the file's 123.675 equals the flag's 123.675."""
    red, green, blue = (float(str(value)) for value in np.broadcast_to(np.frombuffer(floats, "<f4"), 3))
    return red, green, blue
