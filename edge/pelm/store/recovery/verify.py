"""Checking that a store's database and checkpoint are undamaged and agree with each other.

A seal only shows that a row is as it was written. A backup may be a stranger's, so its rows are also checked
for sense.
"""

import base64
import json
from collections import Counter

import cbor2
import numpy as np

from pelm.batches import batched
from pelm.errors import InputError, PelmError, StoreDamagedError
from pelm.head.recipe import Recipe
from pelm.head.solver import Solver
from pelm.inputs.labels import clean_label
from pelm.store import sketch
from pelm.store.corrections import parse_reverse
from pelm.store.db import database
from pelm.store.db.schema import COLUMNS
from pelm.store.db.tables import Tables
from pelm.store.files import checkpoint
from pelm.store.files.sealed import Sealed
from pelm.store.reader import Reading
from pelm.store.rows import HASH_PREFIX_BYTES, KINDS, SPARE, STAMP_BYTES, SampleRow, check_facts, fact_key, short_hash
from pelm.store.store import Store

_TYPES = {"INTEGER": "'integer'", "BLOB": "'blob'", "TEXT": "'text'"}
_STAMP = f"length(stamp) IN (0, {STAMP_BYTES}) AND stamp < x'40'"
_SHAPES = {
    "identities": f"length(id) = 8 AND {_STAMP} AND kind IN {KINDS}",
    "samples": f"seq > 0 AND length(id) = 8 AND length(identity) IN (0, 8) AND {_STAMP} AND length(hash) IN (16, 24) "
    "AND length(picture) % 4 = 0",
    "corrections": "action IN ('relabel', 'rename', 'join')",
    "regions": f"{_STAMP} AND {_STAMP.replace('stamp', 'place_stamp')}",
    "marks": f"length(id) = 8 AND length(identity) IN (0, 8) AND {_STAMP}",
    "enrolments": "length(id) = 8 AND time BETWEEN 0 AND 250000000000 AND length(device) < 256",
}
_INDEXED = f"SELECT substr(hash, 1, {HASH_PREFIX_BYTES}), seq FROM samples WHERE seq <= ?1"
_FAULTS = {
    "the index of hashes does not match the samples": (
        f"SELECT * FROM ({_INDEXED} EXCEPT SELECT * FROM hashes) UNION ALL "
        f"SELECT * FROM (SELECT * FROM hashes EXCEPT {_INDEXED})"
    ),
    "a recent sample has no embedding": "SELECT 1 FROM samples WHERE seq > ?1 AND counted_in AND NOT slot",
    "a file counts twice in its class": (
        "SELECT ?1 FROM samples WHERE counted_in AND identity != x'' GROUP BY counted_in, hash HAVING count(*) > 1"
    ),
    "two samples have one id": "SELECT ?1 FROM samples WHERE identity != x'' GROUP BY id HAVING count(*) > 1",
    "a sample names an enrolment that the store lacks": (
        "SELECT ?1 FROM samples WHERE identity != x'' AND enrolment NOT IN (SELECT number FROM enrolments)"
    ),
    "an enrolment has more samples than it counts": (
        "SELECT ?1 FROM (SELECT enrolment, count(*) AS n FROM samples WHERE identity != x'' GROUP BY 1) "
        "JOIN enrolments ON number = enrolment WHERE n > samples"
    ),
    "a tombstone names a class that the store lacks": (
        "SELECT ?1 FROM marks WHERE identity != x'' AND identity NOT IN (SELECT id FROM identities)"
    ),
}


def verify(store: Store) -> None:
    """Raise Damage unless the database and the checkpoint are sound."""
    with store.stored() as opened:
        database.check_structure(opened.tables.connection)
    with store.read() as reading:
        examine(reading)


def examine(store: Reading) -> None:
    tables = store.tables
    for table in tables.schema.columns:
        for _ in tables.everything(table):
            pass
    check_types(tables)
    for clause, query in _FAULTS.items():
        if tables.ask(f"{query} LIMIT 1", store.header.checkpoint_seq):
            raise StoreDamagedError(clause)
    _check_numbers(store)
    _check_samples(store)
    _check_sketch(store)
    file = store.open_checkpoint()
    tail = tables.ask("SELECT counted_in, count(*) FROM samples WHERE seq > ? GROUP BY 1", store.header.checkpoint_seq)
    covered = Counter(checkpoint.counts(file)) + Counter({number: n for number, n in tail if number != SPARE})
    if covered != store.counts:
        raise StoreDamagedError("the checkpoint and the log do not hold the samples that the classes count")
    if file is not None:
        check_solvable(store.recipe, file)


