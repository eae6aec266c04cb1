"""A store's side of each step of a sync or a merge. Any step may be repeated, and none relies on the one before."""

import hashlib
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cbor2
import numpy as np

from pelm import limits
from pelm.engine.solutions import Solutions
from pelm.errors import NotSharedError, StoreError
from pelm.store import Reading, Store, files
from pelm.store.failures import explained_temporary
from pelm.sync import facts, messages, sketch
from pelm.sync.merger import absorb
from pelm.sync.messages import Hello, Step, checked, number, typed

MAX_SKETCH_WIDTH = 4096
KEYS_A_PAGE = 16_384
_MAX_UPLOADS = 1024


class Responder:
    def __init__(self, store: Store, answering: Solutions) -> None:
        self._store = store
        self._answering = answering
        self._lock = threading.Lock()
        self._catalogue: facts.Catalogue | None = None
        self._uploads = ExitStack()
        self._upload_folder: Path | None = None

    def __enter__(self) -> "Responder":
        return self

    def __exit__(self, *_: object) -> None:
        self._drop_uploads()

    def respond(self, request: bytes, share: bool) -> bytes:
        step, values = messages.unpack(request)
        if step is Step.FETCH and not share:
            raise NotSharedError("The device does not give out what it has learned; give `pelm serve` --share.")
        with self._lock:
            if step is Step.DIGEST:
                reply = self._digest()
            elif step is Step.DELIVER:
                reply = self._deliver(values)
            elif step is Step.UPLOAD:
                reply = self._upload(values)
            elif step is Step.MERGE:
                reply = self._merge(values)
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
                return [sketch.sketch(self._catalogued(store).keys, number(values[0], MAX_SKETCH_WIDTH, 1))]
            if step is Step.KEYS:
                return [self._catalogued(store).keys[number(values[0]) :][:KEYS_A_PAGE].tobytes()]
            if step is Step.FACTS:
                return messages.from_facts(self._catalogued(store).facts(store, list(map(messages.key, values[0]))))
            if step is Step.TEACHINGS:
                return messages.from_facts(facts.teachings_of(store, [typed(hash, bytes) for hash in values[0]]))
            if step is Step.IDENTITIES:
                return [facts.identities_among(store, *values[:2])]
            seqs, pictures = [number(seq) for seq in values[0]], bool(values[1])
        delivery, covered = facts.delivery_of(store, seqs, pictures, messages.PAGE_BYTES)
        return [messages.from_delivery(delivery), covered]

    def _catalogued(self, store: Reading) -> facts.Catalogue:
        if self._catalogue is None or self._catalogue.revision != store.state.revision:
            self._catalogue = facts.Catalogue(store)
        return self._catalogue

    def _hello(self, store: Reading, share: bool) -> Hello:
        keys, settings = self._catalogued(store).keys, store.settings
        return Hello(
            fingerprint=bytes.fromhex(settings.fingerprint),
            facts=len(keys),
            checksum=int(np.bitwise_xor.reduce(keys)),
            samples=sum(entry.count for entry in store.classes.values()),
            clock=store.header.clock,
            keep=-1 if settings.keep is None else settings.keep,
            keeps_pictures=settings.keep_pictures,
            has_idless=any(entry.origins for entry in store.classes.values()),
            shares=share,
        )

    def _digest(self) -> list[Any]:
        """With a token that agreeing stores share. Float sums depend on the order, so theirs is of the counts."""
        state, digest = self._answering.digest()
        counts = hashlib.sha256(cbor2.dumps([[entry.label, entry.count] for entry in state.live])).hexdigest()
        return [bytes.fromhex(digest), bytes.fromhex(digest if state.settings.recipe.exact else counts)[:8]]

    def _deliver(self, values: list[Any]) -> list[Any]:
        with self._answering.changing() as change:
            with checked():
                if values[0] != bytes.fromhex(change.settings.fingerprint)[:8]:
                    raise StoreError("The store was replaced by another during the sync; run it again.")
                delivery = messages.to_delivery(values[1], change.recipe)
            facts.deliver(change, delivery)
        return []

    def _upload(self, values: list[Any]) -> list[Any]:
        """A piece of a backup that is to be merged. The first piece of the first drops any earlier ones."""
        with checked():
            index, offset = number(values[0], _MAX_UPLOADS), number(values[1], limits.MAX_BACKUP_BYTES)
            data = typed(values[2], bytes)
        if (index, offset) == (0, 0):
            self._drop_uploads()
            self._upload_folder = self._uploads.enter_context(files.scratch_folder())
        path = self._uploaded(index, may_be_new=offset == 0)
        if offset > path.stat().st_size:
            raise _upload_lost()
        with explained_temporary(), path.open("r+b") as file:
            file.seek(offset)
            file.write(data)
        return []

    def _uploaded(self, index: int, may_be_new: bool = False) -> Path:
        if self._upload_folder is None:
            raise _upload_lost()
        path = self._upload_folder / str(index)
        if may_be_new:
            path.touch()
        if not path.exists():
            raise _upload_lost()
        return path

    def _merge(self, values: list[Any]) -> list[Any]:
        with checked():
            names, revive = [typed(name, str) for name in values[0]], bool(values[1])
        try:
            sources = [(name, self._uploaded(index)) for index, name in enumerate(names)]
            result = absorb(self._store, self._answering, sources, revive)
        finally:
            self._drop_uploads()
        return [result.added, result.warnings, result.classes]

    def _drop_uploads(self) -> None:
        self._uploads.close()
        self._upload_folder = None


def _upload_lost() -> StoreError:
    return StoreError("The device no longer holds what was sent for the merge; run it again.")
