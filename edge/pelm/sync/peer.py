"""The host's side of each step of a sync or a merge, for one target."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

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
from pelm.sync.messages import Hello, Step, checked, number, typed
from pelm.sync.responder import Responder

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

    def _ask(self, step: Step, *values: object, attachment: Path | None = None) -> list[Any]:
        return messages.unpack(self.target.exchange(messages.pack(step, values), attachment))[1]

    def greet(self) -> None:
        """Bring `hello` up to date."""
        with checked():
            reply = self._ask(Step.HELLO)
            self.hello = Hello._make([typed(reply[0], bytes), *map(messages.key, reply[1:6]), *map(bool, reply[6:9])])

    def settings(self) -> Settings:
        with checked():
            return Settings.from_rows(typed(self._ask(Step.SETTINGS)[0], dict))

    def difference(self, other: "Peer") -> tuple[set[int], set[int]]:
        """Return the keys of the facts that only this target has, and of those that only the other has."""
        ours, theirs = self.hello, other.hello
        if (ours.facts, ours.checksum) == (theirs.facts, theirs.checksum):
            return set(), set()
        width = _NARROWEST_SKETCH + abs(ours.facts - theirs.facts) * 2 // 3
        # Past this, a sketch would be no shorter than the keys themselves.
        while width <= min(sketch.MAX_WIDTH, max(ours.facts, theirs.facts) * 8 // (sketch.WAYS * sketch.CELL.itemsize)):
            with checked():
                found = sketch.difference(*(typed(peer._ask(Step.SKETCH, width)[0], bytes) for peer in (self, other)))
            if found is not None:
                return found
            width *= 3
        our_keys, their_keys = self._keys(), other._keys()
        return our_keys - their_keys, their_keys - our_keys

    def _keys(self) -> set[int]:
        keys: list[int] = []
        with checked():
            while len(keys) < self.hello.facts and (page := typed(self._ask(Step.KEYS, len(keys))[0], bytes)):
                keys += np.frombuffer(page, "<i8").tolist()
        return set(keys)

    def facts(self, keys: Iterable[int]) -> Iterator[Facts]:
        for batch in batched(keys, _KEYS_AT_ONCE):
            with checked():
                yield messages.to_facts(self._ask(Step.FACTS, batch))

    def teachings_of(self, hashes: Iterable[bytes]) -> Iterator[Facts]:
        for batch in batched({hash[:HASH_PREFIX_BYTES] for hash in hashes} if self.hello.facts else (), _KEYS_AT_ONCE):
            with checked():
                yield messages.to_facts(self._ask(Step.TEACHINGS, batch))

    def identities(self, ids: Iterable[bytes], labels: Iterable[str]) -> Iterator[tuple[Identity, int]]:
        """Yield the identities with one of these ids or labels, each with its number of samples."""
        asked: list[tuple[list[bytes], list[str]]] = [(batch, []) for batch in batched(ids, _KEYS_AT_ONCE)]
        for arguments in [*asked, *(([], batch) for batch in batched(labels, _KEYS_AT_ONCE))]:
            with checked():
                reply = self._ask(Step.IDENTITIES, *arguments)[0]
                found = [(messages.identity(identity), number(count)) for identity, count in reply]
            yield from found

    def fetch(self, seqs: Sequence[int], pictures: bool) -> Iterator[Delivery]:
        """Fetch samples with their embeddings, a page at a time."""
        done, asked = 0, 64
        while done < len(seqs):
            with checked():
                values, covered = self._ask(Step.FETCH, seqs[done : done + asked], pictures)
                delivery = messages.to_delivery(values, None)
                done += number(covered, asked, 1)
            asked = min(2 * covered, _KEYS_AT_ONCE)
            yield delivery

    def deliver(self, delivery: Delivery) -> None:
        self._ask(Step.DELIVER, self.hello.fingerprint[:8], messages.from_delivery(delivery))

    def digest(self) -> tuple[str, bytes]:
        """Return the digest, and a token that is equal on stores that have learned the same."""
        with checked():
            digest, token = self._ask(Step.DIGEST)[:2]
            return typed(digest, bytes).hex(), typed(token, bytes)

    def merge(self, parcel: Path, sources: Sequence["Peer"], revive: bool) -> Enrolment:
        """Have the target take in a parcel. The result's `skipped` is left at 0."""
        names = [source.name.encode(errors="replace").decode() for source in sources]
        reply = self._ask(Step.MERGE, self.hello.fingerprint[:8], names, revive, attachment=parcel)
        with checked():
            added, warnings, classes = reply[:3]
            counts = {typed(label, str): number(count) for label, count in typed(classes, dict).items()}
            return Enrolment(number(added), 0, warnings=tuple(typed(text, str) for text in warnings), classes=counts)
