"""A watch with its outputs and buttons, which carries on through failures."""

import itertools
import math
import queue
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from pelm.cameras import DeviceCamera
from pelm.errors import CancelledError, InputError, MissingExtraError, PelmError
from pelm.events import Event, Output
from pelm.results import Summary
from pelm.target import Target
from pelm.watching.faults import FaultLog, log
from pelm.watching.gpio import ButtonListener, PinOutput
from pelm.watching.monitor import check_watchable, watched_regions
from pelm.watching.options import LOG_MIB, Button, Pin, WatchOptions, parse_wiring, without_view
from pelm.watching.outputs import mqtt
from pelm.watching.outputs.command import CommandOutput
from pelm.watching.outputs.log import LogOutput
from pelm.watching.outputs.queued import QueuedOutput

RETRY_S = 1.0
_FAREWELL_S = 2.0
"""How long after `stop` the outputs may take over their last events."""
_WAKE_S = 0.25
_REGIONS_S = 2.0
_PRESS_FRAMES, _PRESS_INTERVAL_S = 5, 0.1


@dataclass
class _CameraState:
    number: int
    faults: FaultLog
    standing: dict[str | None, Event] = field(default_factory=dict)
    """The last event of each region, or under None of the whole frame."""
    lost: dict[str | None, Event] = field(default_factory=dict)
    """The events that stood when the camera failed. A scene that is found unchanged is no new event."""
    failure: Exception | None = None
    has_worked: bool = False
    has_ended: bool = False
    looked_at: float = field(default_factory=time.monotonic)
    listed_at: float = field(default_factory=time.monotonic)
    """When the store's regions were last read."""

    def forget_lost(self, *regions: str | None) -> None:
        """A failure is over once each view that it interrupted has been seen again, or removed."""
        self.lost = {region: event for region, event in self.lost.items() if region not in regions}
        if not self.lost:
            self.failure = None
            self.faults.works()


