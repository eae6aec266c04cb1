"""The host's side of each step of a sync or a merge, for one target."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from pelm.batches import batched
from pelm.errors import StoreError
from pelm.inputs.sources import PathName
from pelm.results import Enrolment
from pelm.settings import Settings
from pelm.store.rows import HASH_PREFIX_BYTES, Identity
from pelm.sync import messages, sketch
from pelm.sync.facts import Delivery, Facts
from pelm.sync.messages import Hello, Step, checked, number, typed
from pelm.target import Target

_KEYS_AT_ONCE = 600
"""With labels of the greatest length, their facts still fit one message."""
_UPLOAD_BYTES = 128 * 2**10
_NARROWEST_SKETCH = 8
_WIDEST_SKETCH = 4096


def as_target(source: "PathName | Target", resources: ExitStack) -> Target:
    if not isinstance(source, str | os.PathLike):
        return source
    from pelm.learner import Learner

    return resources.enter_context(Learner.open(source))


class Peer:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.name = target.name
        self.greet()

    def _ask(self, step: Step, *values: object) -> list[Any]:
        return messages.unpack(self.target.exchange(messages.pack(step, values)))[1]

    def greet(self) -> None:
        """Bring `hello` up to date."""
        with checked():
            reply = self._ask(Step.HELLO)
            self.hello = Hello._make([typed(reply[0], bytes), *map(messages.key, reply[1:6]), *map(bool, reply[6:9])])

    def settings(self) -> Settings:
        with checked():
            return Settings.from_rows(typed(self._ask(Step.SETTINGS)[0], dict))

    def check_fits(self, other: "Peer", action: str) -> None:
        if other.hello.fingerprint != self.hello.fingerprint:
            raise StoreError(
                f"Cannot {action} {other.name}: {self.settings().difference_from(other.settings())}; only stores "
                f"made with the same backbone and `init` options can {action}."
            )

    def difference(self, other: "Peer") -> tuple[set[int], set[int]]:
        """The keys of the facts that only this one has, and only the other."""
        ours, theirs = self.hello, other.hello
        if (ours.facts, ours.checksum) == (theirs.facts, theirs.checksum):
            return set(), set()
        width = _NARROWEST_SKETCH + abs(ours.facts - theirs.facts) * 2 // 3
        # Past this, a sketch would be no shorter than the keys themselves.
        while width <= min(_WIDEST_SKETCH, max(ours.facts, theirs.facts) * 8 // (sketch.WAYS * sketch.CELL.itemsize)):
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
        """Those with one of the ids or labels, each with its count of samples."""
        asked: list[tuple[list[bytes], list[str]]] = [(batch, []) for batch in batched(ids, _KEYS_AT_ONCE)]
        for arguments in [*asked, *(([], batch) for batch in batched(labels, _KEYS_AT_ONCE))]:
            with checked():
                reply = self._ask(Step.IDENTITIES, *arguments)[0]
                found = [(messages.identity(identity), number(count)) for identity, count in reply]
            yield from found

    def fetch(self, seqs: Sequence[int], pictures: bool) -> Iterator[Delivery]:
        """Those samples whole, a page at a time."""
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
        """With a token that is equal on stores that have learned the same."""
        with checked():
            digest, token = self._ask(Step.DIGEST)[:2]
            return typed(digest, bytes).hex(), typed(token, bytes)

    def absorb(self, backups: Sequence[tuple[str, Path]], revive: bool) -> Enrolment:
        """Merge backups, each with its name for messages. The result's `skipped` is left at 0."""
        for index, (_, path) in enumerate(backups):
            with path.open("rb") as file:
                while data := file.read(_UPLOAD_BYTES):
                    self._ask(Step.UPLOAD, index, file.tell() - len(data), data)
        names = [name.encode(errors="replace").decode() for name, _ in backups]
        with checked():
            added, warnings, classes = self._ask(Step.MERGE, names, revive)[:3]
            counts = {typed(label, str): number(count) for label, count in typed(classes, dict).items()}
            return Enrolment(number(added), 0, warnings=tuple(typed(text, str) for text in warnings), classes=counts)
