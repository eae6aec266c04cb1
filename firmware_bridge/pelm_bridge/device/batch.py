"""An enrolment that arrives in several requests, and is committed whole or not at all."""

import time
from dataclasses import replace

from pelm import limits
from pelm.encoding import Encoded
from pelm.enrolling import Staging
from pelm.store.settings import Settings
from pelm_bridge.device.fields import malformed
from pelm_bridge.wire.numbers import Rc, Refusal

_MAX_BYTES = 64 * 2**20
"""The temporary folder may well be in memory."""
_MAX_SAMPLES = 100_000


def max_batch(settings: Settings) -> int:
    return min(_MAX_BYTES // settings.recipe.row_bytes, _MAX_SAMPLES)


class Batch:
    def __init__(self, name: bytes | None, settings: Settings) -> None:
        self.name, self.parts, self.staging = name, 0, Staging(settings)
        self.touched_at = time.monotonic()
        self._labels: set[str | None] = set()

    def add(self, samples: list[Encoded]) -> None:
        labels, count, most = {sample.label for sample in samples}, self.staging.count, max_batch(self.staging.settings)
        if None in labels:
            raise malformed("label", "is missing")
        if count + len(samples) > most or len(self._labels | labels) > limits.MAX_CLASSES:
            raise Refusal(
                Rc.TOO_LARGE,
                f"One enrolment over the line holds at most {most:,} samples of {limits.MAX_CLASSES:,} classes; "
                "make several, or use `learn`.",
            )
        # If the temporary folder fails half-way, the batch must not be taken up again.
        name, self.name = self.name, None
        # Feedback names a sample by its place in the batch.
        self.staging.add(replace(sample, name=str(place)) for place, sample in enumerate(samples, count))
        self._labels |= labels
        self.name, self.parts, self.touched_at = name, self.parts + 1, time.monotonic()

    @property
    def only_label(self) -> str | None:
        return next(iter(self._labels)) if len(self._labels) == 1 else None

    def close(self) -> None:
        self.staging.close()
