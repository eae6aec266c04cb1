"""Migrating older stores: format 1 is copied into the tables of format 2, and format 3 only adds to those.

For format 1, every id is derived from what copies of a store share: a sample's origin, label and hash. So copies that
were migrated apart know each other's samples. Class numbers stay, and with them the checkpoint and the
kept solution.
"""

import hashlib
import itertools
import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import cbor2

from pelm.batches import batched
from pelm.errors import StoreDamagedError
from pelm.store.db.schema import (
    FORMAT_2,
    FORMAT_3,
    Header,
    class_rows,
    index_hashes,
    parse_classes,
    parse_settings,
)
from pelm.store.db.slots import Log, Logged
from pelm.store.db.tables import Tables
from pelm.store.rows import ID_BYTES, NO_SLOT, UNSTAMPED, Class, EnrolmentRow, Identity, SampleRow, short_hash

_ROWS_AT_ONCE = 256


class _Old(NamedTuple):
    number: int
    hash: bytes
    origin: int
    x_hash: int
    enrolment: int = 0
    """0 for a sample that was merged in, or whose embedding is gone."""
    x: bytes = b""
    is_summed: bool = True
    """Whether the checkpoint holds it."""


def migrate(old: Tables, old_header: Header, connection: sqlite3.Connection) -> None:
    """Fill the empty format-2 tables of `connection`."""
    try:
        _Migration(old, old_header, connection).run()
    except (TypeError, ValueError, OverflowError, cbor2.CBOREncodeError, sqlite3.IntegrityError) as error:
        raise StoreDamagedError(f"the database holds a row that is not one of pelm's ({error})") from error


def _derived(*parts: object) -> bytes:
    return hashlib.sha256(cbor2.dumps(parts)).digest()[:ID_BYTES]


