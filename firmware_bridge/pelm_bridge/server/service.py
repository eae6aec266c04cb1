"""What a device's peers share: the learner, its cameras and watches, and the chores that are done while it idles."""

import logging
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import asdict, is_dataclass
from typing import Any

import pelm
from pelm import Learner, limits
from pelm.cameras import Camera
from pelm.errors import EmptyStoreError
from pelm.inputs.intake import Intake
from pelm.operations import Operation, Permission
from pelm.results import Enrolment
from pelm.watching import WatchOptions
from pelm_bridge.policy import Policy
from pelm_bridge.server.batch import max_batch
from pelm_bridge.server.events import Watches
from pelm_bridge.server.jobs import explain
from pelm_bridge.server.samples import find_camera
from pelm_bridge.server.transfers import Transfers
from pelm_bridge.wire import numbers, pictures
from pelm_bridge.wire.messages import Map

IDLE_S = 2.0
_WRITE_AFTER = 15
"""Times IDLE_S. A person pauses between enrolments, and a solution written after each would wear the card."""
_TICK_S = 0.5
_SLOTS = 2
_CAMERA_S, _TRANSFER_S = 60.0, 3600.0
"""How long each is kept when nobody uses it."""
log = logging.getLogger("pelm.serve")


class Slots:
    """Lets only a few requests decode pictures at a time, so that memory does not grow with the number of peers."""

    def __init__(self) -> None:
        self._free = threading.BoundedSemaphore(_SLOTS)

    def taken(self, is_filming: bool = False) -> AbstractContextManager[object]:
        """Filming takes none, since it may last for minutes."""
        return nullcontext() if is_filming else self._free


class Service:
    """`cameras` are those that the learner was opened with. Closing the service leaves the learner open."""

    def __init__(
        self, learner: Learner, cameras: Mapping[int, Camera], policy: Policy, watch: WatchOptions | None = None
    ) -> None:
        learner.engine.cameras.only_given = True
        self.learner = learner
        self.cameras = cameras
        self.policy = policy
        self.refresh()
        self.taught_at = time.monotonic()
        self.slots = Slots()
        self.transfers = Transfers(learner.name)
        self.watches = Watches(learner, cameras, watch)

    def refresh(self) -> Intake:
        """Read again what the store takes, and keep that for `hello`, which must not wait for the store.

        Another process may have changed the store, or even replaced it.
        """
        self.settings, self.intake = self.learner.settings(), self.learner.intake()
        return self.intake

    def perform(self, operation: Operation, arguments: Any, **extras: Any) -> Any:
        """Do a plain operation for a peer that has the permission. A change is logged, with no label."""
        needed = operation.permission(arguments)
        if Permission.CAMERA in needed:
            find_camera(self.cameras, arguments.camera)
        result = operation.call(self.learner, arguments, **extras)
        if Permission.CHANGE in needed:
            # A backup that waits to be fetched may hold what was just removed.
            self.transfers.drop()
            self.refresh()
            fields = vars(result) if is_dataclass(result) else {}
            details = [
                *getattr(arguments, "ids", ()),
                *(f"{key}={value}" for key, value in getattr(arguments, "changes", {}).items()),
                *(f"{sum(counts.values())} {key}" for key, counts in fields.items() if isinstance(counts, dict)),
            ]
            log.info("Did %s.", f"{operation.name}: {', '.join(details)}" if details else operation.name)
        return result

    def enrolled(self, result: Enrolment) -> None:
        """Log an enrolment, and put off the next solve in case another follows."""
        self.taught_at = time.monotonic()
        if result.added or result.skipped:
            log.info("Enrolled %d new, and skipped %d.", result.added, result.skipped)

    def count_samples(self) -> int:
        summary = self.learner.summary()
        return sum({**summary.classes, **summary.background, **summary.not_this}.values())

    def hello(self) -> Map:
        intake, policy, framing = self.intake, self.policy, self.intake.framing
        sees = framing is not None and bool(self.cameras)
        abilities = {
            "vector": True,
            "image": framing is not None,
            "camera": sees,
            "snapshot": sees and policy.snapshots,
            "change": not policy.read_only,
            "events": sees,
            "share": policy.share,
            "key": policy.key is not None,
            "keep": intake.keeps_pictures,
        }
        return {
            "protocol": numbers.PROTOCOL,
            "software": f"pelm {pelm.__version__}",
            "abilities": [name for name, has in abilities.items() if has],
            "cameras": sorted(self.cameras),
            "input": {
                "dim": intake.dim,
                "raw": intake.raw,
                **(asdict(framing) if framing else {}),
                "task": intake.task,
                "checksum": zlib.crc32(repr(intake).encode()),
                **({"features": zlib.crc32(repr(intake.features).encode())} if intake.features else {}),
            },
            "limits": {
                "message": numbers.MAX_MESSAGE_BYTES,
                "upload": numbers.MAX_UPLOAD_BYTES,
                "samples": numbers.MAX_SAMPLES,
                "batch": max_batch(self.settings),
                "frames": numbers.MAX_FRAMES,
                "pixels": pictures.max_pixels(framing) if framing else 0,
                "label": limits.MAX_LABEL_BYTES,
                "command": max(numbers.NAMES),
            },
        }

    def run_chores(self, is_busy: Callable[[], bool], stop: threading.Event) -> None:
        """Solve while nobody asks, so that the next answer is quick, and let go of what is unused."""
        solved_revision = written_revision = complaint = ""
        solved_at = 0.0
        while not stop.wait(_TICK_S):
            self.transfers.drop_stale(_TRANSFER_S)
            for camera in self.cameras.values():
                camera.rest(_CAMERA_S)
            quiet_s = time.monotonic() - self.taught_at
            if is_busy() or quiet_s < IDLE_S:
                continue
            try:
                # Another process may have changed the store, or even replaced it.
                revision = self.learner.summary().revision
                if revision != solved_revision:
                    is_first, solved_revision, solved_at = not solved_revision, revision, time.monotonic()
                    if is_first:
                        # The backbone's first start takes the most memory, so it comes before there is a factor.
                        self.learner.warm_up()
                    with suppress(EmptyStoreError):
                        self.learner.classifier()
                    # A solve may have unloaded it.
                    self.learner.warm_up()
                if revision != written_revision and min(quiet_s, time.monotonic() - solved_at) >= _WRITE_AFTER * IDLE_S:
                    written_revision = revision
                    with suppress(EmptyStoreError):
                        self.learner.solve()
            except Exception as error:
                if str(error) != complaint:
                    complaint = str(error)
                    log.warning("warning: %s", explain(error))

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(self.transfers.close)
            # The pins go to their safe level first.
            self.watches.close()
