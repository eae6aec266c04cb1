"""A store's side of each step of a sync or a merge. Any step may be repeated, and none relies on the one before."""

import hashlib
import threading
from pathlib import Path
from typing import Any

import cbor2
import numpy as np

from pelm.errors import InputError, NotSharedError, StoreError
from pelm.store import Reading, Store, files
from pelm.store.recovery.backup import snapshot
from pelm.store.store import Room, any_room
from pelm.sync import facts, messages, sketch
from pelm.sync.merger import Merger
from pelm.sync.messages import Hello, Step, checked, number, typed

_KEYS_A_PAGE = 16_384


class Responder:
    def __init__(self, store: Store, room: Room = any_room) -> None:
        self._store = store
        self._room = room
        self._lock = threading.Lock()
        self._catalogue: facts.Catalogue | None = None

    def respond(self, request: bytes, attachment: Path | None = None, share: bool = True) -> bytes:
        """Carry out one step. A merge's parcel is the `attachment`. Without `share`, no sample is given out."""
        step, values = messages.unpack(request)
        if step is Step.FETCH and not share:
            raise NotSharedError("The device does not give out what it has learned; give `pelm serve` --share.")
        with self._lock:
            if step is Step.DIGEST:
                reply = self._digest()
            elif step is Step.DELIVER:
                reply = self._deliver(values)
            elif step is Step.MERGE:
                reply = self._merge(values, attachment)
            else:
                with self._store.read() as store:
                    reply = self._tell(store, step, values, share)
        return messages.pack(step, reply)

    def _tell(self, store: Reading, step: Step, values: list[Any], share: bool) -> list[Any]:
        if step is Step.HELLO:
            return list(self._hello(store, share))
        if step is Step.SETTINGS:
            return [store.settings.to_rows()]
        with checked():
            if step is Step.SKETCH:
                return [sketch.sketch(self._catalogued(store).keys, number(values[0], sketch.MAX_WIDTH, 1))]
            if step is Step.KEYS:
                return [self._catalogued(store).keys[number(values[0]) :][:_KEYS_A_PAGE].tobytes()]
            if step is Step.FACTS:
                return messages.from_facts(self._catalogued(store).facts(store, list(map(messages.key, values[0]))))
            if step is Step.TEACHINGS:
                return messages.from_facts(facts.teachings_of(store, [typed(hash, bytes) for hash in values[0]]))
            if step is Step.IDENTITIES:
                return [facts.identities_among(store, *values[:2])]
            seqs, pictures = [number(seq) for seq in values[0]], bool(values[1])
        page, covered = facts.first_page(store, seqs, pictures)
        return [messages.from_delivery(page), covered]

    def _catalogued(self, store: Reading) -> facts.Catalogue:
        if self._catalogue is None or self._catalogue.revision != store.state.revision:
            self._catalogue = facts.Catalogue(store)
        return self._catalogue

    def _hello(self, store: Reading, share: bool) -> Hello:
        keys, settings = self._catalogued(store).keys, store.settings
        samples = sum(entry.count for entry in store.classes.values())
        return Hello(
            fingerprint=bytes.fromhex(settings.fingerprint),
            facts=len(keys),
            checksum=int(np.bitwise_xor.reduce(keys)),
            samples=samples,
            clock=store.header.clock,
            keep=-1 if settings.keep is None else settings.keep,
            keeps_pictures=settings.keep_pictures,
            has_idless=store.has_samples_without_ids,
            shares=share,
        )

    def _digest(self) -> list[Any]:
        """Reply with the digest, and a token that stores share when they agree.

        Float sums depend on the order of their samples, so their token is made from the classes' counts.
        """
        state, digest = self._store.digest(self._room)
        counts = hashlib.sha256(cbor2.dumps([[entry.label, entry.count] for entry in state.live])).hexdigest()
        return [bytes.fromhex(digest), bytes.fromhex(digest if state.settings.recipe.exact else counts)[:8]]

    def _deliver(self, values: list[Any]) -> list[Any]:
        with self._store.write(self._room) as change:
            with checked():
                _check_fingerprint(change, values[0])
                delivery = messages.to_delivery(values[1], change.recipe)
            facts.deliver(change, delivery)
        return []

    def _merge(self, values: list[Any], parcel: Path | None) -> list[Any]:
        with self._store.write(self._room) as change, files.scratch_folder() as scratch:
            with checked():
                _check_fingerprint(change, values[0])
                names, merger = [typed(name, str) for name in values[1]], Merger(change, revive=bool(values[2]))
                if parcel is None:
                    raise ValueError("its parcel is missing")
            for source, item in messages.read_parcel(parcel, len(names), change.recipe, scratch / "backup"):
                try:
                    if isinstance(item, facts.Delivery):
                        merger.take_page(item)
                    else:
                        with snapshot(item, name="its backup") as copy, copy.read() as theirs:
                            merger.take_store(theirs, self._room)
                except (InputError, StoreError) as error:
                    raise StoreError(f"Cannot merge {names[source]}: {error}") from error
            result = merger.result()
            if result.added and values[2]:
                change.end_undo()
        return [result.added, result.warnings, result.classes]


def _check_fingerprint(store: Reading, expected: object) -> None:
    if expected != bytes.fromhex(store.settings.fingerprint)[:8]:
        raise StoreError("The store was replaced by another meanwhile; run the command again.")
