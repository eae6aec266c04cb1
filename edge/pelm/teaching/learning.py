"""`learn`: many samples, committed in batches that are one enrolment."""

import os
import time
from collections.abc import Callable, Iterable, Iterator

from pelm import limits
from pelm.encoding import Encoded
from pelm.results import Enrolment
from pelm.teaching.lesson import Lesson

BATCH_S = 3.0
"""`learn` commits this often, so that is about all that an interruption costs."""


def learn(new_lesson: Callable[[], Lesson], samples: Iterable[Encoded], strict: bool, suspects: bool) -> Enrolment:
    """`strict` checks every sample before the first commit."""
    group, failed, known = os.urandom(8), [], 0

    def usable() -> Iterator[Encoded]:
        nonlocal known
        for sample in samples:
            if sample.error is not None and not strict:
                failed.append(str(sample.error))
            elif sample.is_known:
                known += 1
            else:
                yield sample

    done = Enrolment(0, 0)
    for part in [usable()] if strict else _timely(usable()):
        with new_lesson() as lesson:
            lesson.add_encoded(part)
            for committed in lesson.commit_in_batches(group, limits.BATCH_ROWS):
                done = done + committed
    with new_lesson() as lesson:
        return lesson.conclude(group, done + Enrolment(0, known, tuple(failed)), suspects)


def _timely(samples: Iterable[Encoded]) -> Iterator[list[Encoded]]:
    batch, started = [], time.monotonic()
    for sample in samples:
        batch.append(sample)
        if len(batch) == limits.BATCH_ROWS or time.monotonic() - started > BATCH_S:
            yield batch
            batch, started = [], time.monotonic()
    yield batch
