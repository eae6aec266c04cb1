"""Changing a store within one transaction.

The sums are the checkpoint plus the samples after it, so a new sample is only a new row. A change to a sample
that the checkpoint holds is noted as a debt. One new checkpoint pays all the debts before the commit.
"""

import base64
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pelm import disk, limits
from pelm.disk import token
from pelm.errors import InputError, StoreError
from pelm.head import packed
from pelm.head.sums import Sums
from pelm.results import Kind
from pelm.settings import Settings
from pelm.store import files, requests, sketch
from pelm.store.db.schema import Header, State, class_row, index_hashes
from pelm.store.db.slots import Logged
from pelm.store.db.tables import PAGE_BYTES, Tables
from pelm.store.files import checkpoint
from pelm.store.reader import Reading
from pelm.store.rows import (
    HASH_PREFIX_BYTES,
    KIND_NAMES,
    NO_SLOT,
    SPARE,
    Class,
    EnrolmentRow,
    Identity,
    Placement,
    Residue,
    SampleRow,
    Teaching,
    fact_key,
    new_stamp,
    stamp_number,
)

# float32 keeps 24 bits. An M that shrinks by more than this has rounding errors that rival λ.
_MOST_SHRINKAGE = 64
_MAX_TAIL_BYTES = 16 * 2**20
_GRID_TAIL_FACTOR = 8
"""A store of grids logs this many times `checkpoint_rows` between checkpoints, as one picture has hundreds of rows."""


