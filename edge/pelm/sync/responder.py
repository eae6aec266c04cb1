"""A store's side of each step of a sync or a merge. Any step may be repeated, and none relies on the one before."""

import hashlib
import threading
from pathlib import Path

import cbor2
import numpy as np

from pelm.errors import InputError, NotSharedError, StoreError
from pelm.results import Enrolment
from pelm.store import Reading, Store, files
from pelm.store.recovery.backup import snapshot
from pelm.store.store import Room, any_room
from pelm.sync import facts, messages, sketch
from pelm.sync.facts import Delivery
from pelm.sync.merger import Merger
from pelm.sync.messages import Hello, Key, Number, Step, unpack

_KEYS_A_PAGE = 16_384


class Responder:
    def __init__(self, store: Store, room: Room = any_room) -> None:
        self._store = store
        self._room = room
        self._lock = threading.Lock()
        self._catalogue: facts.Catalogue | None = None

    def respond(self, request: bytes, attachment: Path | None = None, share: bool = True) -> bytes:
        """Carry out one step. A merge's parcel is the `attachment`. Without `share`, no sample is given out."""
        step = messages.step_of(request)
        if step is Step.FETCH and not share:
            raise NotSharedError("The device does not give out what it has learned; give `pelm serve` --share.")
        with self._lock:
            return messages.pack(step, self._reply(step, request, attachment, share))

    def _reply(self, step: Step, request: bytes, attachment: Path | None, share: bool) -> object:
        if step is Step.DIGEST:
            return self._digest()
        if step is Step.MERGE:
            return self._merge(attachment, *unpack(request, tuple[bytes, list[str], bool]))
        if step is Step.DELIVER:
            fingerprint, delivery = unpack(request, tuple[bytes, Delivery])
            with self._store.write(self._room) as change:
                _check_fingerprint(change, fingerprint)
                facts.deliver(change, messages.check_delivery(delivery, change.recipe))
            return None
        with self._store.read() as store:
            return self._tell(store, step, request, share)

    def _tell(self, store: Reading, step: Step, request: bytes, share: bool) -> object:
        match step:
            case Step.HELLO:
                return self._hello(store, share)
            case Step.SETTINGS:
                return store.settings.to_rows()
            case Step.SKETCH:
                return sketch.sketch(self._catalogued(store).keys, min(max(unpack(request, int), 1), sketch.MAX_WIDTH))
            case Step.KEYS:
                return self._catalogued(store).keys[unpack(request, int) :][:_KEYS_A_PAGE].tobytes()
            case Step.FACTS:
                return self._catalogued(store).facts(store, unpack(request, list[Key]))
            case Step.TEACHINGS:
                return facts.teachings_of(store, unpack(request, list[bytes]))
            case Step.IDENTITIES:
                return facts.identities_among(store, *unpack(request, tuple[list[bytes], list[str]]))
        return facts.first_page(store, *unpack(request, tuple[list[Number], bool]))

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

    def _digest(self) -> list[bytes]:
        """Reply with the digest, and a token that stores share when they agree.

        Float sums depend on the order of their samples, so their token is made from the classes' counts.
        """
        state, digest = self._store.digest(self._room)
        counts = hashlib.sha256(cbor2.dumps([[entry.label, entry.count] for entry in state.live])).hexdigest()
        return [bytes.fromhex(digest), bytes.fromhex(digest if state.settings.recipe.exact else counts)[:8]]

    def _merge(self, parcel: Path | None, fingerprint: bytes, names: list[str], revive: bool) -> Enrolment:
        if parcel is None:
            raise InputError("A merge was asked for without its parcel of samples; upgrade both sides.")
        with self._store.write(self._room) as change, files.scratch_folder() as scratch:
            _check_fingerprint(change, fingerprint)
            merger = Merger(change, revive)
            for source, item in messages.read_parcel(parcel, len(names), change.recipe, scratch / "backup"):
                try:
                    if isinstance(item, Delivery):
                        merger.take_page(item)
                    else:
                        with snapshot(item, name="its backup") as copy, copy.read() as theirs:
                            merger.take_store(theirs, self._room)
                except (InputError, StoreError) as error:
                    raise StoreError(f"Cannot merge {names[source]}: {error}") from error
            result = merger.result()
            if result.added and revive:
                change.end_undo()
        return result


def _check_fingerprint(store: Reading, expected: bytes) -> None:
    if expected != bytes.fromhex(store.settings.fingerprint)[:8]:
        raise StoreError("The store was replaced by another meanwhile; run the command again.")
