"""Enrol, undo, forget and rename, each within one transaction. Each returns its result as JSON."""

import difflib
import secrets
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pelm import limits
from pelm.errors import InputError, StoreDamagedError, StoreError
from pelm.inputs.labels import case_warnings
from pelm.store.folder import Result
from pelm.store.tables import hash64
from pelm.store.transaction import Class, State, Transaction


@dataclass(frozen=True)
class Entry:
    """A sample, ready for the log."""

    label: str
    id: bytes
    x: bytes


def new_class(transaction: Transaction, label: str | None, background: bool, known: int) -> Class:
    """A class with no samples yet, beside `known` others."""
    if known >= limits.MAX_CLASSES:
        raise InputError(f"A store holds at most {limits.MAX_CLASSES:,} classes; forget some, or use a second store.")
    transaction.head.last_class += 1
    return Class(transaction.head.last_class, label, 0, background)


def find_class(state: State, label: str) -> Class:
    by_label = {entry.label or "": entry for entry in state.live}
    if label not in by_label:
        near = difflib.get_close_matches(label, by_label, 1)
        hint = f"did you mean {near[0]!r}?" if near else "`pelm info` lists the classes."
        raise InputError(f"There is no class {label!r}; {hint}")
    return by_label[label]


def enrol(
    transaction: Transaction,
    entries: Iterable[Entry],
    *,
    group: bytes | None = None,
    last: bool = True,
    background: bool = False,
    checkpoint: bool = True,
) -> Result:
    """Log the samples that are new. Calls that share a `group` are one enrolment to `undo`.

    `last` is False while more of the group is to come, which holds its ids even with `keep` 0.
    `checkpoint` is False for a caller that has the sums, and writes them itself before the commit.
    """
    tables, head = transaction.tables, transaction.head
    classes = {entry.label or "": entry for entry in transaction.state.live}
    known = list(classes)
    earlier = tables.first("enrolments", "name = ? ORDER BY number DESC", group) if group else None
    number, _, first_seq, count = earlier or (head.last_enrolment + 1, group, head.last_seq + 1, 0)
    origin = secrets.randbits(62) if head.origin is None else head.origin
    added: Counter[str] = Counter()
    skipped = 0
    for sample in entries:
        if sample.label not in classes:
            classes[sample.label] = new_class(transaction, sample.label, background, len(classes))
        entry = classes[sample.label]
        if background and not entry.background:
            raise InputError(f"{sample.label!r} is an ordinary class; give the background another label.")
        if tables.insert("ids", entry.number, sample.id, origin, hash64(sample.x), ignore=True):
            transaction.append(entry.number, number, sample.id, sample.x)
            added[sample.label] += 1
        else:
            skipped += 1
    if added:
        for label, more in added.items():
            transaction.put_class(replace(classes[label], count=classes[label].count + more))
        tables.put("enrolments", number, group, first_seq, count + added.total())
        head.last_enrolment, head.origin = max(head.last_enrolment, number), origin
        transaction.sums_changed(appended=True)
        if checkpoint and head.last_seq - head.checkpoint_seq >= transaction.state.settings.checkpoint_rows:
            transaction.write_checkpoint(transaction.sums())
    if last:
        transaction.drop_spent_ids()
    return {"added": added.total(), "skipped": skipped, "warnings": case_warnings(added, known)}


def undo(transaction: Transaction) -> Result:
    enrolment = transaction.tables.first("enrolments", "1 ORDER BY number DESC")
    if enrolment is None:
        raise StoreError("There is no enrolment to undo: undo goes back no further than a merge, forget or restore.")
    number, _, first_seq, count = enrolment
    where = "seq >= ? AND enrolment = ?", first_seq, number
    found = Counter(row[1] for row in transaction.log(*where))
    if found.total() != count:
        raise StoreError(
            f"The last enrolment cannot be undone, as the log has kept only {found.total():,} of its {count:,} "
            "embeddings; use `forget`, and a larger --keep in future."
        )
    labels = {transaction.state.classes[n].label: taken for n, taken in found.items()}
    transaction.tables.delete("enrolments", "number = ?", number)
    _remove(transaction, found, *where)
    return {"removed": labels, "residue": 0}


def forget(transaction: Transaction, label: str) -> Result:
    tables, entry = transaction.tables, find_class(transaction.state, label)
    origins = entry.origins | {row[2] for row in tables.select("ids", "class = ?", entry.number)}
    logged = sum(1 for row in tables.everything("log") if row[1] == entry.number)
    tables.clear("enrolments")
    # What cannot be taken out of M keeps its column of P, without a label, so that the scatter stays right.
    transaction.put_class(replace(entry, label=None, origins=origins))
    _remove(transaction, Counter({entry.number: logged}), "class = ?", entry.number)
    tables.delete("ids", "class = ?", entry.number)
    tables.rewrite("log")
    return {"removed": {label: entry.count}, "residue": entry.count - logged}


def _remove(transaction: Transaction, counts: Counter[int], where: str, *values: object) -> None:
    """Take logged samples out of the log, the ids, the classes and, if it holds them, the checkpoint."""
    tables = transaction.tables
    reaches = tables.first("log", f"{where} AND seq <= ?", *values, transaction.head.checkpoint_seq) is not None
    # Float sums are rounded, so subtracting would leave a trace. Adding up afresh leaves none.
    afresh = reaches and not transaction.recipe.exact and transaction.log_is_whole
    sums = transaction.sums() if reaches and not afresh else None
    if sums is not None:
        transaction.add_to(sums, transaction.log(where, *values), -1)
    tables.delete("ids", f"(class, id) IN (SELECT class, id FROM log WHERE {where})", *values)
    tables.delete("log", where, *values)
    for number, count in counts.items():
        entry = transaction.state.classes[number]
        if count > entry.count:
            raise StoreDamagedError("the log holds more samples than their class counts")
        transaction.put_class(replace(entry, count=entry.count - count))
    if reaches:
        transaction.write_checkpoint(sums or transaction.sums_from_log())
    transaction.sums_changed()
    transaction.scrub = True


def rename(transaction: Transaction, old: str, new: str) -> Result:
    entry = find_class(transaction.state, old)
    others = [other.label or "" for other in transaction.state.live if other is not entry]
    if new in others:
        raise InputError(f"There is a class {new!r} already; forget it first, or choose another name.")
    transaction.put_class(replace(entry, label=new))
    return {"warnings": case_warnings([new], others)}
