"""A watch's own faults. It may run for months, so a lasting fault is logged once."""

import logging

from pelm.errors import PelmError

log = logging.getLogger("pelm.watch")


class FaultLog:
    """Logs the faults of one part. `part` starts a sentence, as "The log" does."""

    def __init__(self, part: str) -> None:
        self._part = part
        self._last = ""

    def failed(self, cause: Exception | str) -> None:
        is_sentence = isinstance(cause, PelmError | str)
        sentence = str(cause) if is_sentence else f"{self._part} failed ({type(cause).__name__}: {cause})."
        if sentence != self._last:
            self._last = sentence
            log.warning("warning: %s", sentence)

    def works(self) -> None:
        if self._last:
            self._last = ""
            log.info("%s works again.", self._part)
