"""Reading a store within one transaction."""

import base64
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from pelm.arrays import Array
from pelm.batches import batched
from pelm.errors import StoreDamagedError
from pelm.head.hidden import BLOCK_ROWS, block_height, hidden_layers
from pelm.head.sums import ClassSums
from pelm.store import sketch
from pelm.store.db.schema import Header, State
from pelm.store.db.slots import Log, Logged, PictureSlots
from pelm.store.db.tables import Row, Tables
from pelm.store.files import checkpoint
from pelm.store.files.checkpoint import Block, Parts
from pelm.store.files.sealed import Sealed
from pelm.store.rows import (
    HASH_PREFIX_BYTES,
    NOWHERE,
    Class,
    EnrolmentRow,
    Identity,
    Placement,
    SampleRow,
    Teaching,
    fact_key,
    parent_of,
)

_TYPICAL_PICTURE_BYTES = 8000
_ENTRIES_AT_ONCE = 256


class Reading:
    def __init__(self, folder: Path, tables: Tables, header: Header, state: State) -> None:
        self.folder = folder
        self.tables = tables
        self.header = header
        self.state = state
        self.settings = state.settings
        self.recipe = state.settings.recipe
        self.classes = state.classes
        self.residues = state.residues
        self.regions = state.regions
        self.log = Log(tables, self.recipe)
        self.pictures = PictureSlots(tables)

    # Classes

    @property
    def counts(self) -> dict[int, int]:
        """The number of samples in each column of P, including the residues."""
        return {number: entry.count for number, entry in (self.classes | self.residues).items() if entry.count}

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each class's number, by its label."""
        return {entry.label: number for number, entry in self.classes.items()}

    def class_labelled(self, label: str) -> Class | None:
        return self.classes.get(self.numbers.get(label, 0))

    @cached_property
    def identities(self) -> dict[bytes, Identity]:
        if not self.state.identities:
            self.state.identities.update({row[0]: Identity(*row) for row in self.tables.everything("identities")})
        return self.state.identities

    def identities_of(self, entry: Class) -> list[Identity]:
        return [identity for identity in self.identities.values() if identity.label == entry.label]

    def identity_counts(self) -> Counter[bytes]:
        """Count the samples under each identity. Those without ids are counted under the first of their class."""
        rows = self.tables.ask("SELECT identity, count(*) FROM samples WHERE counted_in GROUP BY 1")
        counts: Counter[bytes] = Counter(dict(rows))
        by_label = defaultdict(list)
        for identity in self.identities.values():
            by_label[identity.label].append(identity.id)
        for entry in (entry for entry in self.classes.values() if entry.origins):
            ids = by_label[entry.label]
            counts[ids[0]] += entry.count - sum(counts[id] for id in ids)
        return counts

    def label_of(self, sample: SampleRow) -> str | None:
        if sample.identity not in self.identities:
            raise StoreDamagedError("a sample names a class that the store lacks")
        return self.identities[sample.identity].label

    # Samples

    @property
    def has_samples_without_ids(self) -> bool:
        """Whether `keep` 0 has dropped the rows of some samples, which the sums still hold."""
        return any(entry.origins for entry in self.classes.values())

    @property
    def is_trimmed(self) -> bool:
        """Whether its sums may hold samples whose embeddings are gone. Unlike `log_is_whole`, it reads no rows."""
        return self.log.used < self.tables.count("samples") or bool(self.residues) or self.has_samples_without_ids

    def all_samples(self) -> Iterator[SampleRow]:
        """Yield every sample, oldest first."""
        return _samples(self.tables.everything("samples"))

    def teachings_of(self, entry: Class) -> list[SampleRow]:
        return sorted(self.samples_of_identities(identity.id for identity in self.identities_of(entry)))

    def samples_where(self, where: str, *values: object) -> Iterator[SampleRow]:
        return _samples(self.tables.select("samples", f"{where} ORDER BY seq", *values))

    def samples_numbered(self, seqs: Iterable[int]) -> list[SampleRow]:
        return list(_samples(self.tables.among("samples", "seq IN ({})", seqs)))

    def samples_with_ids(self, ids: Iterable[bytes]) -> list[SampleRow]:
        return list(_samples(self.tables.among("samples", "id IN ({})", ids)))

    def samples_of_identities(self, ids: Iterable[bytes]) -> list[SampleRow]:
        return list(_samples(self.tables.among("samples", "identity IN ({})", ids)))

    def samples_like(self, hashes: Iterable[bytes]) -> list[SampleRow]:
        """Find the samples whose hashes begin as one of these does. They are nearly always of the same file."""
        prefixes = {hash[:HASH_PREFIX_BYTES] for hash in hashes}
        indexed = "seq IN (SELECT seq FROM hashes WHERE prefix IN ({}))"
        recent = f"seq > {self.header.checkpoint_seq} AND substr(hash, 1, {HASH_PREFIX_BYTES}) IN ({{}})"
        return [row for where in (indexed, recent) for row in _samples(self.tables.among("samples", where, prefixes))]

    def twins(self, hashes: Iterable[bytes]) -> dict[bytes, list[SampleRow]]:
        """Find every teaching of each of these files, by hash."""
        found: dict[bytes, list[SampleRow]] = {hash: [] for hash in hashes}
        for sample in self.samples_like(found):
            found.get(sample.hash, []).append(sample)
        return found

    def children(self, hash: bytes) -> list[SampleRow]:
        """Find the marks of the picture with that hash."""
        return [sample for sample in self.samples_like([hash]) if parent_of(sample.hash) == hash]

    def holds(self, label: str, hash: bytes) -> SampleRow | None:
        """Find the teaching by which a file counts in a class, if it does."""
        number = self.numbers.get(label)
        return next((sample for sample in self.twins([hash])[hash] if sample.counted_in == number), None)

    def knows(self, label: str, hash: bytes) -> bool:
        """Whether teaching the file to the class again would add nothing, not even a picture that is missing."""
        sample = self.holds(label, hash)
        return sample is not None and (bool(sample.picture) or not self.has_room_for_picture(_TYPICAL_PICTURE_BYTES))

    def has_room_for_picture(self, size: int) -> bool:
        slots = self.pictures.used - (-size // self.pictures.size)
        return self.settings.keep_pictures and slots * self.pictures.size <= self.settings.picture_room

    def tombstones(self, ids: Iterable[bytes]) -> dict[bytes, Placement]:
        return {row[0]: Placement(*row) for row in self.tables.among("marks", "id IN ({})", ids)}

    def all_tombstones(self) -> Iterator[Placement]:
        return map(Placement._make, self.tables.everything("marks"))

    def facts(self) -> Iterator[Identity | Placement | SampleRow]:
        """Yield all that a sync compares. The samples come newest first, since those are the ones it usually wants."""
        yield from (identity for identity in self.identities.values() if identity.is_fact)
        yield from _samples(self.tables.select("samples", "1 ORDER BY seq DESC"))
        yield from self.all_tombstones()

    def sketch(self) -> tuple[int, bytes]:
        """Return the number of facts and their sketch. A store of an older format has to be read whole for them."""
        if self.header.sketch:
            return self.header.facts, base64.b64decode(self.header.sketch)
        keys = np.fromiter(map(fact_key, self.facts()), np.int64)
        return len(keys), sketch.sketch(keys)

    def enrolments(self) -> dict[int, EnrolmentRow]:
        """Return the enrolments by number, in the order in which this store came to know them."""
        return {row[0]: EnrolmentRow(*row) for row in self.tables.everything("enrolments")}

    def enrolments_numbered(self, numbers: Iterable[int]) -> dict[int, EnrolmentRow]:
        wanted = set(numbers)
        found = {row[0]: EnrolmentRow(*row) for row in self.tables.among("enrolments", "number IN ({})", wanted)}
        if found.keys() != wanted:
            raise StoreDamagedError("a sample names an enrolment that the store lacks")
        return found

    def batch_enrolment(self, batch_name: bytes) -> EnrolmentRow | None:
        """Find the enrolment that earlier batches of this name began, if `undo` can still reach it."""
        where = "number > ? AND batch_name = ? ORDER BY number DESC"
        row = self.tables.first("enrolments", where, self.header.undo_floor, batch_name)
        return None if row is None else EnrolmentRow(*row)

    def kept_samples(self, enrolment: int | None = None) -> Iterator[SampleRow]:
        """Yield the samples that count and whose embeddings are kept, oldest first."""
        return self.samples_where("counted_in AND slot AND (?1 IS NULL OR enrolment = ?1)", enrolment)

    # What samples hold

    def logged(self, samples: Sequence[SampleRow]) -> list[Logged]:
        """Read the log's entries for samples whose embeddings are kept."""
        return self.log.entries(samples)

    def to_rows(self, slots: Sequence[Logged]) -> Array:
        """Stack the embeddings of the log's entries as (n, dim) rows."""
        return np.frombuffer(b"".join(slot.x for slot in slots), self.recipe.row_dtype).reshape(-1, self.recipe.dim)

    def payload(self, sample: SampleRow) -> bytes:
        """Return a kept embedding, of one row or of many."""
        return self.log.payload(self.logged([sample])[0])

    def payloads(self, samples: Iterable[SampleRow]) -> Iterator[tuple[bytes, int]]:
        """Yield each sample's kept embedding with its class's number."""
        for batch in batched(samples, _ENTRIES_AT_ONCE):
            for sample, entry in zip(batch, self.logged(batch), strict=True):
                yield self.log.payload(entry), sample.counted_in

    def picture(self, sample: SampleRow) -> bytes:
        """Return the sample's JPEG, which is empty if none is kept."""
        return sample.picture and self.pictures.jpeg(sample.picture)

    def teachings(self, samples: Iterable[SampleRow]) -> Iterator[Teaching]:
        """Gather all that is kept of each sample, in the form in which another store takes it in."""
        for batch in batched(samples, _ENTRIES_AT_ONCE):
            entries = iter(self.logged([sample for sample in batch if sample.slot]))
            for sample in batch:
                entry = next(entries) if sample.slot else None
                name, x = (entry.name, self.log.payload(entry)) if entry else ("", b"")
                yield Teaching(
                    sample.placement, sample.hash, sample.x_hash, sample.enrolment, x, name, self.picture(sample)
                )

    def teaching(self, sample: SampleRow) -> Teaching:
        return next(self.teachings([sample]))

    # The sums

    @property
    def log_is_whole(self) -> bool:
        kept = self.tables.ask("SELECT count(*) FROM samples WHERE counted_in AND slot")[0][0]
        return bool(kept == sum(self.counts.values()))

    def payloads_after(self, seq: int) -> Iterator[tuple[bytes, int]]:
        """Yield the kept embeddings that count, starting from the sample after `seq`."""
        return self.payloads(self.samples_where("seq > ? AND counted_in AND slot", seq))

    def blocks_after(self, seq: int, height: int = BLOCK_ROWS) -> Iterator[Block]:
        return checkpoint.to_blocks(self.recipe, self.payloads_after(seq), height)

    def open_checkpoint(self) -> Sealed | None:
        if not self.header.checkpoint:
            return None
        return checkpoint.read(self.folder / self.header.checkpoint, self.header.checkpoint_sha256, self.recipe.width)

    def class_sums(self, columns: int) -> ClassSums:
        """Add up n and the leading columns of P. Columns within the embedding's width need no hidden layer."""
        sums = checkpoint.to_class_sums(self.open_checkpoint(), columns)
        for rows, classes in self.blocks_after(self.header.checkpoint_seq, block_height(self.recipe)):
            sums.add(rows if columns == self.recipe.linked else hidden_layers(self.recipe)(rows), classes)
        return sums

    def parts(self) -> Parts:
        tail = list(self.payloads_after(self.header.checkpoint_seq))
        return Parts(self.recipe, self.counts, self.open_checkpoint(), tail)


def _samples(rows: Iterable[Row]) -> Iterator[SampleRow]:
    """Format 2 kept rows with no identity, for the files in a residue. They are not samples."""
    return (sample for sample in map(SampleRow._make, rows) if sample.identity != NOWHERE)


def named_files(header: Header, state: State) -> set[str]:
    return {name for name in (header.checkpoint, state.settings.backbone_file) if name}
