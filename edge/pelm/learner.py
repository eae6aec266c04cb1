"""`Learner`: a store on this machine."""

import operator
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pelm import disk
from pelm.arrays import Array
from pelm.backbone.cache import cache_folder
from pelm.backbone.embedder import describe
from pelm.batches import Progress
from pelm.cameras import Camera, Cameras, DeviceCamera, camera_of
from pelm.disk import resolved
from pelm.engine import status
from pelm.engine.encoder import usable
from pelm.engine.frontend import CropArgument, EnrollRequest, Pictures, Question, TeachOptions, find_sources
from pelm.engine.lesson import to_enrolment
from pelm.engine.local import Engine, LocalSink
from pelm.errors import Argument, InputError, OnError
from pelm.events import Event
from pelm.inputs.intake import Intake
from pelm.inputs.labels import clean_label, clean_marks
from pelm.inputs.pictures.framing import parse_crop
from pelm.inputs.samples import Samples, load
from pelm.inputs.sources import PathName
from pelm.limits import MAX_WIDTH
from pelm.quality import tune
from pelm.results import (
    CheckReport,
    Enrolment,
    EnrolmentRecord,
    InboxFrame,
    Info,
    Mark,
    Prediction,
    Region,
    Relabelling,
    Removal,
    Solved,
    Standing,
    State,
    Summary,
    Suspect,
    Tuning,
)
from pelm.settings import Settings
from pelm.setup import Setup, preset_provider
from pelm.store import Change, Reading, Store, corrections, history, inbox, regions, requests
from pelm.store.failures import explained
from pelm.store.recovery import backup
from pelm.store.requests import Request, Result
from pelm.store.store import check_vacant
from pelm.target import Target
from pelm.tasks import task_for
from pelm.tasks.task import Encoded

if TYPE_CHECKING:
    from pelm.sync.responder import Responder

_MAX_THREADS = 1024


