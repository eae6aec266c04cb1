"""The commands that need the store. Each checks its request at once, and returns the work for a job to do."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict, dataclass
from typing import Any

import cbor2

import pelm
from pelm import enrolling, limits
from pelm.batches import batched
from pelm.cameras import Camera
from pelm.errors import InputError, StoreError
from pelm.inputs.samples import ID_BYTES, Sample, load
from pelm.learner import Learner
from pelm.results import Enrolment, Feedback, Prediction
from pelm.store.folder import Store
from pelm.threads import blas_threads
from pelm_bridge import pictures
from pelm_bridge.device.batch import Batch, max_batch
from pelm_bridge.device.fields import Fields, malformed
from pelm_bridge.device.intake import Intake, encode, read_filming, read_intake, walk
from pelm_bridge.device.jobs import Job, Work
from pelm_bridge.wire import numbers
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import Command, Rc, Refusal

_PAGE_OVERHEAD_BYTES = 40
_PREDICTED_AT_ONCE = 16
"""Few enough that the learner does not take them for a stream, and load another runtime session."""
log = logging.getLogger("pelm.serve")


@dataclass(frozen=True)
class Request:
    fields: Fields
    key: bytes | None
    """From the request's `rid`. The store commits it with a change."""
    page: int


class Service:
    def __init__(
        self,
        store: Store,
        cameras: Mapping[int, Camera],
        *,
        read_only: bool = False,
        snapshots: bool = False,
        threads: int | None = None,
    ) -> None:
        self.store, self.learner, self.cameras = store, Learner(store, threads), cameras
        self.read_only, self.snapshots, self._threads = read_only, snapshots, threads
        self.settings = store.state().settings
        """As last seen, for what must be answered without waiting for the store."""
        self.changed_at = time.monotonic()
        self.room = threading.Lock()
        """Held by whatever may put M in memory, since a small board has room for only one."""
        self._batch: Batch | None = None
        self._batch_lock = threading.Lock()
        self.handlers: dict[int, Callable[[Request], Work]] = {
            Command.ENROLL: self._enroll, Command.STAGE: self._stage, Command.PREDICT: self._predict,
            Command.CLASSES: self._classes, Command.INFO: self._info, Command.SOLVE: self._solve,
            Command.UNDO: self._undo, Command.FORGET: self._forget, Command.RENAME: self._rename,
            Command.CONFIG: self._config, Command.CHECK: self._check, Command.SNAPSHOT: self._snapshot,
            Command.KNOWN: self._known,
        }  # fmt: skip

    def hello(self) -> Map:
        settings, framing = self.settings, self.settings.framing
        abilities = {
            "vector": True,
            "image": framing,
            "camera": framing and self.cameras,
            "snapshot": framing and self.cameras and self.snapshots,
            "change": not self.read_only,
        }
        return {
            "protocol": numbers.PROTOCOL,
            "software": f"pelm {pelm.__version__}",
            "abilities": [name for name, has in abilities.items() if has],
            "cameras": sorted(self.cameras),
            "input": {"dim": settings.recipe.dim, "raw": settings.recipe.raw, **(asdict(framing) if framing else {})},
            "limits": {
                "message": numbers.MAX_MESSAGE_BYTES,
                "upload": numbers.MAX_UPLOAD_BYTES,
                "samples": numbers.MAX_SAMPLES,
                "batch": max_batch(settings),
                "frames": numbers.MAX_FRAMES,
                "pixels": pictures.max_pixels(framing) if framing else 0,
                "label": limits.MAX_LABEL_BYTES,
            },
        }

    def drop_stale_batch(self, after_s: float) -> None:
        if self._batch_lock.acquire(blocking=False):
            try:
                if self._batch is not None and time.monotonic() - self._batch.touched_at >= after_s:
                    self._drop_batch()
            finally:
                self._batch_lock.release()

    def close(self) -> None:
        self._drop_batch()
        for camera in self.cameras.values():
            camera.close()
        self.learner.close()

    def _may_change(self) -> None:
        if self.read_only:
            raise Refusal(Rc.READ_ONLY, "The device is served with --read-only; restart `pelm serve` without that.")
        self.changed_at = time.monotonic()

    def _request_id(self, request: Request) -> bytes:
        self._may_change()
        if request.key is None:
            raise malformed("rid", "is missing, and a change needs it to act only once")
        return request.key

    def _with_room(self, work: Work) -> Work:
        def waiting(job: Job) -> Map:
            with self.room:
                return work(job)

        return waiting

    def _room_to_enrol(self, count: int) -> AbstractContextManager[object]:
        """Only the rare enrolment that writes a checkpoint waits for an idle solve."""
        with self.store.read() as transaction:
            tail = transaction.head.last_seq - transaction.head.checkpoint_seq + count
            return self.room if tail >= transaction.state.settings.checkpoint_rows else nullcontext()

    def _drop_batch(self) -> None:
        batch, self._batch = self._batch, None
        if batch is not None:
            batch.close()

    def _extend_batch(self, name: bytes | None, part: int, intake: Intake, job: Job) -> Batch:
        if part == 0:
            self._drop_batch()
            self._batch = Batch(name, self.store.state().settings)
        batch = self._batch
        if batch is None or (part and (name is None or (batch.name, batch.parts) != (name, part))):
            raise Refusal(Rc.NO_BATCH, "The device does not hold the earlier parts of this enrolment; start it again.")
        batch.add([encode(self.learner, batch.staging.settings, sample) for sample in walk(intake, job)])
        return batch

    def _stage(self, request: Request) -> Work:
        self._may_change()
        fields = request.fields
        name, part, intake = fields.token("batch"), fields.integer("part"), read_intake(fields, self.cameras, True)
        if name is None:
            raise malformed("batch", "is missing")

        def work(job: Job) -> Map:
            with self._batch_lock:
                batch = self._batch
                if batch is None or batch.name != name or part >= batch.parts:
                    batch = self._extend_batch(name, part, intake, job)
                return {"staged": batch.staging.count}

        return work

    def _enroll(self, request: Request) -> Work:
        fields, request_id = request.fields, self._request_id(request)
        name, group = fields.token("batch"), fields.token("group", 8, 8)
        part, intake = fields.integer("part") if name else 0, read_intake(fields, self.cameras, True)
        more, background, wants_warnings, wants_feedback = map(
            fields.flag, ("more", "background", "warnings", "feedback")
        )

        def enrol(job: Job) -> tuple[Enrolment, Feedback | None]:
            batch, feedback = self._extend_batch(name, part, intake, job), None
            try:
                if not batch.staging.count and group is None:
                    raise InputError("No pictures were given; give at least one.")
                job.sleep()
                with self._room_to_enrol(batch.staging.count), blas_threads(self._threads):
                    result = enrolling.commit(
                        self.store, batch.staging, group=group, last=not more, background=background,
                        request_id=request_id,
                    )  # fmt: skip
                    log.info("Enrolled: %d new, %d known already.", result.added, result.skipped)
                    if wants_feedback and batch.only_label is not None:
                        # The enrolment is done, and must not be reported as failed.
                        with suppress(StoreError, MemoryError):
                            feedback = enrolling.give_feedback(self.store, batch.only_label, batch.staging)
                return result, feedback
            finally:
                self._drop_batch()
                self.changed_at = time.monotonic()

        def work(job: Job) -> Map:
            # Before anything else: after a restart the batch is gone, and a camera would show something new.
            earlier = self.store.result_of(request_id)
            with self._batch_lock:
                result, feedback = enrol(job) if earlier is None else (enrolling.to_enrolment(earlier), None)
            reply: Map = {"added": result.added, "skipped": result.skipped}
            if wants_warnings:
                reply["warnings"] = result.warnings
            if wants_feedback:
                reply["feedback"] = feedback and {
                    **asdict(feedback),
                    "suspects": [[int(place), reason] for place, reason in feedback.suspects],
                }
            return reply

        return work

    def _known(self, request: Request) -> Work:
        pairs = request.fields.required("ids", list)
        if len(pairs) > numbers.MAX_SAMPLES or not all(
            isinstance(pair, list) and list(map(type, pair)) == [str, bytes] and len(pair[1]) == ID_BYTES
            for pair in pairs
        ):
            raise malformed("ids", f"must hold at most {numbers.MAX_SAMPLES} pairs of a label and an id")

        def work(job: Job) -> Map:
            with self.store.read() as transaction:
                classes = {entry.label: entry.number for entry in transaction.state.live}
                rows = [transaction.tables.first("ids", "class = ? AND id = ?", classes.get(a), b) for a, b in pairs]
            return {"known": [row is not None for row in rows]}

        return work

    def _predict(self, request: Request) -> Work:
        fields = request.fields
        several, top = "samples" in fields, fields.integer("top", 0)
        intake = read_intake(fields, self.cameras, False)
        if not intake and not several:
            raise malformed("image", "is missing, and there is no vector or camera either")
        if isinstance(intake, list) and len(intake) * min(top, limits.MAX_CLASSES) > limits.MAX_CLASSES:
            raise Refusal(Rc.TOO_LARGE, "The reply would be too long; send fewer samples, or lower `top`.")

        def answer(prediction: Prediction) -> Map:
            ranking = {"top": prediction.top} if top else {}
            return {"label": prediction.label, "best": prediction.best, "score": prediction.score, **ranking}

        def work(job: Job) -> Map:
            # First, so that a frame does not go stale during a solve.
            self.learner.solve()
            settings, answers = self.store.state().settings, []
            for part in batched((encode(self.learner, settings, s) for s in walk(intake, job)), _PREDICTED_AT_ONCE):
                vectors = [Sample(one.name, one.vector) for one in part if one.vector is not None]
                answers += [answer(prediction) for prediction in self.learner.predict(vectors, top=top or 1)]
            return {"answers": answers} if several else answers[0]

        return work

    def _snapshot(self, request: Request) -> Work:
        if not self.snapshots:
            raise Refusal(Rc.NOT_PERMITTED, "The device does not send its pictures; give `pelm serve` --snapshots.")
        filming = read_filming(request.fields, self.cameras)

        def work(job: Job) -> Map:
            if (framing := self.store.state().settings.framing) is None:
                raise InputError("This store has no backbone, so it sees no pictures; use one that has.")
            (sample,) = walk(filming, job)
            return {"image": pictures.to_jpeg(load(sample).pixels(framing), framing)}

        return work

    def _classes(self, request: Request) -> Work:
        start = request.fields.integer("start") if "start" in request.fields else None

        def work(job: Job) -> Map:
            classes = list(self.learner.classes().items())
            if start is None:
                return {"classes": classes, "next": None}
            end, room = start, request.page - _PAGE_OVERHEAD_BYTES
            while end < len(classes) and ((room := room - len(cbor2.dumps(classes[end]))) >= 0 or end == start):
                end += 1
            return {"classes": classes[start:end], "next": end if end < len(classes) else None}

        return work

    def _info(self, request: Request) -> Work:
        return self._with_room(lambda job: {"info": asdict(self.learner.info())})

    def _solve(self, request: Request) -> Work:
        return lambda job: asdict(self.learner.solve())

    def _undo(self, request: Request) -> Work:
        request_id = self._request_id(request)
        return self._with_room(lambda job: asdict(self.learner.undo(request_id=request_id)))

    def _forget(self, request: Request) -> Work:
        request_id, label = self._request_id(request), request.fields.required("label", str)
        return self._with_room(lambda job: asdict(self.learner.forget(label, request_id=request_id)))

    def _rename(self, request: Request) -> Work:
        request_id = self._request_id(request)
        old, new = request.fields.required("old", str), request.fields.required("new", str)
        return lambda job: {"warnings": self.learner.rename(old, new, request_id=request_id)}

    def _config(self, request: Request) -> Work:
        changes: dict[str, Any] = request.fields.optional("set", dict) or {}
        request_id = self._request_id(request) if changes else None
        if not all(type(key) is str and type(value) in (str, int, float) for key, value in changes.items()):
            raise malformed("set", "must map names to text or numbers")
        # Here, so that only the name of a setting ever becomes a keyword argument.
        self.settings.changed(changes)
        return lambda job: {"settings": self.learner.config(request_id=request_id, **changes)}

    def _check(self, request: Request) -> Work:
        if repair := request.fields.flag("repair"):
            self._may_change()

        def work(job: Job) -> Map:
            self.store.make_room()
            return {"report": asdict(self.learner.check(repair=repair))}

        return self._with_room(work)
