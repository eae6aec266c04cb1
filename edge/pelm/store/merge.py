"""Adding another store's samples to this one, each once.

There are three exact ways, and the first that the kept embeddings allow is taken:

1. Add the rows that only they have.
2. Take their sums, and add the rows that only we have.
3. Add their sums to ours, and subtract the rows that both have.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import AbstractContextManager
from dataclasses import replace

from pelm.errors import StoreError
from pelm.head.sums import Sums
from pelm.inputs.labels import case_warnings
from pelm.store.changes import new_class
from pelm.store.folder import Result
from pelm.store.tables import Row
from pelm.store.transaction import Class, Transaction

Key = tuple[int, bytes]
"""A sample: our number for its class, and its id."""
Other = tuple[str, Callable[[], AbstractContextManager[Transaction]]]


def merge(ours: Transaction, others: Iterable[Other]) -> Result:
    """`others` gives each one's name and a way to read it. They are all merged, or none is."""
    sums, known = ours.sums(), [entry.label or "" for entry in ours.state.live]
    before, last_seq = ours.state.counts, ours.head.last_seq
    added = skipped = 0
    warnings: list[str] = []
    for name, read in others:
        with read() as theirs:
            step = _Merge(ours, theirs, name)
            sums = step.apply(sums)
        added, skipped, warnings = added + step.added, skipped + len(step.shared), warnings + step.warnings
    if ours.state.counts != before or ours.head.last_seq != last_seq:
        ours.write_checkpoint(sums)
        ours.drop_spent_ids()
        ours.sums_changed()
    ours.tables.clear("enrolments")
    warnings += case_warnings((entry.label or "" for entry in ours.state.live), known)
    return {"added": added, "skipped": skipped, "warnings": warnings}


