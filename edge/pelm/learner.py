"""`Learner`: a store on this machine. Its methods hand their work to teaching, answering, the store or the fleet."""

import operator
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pelm.answering import describing, judging, predicting
from pelm.answering.solving import Answering
from pelm.arrays import Array
from pelm.backbone.embedder import available_threads, describe
from pelm.batches import batched, counted
from pelm.encoding import Encoded, Encoder, sound
from pelm.errors import Argument, InputError, check_cancelled
from pelm.filming import Cameras, DeviceCamera
from pelm.gathering import gather, labelled, names_a_camera, until_cancelled
from pelm.head.classifier import Classifier
from pelm.head.recipe import DEFAULT_HIDDEN
from pelm.init_options import Setup
from pelm.inputs.labels import clean_label
from pelm.inputs.samples import load
from pelm.inputs.sources import Data, PathName, Samples, find_data, with_mirrored
from pelm.limits import DEFAULT_KEEP, MAX_WIDTH
from pelm.opening import open_store, resolved
from pelm.results import (
    CheckReport,
    Enrolment,
    EnrolmentRecord,
    Info,
    Kind,
    Prediction,
    Rebuilt,
    Relabelling,
    Removal,
    Solved,
    Standing,
    Summary,
    Suspect,
    SyncReport,
    Tuning,
)
from pelm.settings import Settings
from pelm.store import Change, Store, corrections, records, requests
from pelm.store.requests import Request, Result
from pelm.store.store import check_vacant
from pelm.target import Confirm, CropArgument, OnError, Pictures, Progress, Target
from pelm.teaching import learning
from pelm.teaching.lesson import Lesson, to_enrolment

if TYPE_CHECKING:
    from pelm.cameras import Camera
    from pelm.fleet.responder import Responder
    from pelm.watching.events import Event

_MAX_THREADS = 1024
_PICTURES_AT_ONCE = 16
_VECTORS_AT_ONCE = 512


