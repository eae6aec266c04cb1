"""A store's side of each step of a sync or a merge. Any step may be repeated, and none relies on the one before."""

import hashlib
import threading
from contextlib import suppress
from pathlib import Path

import cbor2

from pelm.arrays import Array
from pelm.errors import InputError, NotSharedError, StoreError
from pelm.results import Enrolment
from pelm.store import Change, Reading, Store, files, regions, sketch
from pelm.store.recovery.backup import snapshot
from pelm.store.store import Room, any_room
from pelm.sync import facts, messages
from pelm.sync.facts import Delivery
from pelm.sync.merger import MergeOptions, Merger
from pelm.sync.messages import Hello, Key, Number, Step, unpack

_KEYS_A_PAGE = 16_384


class Responder:
    def __init__(self, store: Store, room: Room = any_room) -> None:
        self._store = store
        self._room = room
        self._lock = threading.Lock()
        self._finder: facts.FactFinder | None = None
        self._keys: tuple[tuple[str, bool], Array] | None = None
        """The last keys that were asked for, with their revision and whether they are of pictures."""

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
            return self._merge(attachment, *unpack(request, tuple[bytes, Number, list[str], MergeOptions]))
        if step is Step.DELIVER:
            fingerprint, side, delivery = unpack(request, tuple[bytes, Number, Delivery])
            with self._store.write(self._room) as change:
                _check_fit(change, fingerprint, side)
                facts.deliver(change, messages.check_delivery(delivery, change.recipe))
            return change.pictures_left_out
        with self._store.read() as store:
            return self._tell(store, step, request, share)

    def _tell(self, store: Reading, step: Step, request: bytes, share: bool) -> object:
        match step:
            case Step.HELLO:
                return _hello(store, share)
            case Step.SETTINGS:
                return store.settings.to_rows()
            case Step.REGIONS:
                return list(regions.rows(store).values())
            case Step.SKETCH:
                width, of_pictures = unpack(request, tuple[int, bool])
                if width == sketch.STORED_WIDTH and not of_pictures:
                    return store.sketch()[1]
                return sketch.sketch(self._all_keys(store, of_pictures), min(max(width, 1), sketch.MAX_WIDTH))
            case Step.KEYS:
                start, of_pictures = unpack(request, tuple[int, bool])
                return self._all_keys(store, of_pictures)[start:][:_KEYS_A_PAGE].tobytes()
            case Step.FACTS:
                if self._finder is None or self._finder.revision != store.state.revision:
                    self._finder = facts.FactFinder(store)
                return self._finder.find(store, unpack(request, list[Key]))
            case Step.TEACHINGS:
                return facts.teachings_of(store, unpack(request, list[bytes]))
            case Step.IDENTITIES:
                return facts.identities_among(store, *unpack(request, tuple[list[bytes], list[str], bool]))
        return facts.first_page(store, *unpack(request, tuple[list[Number], bool, Number]))

    def _all_keys(self, store: Reading, of_pictures: bool) -> Array:
        if self._keys is None or self._keys[0] != (store.state.revision, of_pictures):
            self._keys = (store.state.revision, of_pictures), facts.all_keys(store, of_pictures)
        return self._keys[1]

    def _digest(self) -> list[bytes]:
        """Reply with the digest, and a token that stores share when they agree.

        Float sums depend on the order of their samples, so their token is made from the classes' counts.
        """
        state, digest = self._store.digest(self._room)
        counts = hashlib.sha256(cbor2.dumps([[entry.label, entry.count] for entry in state.live])).hexdigest()
        return [bytes.fromhex(digest), bytes.fromhex(digest if state.settings.recipe.exact else counts)[:8]]

    def _merge(
        self, parcel: Path | None, fingerprint: bytes, side: int, names: list[str], options: MergeOptions
    ) -> Enrolment:
        if parcel is None:
            raise InputError("A merge was asked for without its parcel of samples; upgrade both sides.")
        with suppress(_DryRun), self._store.write(self._room) as change, files.scratch_folder() as scratch:
            _check_fit(change, fingerprint, side)
            merger = Merger(change, options)
            for source, item in messages.read_parcel(parcel, len(names), change.recipe, scratch / "backup"):
                try:
                    if isinstance(item, Delivery):
                        merger.take_page(item)
                    else:
                        with snapshot(item, name="its backup") as copy, copy.read() as theirs:
                            merger.take_store(theirs, self._room)
                except (InputError, StoreError) as error:
                    raise StoreError(f"Cannot merge {names[source]}: {error}") from error
            result = merger.finish()
            if options.dry_run:
                raise _DryRun
        return result


class _DryRun(Exception):
    """Leaves a transaction without committing it."""


def _hello(store: Reading, share: bool) -> Hello:
    (count, cells), settings = store.sketch(), store.settings
    return Hello(
        fingerprint=messages.fingerprint_of(settings),
        side=store.recipe.grid.side if store.recipe.grid else 0,
        facts=count,
        checksum=sketch.checksum(cells),
        regions=store.tables.tallies.get("regions", [0, 0])[1],
        samples=store.state.samples,
        clock=store.header.clock,
        keeps_all=settings.keep is None,
        is_trimmed=store.is_trimmed,
        has_idless=store.has_samples_without_ids,
        residue=sum(residue.count for residue in store.residues.values()),
        pictures=store.header.pictures,
        keeps_pictures=settings.keep_pictures,
        shares=share,
        is_from_older_format=not store.header.id,
    )


def _check_fit(change: Change, fingerprint: bytes, side: int) -> None:
    if fingerprint != messages.fingerprint_of(change.settings):
        raise StoreError("The store was replaced by another meanwhile; run the command again.")
    if side:
        change.fix_side(side)
