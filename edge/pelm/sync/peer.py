"""The host's side of each step of a sync or a merge, for one target."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from pelm.batches import batched
from pelm.disk import resolved
from pelm.errors import InputError, StoreError
from pelm.inputs.sources import PathName
from pelm.results import Enrolment
from pelm.settings import Settings
from pelm.store import Store, files, sketch
from pelm.store.recovery.backup import open_store, snapshot, write_backup
from pelm.store.rows import HASH_PREFIX_BYTES, Identity, RegionRow
from pelm.sync import messages
from pelm.sync.facts import PAGE_BYTES, Delivery, Facts, size_of
from pelm.sync.merger import MergeOptions
from pelm.sync.messages import Hello, Number, Step, checked
from pelm.sync.responder import Responder

T = TypeVar("T")

_KEYS_AT_ONCE = 600
"""The facts of this many keys fit one message, even with labels of the greatest length."""


class Endpoint(Protocol):
    """What a sync needs of a `Learner` or a `Client`."""

    @property
    def name(self) -> str: ...

    def exchange(self, request: bytes, attachment: Path | None = None) -> bytes: ...

    def backup(self, file: PathName, *, backbone: bool = True) -> None: ...


class _LocalEndpoint:
    def __init__(self, name: str, store: Store) -> None:
        self.name = name
        self._store = store
        self.exchange = Responder(self._store).respond

    def backup(self, file: PathName, *, backbone: bool = True) -> None:
        write_backup(self._store, resolved(file), slim=not backbone)


def peer_of(target: PathName | Endpoint, resources: ExitStack) -> "Peer":
    if isinstance(target, str | os.PathLike):
        return Peer(_LocalEndpoint(os.fspath(target), open_store(resolved(target), resources)))
    return Peer(target)


def copy_of(peer: "Peer", resources: ExitStack) -> "Peer":
    """Make a temporary copy of a target, under its name, on which changes can be tried."""
    with files.scratch_folder() as scratch:
        peer.target.backup(scratch / "backup", backbone=False)
        return Peer(_LocalEndpoint(peer.name, resources.enter_context(snapshot(scratch / "backup"))))


def connect(targets: Sequence[PathName | Endpoint], resources: ExitStack, action: str) -> "list[Peer]":
    """Greet the targets, and refuse unless they are different stores with the same backbone and head."""
    peers = [peer_of(target, resources) for target in targets]
    first, taught = peers[0], max(peers, key=lambda peer: peer.hello.side)
    for other in peers[1:]:
        if os.path.realpath(os.path.expanduser(other.name)) == os.path.realpath(os.path.expanduser(first.name)):
            raise InputError(f"{other.name} is this very store; name different targets to {action}.")
        if other.hello.fingerprint != first.hello.fingerprint:
            difference = first.settings().with_side(0).difference_from(other.settings().with_side(0))
            raise StoreError(
                f"Cannot {action} {other.name}: {difference}; only stores made with the same backbone and `init` "
                f"options can {action}."
            )
    for peer in peers:
        if peer.hello.side not in (0, taught.hello.side):
            raise StoreError(
                f"Cannot {action}: {peer.name} sees pictures at a scale of {peer.hello.side} px and {taught.name} at "
                f"{taught.hello.side} px; make a new store, `pelm sync` it with {taught.name}, and teach it "
                f"{peer.name}'s pictures and marks again."
            )
        peer.side = taught.hello.side
    return peers


class Peer:
    def __init__(self, target: Endpoint) -> None:
        self.target = target
        self.name = target.name
        self.side = 0
        """The scale of the grids that it will be sent."""
        self.greet()

    def _ask(self, step: Step, reply: type[T], request: object = None, attachment: Path | None = None) -> T:
        return messages.unpack(self.target.exchange(messages.pack(step, request), attachment), reply)

    def greet(self) -> None:
        """Bring `hello` up to date."""
        self.hello = self._ask(Step.HELLO, Hello)

    def settings(self) -> Settings:
        return Settings.from_rows(self._ask(Step.SETTINGS, dict[str, str]))

    def regions(self) -> list[RegionRow]:
        return messages.check_regions(self._ask(Step.REGIONS, list[RegionRow]))

    def difference(self, other: "Peer") -> tuple[set[int], set[int]]:
        """Return the keys of the facts that only this target has, and of those that only the other has."""
        ours, theirs = self.hello, other.hello
        if (ours.facts, ours.checksum) == (theirs.facts, theirs.checksum):
            return set(), set()
        return self._difference(other, ours.facts, theirs.facts, of_pictures=False)

    def _difference(self, other: "Peer", ours: int, theirs: int, of_pictures: bool) -> tuple[set[int], set[int]]:
        width = max(sketch.STORED_WIDTH, abs(ours - theirs) * 2 // 3)
        # Past this, a sketch would be no shorter than the keys themselves.
        while width <= min(sketch.MAX_WIDTH, max(ours, theirs) * 8 // (sketch.WAYS * sketch.CELL.itemsize)):
            with checked():
                found = sketch.difference(
                    *(peer._ask(Step.SKETCH, bytes, (width, of_pictures)) for peer in (self, other))
                )
            if found is not None:
                return found
            width *= 3
        our_keys, their_keys = self._keys(ours, of_pictures), other._keys(theirs, of_pictures)
        return our_keys - their_keys, their_keys - our_keys

    def _keys(self, count: int, of_pictures: bool) -> set[int]:
        keys: list[int] = []
        with checked():
            while len(keys) < count and (page := self._ask(Step.KEYS, bytes, (len(keys), of_pictures))):
                keys += np.frombuffer(page, "<i8").tolist()
        return set(keys)

    def missing_pictures(self, other: "Peer") -> list[int]:
        """Find the other's samples that have a picture, and that this target holds without one."""
        ours, theirs = self.hello, other.hello
        if not (ours.keeps_pictures and ours.pictures < ours.samples and theirs.pictures and theirs.shares):
            return []
        keys = self._difference(other, ours.pictures, theirs.pictures, of_pictures=True)[1]
        hashes = [key.to_bytes(8, "little", signed=True) for key in keys]
        held = {sample.placement.id: sample.hash for page in self.teachings_of(hashes) for sample in page.samples}
        offered = (sample for page in other.teachings_of(held.values()) for sample in page.samples)
        return sorted(sample.seq for sample in offered if sample.has_picture and sample.placement.id in held)

    def facts(self, keys: Iterable[int]) -> Iterator[Facts]:
        return self._facts(Step.FACTS, keys)

    def teachings_of(self, hashes: Iterable[bytes]) -> Iterator[Facts]:
        return self._facts(Step.TEACHINGS, {hash[:HASH_PREFIX_BYTES] for hash in hashes} if self.hello.facts else ())

    def _facts(self, step: Step, wanted: Iterable[int | bytes]) -> Iterator[Facts]:
        for batch in batched(wanted, _KEYS_AT_ONCE):
            found = self._ask(step, Facts, batch)
            messages.check_samples(found.identities, found.samples, found.tombstones)
            yield found

    def identities(self, wanted: Iterable[bytes | str], exact: bool) -> Iterator[tuple[Identity, int]]:
        """Yield the identities with one of these ids or labels, each with its number of samples."""
        for batch in batched(wanted, _KEYS_AT_ONCE):
            request = *([one for one in batch if isinstance(one, kind)] for kind in (bytes, str)), exact
            found = self._ask(Step.IDENTITIES, list[tuple[Identity, Number]], request)
            messages.check_samples([identity for identity, _ in found], (), ())
            yield from found

    def fetch(self, seqs: Sequence[int], pictures: bool) -> Iterator[Delivery]:
        """Fetch samples with their embeddings, a page at a time. Pages grow while they cross in under half a second."""
        done, asked, size, start = 0, 64, 0, time.monotonic()
        while done < len(seqs):
            most_bytes = max(PAGE_BYTES, int(size / 2 / max(time.monotonic() - start, 1)))
            request = seqs[done : done + asked], pictures, most_bytes
            page, covered = self._ask(Step.FETCH, tuple[Delivery, Number], request)
            done, asked = done + max(covered, 1), min(covered * 3 // 2 + 1, _KEYS_AT_ONCE)
            size += sum(map(size_of, page.teachings))
            yield messages.check_delivery(page, None)

    def deliver(self, delivery: Delivery) -> int:
        """Returns how many of its pictures the target had no room for."""
        return self._ask(Step.DELIVER, int, (self.hello.fingerprint, self.side, delivery))

    def digest(self) -> tuple[bytes, bytes]:
        """Return the digest, and a token that is equal on stores that have learned the same."""
        return self._ask(Step.DIGEST, tuple[bytes, bytes])

    def merge(self, parcel: Path, sources: Sequence["Peer"], options: MergeOptions) -> Enrolment:
        """Have the target take in a parcel. The result is that of `Merger.finish`."""
        names = [source.name.encode(errors="replace").decode() for source in sources]
        return self._ask(Step.MERGE, Enrolment, (self.hello.fingerprint, self.side, names, options), parcel)