class Watcher:
    """Sends `target.watch`'s events to the outputs that `options` name, and to any `outputs` of the caller's own.

    When a camera, the store or the line fails, the events from it no longer hold, and it is tried again. A failure
    at the very start is an error, unless `patient`. Faults go to the logger "pelm.watch".
    """

    def __init__(
        self,
        target: Target,
        options: WatchOptions | None = None,
        *,
        outputs: Iterable[Output] = (),
        patient: bool = False,
    ) -> None:
        self._target, self._options, self._is_patient = target, options or WatchOptions(), patient
        self._cancel = threading.Event()
        # A SimpleQueue is the only way to wake a thread that is safe in a signal handler.
        self._wakings: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stopped_at = math.inf
        self._fatal: Exception | None = None
        self._lock = threading.Lock()
        """Held while the outputs are told anything, so that all hear it in one order."""
        self._numbers = itertools.count(1)
        self._cameras = {
            number: _CameraState(number, FaultLog(f"The watch of camera:{number}")) for number in self._options.cameras
        }
        self._threads = [
            threading.Thread(target=self._keep_watching, args=(camera,), name="pelm-watch", daemon=True)
            for camera in self._cameras.values()
        ]
        self._outputs: list[QueuedOutput] = []
        self._buttons: list[ButtonListener] = []
        try:
            summary = target.summary()
            self._kinds = {region.name: region.kind for region in summary.regions}
            pins, buttons = parse_wiring(self._options.pins, self._options.buttons)
            self._check_store(summary, pins, buttons)
            self._labels = list(summary.classes)
            self._outputs.extend(_open_outputs(self._options, pins, self._kinds, patient))
            self._outputs += [QueuedOutput(f"The output {type(output).__name__}", output) for output in outputs]
            self._buttons.extend(ButtonListener(button, self._teach, patient) for button in buttons)
        except BaseException:
            self.close()
            raise

    def standing(self, camera: int) -> list[Event]:
        """Return the last event of each of a camera's views that holds now."""
        return list(self._cameras[camera].standing.values())

    def failure(self, camera: int) -> Exception | None:
        """Return the error that keeps this camera from being watched now, if any."""
        return self._cameras[camera].failure

    @property
    def stalled_s(self) -> float:
        """The longest time for which it has not looked at a camera's frame, or tried to."""
        cameras = [
            camera for camera, thread in zip(self._cameras.values(), self._threads, strict=True) if thread.is_alive()
        ]
        return max((time.monotonic() - camera.looked_at for camera in cameras), default=0.0)

    def run(self) -> None:
        """Watch until the videos end or `stop` is called. Then make the pins safe, and close the outputs.

        Raises if the videos have ended, and the broker or the log did not take all of their events.
        """
        # The work has threads of its own, so that the pins need not wait for a camera or a backbone.
        for thread in self._threads:
            thread.start()
        try:
            while (
                self._stopped_at == math.inf
                and not self._fatal
                and not all(c.has_ended for c in self._cameras.values())
            ):
                with suppress(queue.Empty):
                    self._wakings.get(timeout=_WAKE_S)
        except BaseException:
            self.stop()
            raise
        finally:
            losses = self._finish()
        if self._fatal is not None:
            raise self._fatal
        if losses:
            raise PelmError(f"{'. '.join(losses)}; mend the cause that was logged, and watch the video again.")

    def stop(self) -> None:
        """Ask `run` to end, and return at once. Any thread or signal handler may call this."""
        self._stopped_at = min(self._stopped_at, time.monotonic())
        self._wakings.put(None)

    def close(self) -> None:
        """Close the outputs and buttons of a watcher that is not running."""
        self.stop()
        self._finish()

    def __enter__(self) -> "Watcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _finish(self) -> list[str]:
        """Close everything. Returns a clause for each output whose lost events make the watch a failure."""
        self._cancel.set()
        outputs, self._outputs = self._outputs, []
        buttons, self._buttons = self._buttons, []
        losses = []
        for output in outputs:
            output.close(give_up=lambda: time.monotonic() > self._stopped_at + _FAREWELL_S)
            if output.shortfall and output.is_record and self._stopped_at == math.inf:
                losses.append(output.shortfall)
            elif output.shortfall:
                log.warning("warning: %s.", output.shortfall)
        for button in buttons:
            button.close()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()
        return losses

    def _check_store(self, summary: Summary, pins: Sequence[Pin], buttons: Sequence[Button]) -> None:
        check_watchable(summary, self._options.line)
        if summary.task == "find" and buttons:
            raise InputError("A button cannot mark things, so it cannot teach this store; use `pelm teach`.")
        if not summary.classes:
            log.warning("warning: No thing has been taught yet, so every scene is unknown.")
        elif not summary.background and not self._kinds and summary.task != "find":
            log.warning("warning: No scene can be `empty` until you teach one, with `pelm enroll --background`.")
        views = [*self._kinds, *self._kinds.values(), *(f"camera:{number}" for number in self._options.cameras)]
        taught = {without_view(label, views) for label in (*summary.classes, *(button.label for button in buttons))}
        awaited = {condition.label_among(views) for pin in pins for condition in pin.conditions}
        for label in sorted(label for label in awaited - taught if label):
            log.warning("warning: A pin waits for %r, but no thing of that name has been taught.", label)

    # One camera

    def _keep_watching(self, camera: _CameraState) -> None:
        options, is_video = self._options, False
        try:
            while not self._cancel.is_set():
                try:
                    for event in self._target.watch(
                        f"camera:{camera.number}",
                        crop=options.crop,
                        line=options.line,
                        settle_s=options.settle_s,
                        views=options.views,
                        cancel=self._cancel,
                        progress=partial(self._note_frame, camera),
                    ):
                        is_video, camera.has_worked = event.in_video, True
                        self._dispatch(camera, event)
                    return
                except (PelmError, MemoryError) as error:
                    # A video is not retried, since it would start again and repeat its events.
                    may_retry = (self._is_patient or camera.has_worked) and not is_video
                    if isinstance(error, InputError | MissingExtraError) or not may_retry:
                        raise
                    self._note_failure(camera, error)
                    self._cancel.wait(RETRY_S)
        except Exception as error:
            self._fatal = error
        finally:
            camera.has_ended = True
            self._wakings.put(None)

    def _note_frame(self, camera: _CameraState, *_: object) -> None:
        camera.looked_at = time.monotonic()
        if self._options.line and not camera.standing:
            # Only a crossing is an event, but the outputs show the totals from the start.
            nothing_yet = self._tagged(camera, Event(round(time.time(), 3), "empty", None, 0.0))
            camera.has_worked = True
            with self._lock:
                camera.standing = camera.lost or {None: replace(nothing_yet, counts=dict.fromkeys(self._labels, 0))}
                camera.forget_lost(*camera.lost)
                self._restore()
        elif camera.looked_at - camera.listed_at > _REGIONS_S:
            camera.listed_at = camera.looked_at
            self._drop_removed_regions(camera)

    def _drop_removed_regions(self, camera: _CameraState) -> None:
        regions = watched_regions(self._target.summary(), camera.number, bool(self._options.crop or self._options.line))
        self._kinds.update({region.name: region.kind for region in regions})
        watched = {region.name for region in regions}
        with self._lock:
            names = camera.standing | camera.lost
            if gone := [name for name in names if (name not in watched if watched else name is not None)]:
                camera.standing = {name: event for name, event in camera.standing.items() if name not in gone}
                camera.forget_lost(*gone)
                self._restore()

    def _dispatch(self, camera: _CameraState, event: Event) -> None:
        with self._lock:
            before_failure = camera.lost.get(event.region)
            camera.forget_lost(event.region)
            if before_failure and not event.direction and _shows(before_failure) == _shows(event):
                camera.standing[event.region] = before_failure
                self._restore()
                return
            if event.direction and event.label and (last := before_failure or camera.standing.get(event.region)):
                # After a failure the counting starts again from nothing, but the totals go on.
                totals = Counter(last.counts) + Counter([event.label])
                event = replace(event, counts={**(event.counts or {}), **(totals | Counter(event.counts))})
            camera.standing[event.region] = event = replace(self._tagged(camera, event), number=next(self._numbers))
            for output in self._outputs:
                output.send(event)

    def _tagged(self, camera: _CameraState, event: Event) -> Event:
        return replace(event, camera=camera.number if len(self._cameras) > 1 else None)

    def _note_failure(self, camera: _CameraState, error: Exception) -> None:
        with self._lock:
            is_news, camera.failure, camera.looked_at = (
                camera.failure is None or camera.standing,
                error,
                time.monotonic(),
            )
            camera.faults.failed(error)
            if is_news:
                camera.lost, camera.standing = camera.lost | camera.standing, {}
                self._restore()

    def _restore(self) -> None:
        """Tell the outputs what holds now."""
        standing = [event for camera in self._cameras for event in self.standing(camera)]
        for output in self._outputs:
            if standing:
                output.restore(standing)
            else:
                output.pause()

    # Buttons

    def _teach(self, button: Button) -> None:
        """A button's label may start with a region's name or with `camera:N`, and a slash."""
        try:
            summary = self._target.summary()
            cameras = {f"camera:{number}": number for number in self._options.cameras}
            cameras |= {region.name: region.camera for region in summary.regions}
            label = without_view(button.label, cameras)
            view = button.label.removesuffix(label).removesuffix("/")
            region = next((region for region in summary.regions if region.name == view), None)
            taught_as = f"{region.kind}/{label}" if region else label
            result = self._target.enroll(
                label,
                DeviceCamera(cameras.get(view, self._options.cameras[0]), _PRESS_FRAMES, _PRESS_INTERVAL_S),
                background=button.background or taught_as in summary.background,
                not_this=taught_as in summary.not_this,
                region=region.name if region else None,
                crop=None if region else self._options.crop,
                cancel=self._cancel,
            )
        except CancelledError:
            pass
        except Exception as error:
            log.warning("warning: The button on %s taught nothing: %s", button.line, error)
        else:
            log.info("The button on %s taught %d frames.", button.line, result.added)


def _shows(event: Event) -> object:
    return event.counts if event.counts is not None else (event.state, event.label)


def _open_outputs(
    options: WatchOptions, pins: Iterable[Pin], kinds: Mapping[str, str], patient: bool
) -> Iterator[QueuedOutput]:
    """Open the outputs in the order in which they are closed. Pins come first, so that they never wait."""
    for pin in pins:
        yield QueuedOutput(f"The pin {pin.line}", PinOutput(pin, patient, kinds))
    if options.log:
        most_bytes = round((options.log_size or LOG_MIB) * 2**20)
        yield QueuedOutput("The log", LogOutput(options.log, most_bytes, patient), is_record=True)
    if options.mqtt:
        yield QueuedOutput("The broker", mqtt.MqttOutput(options), mqtt.PATIENCE_S, is_record=True)
    for command in options.run:
        yield QueuedOutput(f"The command `{command}`", CommandOutput(command))