class _Migration:
    def __init__(self, old: Tables, old_header: Header, connection: sqlite3.Connection) -> None:
        self.old = old
        self.old_header = old_header
        self.header = replace(old_header, checkpoint_seq=0, tallies=FORMAT_2.no_tallies())
        self.new = Tables(connection, FORMAT_2, self.header.tallies)
        self.settings = parse_settings(old.everything("settings"))
        self.log = Log(self.new, self.settings.recipe)
        self.classes, _ = parse_classes(class_rows(old))
        self.identities: dict[bytes, Identity] = {}
        self.enrolments: dict[object, EnrolmentRow] = {}
        self.counts: Counter[int] = Counter()
        # Samples of no enrolment are listed by class and origin, before all the enrolments.
        self.loose_numbers = itertools.count(1)
        self.first_number = len(old.ask("SELECT DISTINCT class, origin FROM ids")) + len(self.classes)

    def run(self) -> None:
        for table in ("settings", "spare_settings"):
            self.new.insert(table, self.settings.to_rows().items())
        self.new.insert("classes", class_rows(self.old))
        requests = self.old.everything("requests")
        self.new.insert("requests", [(number, id, b"", result) for number, id, result in requests])
        for batch in batched(self._samples(), _ROWS_AT_ONCE):
            self._add(batch)
        for entry in self.classes.values():
            for origin in entry.origins:
                self._identity(entry, origin)
        self.new.insert("identities", self.identities.values())
        self._write_enrolments()
        index_hashes(self.new, 0, self.header.checkpoint_seq)
        self.new.write_header(vars(self.header))

    def _samples(self) -> Iterator[_Old]:
        """Yield the samples whose embeddings are gone, and then those of the log."""
        logged = {(number, hash) for number, hash in self.old.ask("SELECT class, id FROM log")}
        origins = {}
        for number, hash, origin, x_hash in self.old.everything("ids"):
            if (number, hash) in logged:
                origins[number, hash] = origin
            else:
                yield _Old(number, hash, origin, x_hash)
        for seq, number, enrolment, hash, x in self.old.everything("log"):
            if len(x) != self.settings.recipe.row_bytes:
                raise StoreDamagedError("the log holds a row of the wrong size")
            origin = origins.get((number, hash), self.old_header.origin)
            yield _Old(number, hash, origin, short_hash(x), enrolment, x, seq <= self.old_header.checkpoint_seq)

    def _add(self, batch: list[_Old]) -> None:
        rows, contents = [], []
        for old in batch:
            if old.number not in self.classes or len(old.hash) != 16:
                raise StoreDamagedError("a sample names a class that the store lacks")
            entry = self.classes[old.number]
            id, identity = _derived("sample", old.origin, entry.label, old.hash), self._identity(entry, old.origin)
            enrolment = self._enrolment(old, id)
            self.header.last_seq = seq = self.header.last_seq + 1
            if old.is_summed:
                self.header.checkpoint_seq = seq
            rows.append(SampleRow(seq, id, identity, UNSTAMPED, old.hash, old.x_hash, enrolment, old.number, 0, b""))
            if old.x:
                contents.append(Logged(seq, id, identity, old.hash, enrolment, "", old.x))
        slots = iter(self.log.add(contents))
        placed = [row._replace(slot=next(slots) if old.x else NO_SLOT) for row, old in zip(rows, batch, strict=True)]
        self.new.insert("samples", placed)

    def _identity(self, entry: Class, origin: int) -> bytes:
        id = _derived("class", origin, entry.label)
        self.identities[id] = Identity(id, entry.label, entry.kind)
        return id

    def _enrolment(self, old: _Old, sample_id: bytes) -> int:
        key = old.enrolment or (old.number, old.origin)
        if key not in self.enrolments:
            number = self.first_number + old.enrolment if old.enrolment else next(self.loose_numbers)
            self.enrolments[key] = EnrolmentRow(number, _derived("enrolment", sample_id), old.origin)
        self.counts[self.enrolments[key].number] += 1
        return self.enrolments[key].number

    def _write_enrolments(self) -> None:
        rows = {row.number: row._replace(samples=self.counts[row.number]) for row in self.enrolments.values()}
        for old_number, batch_name, first_seq, count in self.old.everything("enrolments"):
            number = self.first_number + old_number
            # One whose embeddings are all gone stays, so that `undo` can say why it stops there.
            spent = EnrolmentRow(number, _derived("spent", self.header.origin, first_seq), self.header.origin)
            rows[number] = rows.get(number, spent)._replace(samples=count, made_here=1, batch_name=batch_name or b"")
        self.new.insert("enrolments", sorted(rows.values()))
        self.header.last_enrolment = max(rows, default=0)


def to_header(head: dict[str, Any]) -> Header:
    """Convert format 1's header, with empty tallies. Its tokens stay, so the saved solution is still valid."""
    carried = ("revision", "sums", "epoch", "origin", "last_class", "checkpoint", "checkpoint_sha256", "checkpoint_seq")
    if not head.keys() >= set(carried):
        raise StoreDamagedError("the database's header is not one of pelm's")
    return Header.from_json(vars(Header()) | {key: head[key] for key in carried if head[key] is not None})


def add_format_3(tables: Tables, header: Header) -> Tables:
    """Add what format 3 has to the tables of format 2, in place. The caller sets the sketch and commits."""
    for statement in FORMAT_3.statements:
        if statement not in FORMAT_2.statements:
            tables.ask(statement)
    tables.ask(f"PRAGMA user_version = {FORMAT_3.version}")
    header.tallies = FORMAT_3.no_tallies() | header.tallies
    tables = Tables(tables.connection, FORMAT_3, header.tallies)
    # A residue used to keep the hashes of its files.
    tables.ask("DELETE FROM hashes WHERE seq IN (SELECT seq FROM samples WHERE identity = x'')")
    tables.delete("samples", "identity = x''")
    for table in ("settings", "spare_settings"):
        tables.delete(table, "1")
    return tables
