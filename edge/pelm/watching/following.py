"""A camera's frames → events. This is what `Learner.watch` does."""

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
from pelm.inputs.pictures.framing import Crop, parse_crop
from pelm.results import Prediction, Summary
from pelm.target import CropArgument, Progress, Target
from pelm.watching.events import Event
from pelm.watching.glances import Glance
from pelm.watching.options import SETTLE_S, VIEWS, check_pace
from pelm.watching.settling import Reason, Settling
from pelm.watching.verdicts import RIVALS, Verdicts

GLANCES_A_SECOND = 10
_STORE_CHECK_S = 0.5
_NOTHING_TAUGHT = Prediction("", None, "", 0.0, state="unknown")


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
    """It ends with a video, or once `cancel` is set. `progress` gets the number of frames looked at."""
    check_pace(settle_s, views)
    region, summary, cancel = parse_crop(crop), target.summary(), cancel or threading.Event()
    if summary.input_size is None:
        raise InputError("This store has no backbone, so it cannot watch a camera; use one that has.")
    latest: deque[Array] = deque(maxlen=views or VIEWS)
    settling, verdicts = Settling(SETTLE_S if settle_s is None else settle_s, views or VIEWS), Verdicts()
    numbers, is_video, store_checked_s = itertools.count(1), camera.kind == "file", -math.inf

    def sleep(seconds: float) -> None:
        if cancel.wait(seconds):
            raise CancelledError

    with suppress(CancelledError):
        for count, frame in enumerate(camera.stream(GLANCES_A_SECOND, sleep), 1):
            if progress:
                progress(count, None)
            if frame.time_s - store_checked_s >= _STORE_CHECK_S:
                store_checked_s, earlier, summary = frame.time_s, summary, target.summary()
                if summary.revision != earlier.revision:
                    settling.note_teaching()
            if not settling.wants_a_glance(frame.time_s):
                continue
            latest.append(frame.pixels)
            glance = Glance(frame.pixels, _seen_region(frame.pixels, region, summary))
            reason = settling.see(frame.time_s, glance, verdicts.in_doubt)
            if reason is Reason.NONE:
                continue
            seen_at = round(frame.time_s if is_video else time.time(), 3)
            # One frame is enough to raise a doubt, and most drifts change nothing.
            is_routine = reason is Reason.DRIFTED and not verdicts.in_doubt
            answer = _ask(target, [frame.pixels] if is_routine else list(latest), region)
            if verdict := verdicts.hear(answer, glance, summary.strictness, reason):
                yield Event(seen_at, verdict.state, verdict.label, round(answer.score, 4), next(numbers), is_video)


def _ask(target: Target, frames: list[Array], region: Crop | None) -> Prediction:
    try:
        return target.predict(frames, top=RIVALS, views=len(frames), crop=region)[0]
    except EmptyStoreError:
        return _NOTHING_TAUGHT


def _seen_region(frame: Array, region: Crop | None, summary: Summary) -> Crop:
    """What moves outside the backbone's view is no reason to wait, or to ask."""
    x, y, w, h = region or (0, 0, 1, 1)
    if summary.fit != "crop" or summary.input_size is None:
        return x, y, w, h
    excess_width = (w * frame.shape[1] / (h * frame.shape[0])) / (summary.input_size[0] / summary.input_size[1])
    seen_w, seen_h = w / max(excess_width, 1), h * min(excess_width, 1)
    return x + (w - seen_w) / 2, y + (h - seen_h) / 2, seen_w, seen_h
