"""Turn a camera's frames into events. This is what `Learner.watch` does."""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from pelm.arrays import Array
from pelm.cameras import Camera
from pelm.errors import CancelledError, EmptyStoreError, InputError
from pelm.events import Event
from pelm.inputs.pictures.framing import Crop, parse_crop
from pelm.results import Prediction
from pelm.target import CropArgument, Progress, Target
from pelm.watching.hysteresis import RIVALS, Hysteresis
from pelm.watching.options import SETTLE_S, VIEWS, check_pace
from pelm.watching.scene_change import Reason, Thumbnail, Trigger

FRAMES_A_SECOND = 10
_STORE_CHECK_S = 0.5
_NOTHING_TAUGHT = Prediction("", None, "", 0.0, (), state="unknown")


def follow(
    target: Target,
    camera: Camera,
    *,
    crop: CropArgument = None,
    settle_s: float | None = None,
    views: int | None = None,
    cancel: threading.Event | None = None,
    progress: Progress | None = None,
) -> Iterator[Event]:
    """Yield events until a video ends or `cancel` is set. `progress` gets the number of frames looked at."""
    check_pace(settle_s, views)
    region, summary, cancel = parse_crop(crop), target.summary(), cancel or threading.Event()
    if summary.input_size is None:
        raise InputError("This store has no backbone, so it cannot watch a camera; use one that has.")
    latest: deque[Array] = deque(maxlen=views or VIEWS)
    trigger, hysteresis = Trigger(SETTLE_S if settle_s is None else settle_s, views or VIEWS), Hysteresis()
    numbers, is_video, store_checked_s = itertools.count(1), camera.kind == "file", -math.inf

    def sleep(seconds: float) -> None:
        if cancel.wait(seconds):
            raise CancelledError

    with suppress(CancelledError):
        for count, frame in enumerate(camera.stream(lambda: 1 / FRAMES_A_SECOND, sleep), 1):
            if progress:
                progress(count, None)
            if frame.time_s - store_checked_s >= _STORE_CHECK_S:
                store_checked_s, earlier, summary = frame.time_s, summary, target.summary()
                if summary.revision != earlier.revision:
                    trigger.note_teaching()
            if not trigger.wants_a_frame(frame.time_s):
                continue
            latest.append(frame.pixels)
            thumbnail = Thumbnail(frame.pixels, region or (0, 0, 1, 1))
            reason = trigger.see(frame.time_s, thumbnail, hysteresis.in_doubt)
            if reason is Reason.NONE:
                continue
            seen_at = round(frame.time_s if is_video else time.time(), 3)
            # One frame is enough to raise a doubt, and most drifts change nothing.
            is_routine = reason is Reason.DRIFTED and not hysteresis.in_doubt
            answer = _ask(target, [frame.pixels] if is_routine else list(latest), region)
            if verdict := hysteresis.update(answer, thumbnail, summary.strictness, reason):
                yield Event(seen_at, verdict.state, verdict.label, round(answer.score, 4), next(numbers), is_video)


def _ask(target: Target, frames: list[Array], region: Crop | None) -> Prediction:
    try:
        return target.predict(frames, top=RIVALS, views=len(frames), crop=region)[0]
    except EmptyStoreError:
        return _NOTHING_TAUGHT
