"""The host's side of each step of a sync or a merge, for one target."""

import os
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
from pelm.store.recovery.backup import open_store, write_backup
from pelm.store.rows import HASH_PREFIX_BYTES, Identity
from pelm.sync import messages, sketch
from pelm.sync.facts import Delivery, Facts
from pelm.sync.messages import Hello, Number, Step, checked
from pelm.sync.responder import Responder

T = TypeVar("T")

_KEYS_AT_ONCE = 600
"""The facts of this many keys fit one message, even with labels of the greatest length."""
_NARROWEST_SKETCH = 8


class Endpoint(Protocol):
    """What a sync needs of a `Learner` or a `Client`."""

    @property
    def name(self) -> str: ...

    def exchange(self, request: bytes, attachment: Path | None = None) -> bytes: ...

    def backup(self, file: PathName, *, backbone: bool = True) -> None: ...


class _LocalEndpoint:
    """A store or a backup that was given by its path."""

    def __init__(self, path: PathName, resources: ExitStack) -> None:
        self.name = os.fspath(path)
        self._store = open_store(resolved(path), resources)
        self.exchange = Responder(self._store).respond

    def backup(self, file: PathName, *, backbone: bool = True) -> None:
        write_backup(self._store, resolved(file), slim=not backbone)


def connect(targets: Sequence[PathName | Endpoint], resources: ExitStack, action: str) -> "list[Peer]":
    """Greet the targets, and refuse unless they are different stores with the same backbone and head."""
    peers = [Peer(_LocalEndpoint(one, resources) if isinstance(one, str | os.PathLike) else one) for one in targets]
    first, *others = peers
    for other in others:
        if os.path.realpath(resolved(other.name)) == os.path.realpath(resolved(first.name)):
            raise InputError(f"{other.name} is this very store; name different targets to {action}.")
        if other.hello.fingerprint != first.hello.fingerprint:
            raise StoreError(
                f"Cannot {action} {other.name}: {first.settings().difference_from(other.settings())}; only stores "
                f"made with the same backbone and `init` options can {action}."
            )
    return peers


class Peer:
    def __init__(self, target: Endpoint) -> None:
        self.target = target
        self.name = target.name
        self.greet()

    def _ask(self, step: Step, reply: type[T], request: object = None, attachment: Path | None = None) -> T:
        return messages.unpack(self.target.exchange(messages.pack(step, request), attachment), reply)

    def greet(self) -> None:
        """Bring `hello` up to date."""
        self.hello = self._ask(Step.HELLO, Hello)

    def settings(self) -> Settings:
        return Settings.from_rows(self._ask(Step.SETTINGS, dict[str, str]))

    def difference(self, other: "Peer") -> tuple[set[int], set[int]]:
        """Return the keys of the facts that only this target has, and of those that only the other has."""
        ours, theirs = self.hello, other.hello
        if (ours.facts, ours.checksum) == (theirs.facts, theirs.checksum):
            return set(), set()
        width = _NARROWEST_SKETCH + abs(ours.facts - theirs.facts) * 2 // 3
        # Past this, a sketch would be no shorter than the keys themselves.
        while width <= min(sketch.MAX_WIDTH, max(ours.facts, theirs.facts) * 8 // (sketch.WAYS * sketch.CELL.itemsize)):
            with checked():
                found = sketch.difference(*(peer._ask(Step.SKETCH, bytes, width) for peer in (self, other)))
            if found is not None:
                return found
            width *= 3
        our_keys, their_keys = self._keys(), other._keys()
        return our_keys - their_keys, their_keys - our_keys

    def _keys(self) -> set[int]:
        keys: list[int] = []
        with checked():
            while len(keys) < self.hello.facts and (page := self._ask(Step.KEYS, bytes, len(keys))):
                keys += np.frombuffer(page, "<i8").tolist()
        return set(keys)

    def facts(self, keys: Iterable[int]) -> Iterator[Facts]:
        return self._facts(Step.FACTS, keys)

    def teachings_of(self, hashes: Iterable[bytes]) -> Iterator[Facts]:
        return self._facts(Step.TEACHINGS, {hash[:HASH_PREFIX_BYTES] for hash in hashes} if self.hello.facts else ())

    def _facts(self, step: Step, wanted: Iterable[int | bytes]) -> Iterator[Facts]:
        for batch in batched(wanted, _KEYS_AT_ONCE):
            facts = self._ask(step, Facts, batch)
            messages.check_facts(facts.identities, facts.samples, facts.tombstones)
            yield facts

    def identities(self, wanted: Iterable[bytes | str]) -> Iterator[tuple[Identity, int]]:
        """Yield the identities with one of these ids or labels, each with its number of samples."""
        for batch in batched(wanted, _KEYS_AT_ONCE):
            request = [[one for one in batch if isinstance(one, kind)] for kind in (bytes, str)]
            found = self._ask(Step.IDENTITIES, list[tuple[Identity, Number]], request)
            messages.check_facts([identity for identity, _ in found], (), ())
            yield from found

    def fetch(self, seqs: Sequence[int], pictures: bool) -> Iterator[Delivery]:
        """Fetch samples with their embeddings, a page at a time."""
        done, asked = 0, 64
        while done < len(seqs):
            page, covered = self._ask(Step.FETCH, tuple[Delivery, Number], (seqs[done : done + asked], pictures))
            done, asked = done + max(covered, 1), min(2 * covered + 1, _KEYS_AT_ONCE)
            yield messages.check_delivery(page, None)

    def deliver(self, delivery: Delivery) -> None:
        self._ask(Step.DELIVER, type(None), (self.hello.fingerprint[:8], delivery))

    def digest(self) -> tuple[bytes, bytes]:
        """Return the digest, and a token that is equal on stores that have learned the same."""
        return self._ask(Step.DIGEST, tuple[bytes, bytes])

    def merge(self, parcel: Path, sources: Sequence["Peer"], revive: bool) -> Enrolment:
        """Have the target take in a parcel. The result's `skipped` is left at 0."""
        names = [source.name.encode(errors="replace").decode() for source in sources]
        return self._ask(Step.MERGE, Enrolment, (self.hello.fingerprint[:8], names, revive), parcel)
