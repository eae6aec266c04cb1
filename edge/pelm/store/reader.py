"""Reading a store within one transaction."""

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
from pelm.store.db.schema import Header, State
from pelm.store.db.tables import PICTURE_SLOT_BYTES, Logged, Row, Slots, Tables, log_slot_bytes, read_picture
from pelm.store.files import checkpoint
from pelm.store.files.checkpoint import Block, Parts
from pelm.store.files.sealed import Sealed
from pelm.store.rows import HASH_PREFIX_BYTES, NOWHERE, Class, EnrolmentRow, Identity, Placement, SampleRow, Teaching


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
        self.log = Slots(tables, "log", log_slot_bytes(self.recipe.row_bytes))
        self.pictures = Slots(tables, "pictures", PICTURE_SLOT_BYTES)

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

    def knows(self, label: str, hash: bytes) -> bool:
        """Whether the class holds that file."""
        numbers = (sample.counted_in for sample in self.twins([hash])[hash])
        return any(number in self.classes and self.classes[number].label == label for number in numbers)

    def tombstones(self, ids: Iterable[bytes]) -> dict[bytes, Placement]:
        return {row[0]: Placement(*row) for row in self.tables.among("marks", "id IN ({})", ids)}

    def all_tombstones(self) -> Iterator[Placement]:
        return map(Placement._make, self.tables.everything("marks"))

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
        slots = [Logged.from_bytes(content) for content in self.log.read([sample.slot for sample in samples])]
        if any(slot.hash != sample.hash for slot, sample in zip(slots, samples, strict=True)):
            raise StoreDamagedError("a slot of the log is not its sample's")
        return slots

    def to_rows(self, slots: Sequence[Logged]) -> Array:
        """Stack the embeddings of the log's entries as (n, dim) rows."""
        return np.frombuffer(b"".join(slot.x for slot in slots), self.recipe.row_dtype).reshape(-1, self.recipe.dim)

    def blocks(self, samples: Iterable[SampleRow], height: int = BLOCK_ROWS) -> Iterator[Block]:
        for batch in batched(samples, height):
            yield self.to_rows(self.logged(batch)), np.array([sample.counted_in for sample in batch])

    def picture(self, sample: SampleRow) -> bytes:
        """Return the sample's JPEG, which is empty if none is kept."""
        return read_picture(self.pictures, sample.picture)

    def teaching(self, sample: SampleRow) -> Teaching:
        """Gather all that is kept of a sample, in the form in which another store takes it in."""
        name, x = self.logged([sample])[0][-2:] if sample.slot else ("", b"")
        return Teaching(sample.placement, sample.hash, sample.x_hash, sample.enrolment, x, name, self.picture(sample))

    # The sums

    @property
    def log_is_whole(self) -> bool:
        kept = self.tables.ask("SELECT count(*) FROM samples WHERE counted_in AND slot")[0][0]
        return bool(kept == sum(self.counts.values()))

    def blocks_after(self, seq: int, height: int = BLOCK_ROWS) -> Iterator[Block]:
        """Yield the kept embeddings that count, starting from the sample after `seq`."""
        return self.blocks(self.samples_where("seq > ? AND counted_in AND slot", seq), height)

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
        tail = list(self.blocks_after(self.header.checkpoint_seq))
        return Parts(self.recipe, self.counts, self.open_checkpoint(), tail)


def _samples(rows: Iterable[Row]) -> Iterator[SampleRow]:
    """Format 2 kept rows with no identity, for the files in a residue. They are not samples."""
    return (sample for sample in map(SampleRow._make, rows) if sample.identity != NOWHERE)


def named_files(header: Header, state: State) -> set[str]:
    return {name for name in (header.checkpoint, state.settings.backbone_file) if name}
