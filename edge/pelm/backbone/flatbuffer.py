"""Just enough FlatBuffers to read a TFLite file's metadata, since `tflite-runtime` comes with no schema."""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path

# Field numbers in TFLite's schema.
_MODEL_BUFFERS, _MODEL_METADATA = 4, 6
_METADATA_NAME, _METADATA_BUFFER = 0, 1
_BUFFER_DATA = 0


@dataclass(frozen=True)
class Table:
    """Fields are known by their numbers. Malformed data raises struct.error or IndexError."""

    data: bytes | mmap.mmap
    start: int

    @staticmethod
    def root(data: bytes | mmap.mmap) -> "Table":
        return Table(data, 0)._pointed_to(0)

    def number(self, field: int, kind: str = "I") -> int:
        """`kind` is its code in `struct`. One that is left out is 0."""
        at = self._position(field)
        return self._read(at, kind) if at else 0

    def table(self, field: int) -> "Table":
        if not (at := self._position(field)):
            raise IndexError(field)
        return self._pointed_to(at)

    def tables(self, field: int) -> list["Table"]:
        return [self._pointed_to(at) for at in self._items(field, 4)]

    def content(self, field: int, item_bytes: int = 1) -> bytes:
        """The bytes of a string, or of a vector of numbers."""
        items = self._items(field, item_bytes)
        return self.data[items.start : items.stop]

    def _read(self, at: int, kind: str = "I") -> int:
        return int(struct.unpack_from(f"<{kind}", self.data, at)[0])

    def _pointed_to(self, at: int) -> "Table":
        return Table(self.data, at + self._read(at))

    def _position(self, field: int) -> int:
        """0 if the field is left out."""
        slots = self.start - self._read(self.start, "i")
        slot = 4 + 2 * field
        offset = self._read(slots + slot, "H") if slot < self._read(slots, "H") else 0
        return self.start + offset if offset else 0

    def _items(self, field: int, item_bytes: int) -> range:
        """Where each item of a vector starts."""
        if not (at := self._position(field)):
            return range(0)
        at += self._read(at)
        return range(at + 4, at + 4 + item_bytes * self._read(at), item_bytes)


def is_tflite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8)[4:] == b"TFL3"


def read_metadata(path: Path, key: str) -> str | None:
    entry = read_metadata_bytes(path, key)
    return None if entry is None else entry.decode()


def read_metadata_bytes(path: Path, key: str) -> bytes | None:
    """Raises ValueError if the file is cut short or malformed."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            model = Table.root(data)
            for entry in model.tables(_MODEL_METADATA):
                if entry.content(_METADATA_NAME) == key.encode():
                    return model.tables(_MODEL_BUFFERS)[entry.number(_METADATA_BUFFER)].content(_BUFFER_DATA)
        except (struct.error, IndexError) as error:
            raise ValueError("it is cut short or malformed") from error
    return None
