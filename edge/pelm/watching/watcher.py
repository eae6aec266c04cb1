"""A watch with its outputs and buttons, which carries on through failures."""

import itertools
import math
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from pelm.cameras import DeviceCamera
from pelm.errors import CancelledError, InputError, MissingExtraError, PelmError
from pelm.events import Output
from pelm.target import Target
from pelm.watching.faults import FaultLog, log
from pelm.watching.gpio import ButtonListener, PinOutput
from pelm.watching.options import LOG_MIB, Button, WatchOptions, parse_wiring
from pelm.watching.outputs import mqtt
from pelm.watching.outputs.command import CommandOutput
from pelm.watching.outputs.log import LogOutput
from pelm.watching.outputs.queued import QueuedOutput

RETRY_S = 1.0
_FAREWELL_S = 2.0
"""How long after `stop` the outputs may take over their last events."""
_WAKE_S = 0.25
_PRESS_FRAMES, _PRESS_INTERVAL_S = 5, 0.1


class Watcher:
    """Sends `target.watch`'s events to the outputs that `options` name, and to any `outputs` of the caller's own.

    A camera, store or line that fails pauses the outputs, and is tried again. A failure at the very start
    is an error, unless `patient`. Faults go to the logger "pelm.watch".
    """

    def __init__(
        self,
        target: Target,
        options: WatchOptions | None = None,
        *,
        outputs: Iterable[Output] = (),
        patient: bool = False,
    ) -> None:
        self._target, self._options = target, options or WatchOptions()
        self._camera = f"camera:{self._options.camera}"
        self._faults = FaultLog(f"The watch of {self._camera}")
        self._cancel = threading.Event()
        # A SimpleQueue is the only way to wake a thread that is safe in a signal handler.
        self._wakings: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stopped_at = math.inf
        self._looked_at = time.monotonic()
        self._may_retry = patient
        self._fatal: Exception | None = None
        self.failure: Exception | None = None
        """The error that has paused the outputs, or None."""
        self._outputs: list[QueuedOutput] = []
        self._buttons: list[ButtonListener] = []
        self._loop = threading.Thread(target=self._keep_watching, name="pelm-watch", daemon=True)
        try:
            self._check_store()
            self._outputs.extend(_open_outputs(self._options, patient))
            self._outputs += [QueuedOutput(f"The output {type(output).__name__}", output) for output in outputs]
            for button in parse_wiring((), self._options.buttons)[1]:
                self._buttons.append(ButtonListener(button, self._teach, patient))
        except BaseException:
            self.close()
            raise

    @property
    def stalled_s(self) -> float:
        """The seconds since the watch last looked at a frame, or tried to."""
        return time.monotonic() - self._looked_at if self._loop.is_alive() else 0.0

    def run(self) -> None:
        """Watch until a video ends or `stop` is called. Then make the pins safe, and close the outputs."""
        # The work has a thread of its own, so that the pins need not wait for a camera or a backbone.
        self._loop.start()
        try:
            while self._wakings.empty():
                with suppress(queue.Empty):
                    self._wakings.put(self._wakings.get(timeout=_WAKE_S))
        except BaseException:
            self.stop()
            raise
        finally:
            self._finish()
        if self._fatal is not None:
            raise self._fatal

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

    def _finish(self) -> None:
        self._cancel.set()
        outputs, self._outputs = self._outputs, []
        buttons, self._buttons = self._buttons, []
        for output in outputs:
            output.close(give_up=lambda: time.monotonic() > self._stopped_at + _FAREWELL_S)
        for button in buttons:
            button.close()
        if self._loop.is_alive():
            self._loop.join()

    def _check_store(self) -> None:
        summary, (pins, buttons) = self._target.summary(), parse_wiring(self._options.pins, self._options.buttons)
        if summary.input_size is None:
            raise InputError("This store has no backbone, so it cannot watch a camera; use one that has.")
        if not summary.classes:
            log.warning("warning: No thing has been taught yet, so every scene is unknown.")
        elif not summary.background:
            log.warning("warning: No scene can be `empty` until you teach one, with `pelm enroll --background`.")
        coming = {button.label for button in buttons}
        for label in sorted({label for pin in pins for label in pin.labels} - summary.classes.keys() - coming):
            log.warning("warning: A pin waits for %r, but no thing of that name has been taught.", label)

    def _keep_watching(self) -> None:
        numbers, options = itertools.count(1), self._options
        try:
            while not self._cancel.is_set():
                try:
                    for event in self._target.watch(
                        self._camera,
                        crop=options.crop,
                        settle_s=options.settle_s,
                        views=options.views,
                        cancel=self._cancel,
                        progress=self._note_frame,
                    ):
                        # A video is not retried, since it would start again and repeat its events.
                        self._may_retry = not event.in_video
                        self.failure = None
                        self._faults.works()
                        numbered = replace(event, number=next(numbers))
                        for output in self._outputs:
                            output.send(numbered)
                    return
                except (PelmError, MemoryError) as error:
                    self._pause_and_wait(error)
        except Exception as error:
            self._fatal = error
        finally:
            self._wakings.put(None)

    def _note_frame(self, *_: object) -> None:
        self._looked_at = time.monotonic()

    def _pause_and_wait(self, error: Exception) -> None:
        if isinstance(error, InputError | MissingExtraError) or not self._may_retry:
            raise error
        if self.failure is None:
            for output in self._outputs:
                output.pause()
        self.failure, self._looked_at = error, time.monotonic()
        self._faults.failed(error)
        self._cancel.wait(RETRY_S)

    def _teach(self, button: Button) -> None:
        frames = DeviceCamera(self._options.camera, _PRESS_FRAMES, _PRESS_INTERVAL_S)
        try:
            summary = self._target.summary()
            result = self._target.enroll(
                button.label,
                frames,
                background=button.background or button.label in summary.background,
                not_this=button.label in summary.not_this,
                crop=self._options.crop,
                cancel=self._cancel,
            )
        except CancelledError:
            pass
        except Exception as error:
            log.warning("warning: The button on %s taught nothing: %s", button.line, error)
        else:
            log.info("Taught %d frames as %r, by the button on %s.", result.added, button.label, button.line)


def _open_outputs(options: WatchOptions, patient: bool) -> Iterator[QueuedOutput]:
    """Open the outputs in the order in which they are closed. Pins come first, so that they never wait."""
    for pin in parse_wiring(options.pins, options.buttons)[0]:
        yield QueuedOutput(f"The pin {pin.line}", PinOutput(pin, patient))
    if options.log:
        yield QueuedOutput("The log", LogOutput(options.log, round((options.log_size or LOG_MIB) * 2**20), patient))
    if options.mqtt:
        yield QueuedOutput("The broker", mqtt.MqttOutput(options), mqtt.PATIENCE_S)
    for command in options.run:
        yield QueuedOutput(f"The command `{command}`", CommandOutput(command))
