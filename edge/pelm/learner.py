"""`Learner`: a store on this machine."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pelm import enrolling
from pelm.answering import Answering
from pelm.arrays import Array
from pelm.backbone.embedder import available_threads, describe
from pelm.batches import batched, counted
from pelm.cameras import Camera
from pelm.encoding import Encoded, Encoder, sound
from pelm.errors import InputError, StoreError
from pelm.filming import Cameras, DeviceCamera
from pelm.gathering import gather, until_cancelled
from pelm.head.classifier import Classifier
from pelm.head.recipe import DEFAULT_HIDDEN
from pelm.head.scoring import RULES
from pelm.init_options import Setup
from pelm.inputs.labels import clean_label
from pelm.inputs.samples import load
from pelm.inputs.sources import Data, PathName, Samples, find_data, with_mirrored
from pelm.lesson import Lesson
from pelm.limits import DEFAULT_KEEP
from pelm.results import CheckReport, Enrolment, Info, Kind, Prediction, Removal, Solved, Summary
from pelm.store import backup, changes, check, kept_solution, merge, salvage
from pelm.store.database import FORMAT_VERSION, explained
from pelm.store.folder import Result, Store, check_vacant
from pelm.store.settings import Settings
from pelm.store.transaction import Transaction
from pelm.target import CropArgument, OnError, Pictures, Progress
from pelm.threads import blas_threads
from pelm.watching.events import Event


class Learner:
    """Learns classes into a store, and recognises them. Make one with `create` or `open`.

    Every change is durable when its method returns, and has not happened at all if it raises; only `learn`
    keeps its finished batches. A `request_id` makes a change safe to retry: it acts once.
    """

    def __init__(self, store: Store, threads: int | None = None, cameras: "Mapping[int, Camera] | None" = None) -> None:
        self._cameras = Cameras(cameras)
        if threads is not None and not 0 < threads <= 1024:
            store.close()
            raise InputError(f"--threads must be from 1 to 1024, not {threads}.")
        self._store, self._threads = store, threads
        self._encoder = Encoder(store, threads or available_threads())
        self._answering = Answering(store)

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
    ) -> "Learner":
        """A new store, for pictures given a backbone file, or else for vectors of `dim` values.

        It never downloads: `pelm_export.backbone_file` turns a hub name into a file. The other arguments are
        the flags of `pelm init`.
        """
        setup = setup or Setup(
            backbone,
            dim,
            hidden,
            dtype,
            readout,
            seed,
            keep,
            fit,
            depth,
            activation,
            weights,
            direct_link,
            raw,
            divide_by,
            c,
        )
        setup = setup if backbone is None else replace(setup, backbone=backbone)
        file = setup.backbone_file
        return cls(Store.create(Path(store), setup.settings(describe(file) if file else None), file), threads)

    @classmethod
    def open(
        cls, store: PathName, *, threads: int | None = None, cameras: "Mapping[int, Camera] | None" = None
    ) -> "Learner":
        return cls(Store(Path(store)), threads, cameras)

    @staticmethod
    def check_vacant(store: PathName) -> None:
        check_vacant(Path(store))

    @staticmethod
    def examine(store: PathName, *, repair: bool = False, backbone: PathName | None = None) -> CheckReport:
        return check.inspect(Path(store), repair, None if backbone is None else Path(backbone))

    @staticmethod
    def salvage(store: PathName, new: PathName) -> dict[str, int]:
        with explained(Path(store)):
            return salvage.salvage(Path(store), Path(new))

    @property
    def name(self) -> str:
        return str(self._store.folder)

    def settings(self) -> Settings:
        return self._settings()

    def backbone_path(self) -> Path | None:
        embedder = self._encoder.embedder(self._settings())
        return embedder and embedder.path

    def classifier(self) -> Classifier:
        with blas_threads(self._threads):
            head = self._answering.head()
        settings = head.state.settings
        kinds: list[Kind] = ["background" if flag else "thing" for flag in head.background]
        solution = RULES[1].load(kept_solution.arrays_of(head.solution))
        return Classifier(settings.recipe, head.labels, kinds, solution, settings.strictness)

    def knows(self, label: str, sample_hash: bytes) -> bool:
        return self._is_known(label, sample_hash)

    def enrolled(self, request_id: bytes) -> Enrolment | None:
        result = self._store.result_of(request_id)
        return None if result is None else enrolling.to_enrolment(result)

    def lesson(self, *, mirror: bool = False) -> Lesson:
        return Lesson(self._store, self._encoder, mirror)

    def summary(self) -> Summary:
        state = self._store.state()
        settings, backbone = state.settings, state.settings.backbone
        return Summary(
            self.classes(),
            {entry.label or "": entry.count for entry in state.live if entry.background},
            {},
            state.revision,
            settings.fingerprint,
            backbone and backbone.name,
            backbone and (backbone.width, backbone.height),
            settings.fit,
            settings.recipe.dim,
            settings.strictness,
            settings.keep_pictures,
            self._cameras.numbers,
        )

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

    def snapshot(self, image: Pictures, *, crop: CropArgument = None) -> Array:
        if (framing := self._settings().framing) is None:
            raise InputError("This store has no backbone, so it sees no pictures; use one that has.")
        return load(next(iter(self._find(self._settings(), image, crop, False)))).pixels(framing)

    def preview(self, camera: int = 0, *, side: int = 320) -> bytes:
        return self._cameras.preview(camera, side)

    def embed_each(self, images: Pictures, *, crop: CropArgument = None, bgr: bool = False) -> Iterator[Encoded]:
        settings = self._settings()
        return self._encoder.encode(settings, self._find(settings, images, crop, bgr))

    @classmethod
    def restore(cls, store: PathName, file: PathName) -> "Learner":
        """Make `store` hold what a backup holds, in place of anything that it holds now, and open it."""
        backup.restore(Path(store), Path(file))
        return cls.open(store)

    def close(self) -> None:
        self._answering.release()
        self._store.close()
        self._cameras.close()

    def __enter__(self) -> "Learner":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def enroll(
        self,
        label: str,
        images: Pictures,
        *,
        background: bool = False,
        not_this: bool = False,
        mirror: bool = False,
        cancel: threading.Event | None = None,
        crop: CropArgument = None,
        bgr: bool = False,
        feedback: bool = False,
        progress: Progress | None = None,
        request_id: bytes | None = None,
    ) -> Enrolment:
        """Teach a new class, or more examples of one. If one image is bad, none is learned.

        `images` are paths, folders, bytes, PIL images, arrays (RGB unless `bgr`) or vectors. A `background`
        class means "nothing there": it is answered as unknown.
        """
        label, settings = clean_label(label), self._settings()
        samples = gather(images, settings, self._cameras, crop=crop, bgr=bgr, teaching=True, cancel=cancel)
        samples, background = (
            until_cancelled(with_mirrored(samples) if mirror else samples, cancel),
            background or not_this,
        )
        encoded = counted(self._encoder.encode(settings, samples), samples.total, progress)
        with enrolling.staged(settings, encoded, label) as staging, blas_threads(self._threads):
            if not staging.count:
                raise InputError("No pictures were given; give at least one.")
            result = enrolling.commit(self._store, staging, background=background, request_id=request_id)
            if feedback:
                # The enrolment is done, and must not be reported as failed.
                with suppress(StoreError):
                    result = replace(result, feedback=enrolling.give_feedback(self._store, label, staging))
            return result

    def learn(
        self,
        data: Data,
        *,
        strict: bool = False,
        mirror: bool = False,
        cancel: threading.Event | None = None,
        crop: CropArgument = None,
        bgr: bool = False,
        progress: Progress | None = None,
    ) -> Enrolment:
        """Teach many classes, from class folders, a CSV, an `.npz` or (image, label) pairs.

        Bad pictures are named in the result and passed over. With `strict`, and always for vectors, one bad
        sample means that none is learned. If it is interrupted, running it again completes it.
        """
        settings, samples = self._settings(), find_data(data, crop=crop, bgr=bgr)
        samples = until_cancelled(with_mirrored(samples) if mirror else samples, cancel)
        encoded = counted(self._encoder.encode(settings, samples, self._is_known), samples.total, progress)
        with blas_threads(self._threads):
            result = enrolling.learn(self._store, settings, encoded, strict or settings.backbone is None)
        return replace(result, warnings=samples.warnings + result.warnings)

    def predict(
        self, images: Pictures, *, top: int = 1, views: int = 1, crop: CropArgument = None, bgr: bool = False
    ) -> list[Prediction]:
        """An answer for each image, in order."""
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
        if top < 1:
            raise InputError(f"--top must be 1 or more, not {top}.")
        settings = self._settings()
        samples = self._find(settings, images, crop, bgr)
        if self.solve().solved and settings.backbone and not self._encoder.has_run:
            # A command that answers once would hold the factor beside the backbone for nothing.
            self._answering.release()
        size = 1 if samples.total is None else 16 if settings.backbone else 512
        for batch in batched(sound(self._encoder.encode(settings, samples), on_error), size * views):
            with blas_threads(self._threads):
                head = self._answering.head()
            if head.state.settings.fingerprint != settings.fingerprint:
                raise StoreError("The store was replaced by another while the pictures were being read; try again.")
            # BLAS's threads gain nothing on a few rows, and when idle they spin on the cores that a backbone needs.
            with blas_threads(1, load_scipy=False) if len(batch) <= 64 else blas_threads(self._threads):
                vectors, names = np.array([sample.vector for sample in batch]), [sample.name for sample in batch]
                predictions = self.classifier().predict(vectors, names, top=top, views=views)
            yield from predictions

    def embed(
        self, images: Pictures, *, crop: CropArgument = None, bgr: bool = False, on_error: OnError | None = None
    ) -> Array:
        """(n, dim) float32 embeddings, ready for a store that has no backbone."""
        settings = self._settings()
        encoded = sound(self._encoder.encode(settings, self._find(settings, images, crop, bgr)), on_error)
        return np.array([sample.vector for sample in encoded], np.float32).reshape(-1, settings.recipe.dim)

    def classes(self) -> dict[str, int]:
        """Each label with its count of samples. Background classes are left out."""
        return {entry.label or "": entry.count for entry in self._store.state().live if not entry.background}

    def info(self) -> Info:
        with self._store.read() as transaction:
            state, parts, sums = transaction.state, transaction.parts(), transaction.head.sums
            logged = transaction.tables.count("log")
        settings, live = state.settings, state.live
        recipe, backbone, embedder = settings.recipe, settings.backbone, self._encoder.embedder(settings)
        self._answering.release()
        with explained(self._store.folder), blas_threads(self._threads):
            digest = parts.add_up().digest({entry.number: entry.label or "" for entry in live}, recipe.exact)
        return Info(
            classes={entry.label or "": entry.count for entry in live if not entry.background},
            background={entry.label or "": entry.count for entry in live if entry.background},
            digest=digest,
            samples=sum(entry.count for entry in live),
            embeddings_kept=logged,
            residue=sum(entry.count for entry in state.classes.values() if entry.label is None),
            solved=self._answering.is_solved(sums),
            backbone=f"{backbone.name} ({backbone.precision} {backbone.format})" if backbone else None,
            runtime=embedder.model().runtime if embedder else None,
            input_size=(backbone.width, backbone.height) if backbone else None,
            fit=settings.fit,
            dim=recipe.dim,
            hidden=recipe.hidden,
            width=recipe.width,
            dtype=recipe.dtype,
            readout=recipe.readout,
            seed=recipe.seed,
            **settings.changeable(),
            fingerprint=settings.fingerprint,
            format_version=FORMAT_VERSION,
            flash_bytes=_bytes_in(self._store.folder),
        )

    def solve(self) -> Solved:
        """Do now what the next prediction would have to do."""
        with blas_threads(self._threads):
            return self._answering.head().how

    def undo(self, *, request_id: bytes | None = None) -> Removal:
        """Reverse the last `enroll`, or the whole of the last `learn`."""
        return Removal(**self._change(changes.undo, request_id))

    def forget(self, label: str, *, request_id: bytes | None = None) -> Removal:
        return Removal(**self._change(partial(changes.forget, label=clean_label(label)), request_id))

    def rename(self, old: str, new: str, *, request_id: bytes | None = None) -> tuple[str, ...]:
        """Returns any warnings."""
        action = partial(changes.rename, old=clean_label(old), new=clean_label(new))
        return tuple(self._change(action, request_id)["warnings"])

    def config(self, *, request_id: bytes | None = None, **changes: Any) -> dict[str, Any]:
        """The settings that may change (`strictness` and `keep`), after setting any that are given."""

        def action(transaction: Transaction) -> Result:
            transaction.put_settings(transaction.state.settings.changed(changes))
            return transaction.state.settings.changeable()

        return self._change(action, request_id) if changes else self._settings().changeable()

    def backup(self, file: PathName) -> None:
        backup.write_backup(self._store, Path(file))

    def merge(self, *others: PathName) -> Enrolment:
        """Add what other stores or backups have learned. Samples that both hold count once."""
        for other in others:
            if os.path.isdir(other) and os.path.samefile(other, self._store.folder):
                raise InputError(f"{os.fspath(other)} is this very store; name another to merge.")
        readers = [(os.fspath(other), partial(backup.snapshot, Path(other))) for other in others]
        return enrolling.to_enrolment(self._change(partial(merge.merge, others=readers), None))

    def check(self, *, repair: bool = False) -> CheckReport:
        """Verify every checksum. `repair` mends what the rest of the store proves, and destroys nothing."""
        return check.inspect(self._store.folder, repair)

    def _settings(self) -> Settings:
        return self._store.state().settings

    def _change(self, action: Callable[[Transaction], Result], request_id: bytes | None) -> Result:
        with blas_threads(self._threads):
            return self._store.change(action, request_id)

    def _find(self, settings: Settings, images: Pictures, crop: CropArgument, bgr: bool) -> Samples:
        return gather(images, settings, self._cameras, crop=crop, bgr=bgr)

    def _is_known(self, label: str, sample_id: bytes) -> bool:
        with self._store.read() as transaction:
            where = "class IN (SELECT number FROM classes WHERE label = ?) AND id = ?"
            return transaction.tables.first("ids", where, label, sample_id) is not None


def _bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            total += path.stat().st_size if path.is_file() else 0
    return total