class Change(Reading):
    def __init__(self, folder: Path, tables: Tables, header: Header, state: State) -> None:
        super().__init__(folder, tables, header, state)
        self.classes = dict(state.classes)
        self.residues = dict(state.residues)
        self.identities = dict(self.identities)
        self.squares = dict(state.squares)
        self.erased = False
        """Whether samples were removed on purpose, so that no trace of them may stay."""
        self.is_undo = False
        """An undo leaves the inbox alone, since it mends a slip in teaching, perhaps from the inbox itself."""
        self.pictures_left_out = 0
        """How many new pictures there was no room for."""
        self.holds_ids = False
        """Set while more of an enrolment is to come, so that even with `keep` 0 its repeats are noticed."""
        self.trims: bool | None = None
        """Whether the log is trimmed to `keep` at the commit. None trims it if a checkpoint is written."""
        self._is_short_of_room = False
        self._has_forgotten = False
        self._changed_classes: set[int] = set()
        self._enrolment_counts: Counter[int] = Counter()
        self._folds: list[tuple[int, int]] = []
        self._debts: dict[int, list[SampleRow]] = {1: [], -1: []}
        self._to_wipe: list[SampleRow] = []
        self._keys: dict[int, list[int]] = {1: [], -1: []}
        """The keys of the facts that were added and removed."""
        if not header.sketch:
            header.facts, cells = self.sketch()
            header.sketch = base64.b64encode(cells).decode()

    def put_settings(self, settings: Settings) -> None:
        for table in ("settings", "spare_settings"):
            for row in settings.to_rows().items():
                self.tables.put(table, row)
        self.settings, self.recipe = settings, settings.recipe

    def fix_side(self, side: int) -> None:
        """Set the scale of a grid, which the first teaching does once."""
        if (grid := self.recipe.grid) is not None and grid.side != side:
            if grid.side:
                raise StoreError("The store was first taught at another scale meanwhile; try again.")
            self.put_settings(self.settings.with_side(side))

    def begin_removal(self, samples: Sequence[SampleRow]) -> None:
        """Call this before removing samples. On a nearly full disk it frees the reserve, and puts off the wiping.

        Wiping needs as much room in the journal as is removed, so there it is left to `Store.compact`.
        """
        whole = files.bytes_in(self.folder)
        beside_database = whole - (self.folder / files.DATABASE).stat().st_size
        slots = sum(1 + len(self.pictures.slots_of(sample.picture)) for sample in samples)
        wiped = whole if self.recipe.grid else min(slots * (self.log.size + 2 * PAGE_BYTES), whole)
        if not self.erased and shutil.disk_usage(self.folder).free < 2 * (beside_database + wiped):
            disk.DISK.remove(self.folder / files.RESERVE)
            self._is_short_of_room = self.header.unwiped = True
        self.erased = True

    # Corrections and facts

    def next_stamp(self) -> bytes:
        self.header.clock += 1
        self.tables.changed = True
        return new_stamp(self.header.clock)

    def saw_correction(self, number: int) -> None:
        if number > self.header.clock:
            self.header.clock = number
            self.tables.changed = True

    def end_undo(self, action: str) -> None:
        """Note a change that `undo` cannot take back, and so must not reach past."""
        self.header.undo_floor, self.header.undo_stop = self.header.last_enrolment, action
        self.tables.delete("corrections", "1")
        self.tables.rewrite("corrections")

    def _replace_fact(
        self, old: Identity | Placement | SampleRow | None, new: Identity | Placement | SampleRow | None
    ) -> None:
        for sign, fact in ((-1, old), (1, new)):
            if fact is not None and (not isinstance(fact, Identity) or fact.is_fact):
                self._keys[sign].append(fact_key(fact))

    # Classes

    def put_identity(self, identity: Identity) -> None:
        self.tables.put("identities", identity)
        self._replace_fact(self.identities.get(identity.id), identity)
        self.identities[identity.id] = identity
        self.saw_correction(stamp_number(identity.stamp))

    def drop_identity(self, identity: Identity) -> None:
        self.tables.delete("identities", "id = ?", identity.id)
        self._replace_fact(self.identities.pop(identity.id), None)

    def put_class(self, entry: Class | Residue) -> None:
        """Add or replace a class. If it has no samples at the commit, it is deleted."""
        self.drop_class(entry.number)
        if isinstance(entry, Class):
            self.classes[entry.number] = entry
            self.numbers[entry.label] = entry.number
        else:
            self.residues[entry.number] = entry

    def drop_class(self, number: int) -> None:
        if (old := self.classes.get(number)) and self.numbers.get(old.label) == number:
            del self.numbers[old.label]
        self.classes.pop(number, None)
        self.residues.pop(number, None)
        self._changed_classes.add(number)

    def new_class_number(self) -> int:
        self.header.last_class += 1
        return self.header.last_class

    def class_for(self, label: str, kind: Kind) -> Class:
        """Return the class with that label, making it if there is none."""
        if kind == "not_this" and self.recipe.grid is not None:
            raise InputError(
                f"The {self.settings.task} task takes no counter-examples; choose another name than {label!r}."
            )
        if (entry := self.class_labelled(label)) is None:
            if len(self.classes) >= limits.MAX_CLASSES:
                raise InputError(
                    f"A store holds at most {limits.MAX_CLASSES:,} classes; forget some, or use a second store."
                )
            entry = Class(self.new_class_number(), label, 0, kind)
            self.put_class(entry)
        if entry.kind != kind:
            raise InputError(
                f"{label!r} is {KIND_NAMES[entry.kind]}, so it cannot be {KIND_NAMES[kind]} too; rename one."
            )
        return entry

    def add_to_count(self, number: int, count: int) -> None:
        if number != SPARE and count:
            entry = self.classes.get(number) or self.residues[number]
            self.put_class(replace(entry, count=entry.count + count))

    def retire(self, entry: Class) -> None:
        """Make a forgotten class's column a residue. It lasts only if some of its samples cannot be subtracted."""
        self.put_class(Residue(entry.number, entry.count))
        self._has_forgotten = True
        self.sums_changed()

    def fold(self, source: int, target: int) -> None:
        """Make two columns of P one. The caller moves the samples' rows."""
        gone, kept = self.classes[source], self.classes[target]
        self.drop_class(source)
        self.put_class(replace(kept, count=kept.count + gone.count, origins=kept.origins | gone.origins))
        self._folds.append((source, target))
        self.sums_changed()

    # Samples

    def new_enrolment(self, enrolment: EnrolmentRow) -> int:
        """Add an enrolment and return its number. If it has no samples at the commit, it is deleted."""
        self.header.last_enrolment = number = self.header.last_enrolment + 1
        self.tables.insert("enrolments", [enrolment._replace(number=number, samples=0)])
        self._enrolment_counts[number] += 0
        return number

    def enrolments_like(self, theirs: Sequence[EnrolmentRow]) -> dict[int, int]:
        """Map the numbers of another store's enrolments to ours, adding those that are new. `undo` leaves these."""
        known = {id: number for number, id, *_ in self.tables.among("enrolments", "id IN ({})", (r.id for r in theirs))}
        for row in theirs:
            known[row.id] = known.get(row.id) or self.new_enrolment(row._replace(made_here=0, batch_name=b""))
        return {row.number: known[row.id] for row in theirs}

    def put_tombstones(self, tombstones: Collection[Placement]) -> None:
        self.drop_tombstones(tombstone.id for tombstone in tombstones)
        self.tables.insert("marks", sorted(tombstones))
        self._keys[1] += map(fact_key, tombstones)

    def drop_tombstones(self, ids: Iterable[bytes]) -> None:
        for tombstone in self.tombstones(ids).values():
            self.tables.delete("marks", "id = ?", tombstone.id)
            self._replace_fact(tombstone, None)

    def append(self, teachings: Sequence[Teaching], counted_in: Sequence[int]) -> None:
        """Write new samples' rows. The caller updates the classes' counts."""
        first = self.header.last_seq + 1
        self.header.last_seq += len(teachings)
        contents = [
            Logged(seq, new.placement.id, new.placement.identity, new.hash, new.enrolment, new.name, new.x)
            for seq, new in enumerate(teachings, first)
            if new.x
        ]
        filled, rows = iter(self.log.add(contents)), []
        for seq, (new, number) in enumerate(zip(teachings, counted_in, strict=True), first):
            slot, picture = next(filled) if new.x else NO_SLOT, self._keep_picture(new.picture)
            rows.append(SampleRow(seq, *new.placement, new.hash, new.x_hash, new.enrolment, number, slot, picture))
        self.tables.insert("samples", rows)
        self._keys[1] += map(fact_key, rows)
        self.header.tail_bytes += sum(len(new.x) for new in teachings)
        self._enrolment_counts.update(new.enrolment for new in teachings)
        self.saw_correction(max((stamp_number(new.placement.stamp) for new in teachings), default=0))
        if any(counted_in):
            self.header.sums = token()

    def _keep_picture(self, jpeg: bytes) -> bytes:
        if not (jpeg and self.settings.keep_pictures):
            return b""
        if not self.has_room_for_picture(len(jpeg)):
            self.pictures_left_out += 1
            return b""
        self.header.pictures += 1
        return self.pictures.add(jpeg)

    def add_picture(self, seq: int, jpeg: bytes) -> None:
        """Keep the picture of a sample that was learned without it."""
        for sample in self.samples_numbered([seq]) if jpeg else ():
            if not sample.picture and (place := self._keep_picture(jpeg)):
                self.put_sample(sample, sample._replace(picture=place))

    def put_sample(self, old: SampleRow, new: SampleRow) -> None:
        self.tables.put("samples", new)
        if new.placement != old.placement:
            self._replace_fact(old, new)
            self.saw_correction(stamp_number(new.stamp))
        if new.slot and new.identity != old.identity:
            self.log.set_identity(new)

    def erase(self, sample: SampleRow) -> None:
        """Delete a sample, and wipe its embedding, name and picture. The caller updates the sums and the counts."""
        if sample.slot:
            # The slot is wiped only at the commit, since paying the sample's debt needs its embedding.
            self._to_wipe.append(sample)
        if sample.picture:
            self.pictures.vacate(self.pictures.slots_of(sample.picture), wipe=not self._is_short_of_room)
            self.header.pictures -= 1
        self._enrolment_counts[sample.enrolment] -= 1
        self._delete_row(sample)

    def _delete_row(self, sample: SampleRow) -> None:
        self.tables.delete("samples", "seq = ?", sample.seq)
        self._replace_fact(sample, None)
        self.tables.ask("DELETE FROM hashes WHERE prefix = ? AND seq = ?", sample.hash[:HASH_PREFIX_BYTES], sample.seq)

    # The sums

    def is_summed(self, sample: SampleRow) -> bool:
        """Whether the checkpoint covers it."""
        return sample.seq <= self.header.checkpoint_seq

    def owe(self, holder: SampleRow, number: int, sign: int) -> None:
        """Note that `holder`'s embedding must be added to (1) or subtracted from (−1) a class of the checkpoint."""
        self._debts[sign].append(holder._replace(counted_in=number))

    def sums_changed(self) -> None:
        """Note that the sums have changed in some other way than by new samples."""
        self.header.sums = token()
        self.header.epoch = token()
        self.tables.changed = True

    @property
    def has_debts(self) -> bool:
        has_new_residue = self._has_forgotten and any(residue.count for residue in self.residues.values())
        return bool(self._folds or self._debts[1] or self._debts[-1] or has_new_residue)

    @property
    def needs_checkpoint(self) -> bool:
        if self.recipe.grid is not None:
            return self.has_debts or self.header.tail_bytes >= grid_tail_bytes(self.settings)
        return self.has_debts or self.header.last_seq - self.header.checkpoint_seq >= self.settings.checkpoint_rows

    def sums(self) -> Sums:
        """Add up the sums as they stand now, with every debt paid. This puts M in memory."""
        recipe = self.recipe
        if not any(entry.count for entry in self.classes.values()):
            for number in list(self.residues):
                self.drop_class(number)
            return Sums(recipe.width)
        # Float sums are rounded, so subtracting would leave a trace. Adding up afresh leaves none.
        if self._debts[-1] and not recipe.exact and self.log_is_whole:
            sums, self.header.peak_trace = Sums(recipe.width), 0.0
            checkpoint.add_payloads(sums, recipe, self.payloads_after(0))
            return checkpoint.check_counts(sums, self.counts)
        sums = checkpoint.to_sums(self.open_checkpoint(), recipe.width)
        for source, target in self._folds:
            if source in sums.classes.n:
                sums.classes.add_column(target, sums.classes.p.pop(source), sums.classes.n.pop(source))
        checkpoint.add_payloads(sums, recipe, self.payloads_after(self.header.checkpoint_seq))
        checkpoint.add_payloads(sums, recipe, self.payloads(self._debts[1]))
        self.note_peak(sums)
        checkpoint.add_payloads(sums, recipe, self.payloads(self._debts[-1]), -1)
        for number in self.residues.keys() & sums.classes.n.keys() if self._has_forgotten else ():
            checkpoint.remove_mean(sums, number, recipe.exact)
        return checkpoint.check_counts(sums, self.counts)

    def note_peak(self, sums: Sums) -> None:
        """Record the size of a float32 M. Call this before subtracting from sums that will be the checkpoint."""
        self.header.peak_trace = 0.0 if self.recipe.exact else max(self.header.peak_trace, _trace(sums))

    def write_checkpoint(self, sums: Sums) -> None:
        """Make `sums`, which must be those of every sample, the checkpoint."""
        header = self.header
        checkpoint.check_counts(sums, self.counts)
        if sums.classes.n and header.peak_trace > _MOST_SHRINKAGE * _trace(sums):
            raise StoreError(
                "Those samples are so much larger than the rest that float32 sums cannot give them back, and the "
                "log has too few embeddings to add them up afresh; restore a backup from before them, or make a new "
                "store with `pelm rebuild` and remove them there."
            )
        header.peak_trace = header.peak_trace if sums.classes.n else 0.0
        self.note_peak(sums)
        written = checkpoint.write(self.folder, sums, self.recipe, header.last_seq) if sums.classes.n else ("", "")
        index_hashes(self.tables, header.checkpoint_seq, header.last_seq)
        self._set_checkpoint(*written, header.last_seq)
        header.tail_bytes = 0
        self.trims = self.trims is not False

    def _set_checkpoint(self, name: str, sha256: str, seq: int) -> None:
        header = self.header
        header.retired += filter(None, [header.checkpoint])
        header.checkpoint, header.checkpoint_sha256, header.checkpoint_seq = name, sha256, seq
        self.tables.changed = True
        self._folds, self._debts, self._has_forgotten = [], {1: [], -1: []}, False

    # The end

    def finish(self) -> State:
        """Write everything that has only been noted so far. Returns the state that the commit will make."""
        header = self.header
        if self.has_debts and self._is_short_of_room and self.log_is_whole:
            # There may be no room for two checkpoints, so the next is written once this commit has freed the old one.
            self.tables.ask("DELETE FROM hashes")
            self._set_checkpoint("", "", 0)
            header.tail_bytes, header.peak_trace = _MAX_TAIL_BYTES, 0.0
        elif self.needs_checkpoint and (self.has_debts or not header.unwiped):
            self.write_checkpoint(self.sums())
        self.log.discard(self._to_wipe, wipe=not self._is_short_of_room)
        self._write_enrolment_counts()
        if self.trims:
            self._trim_log()
        if self.settings.keep == 0 and not self.holds_ids:
            self._drop_spent_ids()
        self._write_classes()
        if self.tables.changed:
            header.revision = token()
            header.facts += len(self._keys[1]) - len(self._keys[-1])
            header.sketch = base64.b64encode(sketch.updated(self.sketch()[1], self._keys[1], self._keys[-1])).decode()
            self.tables.write_header(vars(header))
        small_parts = self.settings, self.classes, self.residues, self.identities, self.regions, self.squares
        return State(header.revision, header.sums, self.tables.schema.version, *small_parts)

    def shrink(self, most_bytes: int) -> bool:
        """Give back the room of some vacant slots, writing about `most_bytes`. Returns whether more are left."""
        moves = self.log.shrink(most_bytes // max(self.log.size, PAGE_BYTES) + 1)
        for sample in list(self.samples_where("slot >= ?", min(moves))) if moves else ():
            self.put_sample(sample, sample._replace(slot=moves[sample.slot]))
        moves = self.pictures.shrink(most_bytes // PAGE_BYTES + 1)
        for seq, place in self.tables.ask("SELECT seq, picture FROM samples WHERE picture != x''") if moves else ():
            if (moved := self.pictures.moved(place, moves)) != place:
                (sample,) = self.samples_numbered([seq])
                self.put_sample(sample, sample._replace(picture=moved))
        spent = self.tables.ask("SELECT seq, length(content) FROM payloads WHERE seq NOT IN (SELECT seq FROM samples)")
        while spent and most_bytes >= 0:
            seq, size = spent.pop()
            self.tables.delete("payloads", "seq = ?", seq)
            most_bytes -= size
        is_unfinished = bool(self.log.vacant or self.pictures.vacant or spent)
        if self.header.unwiped and not is_unfinished:
            self.header.unwiped, self.tables.changed = False, True
        return is_unfinished

    def _write_enrolment_counts(self) -> None:
        counts, self._enrolment_counts = self._enrolment_counts, Counter()
        for number, row in self.enrolments_numbered(counts).items():
            if samples := row.samples + counts[number]:
                self.tables.put("enrolments", row._replace(samples=samples))
            else:
                self.tables.delete("enrolments", "number = ?", number)

    def _trim_log(self) -> None:
        """Drop the oldest embeddings beyond `keep`, of those that the checkpoint holds."""
        excess = 0 if self.settings.keep is None else max(self.log.used - self.settings.keep, 0)
        where = "seq IN (SELECT seq FROM samples WHERE slot AND seq <= ? LIMIT ?)"
        oldest = list(self.samples_where(where, self.header.checkpoint_seq, excess))
        self.log.discard(oldest)
        for sample in oldest:
            self.put_sample(sample, sample._replace(slot=NO_SLOT))

    def _drop_spent_ids(self) -> None:
        """For `keep` 0: delete rows with no embedding or picture. Their classes record where they were taught."""
        spent = list(self.samples_where("NOT slot AND picture = x''"))
        enrolments = self.enrolments_numbered(sample.enrolment for sample in spent)
        for number, origin in {(sample.counted_in, enrolments[sample.enrolment].origin) for sample in spent}:
            if entry := self.classes.get(number):
                self.put_class(replace(entry, origins=entry.origins | {origin}))
        for sample in spent:
            self._delete_row(sample)
        # The newest that was made here stays, so that `undo` can say why it stops there.
        unused = "number NOT IN (SELECT enrolment FROM samples)"
        (newest,) = self.tables.ask(f"SELECT max(number) FROM enrolments WHERE {unused} AND made_here")[0]
        self.tables.delete("enrolments", f"{unused} AND number IS NOT ?", newest)

    def _write_classes(self) -> None:
        for number in sorted(self._changed_classes):
            if (entry := self.classes.get(number) or self.residues.get(number)) and entry.count:
                self.tables.put("classes", class_row(entry))
            else:
                self.drop_class(number)
                self.tables.delete("classes", "number = ?", number)
        before = (self.state.classes[number] for number in self._changed_classes & self.state.classes.keys())
        if gone := {entry.label for entry in before} - self.numbers.keys():
            self._wipe_labels(gone)

    def _wipe_labels(self, labels: set[str]) -> None:
        """Leave no trace of labels that no class has any more."""
        for identity in list(self.identities.values()):
            # An identity that was never corrected is known only through its samples, so no sync needs it now.
            if identity.label is not None and identity.label not in self.numbers and not identity.stamp:
                self.drop_identity(identity)
        requests.drop_labels(self.tables, labels)
        for table in ("classes", "identities", "requests"):
            self.tables.rewrite(table)


def _trace(sums: Sums) -> float:
    return float(sums.m[packed.diagonal_index(sums.width)].sum())


def grid_tail_bytes(settings: Settings) -> int:
    """Return the bytes of cells that a store of grids logs between two checkpoints."""
    return min(_GRID_TAIL_FACTOR * settings.checkpoint_rows * settings.recipe.row_bytes, _MAX_TAIL_BYTES)
