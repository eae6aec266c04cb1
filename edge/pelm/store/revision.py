"""Applying corrections to the samples, whether they were made here or on another device.

Of all the teachings of one file under one label, exactly one counts. A revision is worked out whole before
anything is written, so one that needs a trimmed embedding changes nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from pelm.errors import InputError, StoreError
from pelm.store.change import Change
from pelm.store.reader import Reading
from pelm.store.rows import (
    KIND_NAMES,
    NO_SLOT,
    NOWHERE,
    SPARE,
    Identity,
    Placement,
    SampleRow,
    later,
)

Column = str | int | None
"""Where a sample counts: in the class of a label, in the residue of a number, or nowhere."""


class NotKept(StoreError):
    """A revision needs embeddings that have been trimmed from the log."""

    def __init__(self, samples: list[SampleRow]) -> None:
        super().__init__(f"The log no longer keeps the embeddings of {len(samples):,} samples.")
        self.samples = samples


@dataclass
class _Outcome:
    """Where each teaching of one file will count, and what the checkpoint then owes."""

    after: dict[SampleRow, Column] = field(default_factory=dict)
    debts: list[tuple[SampleRow, Column, int]] = field(default_factory=list)
    """A sample that holds the embedding, the checkpoint's column, and the sign."""


class Revision:
    def __init__(
        self,
        store: Reading,
        identities: Iterable[Identity],
        placements: Iterable[Placement],
        replaces_sums: bool = False,
    ) -> None:
        """Plan to apply these facts. Those of which the store has the same or a later version are ignored.

        A caller that `replaces_sums` afterwards needs no embeddings.
        """
        self._store = store
        known = store.identities
        self._newer = {new.id: new for new in identities if later(known.get(new.id), new) != known.get(new.id)}
        self._identities = known | self._newer
        self._left = {old.label for id, new in self._newer.items() if (old := known.get(id)) and old.label != new.label}
        """The labels that some identity leaves."""
        self._placements, held = self._later_placements({placement.id: placement for placement in placements})
        self._columns = self._follow_identities()
        affected = store.samples_of_identities(id for id, old in known.items() if old.label in self._left)
        self._outcomes: list[_Outcome] = []
        self._not_kept: list[SampleRow] = []
        for teachings in store.twins(sample.hash for sample in (*held, *affected)).values():
            self._outcomes.append(self._settle(teachings))
        if self._not_kept and not replaces_sums:
            raise NotKept(self._not_kept)

    def _later_placements(self, given: dict[bytes, Placement]) -> tuple[dict[bytes, Placement], list[SampleRow]]:
        held = self._store.samples_with_ids(given)
        now = self._store.tombstones(given) | {sample.id: sample.placement for sample in held}
        newer = {id: new for id, new in given.items() if later(now.get(id), new) != now.get(id)}
        if any(new.identity != NOWHERE and new.identity not in self._identities for new in newer.values()):
            raise StoreError("A correction names a class that this store does not know; sync again.")
        return newer, [sample for sample in held if sample.id in newer]

    def _follow_identities(self) -> dict[int, Column]:
        """Decide the new label of each column of P whose identities are renamed or forgotten.

        If they get different labels, the column follows the samples that cannot be moved, or else the majority.
        """
        store = self._store
        weights: dict[int, dict[str | None, tuple[int, int]]] = defaultdict(dict)
        for old in store.identities.values():
            if old.label in self._left and (entry := store.class_labelled(old.label or "")):
                weights[entry.number][self._identities[old.id].label] = 0, 0
        tally = "SELECT counted_in, identity, sum(NOT slot), count(*) FROM samples GROUP BY 1, 2"
        for number, identity, fixed, count in store.tables.ask(tally) if weights else ():
            if number in weights:
                label = self._identities[identity].label
                fixed_so_far, so_far = weights[number].get(label, (0, 0))
                weights[number][label] = fixed_so_far + fixed, so_far + count
        columns: dict[int, Column] = {}
        for number, ways in weights.items():
            stays = store.classes[number].label
            ranks = {way: (weight, way == stays) for way, weight in ways.items()}
            label = max(ranks, key=ranks.__getitem__)
            columns[number] = number if label is None else label
        return columns

    def _placement(self, sample: SampleRow) -> Placement:
        return self._placements.get(sample.id, sample.placement)

    def _label(self, sample: SampleRow) -> str | None:
        """Return the sample's label after the revision, or None if it is removed."""
        identity = self._placement(sample).identity
        return None if identity == NOWHERE else self._identities[identity].label

    def _column(self, sample: SampleRow) -> Column:
        """Return where the sample would count if only the columns moved."""
        if sample.counted_in == SPARE:
            return None
        return self._columns.get(sample.counted_in) or self._store.classes[sample.counted_in].label

    def _settle(self, teachings: list[SampleRow]) -> _Outcome:
        holders = {sample.x_hash: sample for sample in teachings if sample.slot != NO_SLOT}
        outcome = _Outcome(dict.fromkeys(teachings))
        rivals: dict[str, list[SampleRow]] = defaultdict(list)
        for sample in teachings:
            if (label := self._label(sample)) is not None:
                rivals[label].append(sample)
            elif isinstance(self._column(sample), int) and sample.x_hash not in holders:
                outcome.after[sample] = self._column(sample)
        for label, samples in rivals.items():
            counted = [sample for sample in samples if self._column(sample) == label]
            # A sample that counts already is replaced by a lower embedding only if both embeddings are kept.
            movable = [sample for sample in samples if sample.x_hash in holders]
            candidates = counted if any(sample not in movable for sample in counted) else movable or samples
            outcome.after[min(candidates, key=lambda sample: (sample.x_hash, sample.counted_in == SPARE))] = label

        owed: Counter[tuple[int, Column]] = Counter()
        for sample, column in outcome.after.items():
            if sample.seq <= self._store.header.checkpoint_seq:
                owed[sample.x_hash, self._column(sample)] -= 1
                owed[sample.x_hash, column] += 1
        for (x_hash, column), count in owed.items():
            if count and column is not None:
                if x_hash not in holders:
                    self._not_kept += [sample for sample in teachings if sample.x_hash == x_hash]
                    break
                outcome.debts += [(holders[x_hash], column, 1 if count > 0 else -1)] * abs(count)
        return outcome

    @property
    def affects_samples(self) -> bool:
        return bool(self._outcomes or self._columns)

    def apply(self, change: Change) -> None:
        removed = [sample for outcome in self._outcomes for sample in outcome.after if self._label(sample) is None]
        if removed or any(isinstance(column, int) for column in self._columns.values()):
            change.begin_removal(removed)
        for identity in self._newer.values():
            change.put_identity(identity)
        folded = self._move_columns(change)
        gone = {id: new for id, new in self._placements.items() if self._is_gone(new)}
        for outcome in self._outcomes:
            for sample, column in outcome.after.items():
                self._move_sample(change, sample, folded.get(sample.counted_in, sample.counted_in), column)
                if self._label(sample) is None:
                    gone[sample.id] = self._placement(sample)
            for holder, column, sign in outcome.debts:
                change.owe(holder, change.numbers[column] if isinstance(column, str) else column or SPARE, sign)
        change.put_tombstones(gone.values())

    def _is_gone(self, placement: Placement) -> bool:
        return placement.identity == NOWHERE or self._identities[placement.identity].label is None

    def _move_columns(self, change: Change) -> dict[int, int]:
        """Rename, join or retire the columns. Returns the new number of each column that was joined to another."""
        moving = {number: change.classes[number] for number in self._columns}
        for number in moving:
            change.drop_class(number)
        folded, kinds = {}, {identity.label: identity.kind for identity in self._newer.values()}
        for number, column in self._columns.items():
            entry = moving[number]
            if not isinstance(column, str):
                change.retire(entry)
                continue
            there = change.class_labelled(column)
            kind = kinds.get(column, entry.kind)
            change.put_class(replace(entry, label=column, kind=kind))
            if kind != entry.kind:
                change.sums_changed()
            if there is not None:
                if there.kind != kind:
                    raise InputError(
                        f"{entry.label!r} is {KIND_NAMES[kind]} and {column!r} is {KIND_NAMES[there.kind]}, "
                        "so they cannot be one; relabel the samples instead."
                    )
                change.fold(number, there.number)
                folded[number] = there.number
        return folded

    def _move_sample(self, change: Change, sample: SampleRow, before: int, column: Column) -> None:
        placement = self._placement(sample)
        after = column or SPARE
        if isinstance(after, str):
            after = change.class_for(after, self._identities[placement.identity].kind).number
        if after != before:
            change.add_to_count(before, -1)
            change.add_to_count(after, 1)
            change.sums_changed()
        moved = sample._replace(identity=placement.identity, stamp=placement.stamp, counted_in=after)
        if self._label(sample) is None:
            change.erase(sample)
        elif moved != sample:
            change.put_sample(sample, moved)
