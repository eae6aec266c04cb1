"""Where embeddings, names and pictures lie: rows of one size, which are overwritten and never deleted.

When SQLite deletes or resizes a row, it moves the neighbours between pages, and old copies of them stay in
the gaps. A table that only grows at its end is never rebalanced. So zeroing a slot leaves no trace of what
it held, at the cost of that one page.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pelm.errors import StoreDamagedError
from pelm.store.tables import Tables

NAME_BYTES = 200
PICTURE_SLOT_BYTES = 2000
"""Two fill a page."""
_LOGGED = struct.Struct(f"<q8s8s16sq{NAME_BYTES}s")


class Slots:
    def __init__(self, tables: Tables, table: str, size: int) -> None:
        self._tables = tables
        self._table = table
        self._vacant = f"vacant_{table}"
        self._size = size

    @property
    def used(self) -> int:
        return self._tables.count(self._table) - self._tables.count(self._vacant)

    def fill(self, contents: Sequence[bytes]) -> list[int]:
        """Returns the slots, vacant ones first."""
        tables, padded = self._tables, [content.ljust(self._size, b"\0") for content in contents]
        reused = [slot for (slot,) in tables.select(self._vacant, "1 ORDER BY slot LIMIT ?", len(padded))]
        if reused:
            tables.delete(self._vacant, "slot <= ?", reused[-1])
        for row in zip(reused, padded, strict=False):
            tables.put(self._table, row)
        appended = list(enumerate(padded[len(reused) :], tables.count(self._table) + 1))
        tables.insert(self._table, appended)
        return reused + [slot for slot, _ in appended]

    def read(self, slots: Sequence[int]) -> list[bytes]:
        found: dict[int, bytes] = dict(self._tables.among(self._table, "slot IN ({})", slots))
        if not all(isinstance(found.get(slot), bytes) and len(found[slot]) == self._size for slot in slots):
            raise StoreDamagedError(f"a row of the database's {self._table} table is missing, or of the wrong size")
        return [found[slot] for slot in slots]

    def overwrite(self, slot: int, content: bytes) -> None:
        self._tables.put(self._table, (slot, content.ljust(self._size, b"\0")))

    def vacate(self, slots: Iterable[int]) -> None:
        for slot in slots:
            self.overwrite(slot, b"")
            self._tables.insert(self._vacant, [(slot,)])


class Logged(NamedTuple):
    """A slot of the log. It repeats its sample's row, so that salvage can do without that."""

    seq: int
    id: bytes
    identity: bytes
    hash: bytes
    enrolment: int
    name: str
    x: bytes

    def to_bytes(self) -> bytes:
        return _LOGGED.pack(*self[:5], _fitted(self.name)) + self.x

    @staticmethod
    def from_bytes(content: bytes) -> "Logged":
        seq, id, identity, hash, enrolment, name = _LOGGED.unpack_from(content)
        text = name.rstrip(b"\0").decode(errors="replace")
        return Logged(seq, id, identity, hash, enrolment, text, content[_LOGGED.size :])


def log_slot_bytes(row_bytes: int) -> int:
    return _LOGGED.size + row_bytes


def _fitted(name: str) -> bytes:
    """The end of a long path says most."""
    data = name.encode(errors="replace")
    if len(data) <= NAME_BYTES:
        return data
    return ("…" + data[len("…".encode()) - NAME_BYTES :].decode(errors="ignore")).encode()


def picture_pieces(jpeg: bytes) -> list[bytes]:
    return [jpeg[start : start + PICTURE_SLOT_BYTES] for start in range(0, len(jpeg), PICTURE_SLOT_BYTES)]


def picture_place(length: int, slots: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(slots) + 1}I", length, *slots)


def picture_slots(place: bytes) -> list[int]:
    return [slot for (slot,) in struct.iter_unpack("<I", place[4:])]


def read_picture(pictures: Slots, place: bytes) -> bytes:
    return b"".join(pictures.read(picture_slots(place)))[: int.from_bytes(place[:4], "little")]
