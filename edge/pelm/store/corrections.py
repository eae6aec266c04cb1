"""The corrections that a user makes here: undo, remove, relabel, rename and forget."""

import difflib
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import cbor2

from pelm.errors import Argument, InputError, StoreError
from pelm.inputs.labels import case_warnings, clean_label
from pelm.results import Action, Relabelling, Removal, SampleRecord
from pelm.store.change import Change
from pelm.store.db.tables import Row
from pelm.store.ingest import Ingest, kind_by_name, kind_for
from pelm.store.reader import Reading
from pelm.store.revision import NotKept, Revision
from pelm.store.rows import (
    ID_BYTES,
    NOWHERE,
    PICTURES,
    SPARE,
    Class,
    EnrolmentRow,
    Identity,
    Placement,
    SampleRow,
    new_stamp,
    parent_of,
)

_LARGER_KEEP = "and a larger `keep` in future"
_SAMPLES_SHOWN = 60
_CORRECTIONS_UNDOABLE = 20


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


def _with_marks(store: Reading, samples: list[SampleRow]) -> list[SampleRow]:
    """Add the marks of the pictures among them, which cannot stay without those."""
    pictures = {sample.hash for sample in samples if kind_for(store, store.label_of(sample) or "") == "picture"}
    return sorted(
        {*samples, *(sample for sample in store.samples_like(pictures) if parent_of(sample.hash) in pictures)}
    )


def _by_label(store: Reading, samples: Iterable[SampleRow]) -> dict[str, int]:
    counted = Counter(store.classes[sample.counted_in].label for sample in samples if sample.counted_in != SPARE)
    return dict(sorted(counted.items()))


def records(store: Reading, samples: Sequence[SampleRow]) -> list[SampleRecord]:
    """Describe samples for people. A sample's name is gone once its embedding is."""
    names = {entry.id: entry.name for entry in store.logged([sample for sample in samples if sample.slot])}
    return [
        SampleRecord(sample.id.hex(), names.get(sample.id, ""), store.label_of(sample) or "", bool(sample.picture))
        for sample in samples
    ]


def _revision(store: Reading, identities: Iterable[Identity], placements: Iterable[Placement]) -> Revision:
    try:
        return Revision(store, identities, placements)
    except NotKept as error:
        raise StoreError(
            f"The log no longer keeps the embeddings of {len(error.samples):,} of those samples, so they cannot be "
            f"taken out of their class; use `forget`, {_LARGER_KEEP}."
        ) from error


def _agreed(store: Reading, planned: Removal, samples: Sequence[SampleRow], token: str | None) -> Removal:
    """Refuse a change that is not the one whose dry run gave the `token`. A dry run gets its token and samples."""
    facts = [planned.action, planned.removed, planned.moved, sorted(sample.id for sample in samples)]
    own = hashlib.sha256(cbor2.dumps(facts)).hexdigest()[:16]
    if token not in (None, own):
        raise StoreError("The store has changed since that was shown, so nothing was done; look at it again.")
    if isinstance(store, Change):
        return planned if planned.moved else replace(planned, action=None)
    shown = [sample for sample in samples if sample.counted_in != SPARE][:_SAMPLES_SHOWN]
    return replace(planned, samples=tuple(records(store, shown)), token=own)


def _remove(store: Reading, samples: list[SampleRow], action: Action, token: str | None = None) -> Removal:
    """Remove the samples, or, if the store is only being read, report what that would do."""
    samples = _with_marks(store, samples)
    removal = _agreed(store, Removal(_by_label(store, samples), 0, action), samples, token)
    revision = _revision(store, (), (sample.placement._replace(identity=NOWHERE) for sample in samples))
    if isinstance(store, Change):
        store.next_stamp()
        revision.apply(store)
    return removal


def remove_samples(store: Reading, samples: Iterable[SampleRow], token: str | None = None) -> Removal:
    removal = _remove(store, _with_twins(store, samples), "remove", token)
    if isinstance(store, Change) and removal.removed:
        store.end_undo("remove")
    return removal


def remove(store: Reading, ids: Sequence[str], token: str | None = None) -> Removal:
    return remove_samples(store, _samples_named(store, ids), token)


def undo(store: Reading, token: str | None = None) -> Removal:
    """Take back the last enrolment, relabelling, rename or join that was made here."""
    header, correction = store.header, max(store.tables.everything("corrections"), default=None)
    after = max(header.undo_floor, correction[1] if correction else 0)
    if row := store.tables.first("enrolments", "made_here AND number > ? ORDER BY number DESC", after):
        samples = _with_twins(store, _whole(store, EnrolmentRow(*row), "The last enrolment"))
        removal = _remove(store, samples, "enrolment", token)
        if isinstance(store, Change):
            store.is_undo = True
            # A class that is undone keeps no name, not even one that a rename, now undone too, has stamped.
            for entry in [entry for entry in store.classes.values() if not entry.count]:
                for identity in store.identities_of(entry):
                    store.drop_identity(identity)
        return removal
    if correction:
        return _reverse(store, correction, token)
    why = f"the last change was a {header.undo_stop}, which is for good" if header.undo_stop else "none was made here"
    raise StoreError(f"There is no enrolment to undo, and no correction: {why}; see `pelm history` and `pelm remove`.")