class Learner(Target):
    """Learns classes into a store, and recognises them. Make one with `create` or `open`.

    Every change is durable when its method returns, and has not happened at all if it raises; only `learn` and
    `sync` keep their finished steps. A `request_id` makes a change safe to retry: it acts once.

    Threads may share one. Each call sees one whole state of the store that is in the folder at the time.
    """

    def __init__(
        self, store: PathName, threads: int | None = None, cameras: Mapping[int, Camera] | None = None
    ) -> None:
        threads, path = _checked_threads(threads), resolved(store)
        self.name = os.fspath(store)
        self._backup = path if path.is_file() else None
        self._resources = ExitStack()
        self._responder: Responder | None = None
        self._store = backup.open_store(path, self._resources)
        self.engine = Engine(self._store, Cameras(cameras), threads, self._backup)
        self._resources.callback(self.engine.cameras.close)
        self._resources.callback(self.engine.solutions.rest)

    @classmethod
    def create(
        cls,
        store: PathName,
        backbone: PathName | None = None,
        *,
        setup: Setup | None = None,
        preset: str | None = None,
        threads: int | None = None,
        **options: Any,
    ) -> "Learner":
        """Make a store: for pictures if it is given a backbone file, and otherwise for vectors of `dim` values.

        `options` are the fields of `Setup`, and they override `setup` and `preset`.
        pelm_export supplies a preset's backbone, and downloads its weights the first time.
        """
        _checked_threads(threads)
        setup = (setup or Setup()).changed(options)
        if preset is not None:
            check_vacant(resolved(store))
            setup = setup.with_preset(preset_provider().preset(preset))
            backbone = backbone or preset_provider().backbone_file(setup.backbone, setup.task)
        setup = setup.changed(options if backbone is None else {**options, "backbone": backbone})
        file = setup.backbone_file
        description = describe(file) if file else None
        if file and description and description.task != setup.task and file.parent == cache_folder():
            # `backbone_file` made it from a name, which also gives the same network's maps.
            description = describe(file := preset_provider().backbone_file(description.name, setup.task))
        Store.create(resolved(store), setup.settings(description), file).close()
        return cls(store, threads)

    @classmethod
    def open(
        cls, store: PathName, *, threads: int | None = None, cameras: Mapping[int, Camera] | None = None
    ) -> "Learner":
        """Open a store. It may also be a backup, which answers but cannot be changed."""
        return cls(store, threads, cameras)

    @classmethod
    def restore(cls, store: PathName, file: PathName, *, force: bool = False) -> "Learner":
        """Make `store` hold what a backup holds, and open it. Without `force`, no sample may be lost by that."""
        from pelm import sync

        if not force and resolved(store).is_dir():
            sync.check_restore(store, file)
        backup.restore(resolved(store), resolved(file))
        return cls.open(store)

    @staticmethod
    def check_vacant(store: PathName) -> None:
        """Refuse a place where `create` would be refused, before any slow preparation."""
        check_vacant(resolved(store))

    def close(self) -> None:
        self._resources.close()

    def settings(self) -> Settings:
        return self._store.state().settings

    def intake(self) -> Intake:
        state = self._store.state()
        return (
            replace(state.settings.intake, regions=tuple(state.regions.values()))
            if state.regions
            else state.settings.intake
        )

    # Teaching

    def _enroll(self, request: EnrollRequest) -> Enrolment:
        return self.engine.enroll(request)

    def _sink(self, options: TeachOptions) -> AbstractContextManager[LocalSink]:
        return nullcontext(LocalSink(self.engine, options))

    def fix_scale(self, side: int) -> None:
        with self.engine.solutions.changing() as change:
            if change.settings.intake.needs_scale:
                change.fix_side(side)

    def marks(self, id: str) -> list[Mark]:
        from pelm.tasks.find.marks import read_marks

        with self._store.read() as store:
            return read_marks(store, id)

    def set_marks(self, id: str, marks: list[Mark]) -> Enrolment:
        from pelm.tasks.find.marks import set_marks

        with self.engine.solutions.changing() as change:
            return set_marks(change, id, clean_marks(marks))

    def enrolled(self, request_id: bytes) -> Enrolment | None:
        """Return the result of the enrolment that was made under this id, if one was."""
        with self._store.read() as store:
            result = requests.result_of(store, request_id)
        return None if result is None else to_enrolment(result)

    # Asking

    def _predict(self, question: Question) -> Iterator[Prediction]:
        return self.engine.predict(question)

    def watch(
        self,
        camera: str | DeviceCamera = "camera:0",
        *,
        crop: CropArgument = None,
        line: str | Sequence[float] | None = None,
        settle_s: float | None = None,
        views: int | None = None,
        cancel: threading.Event | None = None,
        progress: Progress | None = None,
    ) -> Iterator[Event]:
        from pelm.watching.monitor import Monitor

        number = camera_of(camera)
        monitor = Monitor(self, self.add_to_inbox, number, crop=crop, line=line, settle_s=settle_s, views=views)
        return monitor.follow(self.engine.cameras[number], cancel or threading.Event(), progress)

    def embed(
        self, images: Pictures, *, crop: CropArgument = None, bgr: bool = False, on_error: OnError | None = None
    ) -> Array:
        """Return (n, dim) float32 embeddings, ready for a store that has no backbone."""
        vectors = [sample.vector for sample in usable(self.embed_each(images, crop=crop, bgr=bgr), on_error)]
        return np.array(vectors, np.float32).reshape(-1, self.settings().recipe.dim)

    def embed_each(self, images: Pictures, *, crop: CropArgument = None, bgr: bool = False) -> Iterator[Encoded]:
        """`embed` as a stream, each with its name and hash, or with its error."""
        if (intake := self.intake()).is_grid:
            raise InputError(f"The {intake.task} task gives no embeddings; use a store that classifies.")
        return self.engine.encoder.encode(self.settings(), self._samples(images, crop, bgr))

    def snapshot(self, image: Pictures, *, crop: CropArgument = None) -> Array:
        if (framing := self.intake().framing) is None:
            raise InputError("This store has no backbone, so it sees no pictures; use one that has.")
        for sample in self._samples(image, crop):
            return load(sample).pixels(framing)
        raise InputError("No picture was given; give one.")

    def _samples(self, images: Pictures, crop: CropArgument, bgr: bool = False) -> Samples:
        return self.engine.samples(find_sources(images, self.intake(), crop, bgr), parse_crop(crop))

    def preview(self, camera: int = 0, *, side: int = 320, quality: int = 70) -> bytes:
        return self.engine.cameras.preview(camera, side, quality)

    def solve(self) -> Solved:
        return self.engine.solutions.solve()

    def warm_up(self) -> None:
        """Load the backbone, if there is one, and run it once. This works for every task, taught or not."""
        settings = self.settings()
        if (framing := settings.framing) is not None:
            grey = np.full((framing.height, framing.width, 3), 128, np.uint8)
            list(usable(self.engine.encoder.encode(settings, self._samples([grey], None))))

    def rest(self) -> None:
        """Write the solution, and free the factor and the backbone until they are needed again."""
        self.engine.solutions.rest()
        self.engine.encoder.release()

    def classifier(self) -> Any:
        """Return the task's predictor, which is the solved head as it stands now."""
        return self.engine.solutions.predictor(self._store.state())

    def taught_size(self) -> tuple[int, int] | None:
        """Return the size at which an inspect or a find store saw its first picture. Other stores give None."""
        from pelm.tasks.grid import taught_size

        with self._store.read() as store:
            return taught_size(store) if store.recipe.grid else None

    # Looking into the store

    def summary(self) -> Summary:
        return status.summary(self._store.state(), self.engine.cameras.numbers, inbox.count(self._store.folder))

    def classes(self) -> dict[str, int]:
        return status.counts(self._store.state(), "thing")

    def info(self) -> Info:
        return status.info(self.engine)

    def backbone_path(self) -> Path | None:
        """Return the store's copy of its backbone, once the checksum is verified."""
        embedder = self.engine.encoder.embedder(self.settings())
        return embedder.path if embedder else None

    def history(self, *, label: str | None = None, samples: bool = False) -> list[EnrolmentRecord]:
        with self._store.read() as store:
            return history.history(store, label, samples)

    def review(self) -> list[Suspect]:
        return task_for(self.settings()).review_all(self._store, self.engine.workspace)

    def standings(self) -> list[Standing]:
        with self._store.read() as store:
            return task_for(store.settings).standings(store)

    def picture(self, id: str) -> bytes | None:
        with self._store.read() as store:
            return history.picture(store, id)

    # Correcting

    def undo(self, *, dry_run: bool = False, token: str | None = None, request_id: bytes | None = None) -> Removal:
        return self._removal(partial(corrections.undo, token=token), dry_run, Request.of(request_id, "undo"))

    def remove(
        self, *ids: str, dry_run: bool = False, token: str | None = None, request_id: bytes | None = None
    ) -> Removal:
        request = Request.of(request_id, "remove", ids)
        return self._removal(partial(corrections.remove, ids=ids, token=token), dry_run, request)

    def forget(
        self, label: str, *, dry_run: bool = False, token: str | None = None, request_id: bytes | None = None
    ) -> Removal:
        request = Request.of(request_id, "forget", label)
        return self._removal(partial(corrections.forget, label=label, token=token), dry_run, request)

    def _removal(self, action: Callable[[Reading], Removal], dry_run: bool, request: Request | None) -> Removal:
        if dry_run:
            with self._store.read() as store:
                return action(store)
        return Removal(**self._change(request, lambda change: asdict(action(change))))

    def relabel(self, label: str, *ids: str, request_id: bytes | None = None) -> Relabelling:
        label = clean_label(label)
        task_for(self.settings()).check_label(label)
        request = Request.of(request_id, "relabel", label, ids)
        result = self._change(request, lambda change: asdict(corrections.relabel(change, label, ids)))
        return Relabelling(result["moved"], tuple(result["warnings"]))

    def rename(self, old: str, new: str, *, join: bool = False, request_id: bytes | None = None) -> tuple[str, ...]:
        new = clean_label(new)
        task_for(self.settings()).check_label(new)
        request = Request.of(request_id, "rename", old, new, join)
        return tuple(self._change(request, lambda c: {"warnings": corrections.rename(c, old, new, join)})["warnings"])

    def config(self, *, request_id: Any = None, **changes: Any) -> dict[str, Any]:
        def action(change: Change) -> Result:
            change.put_settings(change.settings.changed(changes))
            return change.settings.changeable()

        if not changes:
            return self.settings().changeable()
        return self._change(Request.of(request_id, "config", sorted(changes.items())), action)

    def _tune_kept(self, known: float | None, progress: Progress | None) -> Tuning:
        scores = task_for(self.settings()).held_out_scores(self._store, self.engine.workspace, progress)
        return tune.conclude(self.config, scores, known=known)

    def _change(self, request: Request | None, action: Callable[[Change], Result]) -> Result:
        with self.engine.solutions.changing() as change:
            return requests.once(change, request, partial(action, change))

    # Regions and the inbox

    def regions(self) -> list[Region]:
        return list(self._store.state().regions.values())

    def set_region(
        self, name: str, box: str | Sequence[float], *, kind: str | None = None, camera: int | None = None
    ) -> Region:
        if (intake := self.intake()).is_grid:
            raise InputError(
                f"The {intake.task} task has no regions; give a ", Argument("crop"), " to see only a part."
            )
        with self.engine.solutions.changing() as change:
            return regions.set_region(change, name, box, kind, camera)

    def remove_region(self, name: str, *, request_id: bytes | None = None) -> None:
        self._change(Request.of(request_id, "remove_region", name), partial(regions.remove_region, name=name))

    def set_square(self, camera: int | str, box: str | Sequence[float] | None) -> None:
        with self.engine.solutions.changing() as change:
            regions.set_square(change, camera, box)

    def inbox(self) -> list[InboxFrame]:
        with explained(self._store.folder):
            return inbox.frames(self._store.folder)

    def inbox_picture(self, id: str) -> bytes:
        with explained(self._store.folder):
            return inbox.picture(self._store.folder, id)

    def dismiss(self, *ids: str) -> int:
        with explained(self._store.folder):
            return inbox.dismiss(self._store.folder, ids)

    def teach_inbox(
        self, label: str, *ids: str, background: bool = False, not_this: bool = False, request_id: bytes | None = None
    ) -> Enrolment:
        if request_id and (earlier := self.enrolled(request_id)):
            return earlier
        summary, pictures = self.summary(), [self.inbox_picture(id) for id in ids]
        with explained(self._store.folder):
            label = inbox.class_for(self._store.folder, ids, clean_label(label), summary.regions)
        background, not_this = background or label in summary.background, not_this or label in summary.not_this
        result = self.enroll(label, pictures, background=background, not_this=not_this, request_id=request_id)
        self.dismiss(*ids)
        return result

    def add_to_inbox(
        self, jpeg: bytes, *, camera: int, region: str | None, state: State, best: str, score: float
    ) -> InboxFrame | None:
        """Keep a doubtful frame. Returns None if the store keeps no pictures, or is read-only, full or busy."""
        frame = InboxFrame(disk.token(), history.iso_time(int(time.time())), camera, region, state, best, float(score))
        return frame if self._store.add_to_inbox(frame, jpeg) else None

    # Checking and copying

    @staticmethod
    def examine(store: PathName, *, repair: bool = False, backbone: PathName | None = None) -> CheckReport:
        """Check a store that may not open. `backbone` is a good copy with which to replace a damaged one."""
        from pelm.store.recovery.repair import inspect

        return inspect(resolved(store), repair, None if backbone is None else resolved(backbone))

    @staticmethod
    def salvage(store: PathName, new: PathName, *, backbone: PathName | None = None) -> dict[str, int]:
        """Copy what is whole in a damaged store to a new one. Returns the samples that were lost, by label."""
        from pelm.store.recovery.repair import salvage

        return salvage(resolved(store), resolved(new), None if backbone is None else resolved(backbone))

    def check(self, *, repair: bool = False) -> CheckReport:
        if self._backup is not None:
            # It was verified as it was opened.
            return CheckReport()
        with self._store.let_go(), self.engine.workspace.room(MAX_WIDTH):
            return self.examine(self._store.folder, repair=repair)

    def backup(
        self, file: PathName, *, backbone: bool = True, force: bool = False, progress: Progress | None = None
    ) -> None:
        self.engine.workspace.factor = None
        backup.write_backup(self._store, resolved(file), slim=not backbone, force=force)

    def exchange(self, request: bytes, attachment: Path | None = None, *, share: bool = True) -> bytes:
        """Carry out one step of a sync or a merge. Without `share`, no embedding or picture is given out."""
        from pelm.sync.responder import Responder

        if self._responder is None:
            self._responder = Responder(self._store, self.engine.workspace.room)
        return self._responder.respond(request, attachment, share)


def _checked_threads(threads: int | None) -> int | None:
    if threads is not None and not 0 < threads <= _MAX_THREADS:
        raise InputError(Argument("threads"), f" must be from 1 to {_MAX_THREADS}, not {threads}.")
    return None if threads is None else operator.index(threads)
