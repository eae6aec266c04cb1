"""The corrections that a user makes here: undo, remove, relabel, rename and forget."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from pelm.errors import Argument, InputError, StoreError
from pelm.inputs.labels import case_warnings, clean_label
from pelm.results import Relabelling, Removal
from pelm.store.change import Change
from pelm.store.ingest import Ingest
from pelm.store.reader import Reading
from pelm.store.revision import NotKept, Revision
from pelm.store.rows import ID_BYTES, SPARE, Class, EnrolmentRow, Identity, Placement, SampleRow

_LARGER_KEEP = "and a larger `keep` in future"


def find_class(store: Reading, label: str) -> Class:
    """Find a class by label. Format 1 allowed invisible characters in one, so it is found with or without them."""
    cleaned = clean_label(label)
    if entry := store.class_labelled(label) or store.class_labelled(cleaned):
        return entry
    if marked := [entry for entry in store.classes.values() if clean_label(entry.label) == cleaned]:
        return marked[0]
    near = difflib.get_close_matches(cleaned, store.numbers, 1)
    hint = f"did you mean {near[0]!r}?" if near else "`pelm info` lists the classes."
    raise InputError(f"There is no class {cleaned!r}; {hint}")


def find(store: Reading, text: str) -> SampleRow | EnrolmentRow:
    """Find a sample or an enrolment by its id, or by any unique beginning of it."""
    digits = text.strip().lower() if isinstance(text, str) else ""
    if not re.fullmatch(f"[0-9a-f]{{1,{2 * ID_BYTES}}}", digits):
        raise InputError(f"{text!r} is not an id; `pelm history` lists them.")
    bounds = [bytes.fromhex(digits.ljust(2 * ID_BYTES, filler)) for filler in "0f"]
    where = "id BETWEEN ? AND ?"
    found: list[SampleRow | EnrolmentRow] = [
        *map(SampleRow._make, store.tables.select("samples", f"{where} AND identity != x'' LIMIT 2", *bounds)),
        *map(EnrolmentRow._make, store.tables.select("enrolments", f"{where} LIMIT 2", *bounds)),
    ]
    if not found:
        raise InputError(f"There is no enrolment or sample {digits}; `pelm history` lists them.")
    if len(found) > 1:
        raise InputError(f"Several ids begin with {digits}; give more of it.")
    return found[0]


def _samples_named(store: Reading, ids: Sequence[str]) -> list[SampleRow]:
    if not ids:
        raise InputError("No id was given; `pelm history` lists them.")
    samples = []
    for found in (find(store, text) for text in ids):
        samples += [found] if isinstance(found, SampleRow) else _whole(store, found, f"Enrolment {found.id.hex()}")
    return _with_twins(store, samples)


def _whole(store: Reading, enrolment: EnrolmentRow, subject: str) -> list[SampleRow]:
    samples = list(store.samples_where("enrolment = ?", enrolment.number))
    kept = sum(1 for sample in samples if sample.slot or sample.counted_in == SPARE)
    if kept < enrolment.samples:
        raise StoreError(
            f"{subject} cannot be taken back, as the log has kept only {kept:,} of its {enrolment.samples:,} "
            f"embeddings; use `forget`, {_LARGER_KEEP}."
        )
    return samples


def _with_twins(store: Reading, samples: Iterable[SampleRow]) -> list[SampleRow]:
    """Add the other teachings of those files in those classes, since one that stayed would count instead."""
    meant = {(store.label_of(sample), sample.hash) for sample in samples}
    twins = store.twins(hash for _, hash in meant).values()
    return [twin for teachings in twins for twin in teachings if (store.label_of(twin), twin.hash) in meant]


def _by_label(store: Reading, samples: Iterable[SampleRow]) -> dict[str, int]:
    counted = Counter(store.classes[sample.counted_in].label for sample in samples if sample.counted_in != SPARE)
    return dict(sorted(counted.items()))


def _revision(store: Reading, placements: Iterable[Placement]) -> Revision:
    try:
        return Revision(store, (), placements)
    except NotKept as error:
        raise StoreError(
            f"The log no longer keeps the embeddings of {len(error.samples):,} of those samples, so they cannot be "
            f"taken out of their class; use `forget`, {_LARGER_KEEP}."
        ) from error


def _remove(store: Reading, samples: list[SampleRow]) -> Removal:
    """Remove the samples, or, if the store is only being read, report what that would do."""
    removal = Removal(_by_label(store, samples), residue=0)
    revision = _revision(store, (Placement(sample.id) for sample in samples))
    if isinstance(store, Change):
        store.next_stamp()
        revision.apply(store)
    return removal


def remove(store: Reading, ids: Sequence[str]) -> Removal:
    return _remove(store, _samples_named(store, ids))


def undo(store: Reading) -> Removal:
    row = store.tables.first("enrolments", "made_here AND number > ? ORDER BY number DESC", store.header.undo_floor)
    if row is None:
        raise StoreError(
            "There is no enrolment to undo: undo goes back no further than a merge, forget or restore, and leaves "
            "what other devices taught; see `pelm history` and `pelm remove`."
        )
    return _remove(store, _with_twins(store, _whole(store, EnrolmentRow(*row), "The last enrolment")))


def relabel(change: Change, label: str, ids: Sequence[str]) -> Relabelling:
    samples = [sample for sample in _samples_named(change, ids) if change.label_of(sample) != label]
    if not samples:
        return Relabelling({})
    moved, warnings = _by_label(change, samples), case_warnings([label], change.numbers)
    there = change.class_labelled(label)
    identity, stamp = Ingest(change).identity_for(label, there.kind if there else "thing"), change.next_stamp()
    _revision(change, (Placement(sample.id, identity.id, stamp) for sample in samples)).apply(change)
    return Relabelling(moved, tuple(warnings))


def rename(change: Change, old: str, new: str, join: bool) -> tuple[str, ...]:
    """Give a class a new label, and return any warnings."""
    entry = find_class(change, old)
    if entry.label == new:
        return ()
    if new in change.numbers and not join:
        raise InputError(
            f"There is a class {new!r} already; choose another name, or make the two one with ",
            Argument("join", True),
            ".",
        )
    warnings, stamp = case_warnings([new], change.numbers.keys() - {entry.label}), change.next_stamp()
    try:
        revision = Revision(change, [one._replace(label=new, stamp=stamp) for one in change.identities_of(entry)], ())
    except NotKept as error:
        raise StoreError(
            f"{entry.label!r} and {new!r} share samples whose embeddings are no longer kept, so in one class they "
            f"would count twice; forget one of the two, and give `keep` a larger number in future."
        ) from error
    revision.apply(change)
    return tuple(warnings)


def forget(change: Change, label: str) -> Removal:
    entry = find_class(change, label)
    forgotten = [Identity(identity.id, None) for identity in change.identities_of(entry)]
    # A tombstone for each sample tells other devices which of theirs this one never saw.
    seen = [Placement(sample.id) for sample in change.teachings_of(entry)]
    change.next_stamp()
    Revision(change, forgotten, seen).apply(change)
    change.end_undo()
    return Removal({entry.label: entry.count}, change.residues[entry.number].count)