class _Merge:
    def __init__(self, ours: Transaction, theirs: Transaction, name: str) -> None:
        self.ours, self.theirs, self.name = ours, theirs, name
        self._check_same_recipe()
        self.pairs = self._pair_classes()
        self.numbers = {their_number: entry.number for their_number, entry in self.pairs.items()}
        self.our_ids = {(n, id): (origin, mark) for n, id, origin, mark in ours.tables.everything("ids")}
        self.their_ids = {
            (self.numbers[n], id): (origin, mark) for n, id, origin, mark in theirs.tables.everything("ids")
        }
        self.our_logged = {(row[1], row[3]) for row in ours.tables.everything("log")}
        self.their_logged = {(self.numbers[row[1]], row[3]) for row in theirs.tables.everything("log")}
        self.shared = self.our_ids.keys() & self.their_ids.keys()
        self.new = self.their_ids.keys() - self.shared
        # One picture can give slightly different embeddings on two processors.
        self.differing = {key for key in self.shared if self.our_ids[key][1] != self.their_ids[key][1]}
        self.added = sum(entry.count for entry in theirs.state.live) - len(self.shared)
        self.warnings: list[str] = []

    def apply(self, sums: Sums) -> Sums:
        ours, theirs = self.ours, self.theirs
        self._check_idless_samples()
        only_ours = self.our_ids.keys() - self.shared
        they_have_all_ids = not any(entry.origins for entry in theirs.state.live)
        we_have_all_ids = not any(entry.origins for entry in ours.state.live)
        if they_have_all_ids and self.new <= self.their_logged:
            ours.add_to(sums, self._their_rows(self.new))
        elif we_have_all_ids and only_ours <= self.our_logged and not self.differing:
            sums = Sums(sums.width)
            sums.absorb(theirs.sums(), self.numbers)
            ours.add_to(sums, self._our_rows(only_ours))
            for entry in [entry for entry in ours.state.classes.values() if entry.label is None]:
                ours.put_class(replace(entry, count=0))
        else:
            self._add_sums(sums)
        self._settle_differences(sums)
        for _, number, _, sample_id, x in self._their_rows(self.new):
            ours.append(number, 0, sample_id, x)
        for key in self.new:
            ours.tables.insert("ids", *key, *self.their_ids[key])
        for their_number, entry in self.pairs.items():
            origins = entry.origins | theirs.state.classes[their_number].origins
            ours.put_class(replace(entry, count=sums.classes.n.get(entry.number, 0), origins=origins))
        return sums

    def _add_sums(self, sums: Sums) -> None:
        from_our_log = self.shared - self.their_logged
        if gone := from_our_log - (self.our_logged - self.differing):
            raise self._refusal(
                f"both hold {len(gone):,} samples whose embeddings are no longer kept, so they cannot be "
                "counted once; give stores that will be merged a larger --keep"
            )
        if _forgotten_origins(self.ours) & _forgotten_origins(self.theirs):
            raise self._refusal(
                "both hold what is left of a forgotten class, whose embeddings are gone, so it cannot be "
                "counted once; give stores that will be merged a larger --keep"
            )
        sums.absorb(self.theirs.sums(), self.numbers)
        self.ours.add_to(sums, self._their_rows(self.shared), -1)
        self.ours.add_to(sums, self._our_rows(from_our_log), -1)

    def _settle_differences(self, sums: Sums) -> None:
        """Of two embeddings of one sample, keep that with the lower mark, so that a fleet ends at one digest."""
        both = self.differing & self.our_logged & self.their_logged
        beaten = {key for key in both if self.their_ids[key][1] < self.our_ids[key][1]}
        old_rows = list(self._our_rows(beaten))
        self.ours.add_to(sums, old_rows, -1)
        self.ours.add_to(sums, self._their_rows(beaten))
        for seq, number, _, sample_id, _ in old_rows:
            self.ours.tables.delete("log", "seq = ?", seq)
            self.ours.tables.delete("ids", "class = ? AND id = ?", number, sample_id)
        self.new |= beaten

    def _our_rows(self, keys: Set[Key]) -> Iterator[Row]:
        return (row for row in (self.ours.log() if keys else ()) if (row[1], row[3]) in keys)

    def _their_rows(self, keys: Set[Key]) -> Iterator[Row]:
        for seq, number, enrolment, sample_id, x in self.theirs.log() if keys else ():
            if (self.numbers[number], sample_id) in keys:
                yield seq, self.numbers[number], enrolment, sample_id, x

    def _check_same_recipe(self) -> None:
        ours, theirs = self.ours.state.settings.identity(), self.theirs.state.settings.identity()
        for key, value in ours.items():
            if theirs.get(key) != value:
                there, here = ("none" if v is None else v for v in (theirs.get(key), value))
                raise self._refusal(
                    f"its {key} is {there} and this store's is {here}; only stores made with the same "
                    "backbone and `init` options can be merged"
                )

    def _pair_classes(self) -> dict[int, Class]:
        """Our class for each of theirs. Those that we lack have no samples yet."""
        by_label, pairs = {entry.label: entry for entry in self.ours.state.live}, {}
        for number, entry in self.theirs.state.classes.items():
            if entry.label is None:
                pairs[number] = new_class(self.ours, None, entry.background, 0)
                continue
            if entry.label not in by_label:
                by_label[entry.label] = new_class(self.ours, entry.label, entry.background, len(by_label))
            pairs[number] = by_label[entry.label]
            if pairs[number].background != entry.background:
                raise self._refusal(f"{entry.label!r} is background in only one of the two; rename it there")
        return pairs

    def _check_idless_samples(self) -> None:
        """Samples without ids can be added only to samples that were taught on other stores."""
        our_origins = Counter((key[0], self.our_ids[key][0]) for key in self.our_ids.keys() - self.shared)
        their_origins = Counter((key[0], self.their_ids[key][0]) for key in self.new)
        for other in self.theirs.state.live:
            entry = self.pairs[other.number]
            if (
                entry.origins & other.origins
                or any((entry.number, origin) in our_origins for origin in other.origins)
                or any((entry.number, origin) in their_origins for origin in entry.origins)
            ):
                raise self._refusal(
                    f"both hold samples of {entry.label!r} that were taught on one store, and --keep 0 dropped "
                    "the ids and embeddings needed to count them once; merge stores that were taught apart"
                )
            if entry.count and (entry.origins or other.origins) and not self.warnings:
                self.warnings.append(
                    f"--keep 0 dropped some ids, so a sample taught both here and on {self.name} counts twice."
                )

    def _refusal(self, clause: str) -> StoreError:
        return StoreError(f"Cannot merge {self.name}: {clause}.")


def _forgotten_origins(transaction: Transaction) -> set[int]:
    return {o for entry in transaction.state.classes.values() if entry.label is None for o in entry.origins}
