"""Copying what is whole in a damaged store to a new one. The damaged one is only read."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pelm.errors import StoreDamagedError
from pelm.store import checkpoint, disk
from pelm.store.folder import Store
from pelm.store.survey import Survey
from pelm.store.tables import Row, hash64
from pelm.store.transaction import Transaction


def salvage(folder: Path, target: Path) -> dict[str, int]:
    """Returns how many samples of each label did not come along. Teaching them again is not a repeat."""
    with Store(folder) as store, store.read() as source:
        settings = source.state.settings
        backbone = folder / settings.backbone_file if settings.backbone_file else None
        if backbone and not disk.matches(backbone, settings.backbone_sha256):
            raise StoreDamagedError("its backbone fails its checksum, and must be put back first with --backbone")
        with Store.create(target, settings, backbone) as fresh, fresh.write() as copy:
            _copy(source, copy)
            counts = copy.state.counts
        lost = {entry.label or "": entry.count - counts.get(entry.number, 0) for entry in source.state.live}
        return {label: count for label, count in lost.items() if count}


def _readable(source: Transaction, table: str) -> Iterator[Row]:
    with suppress(sqlite3.DatabaseError):
        yield from Survey(source.tables, table)


def _copy(source: Transaction, copy: Transaction) -> None:
    try:
        file, summed_up_to = source.open_checkpoint(), source.head.checkpoint_seq
    except StoreDamagedError:
        file, summed_up_to = None, 0
    sums, origin = checkpoint.to_sums(file, source.recipe.width), source.head.origin or 0
    ids = {(number, id): rest for number, id, *rest in _readable(source, "ids")}
    for seq, number, _, sample_id, x in _readable(source, "log"):
        rest = ids.pop((number, sample_id), [origin, hash64(x)])
        if copy.tables.insert("ids", number, sample_id, *rest, ignore=True):
            copy.tables.insert("log", seq, number, 0, sample_id, x)
    copy.add_to(sums, copy.log("seq > ?", summed_up_to))
    copy.head.last_seq, copy.head.last_class, copy.head.origin = (
        source.head.last_seq,
        source.head.last_class,
        origin,
    )
    logged, unlogged = Counter(row[1] for row in copy.log()), Counter(number for number, _ in ids)
    vouched = set()
    for number, entry in source.state.classes.items():
        count = sums.classes.n.get(number, 0)
        # The other ids are kept only where none of them can belong to a lost sample.
        if count == entry.count:
            vouched.add(number)
        origins = entry.origins | {rest[0] for key, rest in ids.items() if key[0] == number} | {origin}
        has_all_ids = count == logged[number] + unlogged[number] * (number in vouched)
        copy.put_class(replace(entry, count=count, origins=frozenset() if has_all_ids else origins))
    for key, rest in ids.items():
        if key[0] in vouched:
            copy.tables.insert("ids", *key, *rest)
    copy.write_checkpoint(sums)