class Learner:
    """Learns classes into a store, and recognises them. Make one with `create` or `open`.

    Every change is durable when its method returns, and has not happened at all if it raises; only `learn` and
    `sync` keep their finished steps. A `request_id` makes a change safe to retry: it acts once.

    Threads may share one. Each call sees one whole state of the store that is in the folder at the time.
    """

    def __init__(
        self, store: PathName, threads: int | None = None, cameras: "Mapping[int, Camera] | None" = None
    ) -> None:
        self._threads = _checked_threads(threads)
        path = resolved(store)
        self._backup = path if path.is_file() else None
        self._name = os.fspath(store)
        self._resources = ExitStack()
        self._store = open_store(path, self._resources)
        self._encoder = Encoder(self._store.folder, self._threads or available_threads(), self._backup)
        self._answering = Answering(self._store, self._encoder, self._threads)
        self._cameras = Cameras(cameras)
        self._responder: Responder | None = None
        self._resources.callback(self._cameras.close)
        self._resources.callback(self._answering.rest)

    @classmethod
    def create(
        cls,
        store: PathName,
        backbone: PathName | None = None,
        *,
        setup: Setup | None = None,
        dim: int | None = None,
        hidden: int = DEFAULT_HIDDEN,
        dtype: str | None = None,
        readout: str = "cosine",
        seed: int = 0,
        keep: int | str = DEFAULT_KEEP,
        fit: str = "crop",
        depth: int = 1,
        activation: str = "relu",
        weights: str = "sign",
        direct_link: bool = True,
        raw: bool = False,
        divide_by: float = 1.0,
        c: float | None = None,
        threads: int | None = None,
        **others: Any,
    ) -> "Learner":
        """A new store, for pictures given a backbone file, or else for vectors of `dim` values.

        It never downloads: `pelm_export.backbone_file` turns a hub name into a file. The keywords are the fields
        of `Setup`. Those that are not at their defaults override `setup`.
        """
        keywords = Setup(
            backbone=backbone,
            dim=dim,
            hidden=hidden,
            dtype=dtype,
            readout=readout,
            seed=seed,
            keep=keep,
            fit=fit,
            depth=depth,
            activation=activation,
            weights=weights,
            direct_link=direct_link,
            raw=raw,
            divide_by=divide_by,
            c=c,
            **others,
        )
        setup, threads = keywords.over(setup), _checked_threads(threads)
        file = setup.backbone_file
        Store.create(resolved(store), setup.settings(describe(file) if file else None), file).close()
        return cls(store, threads)

    @classmethod
    def open(
        cls, store: PathName, *, threads: int | None = None, cameras: "Mapping[int, Camera] | None" = None
    ) -> "Learner":
        """`store` may also be a backup, which answers but cannot be changed."""
        return cls(store, threads, cameras)

    @classmethod
    def restore(cls, store: PathName, file: PathName) -> "Learner":
        """Make `store` hold what a backup holds, in place of anything that it holds now, and open it."""
        from pelm.store import backup

        backup.restore(resolved(store), resolved(file))
        return cls.open(store)

    @staticmethod
    def check_vacant(store: PathName) -> None:
        """Refuse a place where `create` would be refused, before any slow preparation."""
        check_vacant(resolved(store))

    @staticmethod
    def examine(store: PathName, *, repair: bool = False, backbone: PathName | None = None) -> CheckReport:
        """`check`, for a store that may not open. `backbone` is a sound copy with which to replace a damaged one."""
        from pelm.store import check

        return check.inspect(resolved(store), repair, None if backbone is None else resolved(backbone))

    @staticmethod
    def salvage(store: PathName, new: PathName, *, backbone: PathName | None = None) -> dict[str, int]:
        """Copy what is whole in a damaged store to a new one. Returns the samples that were lost, by label."""
        from pelm.store import check

        return check.salvage(resolved(store), resolved(new), None if backbone is None else resolved(backbone))

    @property
    def name(self) -> str:
        """The path, as it was given."""
        return self._name

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> "Learner":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Teaching

    def enroll(
        self,
        label: str,
        images: Pictures,
        *,
        background: bool = False,
        not_this: bool = False,
        mirror: bool = False,
        crop: CropArgument = None,
        bgr: bool = False,
        feedback: bool = False,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        request_id: bytes | None = None,
    ) -> Enrolment:
        """Teach a new class, or more examples of one. If one image is bad, none is learned.

        `images` are paths, folders, bytes, PIL images, arrays (RGB unless `bgr`), vectors or cameras. A
        `background` class is answered as empty, and a `not_this` class as unknown. `mirror` teaches each picture
        flipped too.
        """
        if background and not_this:
            raise InputError("A class cannot be both ", Argument("background"), " and ", Argument("not_this"), ".")
        kind: Kind = "background" if background else "not_this" if not_this else "thing"
        label, settings = clean_label(label), self.settings()
        samples = gather(images, settings, self._cameras, crop=crop, bgr=bgr, teaching=True, cancel=cancel)
        with Lesson(self._store, self._answering, self._encoder, features=samples.features) as lesson:
            lesson.add_encoded(self._encode_lesson(lesson.settings, labelled(samples, label), mirror, progress, cancel))
            check_cancelled(cancel)
            result = lesson.commit(kind=kind, feedback=feedback, request_id=request_id, is_live=names_a_camera(images))
        return replace(result, warnings=samples.warnings + result.warnings)

    def learn(
        self,
        data: Data,
        *,
        strict: bool = False,
        mirror: bool = False,
        crop: CropArgument = None,
        bgr: bool = False,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Enrolment:
        """Teach many classes, from class folders, an export, a CSV, an `.npz` or (image, label) pairs.

        Bad pictures are named in the result and passed over. With `strict`, and always for vectors, one bad
        sample means that none is learned. If it is interrupted, running it again completes it.
        """
        settings = self.settings()
        samples = find_data(data, crop=crop, bgr=bgr, features=settings.features)
        result = learning.learn(
            partial(Lesson, self._store, self._answering, self._encoder, features=samples.features),
            self._encode_lesson(settings, samples, mirror, progress, cancel, self.knows),
            strict=strict or settings.backbone is None,
            # Judging takes longer than learning a few vectors, which a program may do in a tight loop.
            suspects=settings.backbone is not None or isinstance(data, str | os.PathLike | Samples),
        )
        return replace(result, warnings=samples.warnings + result.warnings)

    def lesson(self, *, mirror: bool = False) -> Lesson:
        """An enrolment whose samples arrive in parts."""
        return Lesson(self._store, self._answering, self._encoder, mirror)

    def knows(self, label: str, sample_hash: bytes) -> bool:
        """Whether the class holds the file or vector of that hash."""
        with self._store.read() as store:
            return store.knows(label, sample_hash)

    def enrolled(self, request_id: bytes) -> Enrolment | None:
        """The result of the enrolment that was made under this id, if one was."""
        with self._store.read() as store:
            result = requests.result_of(store, request_id)
        return None if result is None else to_enrolment(result)

    def _encode_lesson(
        self,
        settings: Settings,
        samples: Samples,
        mirror: bool,
        progress: Progress | None,
        cancel: threading.Event | None,
        is_known: Callable[[str, bytes], bool] | None = None,
    ) -> Iterator[Encoded]:
        samples = until_cancelled(with_mirrored(samples) if mirror else samples, cancel)
        return counted(
            self._encoder.encode(settings, samples, is_known, settings.keep_pictures), samples.total, progress
        )

    # Asking

    def predict(
        self, images: Pictures, *, top: int = 1, views: int = 1, crop: CropArgument = None, bgr: bool = False
    ) -> list[Prediction]:
        """An answer for each image, in order, or for each `views` images in a row, which show one thing."""
        return list(self.predict_each(images, top=top, views=views, crop=crop, bgr=bgr))

    def predict_each(
        self,
        images: Pictures,
        *,
        top: int = 1,
        views: int = 1,
        crop: CropArgument = None,
        bgr: bool = False,
        on_error: OnError | None = None,
    ) -> Iterator[Prediction]:
        """`predict` as a stream. With `on_error`, it gets each bad image's name and error, and the rest go on."""
        settings = self.settings()
        samples = gather(images, settings, self._cameras, crop=crop, bgr=bgr)
        predicting.check_arguments(top, views, samples.total)
        # First, so that a camera's frame does not go stale during a solve.
        self._answering.classifier()
        if settings.backbone and not self._encoder.has_run:
            # A command that answers once would hold the factor beside the backbone for nothing.
            self._answering.drop_factor()
        size = 1 if samples.total is None else _PICTURES_AT_ONCE if settings.backbone else _VECTORS_AT_ONCE
        for batch in batched(predicting.things(self._encoder.encode(settings, samples), views, on_error), size):
            yield from predicting.answer(self._store, self._answering, settings, batch, top, self._threads)

    def watch(
        self,
        camera: str | DeviceCamera = "camera:0",
        *,
        crop: CropArgument = None,
        settle_s: float | None = None,
        views: int | None = None,
        cancel: threading.Event | None = None,
        progress: Progress | None = None,
    ) -> "Iterator[Event]":
        """An event for each change of scene, until a video ends or `cancel` is set."""
        from pelm.watching.following import follow

        source = self._cameras.named(camera)
        return follow(self, source, crop=crop, settle_s=settle_s, views=views, cancel=cancel, progress=progress)

    def embed(
        self, images: Pictures, *, crop: CropArgument = None, bgr: bool = False, on_error: OnError | None = None
    ) -> Array:
        """(n, dim) float32 embeddings, ready for a store that has no backbone."""
        vectors = [sample.vector for sample in sound(self.embed_each(images, crop=crop, bgr=bgr), on_error)]
        return np.array(vectors, np.float32).reshape(-1, self.settings().recipe.dim)

    def embed_each(self, images: Pictures, *, crop: CropArgument = None, bgr: bool = False) -> Iterator[Encoded]:
        """`embed` as a stream, each with its name and hash, or with its error."""
        settings = self.settings()
        return self._encoder.encode(settings, gather(images, settings, self._cameras, crop=crop, bgr=bgr))

    def snapshot(self, image: Pictures, *, crop: CropArgument = None) -> Array:
        """(height, width, 3) uint8 RGB: the first picture, as the backbone sees it."""
        settings = self.settings()
        if settings.framing is None:
            raise InputError("This store has no backbone, so it sees no pictures; use one that has.")
        for sample in gather(image, settings, self._cameras, crop=crop):
            return load(sample).pixels(settings.framing)
        raise InputError("No picture was given; give one.")

    def preview(self, camera: int = 0, *, side: int = 320) -> bytes:
        """A JPEG of a camera's whole frame, at most `side` pixels each way."""
        return self._cameras.preview(camera, side)

    def solve(self) -> Solved:
        """Do now what the next prediction would have to do, and write the solution."""
        return self._answering.solve()

    def rest(self) -> None:
        """Write the solution, and free the factor and the backbone until they are needed again."""
        self._answering.rest()
        self._encoder.release()

    def classifier(self) -> Classifier:
        """The solved head, as it stands now."""
        return self._answering.classifier()

    # Seeing into it

    def summary(self) -> Summary:
        return describing.summary(self._store.state(), self._cameras.numbers)

    def classes(self) -> dict[str, int]:
        """Each label with its count of samples. Backgrounds and "not this" classes are left out."""
        return describing.counts(self._store.state(), "thing")

    def info(self) -> Info:
        return describing.info(self._store, self._answering, self._encoder)

    def settings(self) -> Settings:
        return self._store.state().settings

    def backbone_path(self) -> Path | None:
        """The store's own copy, once its checksum is verified."""
        embedder = self._encoder.embedder(self.settings())
        return embedder.path if embedder else None

    def history(self, *, label: str | None = None, samples: bool = False) -> list[EnrolmentRecord]:
        """The enrolments, newest first."""
        with self._store.read() as store:
            return records.history(store, label, samples)

    def review(self) -> list[Suspect]:
        """The samples that look wrong, worst first."""
        return judging.suspects(self._store)

    def standings(self) -> list[Standing]:
        """How well each class stands apart, in the order of the labels."""
        return judging.standings(self._store)

    def picture(self, id: str) -> bytes | None:
        """A sample's kept JPEG, if it has one."""
        with self._store.read() as store:
            return records.picture(store, id)

    def save_pictures(self, folder: PathName, *, progress: Progress | None = None) -> dict[str, int]:
        """Write the kept pictures as class folders. Returns how many of each label."""
        from pelm import fleet

        return fleet.save_pictures(self, folder, progress)

    # Correcting

    def undo(self, *, dry_run: bool = False, request_id: bytes | None = None) -> Removal:
        """Reverse the last `enroll`, or the whole of the last `learn`, that was made here."""
        if dry_run:
            with self._store.read() as store:
                return corrections.undo(store)
        return Removal(**self._change(Request.of(request_id, "undo"), lambda c: asdict(corrections.undo(c))))

    def remove(self, *ids: str, dry_run: bool = False, request_id: bytes | None = None) -> Removal:
        """Take out enrolments or single samples, by their ids or any start of those that no other has."""
        if dry_run:
            with self._store.read() as store:
                return corrections.remove(store, ids)
        request = Request.of(request_id, "remove", ids)
        return Removal(**self._change(request, lambda change: asdict(corrections.remove(change, ids))))

    def relabel(self, label: str, *ids: str, request_id: bytes | None = None) -> Relabelling:
        """Move enrolments or single samples to a class, which may be new."""
        label = clean_label(label)
        request = Request.of(request_id, "relabel", label, ids)
        result = self._change(request, lambda change: asdict(corrections.relabel(change, label, ids)))
        return Relabelling(result["moved"], tuple(result["warnings"]))

    def rename(self, old: str, new: str, *, join: bool = False, request_id: bytes | None = None) -> tuple[str, ...]:
        """With `join`, `new` may be a class already, and the two become one. Returns any warnings."""
        new = clean_label(new)
        request = Request.of(request_id, "rename", old, new, join)
        return tuple(self._change(request, lambda c: {"warnings": corrections.rename(c, old, new, join)})["warnings"])

    def forget(self, label: str, *, request_id: bytes | None = None) -> Removal:
        request = Request.of(request_id, "forget", label)
        return Removal(**self._change(request, lambda change: asdict(corrections.forget(change, label))))

    def config(self, *, request_id: bytes | None = None, **changes: Any) -> dict[str, Any]:
        """The settings that may change, after setting any that are given."""

        def action(change: Change) -> Result:
            change.put_settings(change.settings.changed(changes))
            return change.settings.changeable()

        if not changes:
            return self.settings().changeable()
        return self._change(Request.of(request_id, "config", sorted(changes.items())), action)

    def tune(
        self, data: Data | None = None, *, strangers: float | None = None, progress: Progress | None = None
    ) -> Tuning:
        """What each strictness costs, on `data` or else on the kept embeddings. A share of `strangers` sets it."""
        from pelm import tuning

        tuning.check_share(strangers)
        if data is not None:
            return tuning.conclude(self, tuning.score_data(self, data, progress), strangers)
        kept = judging.kept_for_tuning(self._store)
        with self._answering.room(kept.recipe.width):
            scores = tuning.score_kept(kept, progress)
        return tuning.conclude(self, scores, strangers)

    def _change(self, request: Request | None, action: Callable[[Change], Result]) -> Result:
        with self._answering.changing() as change:
            return requests.once(change, request, partial(action, change))

    # Keeping it, and passing it on

    def check(self, *, repair: bool = False) -> CheckReport:
        """Verify every checksum. `repair` mends what the rest of the store proves, and destroys nothing."""
        if self._backup is not None:
            # It was verified as it was opened.
            return CheckReport()
        with self._store.let_go(), self._answering.room(MAX_WIDTH):
            return self.examine(self._store.folder, repair=repair)

    def backup(self, file: PathName, *, backbone: bool = True, progress: Progress | None = None) -> None:
        """Without the `backbone`, it restores only to a store that has that one. `progress` is for a port."""
        from pelm.store import backup

        self._answering.drop_factor()
        backup.write_backup(self._store, resolved(file), slim=not backbone)

    def merge(self, *others: "PathName | Target") -> Enrolment:
        """Add what other stores, backups or devices have learned, from all of them or none. Each sample counts once."""
        from pelm.fleet import merging

        return merging.merge_here(self, self._store, self._answering, others)

    def sync(
        self,
        *others: "PathName | Target",
        dry_run: bool = False,
        confirm: Confirm | None = None,
        progress: Progress | None = None,
    ) -> SyncReport:
        """Make this store and the others agree. `confirm` is shown the plan, and may stop it."""
        from pelm import fleet

        return fleet.sync([self, *others], dry_run=dry_run, confirm=confirm, progress=progress)

    def rebuild(self, new: PathName, setup: Setup, *, progress: Progress | None = None) -> Rebuilt:
        """Make a new store from the kept embeddings or pictures. A `setup` with no backbone keeps this one's."""
        from pelm import fleet

        return fleet.rebuild(self, new, setup, progress)

    def exchange(self, request: bytes, *, share: bool = True) -> bytes:
        """One step of a sync or a merge. Without `share`, no embedding or picture is given out."""
        from pelm.fleet.responder import Responder

        if self._responder is None:
            self._responder = self._resources.enter_context(Responder(self._store, self._answering))
        return self._responder.respond(request, share)


def _checked_threads(threads: int | None) -> int | None:
    if threads is not None and not 0 < threads <= _MAX_THREADS:
        raise InputError(Argument("threads"), f" must be from 1 to {_MAX_THREADS}, not {threads}.")
    return None if threads is None else operator.index(threads)
