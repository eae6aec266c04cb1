"""`merge` between folders, backups and ports. Over a line, only the samples that the other side lacks cross."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pelm import limits
from pelm.disk import resolved
from pelm.engine.solutions import Solutions
from pelm.errors import InputError
from pelm.inputs.sources import PathName
from pelm.results import Enrolment
from pelm.store import Store, files
from pelm.store.failures import explained_temporary
from pelm.store.recovery import backup
from pelm.sync import facts
from pelm.sync.peer import Peer, as_target
from pelm.sync.sums import merge as merge_stores
from pelm.target import Target

_NEVER_ROWS = 2**25
"""As a checkpoint's interval: a parcel has no use for M."""


def absorb(store: Store, answering: Solutions, sources: Sequence[tuple[str, Path]], revive: bool = True) -> Enrolment:
    """Merge stores or backups, each with its name for messages, in one transaction."""
    result = Enrolment(0, 0)
    with answering.changing(needs_room=True) as change:
        for name, path in sources:
            with backup.snapshot(path, name=name) as copy, copy.read() as theirs:
                result += merge_stores(change, theirs, name, revive)
    return result


def merge_here(target: Target, store: Store, answering: Solutions, others: "Sequence[PathName | Target]") -> Enrolment:
    """Into the store that `target` has open."""
    with files.scratch_folder() as scratch:
        sources, unsent = [], 0
        for index, other in enumerate(others):
            if isinstance(other, str | os.PathLike):
                sources.append((os.fspath(other), resolved(other)))
                if os.path.isdir(sources[-1][1]) and os.path.samefile(sources[-1][1], store.folder):
                    raise InputError(f"{os.fspath(other)} is this very store; name another to merge.")
            else:
                sources.append((other.name, scratch / str(index)))
                unsent += _write_parcel(Peer(target), Peer(other), sources[-1][1])
        return absorb(store, answering, sources) + Enrolment(0, unsent)


def merge(target: Target, others: "Sequence[PathName | Target]") -> Enrolment:
    """Add what the others have learned to a target that is reached through `exchange`."""
    with files.scratch_folder() as scratch, ExitStack() as resources:
        receiver, givers = Peer(target), [Peer(as_target(other, resources)) for other in others]
        parcels = [(giver.name, scratch / str(index)) for index, giver in enumerate(givers)]
        for giver, (_, path) in zip(givers, parcels, strict=True):
            _write_parcel(receiver, giver, path)
        result = receiver.absorb(parcels, revive=True)
        return replace(result, skipped=sum(giver.hello.samples for giver in givers) - result.added)


def _write_parcel(receiver: Peer, giver: Peer, file: Path) -> int:
    """A backup of as much of the giver as the receiver needs. Returns how many samples it leaves out."""
    receiver.check_fits(giver, "merge")
    found = list(giver.facts(receiver.difference(giver)[1]))
    samples = {sample for page in found for sample in page.samples if sample.counts}
    if giver.hello.has_idless or not all(sample.has_embedding for sample in samples):
        giver.target.backup(file, backbone=False)
        return 0
    pictures = receiver.hello.keeps_pictures
    settings = replace(
        giver.settings(),
        keep=None,
        checkpoint_rows=_NEVER_ROWS,
        keep_pictures=pictures,
        picture_room=limits.MAX_BACKUP_BYTES,
    )
    with explained_temporary(), files.scratch_folder() as scratch, Store.create(scratch, settings) as parcel:
        with parcel.write() as change:
            for delivery in giver.fetch(sorted(sample.seq for sample in samples), pictures):
                facts.deliver(change, delivery)
        backup.write_backup(parcel, file, slim=True)
        return giver.hello.samples - sum(parcel.state().counts.values())