def check_types(tables: Tables) -> None:
    for table in tables.schema.columns:
        tests = [_SHAPES.get(table, "1")]
        for name, kind, *_ in map(str.split, COLUMNS[table].split(", ")):
            tests.append(f"typeof({name}) IN ({_TYPES[kind]}, {repr('null') if name == 'label' else _TYPES[kind]})")
        if tables.ask(f"SELECT 1 FROM {table} WHERE NOT ({' AND '.join(tests)}) LIMIT 1"):
            raise StoreDamagedError(f"a row of the database's {table} table is not one of pelm's")
    try:
        for (label,) in tables.ask("SELECT DISTINCT label FROM identities WHERE label IS NOT NULL"):
            clean_label(label)
        for (result,) in tables.ask("SELECT result FROM requests"):
            dict(json.loads(result))
        for *_, reverse in tables.everything("corrections"):
            identities, placements = parse_reverse(reverse)
            check_facts(identities, placements)
    except (InputError, ValueError, TypeError, RecursionError, cbor2.CBORError) as error:
        raise StoreDamagedError(f"the database holds a text that is not one of pelm's ({error})") from error


def check_solvable(recipe: Recipe, file: Sealed) -> None:
    """Check that float sums can be solved. Subtracting a sample far larger than the rest can spoil them."""
    if not recipe.exact:
        try:
            Solver.from_sums(recipe, checkpoint.to_sums(file, recipe.width))
        except PelmError as error:
            raise StoreDamagedError("its sums cannot be solved, as rounding has spoilt them") from error


def _check_sketch(store: Reading) -> None:
    header, keys = store.header, np.fromiter(map(fact_key, store.facts()), np.int64)
    if header.sketch and (header.facts, header.sketch) != (len(keys), base64.b64encode(sketch.sketch(keys)).decode()):
        raise StoreDamagedError("the sketch that a sync compares does not match the samples")


def _check_numbers(store: Reading) -> None:
    header = store.header
    highest = {"samples": header.last_seq, "classes": header.last_class, "enrolments": header.last_enrolment}
    highest |= {table: store.tables.count(table) for table in ("log", "pictures")}
    for table, most in highest.items():
        if store.tables.ask(f"SELECT 1 FROM {table} WHERE rowid NOT BETWEEN 1 AND ? LIMIT 1", min(most, 2**62)):
            raise StoreDamagedError(f"the database's {table} table has a number that was never given out")


def _check_samples(store: Reading) -> None:
    rows: Counter[int] = Counter()
    taken = {table: [slot for (slot,) in store.tables.select(f"vacant_{table}")] for table in ("log", "pictures")}
    for batch in batched(store.all_samples(), 256):
        logged = [sample for sample in batch if sample.slot]
        for sample, (x, _) in zip(logged, store.payloads(logged), strict=True):
            if short_hash(x) != sample.x_hash:
                raise StoreDamagedError("a slot of the log is not its sample's")
        for sample in batch:
            _check_class(store, sample)
            rows[sample.counted_in] += 1
            taken["pictures"] += store.pictures.slots_of(sample.picture)
        taken["log"] += [sample.slot for sample in logged]
    for table, slots in taken.items():
        if sorted(slots) != list(range(1, store.tables.count(table) + 1)):
            raise StoreDamagedError(f"the slots of the database's {table} table are not each used once")
    labelled = {identity.label for identity in store.identities.values()}
    for entry in store.classes.values():
        if entry.label not in labelled or entry.count < rows[entry.number]:
            raise StoreDamagedError("a class does not match its samples")


def _check_class(store: Reading, sample: SampleRow) -> None:
    entry, label = store.classes.get(sample.counted_in), store.label_of(sample)
    if label is None or not (sample.counted_in == SPARE or (entry is not None and entry.label == label)):
        raise StoreDamagedError("a sample counts in a class that is not its own")
