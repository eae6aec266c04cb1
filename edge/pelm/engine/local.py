"""Teaching and answering for a store on this machine."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pelm import limits
from pelm.backbone.embedder import available_threads
from pelm.batches import batched, counted
from pelm.cameras import Cameras, DeviceCamera
from pelm.engine import regions
from pelm.engine.encoder import Encoder, usable
from pelm.engine.frontend import EnrollRequest, Question, Source, TeachOptions, count_of
from pelm.engine.learn import Sink
from pelm.engine.lesson import Lesson
from pelm.engine.solutions import Solutions
from pelm.errors import StoreError, check_cancelled
from pelm.inputs.pictures.framing import Crop
from pelm.inputs.samples import Sample, Samples
from pelm.results import Enrolment, Prediction
from pelm.settings import Settings
from pelm.store import Store
from pelm.tasks import task_for
from pelm.tasks.task import Encoded, Workspace
from pelm.threads import blas_threads

BATCH_S = 3.0
"""`learn` commits this often, so that is about all that an interruption costs."""


class Engine:
    """An open store with its backbone, its solution and its cameras."""

    def __init__(self, store: Store, cameras: Cameras, threads: int | None, backup: Path | None) -> None:
        self.store = store
        self.cameras = cameras
        self.encoder = Encoder(store.folder, threads or available_threads(), backup)
        self.workspace = Workspace(self.encoder.release, threads)
        self.solutions = Solutions(store, self.workspace)
        self._threads = threads

    def samples(
        self,
        sources: Sequence[Source],
        crop: Crop | None,
        teaching: bool = False,
        whole: bool = False,
        cancel: threading.Event | None = None,
    ) -> Samples:
        """Join sources into one stream, filming with the cameras among them.

        With no `crop`, a camera shows the square that the store has for it, unless its frames are wanted `whole`.
        """

        def walk() -> Iterator[Sample]:
            for source in sources:
                if isinstance(source, Samples):
                    yield from source
                else:
                    frames = self.cameras.film(source, teaching, cancel)
                    burst, box = os.urandom(8).hex(), crop if whole else crop or self.square(source.number)
                    yield from (Sample(name, frame, crop=box, burst=burst) for name, frame in frames)

        # With no total, each frame is answered as it comes. An enrolment has one, for its progress.
        return Samples(walk, None if _has_camera(sources) and not teaching else count_of(sources))

    def square(self, camera: int) -> Crop | None:
        return self.store.state().squares.get(str(camera))

    def lesson(self, settings: Settings) -> Lesson:
        return Lesson(self.solutions, self.encoder, settings)

    def knows(self, label: str, sample_hash: bytes) -> bool:
        with self.store.read() as store:
            return store.knows(label, sample_hash)

    def enroll(self, request: EnrollRequest) -> Enrolment:
        settings, options = self.store.state().settings, request.options
        found = self.samples(request.sources, request.crop, teaching=True, cancel=options.cancel)
        samples = replace(found, walk=lambda: (replace(sample, label=request.label) for sample in found))
        encoded = self.encoder.encode(settings, samples, teaching=True, mirror=options.mirror)
        with self.lesson(settings) as lesson:
            lesson.add_encoded(counted(encoded, samples.total, options.progress))
            check_cancelled(options.cancel)
            is_live = _has_camera(request.sources)
            return lesson.commit(
                kind=request.kind, feedback=request.feedback, request_id=request.request_id, is_live=is_live
            )

    def predict(self, question: Question) -> Iterator[Prediction]:
        state, samples = self.store.state(), self.samples(question.sources, question.crop, whole=bool(question.regions))
        settings, pictures = state.settings, state.settings.intake.pictures
        # First, so that a camera's frame does not go stale during a solve.
        self.solutions.predictor(state)
        if pictures and not self.encoder.has_run:
            # A command that answers once would hold the factor beside the backbone for nothing.
            self.workspace.factor = None
        if not question.regions:
            yield from self._predict(settings, samples, question, side_by_side=False)
        for part in regions.split(question, samples, settings.intake) if question.regions else ():
            yield from self._predict(settings, self.samples(part.sources, None), part, side_by_side=True)

    def _predict(
        self, settings: Settings, samples: Samples, question: Question, side_by_side: bool
    ) -> Iterator[Prediction]:
        size = 1 if samples.total is None else task_for(settings).batch_size
        # Nothing is learned here, so a picture need not be hashed.
        unhashed = replace(samples, walk=lambda: (replace(sample, id=bytes(16)) for sample in samples))
        things = question.things(self.encoder.encode(settings, unhashed, side_by_side=side_by_side))
        # A thing with no usable view gets no answer.
        for batch in batched(filter(None, (list(usable(views, question.on_error)) for views in things)), size):
            yield from self._answer(settings, batch, question)

    def _answer(self, settings: Settings, things: list[list[Encoded]], question: Question) -> list[Prediction]:
        """Answer for the views of some things, which were embedded under `settings`."""
        state = self.store.state()
        predictor = self.solutions.predictor(state)
        if state.settings.fingerprint != settings.fingerprint:
            raise StoreError("The store was replaced by another while the pictures were being read; try again.")
        with blas_threads(self._threads, load_scipy=False):
            return task_for(settings).answer(predictor, things, question.top, question.heat)


def _has_camera(sources: Sequence[Source]) -> bool:
    return any(isinstance(source, DeviceCamera) for source in sources)


class LocalSink(Sink[Encoded]):
    def __init__(self, engine: Engine, options: TeachOptions) -> None:
        self.engine = engine
        self.options = options
        self.settings = engine.store.state().settings

    def prepare(self, samples: Samples) -> Iterator[Encoded]:
        return counted(self.encode(samples), samples.total, self.options.progress)

    def encode(self, samples: Samples) -> Iterator[Encoded]:
        engine, mirror = self.engine, self.options.mirror
        labels = {entry.label for entry in engine.store.state().live}

        def is_known(label: str, sample_hash: bytes) -> bool:
            """A new class holds nothing yet, which saves a transaction for each of its pictures."""
            return label in labels and engine.knows(label, sample_hash)

        return engine.encoder.encode(self.settings, samples, teaching=True, mirror=mirror, is_known=is_known)

    def is_due(self, waiting: Sequence[Encoded], age_s: float) -> bool:
        return len(waiting) == limits.BATCH_ROWS or age_s > BATCH_S

    def commit(self, prepared: Iterable[Encoded], group: bytes) -> Enrolment:
        with self.engine.lesson(self.settings) as lesson:
            lesson.add_encoded(prepared)
            return self.write(lesson, group) + Enrolment(0, lesson.known)

    def write(self, lesson: Lesson, group: bytes) -> Enrolment:
        return lesson.commit_in_batches(group)

    def conclude(self, group: bytes, review: bool) -> Enrolment:
        with self.engine.lesson(self.settings) as lesson:
            return lesson.commit(group=group, feedback=review)
