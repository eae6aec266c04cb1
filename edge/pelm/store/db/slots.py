"""Where embeddings, names and pictures lie, so that wiping one leaves no trace of it in the file.

When SQLite deletes or resizes a row, it moves the neighbours between pages, and old copies of them stay in the
gaps. So these tables have rows of one size, called slots, which are zeroed in place and filled again.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pelm.errors import StoreDamagedError
from pelm.head.recipe import Recipe
from pelm.store.db.tables import PAGE_BYTES, Tables
from pelm.store.rows import HASH_BYTES, ID_BYTES, SampleRow

NAME_BYTES = 200
PICTURE_SLOT_BYTES = 2000
"""Two of these fill a page of the database."""
_LOGGED = struct.Struct(f"<q8s8s{HASH_BYTES}sq{NAME_BYTES}s")
_PAGES_REBALANCED = 8
"""SQLite rebalances three neighbouring pages at a time. This leaves a margin."""
_PADDING = bytes(PAGE_BYTES)
"""Begins each payload. Only the start of a long row is ever moved between pages, and so only zeros are."""


class Slots:
    def __init__(self, tables: Tables, table: str, size: int) -> None:
        self._tables = tables
        self._table = table
        self._vacant = f"vacant_{table}"
        self.size = size

    @property
    def vacant(self) -> int:
        return self._tables.count(self._vacant)

    @property
    def used(self) -> int:
        return self._tables.count(self._table) - self.vacant

    def fill(self, contents: Sequence[bytes]) -> list[int]:
        """Store each content in a slot, using the lowest vacant ones first. Returns the slots' numbers."""
        tables, padded = self._tables, [content.ljust(self.size, b"\0") for content in contents]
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
        if not all(isinstance(found.get(slot), bytes) and len(found[slot]) == self.size for slot in slots):
            raise StoreDamagedError(f"a row of the database's {self._table} table is missing, or of the wrong size")
        return [found[slot] for slot in slots]

    def _overwrite(self, slot: int, content: bytes = b"") -> None:
        self._tables.put(self._table, (slot, content.ljust(self.size, b"\0")))

    def vacate(self, slots: Iterable[int], wipe: bool = True) -> None:
        for slot in slots:
            if wipe:
                self._overwrite(slot)
            self._tables.insert(self._vacant, [(slot,)])

    def shrink(self, most: int) -> dict[int, int]:
        """Delete up to `most` slots from the end, moving their contents to vacant ones. Returns where each went."""
        tables, count = self._tables, self._tables.count(self._table)
        last = max(self.used, count - most)
        if last == count:
            return {}
        vacant = {slot for (slot,) in tables.select(self._vacant, "slot > ?", last)}
        moves = {slot: self.fill(self.read([slot]))[0] for slot in range(last + 1, count + 1) if slot not in vacant}
        # Deleting moves the nearest rows between pages, so they hold only zeros while it happens.
        nearest = range(max(last - _PAGES_REBALANCED * (PAGE_BYTES // self.size + 1), 0) + 1, last + 1)
        contents = self.read(nearest)
        for slot in range(nearest.start, count + 1):
            self._overwrite(slot)
        for table in (self._table, self._vacant):
            tables.delete(table, "slot > ?", last)
        for slot, content in zip(nearest, contents, strict=True):
            self._overwrite(slot, content)
        return moves


class Logged(NamedTuple):
    """An entry of the log. It repeats its sample's row, so that salvage can do without that."""

    seq: int
    id: bytes
    identity: bytes
    hash: bytes
    enrolment: int
    name: str
    x: bytes
    """Empty when it is read from a store of grids, where `Log.payload` gives it."""


def log_slot_bytes(row_bytes: int) -> int:
    return _LOGGED.size + row_bytes


class Log(Slots):
    """A sample of one row lies in its slot. One of many rows lies in `payloads`, and its slot ends with its hash."""

    def __init__(self, tables: Tables, recipe: Recipe) -> None:
        self._has_payloads = recipe.grid is not None
        super().__init__(tables, "log", log_slot_bytes(ID_BYTES if self._has_payloads else recipe.row_bytes))

    def add(self, entries: Sequence[Logged]) -> list[int]:
        for entry in entries if self._has_payloads else ():
            self._tables.insert("payloads", [(entry.seq, _PADDING + entry.x)])
        return self.fill([self._pack(entry) for entry in entries])

    def entries(self, samples: Sequence[SampleRow]) -> list[Logged]:
        entries = [self.unpack(content) for content in self.read([sample.slot for sample in samples])]
        if any(entry.hash != sample.hash for entry, sample in zip(entries, samples, strict=True)):
            raise StoreDamagedError("a slot of the log is not its sample's")
        return entries

    def payload(self, entry: Logged) -> bytes:
        if not self._has_payloads:
            return entry.x
        if (row := self._tables.first("payloads", "seq = ?", entry.seq)) is None:
            raise StoreDamagedError("a sample's payload is missing")
        return bytes(row[1][len(_PADDING) :])

    def set_identity(self, sample: SampleRow) -> None:
        self._overwrite(sample.slot, self._pack(self.entries([sample])[0]._replace(identity=sample.identity)))

    def discard(self, samples: Sequence[SampleRow], wipe: bool = True) -> None:
        self.vacate((sample.slot for sample in samples), wipe)
        for sample in samples if self._has_payloads and wipe else ():
            self._tables.delete("payloads", "seq = ?", sample.seq)

    def _pack(self, entry: Logged) -> bytes:
        return _LOGGED.pack(*entry[:5], _fitted(entry.name)) + (
            entry.hash[HASH_BYTES:] if self._has_payloads else entry.x
        )

    def unpack(self, content: bytes) -> Logged:
        seq, id, identity, hash, enrolment, name = _LOGGED.unpack_from(content)
        text, rest = name.rstrip(b"\0").decode(errors="replace"), content[_LOGGED.size :]
        if self._has_payloads:
            return Logged(seq, id, identity, hash + (rest if any(rest) else b""), enrolment, text, b"")
        return Logged(seq, id, identity, hash, enrolment, text, rest)


def _fitted(name: str) -> bytes:
    """Encode a name, keeping the end of one that is too long, since the end of a path says most."""
    data = name.encode(errors="replace")
    if len(data) <= NAME_BYTES:
        return data
    return ("…" + data[len("…".encode()) - NAME_BYTES :].decode(errors="ignore")).encode()


class PictureSlots(Slots):
    """A JPEG lies in several slots. Its place, which its sample's row holds, is its length and their numbers."""

    def __init__(self, tables: Tables) -> None:
        super().__init__(tables, "pictures", PICTURE_SLOT_BYTES)

    def add(self, jpeg: bytes) -> bytes:
        slots = self.fill([jpeg[start : start + self.size] for start in range(0, len(jpeg), self.size)])
        return struct.pack(f"<{len(slots) + 1}I", len(jpeg), *slots)

    def jpeg(self, place: bytes) -> bytes:
        return b"".join(self.read(self.slots_of(place)))[: int.from_bytes(place[:4], "little")]

    @staticmethod
    def slots_of(place: bytes) -> list[int]:
        return [slot for (slot,) in struct.iter_unpack("<I", place[4:])]

    def moved(self, place: bytes, moves: dict[int, int]) -> bytes:
        return place[:4] + b"".join(struct.pack("<I", moves.get(slot, slot)) for slot in self.slots_of(place))
