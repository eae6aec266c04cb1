"""A watch with its outputs and buttons, which carries on through failures."""

import itertools
import math
import queue
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import pelm
from pelm.errors import CancelledError, InputError, MissingExtraError, PelmError
from pelm.watching.buttons import ButtonListener
from pelm.watching.complaints import Complaints, log
from pelm.watching.options import WatchOptions
from pelm.watching.outputs import Output
from pelm.watching.outputs.courier import Courier
from pelm.watching.wiring import Button, parse_wiring

if TYPE_CHECKING:
    from pelm.target import Target

RETRY_S = 1.0
_FAREWELL_S = 2.0
"""How long after `stop` the outputs may take over their last events."""
_WAKE_S = 0.25
_PRESS_FRAMES, _PRESS_INTERVAL_S = 5, 0.1


class Watcher:
    """Sends `target.watch`'s events to the outputs that `options` name, and to any `outputs` of the caller's own.

    A camera, store or line that fails pauses the outputs, and is tried again. What does not work even at the start
    is an error, unless `patient`. Troubles go to the logger "pelm.watch".
    """

    def __init__(
        self,
        target: "Target",
        options: WatchOptions | None = None,
        *,
        outputs: Iterable[Output] = (),
        patient: bool = False,
    ) -> None:
        from pelm.watching.outputs.opening import open_outputs

        self._target, self._options = target, options or WatchOptions()
        self._camera = f"camera:{self._options.camera}"
        self._complaints = Complaints(f"The watch of {self._camera}")
        self._cancel = threading.Event()
        # Of all that can wake a thread, only this is safe to use in a signal handler.
        self._wakings: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stopped_at = math.inf
        self._turned_at = time.monotonic()
        self._may_retry = patient
        self._fatal: Exception | None = None
        self.failure: Exception | None = None
        """Why the outputs are paused, while they are."""
        self._couriers: list[Courier] = []
        self._buttons: list[ButtonListener] = []
        self._loop = threading.Thread(target=self._keep_watching, name="pelm-watch", daemon=True)
        try:
            self._check_store()
            for courier in open_outputs(self._options, patient):
                self._couriers.append(courier)
            self._couriers += [Courier(f"The output {type(output).__name__}", output) for output in outputs]
            for button in parse_wiring((), self._options.buttons)[1]:
                self._buttons.append(ButtonListener(button, self._teach, patient))
        except BaseException:
            self.close()
            raise

    @property
    def stalled_s(self) -> float:
        """The time since it last looked at a frame, or tried to."""
        return time.monotonic() - self._turned_at if self._loop.is_alive() else 0.0

    def run(self) -> None:
        """Until a video ends, or `stop` is called. Then the pins are safe, and the outputs closed."""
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
        """For any thread, or a signal handler. It returns at once."""
        self._stopped_at = min(self._stopped_at, time.monotonic())
        self._wakings.put(None)

    def close(self) -> None:
        """Let go of the outputs and buttons of a watcher that is not running."""
        self.stop()
        self._finish()

    def __enter__(self) -> "Watcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _finish(self) -> None:
        self._cancel.set()
        couriers, self._couriers = self._couriers, []
        buttons, self._buttons = self._buttons, []
        for courier in couriers:
            courier.close(give_up=lambda: time.monotonic() > self._stopped_at + _FAREWELL_S)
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
                        # A video would start again, and repeat its events.
                        self._may_retry = not event.in_video
                        self.failure = None
                        self._complaints.works()
                        numbered = replace(event, number=next(numbers))
                        for courier in self._couriers:
                            courier.send(numbered)
                    return
                except (PelmError, MemoryError) as error:
                    self._ride_out(error)
        except Exception as error:
            self._fatal = error
        finally:
            self._wakings.put(None)

    def _note_frame(self, *_: object) -> None:
        self._turned_at = time.monotonic()

    def _ride_out(self, error: Exception) -> None:
        if isinstance(error, InputError | MissingExtraError) or not self._may_retry:
            raise error
        if self.failure is None:
            for courier in self._couriers:
                courier.pause()
        self.failure, self._turned_at = error, time.monotonic()
        self._complaints.failed(error)
        self._cancel.wait(RETRY_S)

    def _teach(self, button: Button) -> None:
        frames = pelm.DeviceCamera(self._options.camera, _PRESS_FRAMES, _PRESS_INTERVAL_S)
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