def _reverse(store: Reading, correction: Row, token: str | None) -> Removal:
    """Put back the labels from before a correction. That is a new correction, so a sync spreads it too."""
    number, _, action, reverse = correction
    identities, placements = parse_reverse(reverse)
    labels, stamp = {identity.id: identity.label for identity in identities}, new_stamp(store.header.clock + 1)
    if placements:
        homes = {placement.id: placement.identity for placement in placements}
        samples = store.samples_with_ids(homes)
        identities = [identity for identity in identities if identity.id not in store.identities]
    else:
        samples = store.samples_of_identities(labels)
        homes = {sample.id: sample.identity for sample in samples}
        identities = [identity._replace(stamp=stamp) for identity in identities]
    moved = Counter(label or "" for label, _ in {(labels[homes[sample.id]], sample.hash) for sample in samples})
    removal = _agreed(store, Removal({}, 0, action, dict(sorted(moved.items()))), samples, token)
    revision = _revision(store, identities, (placement._replace(stamp=stamp) for placement in placements))
    if isinstance(store, Change):
        revision.apply(store)
        store.tables.delete("corrections", "number = ?", number)
        store.tables.rewrite("corrections")
    return removal


def parse_reverse(reverse: bytes) -> tuple[list[Identity], list[Placement]]:
    identities, placements = cbor2.loads(reverse)
    return list(map(Identity._make, identities)), list(map(Placement._make, placements))


def _make_undoable(change: Change, action: Action, identities: list[Identity], placements: list[Placement]) -> None:
    """Record the identities and placements as they are before a correction."""
    tables, header = change.tables, change.header
    earlier = tables.ask("SELECT number, last_enrolment FROM corrections ORDER BY number")
    if len(earlier) >= _CORRECTIONS_UNDOABLE:
        tables.delete("corrections", "number = ?", earlier[0][0])
        header.undo_floor, header.undo_stop = earlier[0][1], "correction made too long ago"
    number = earlier[-1][0] + 1 if earlier else 1
    tables.insert("corrections", [(number, header.last_enrolment, action, cbor2.dumps([identities, placements]))])


def _check_visible(store: Reading, *labels: str) -> None:
    if any(kind_for(store, label) == "picture" for label in labels):
        raise InputError(f"{PICTURES!r} holds the marked pictures, and is not a class; name one of their marks.")


def relabel(change: Change, label: str, ids: Sequence[str]) -> Relabelling:
    named = _samples_named(change, ids)
    # An enrolment of marked pictures stands for its marks.
    named = [sample for sample in named if parent_of(sample.hash)] or named
    _check_visible(change, label, *{change.label_of(sample) or "" for sample in named})
    if not (samples := [sample for sample in named if change.label_of(sample) != label]):
        return Relabelling({})
    moved, warnings = _by_label(change, samples), case_warnings([label], change.numbers)
    warnings += _kind_warnings(change, moved, label)
    before = [change.identities[id] for id in {sample.identity for sample in samples}]
    _make_undoable(change, "relabel", before, [sample.placement for sample in samples])
    identity, stamp = Ingest(change).identity_for(label, kind_for(change, label)), change.next_stamp()
    _revision(change, (), (Placement(sample.id, identity.id, stamp) for sample in samples)).apply(change)
    return Relabelling(moved, tuple(warnings))


def rename(change: Change, old: str, new: str, join: bool) -> tuple[str, ...]:
    """Give a class a new label, and return any warnings."""
    entry = find_class(change, old)
    _check_visible(change, entry.label, new)
    if entry.label == new:
        return ()
    if new in change.numbers and not join:
        raise InputError(
            f"There is a class {new!r} already; choose another name, or make the two one with ",
            Argument("join", True),
            ".",
        )
    warnings, stamp = case_warnings([new], change.numbers.keys() - {entry.label}), change.next_stamp()
    warnings += _kind_warnings(change, [entry.label], new)
    before, kind = change.identities_of(entry), kind_for(change, new) if kind_by_name(new) else entry.kind
    _make_undoable(change, "join" if new in change.numbers else "rename", before, [])
    try:
        revision = Revision(change, [Identity(identity.id, new, kind, stamp) for identity in before], ())
    except NotKept as error:
        raise StoreError(
            f"{entry.label!r} and {new!r} share samples whose embeddings are no longer kept, so in one class they "
            f"would count twice; forget one of the two, and give `keep` a larger number in future."
        ) from error
    revision.apply(change)
    return tuple(warnings)


def _kind_warnings(store: Reading, old: Iterable[str], new: str) -> list[str]:
    """Warn when samples leave a kind of region for a class that no region is answered with."""
    prefixes = tuple(f"{region.kind}/" for region in store.state.regions.values())
    left = [prefix for label in old for prefix in prefixes if label.startswith(prefix)]
    if left and not new.startswith(prefixes):
        return [f"No region will be answered as {new!r}; `pelm undo` this, and name it {left[0] + new!r}."]
    return []


def forget(store: Reading, label: str, token: str | None = None) -> Removal:
    """Remove a class, or, if the store is only being read, report what that would do."""
    # A renamed class whose samples have all been removed keeps its name for the next sync, until it is forgotten.
    is_emptied = label not in store.numbers and any(one.label == label for one in store.identities.values())
    entry = Class(SPARE, label, 0) if is_emptied else find_class(store, label)
    samples = _with_marks(store, store.teachings_of(entry))
    kept = sum(1 for sample in samples if sample.counted_in == entry.number and sample.slot)
    # With no other class left, the sums are simply cleared.
    residue = entry.count - kept if len(store.classes) > 1 else 0
    planned = Removal(_by_label(store, samples) | {entry.label: entry.count}, residue, "forget")
    removal = _agreed(store, planned, samples, token)
    if isinstance(store, Change):
        forgotten = [Identity(identity.id, None, stamp=identity.stamp) for identity in store.identities_of(entry)]
        # A tombstone for each sample tells other devices which of theirs this one never saw.
        revision = Revision(store, forgotten, [sample.placement._replace(identity=NOWHERE) for sample in samples])
        store.next_stamp()
        revision.apply(store)
        store.end_undo("forget")
        store.tables.rewrite("identities")
    return removal
