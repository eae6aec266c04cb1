"""Scores from labelled data, in which a label that the target lacks marks a stranger."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from pelm.batches import counted
from pelm.errors import InputError
from pelm.inputs.samples import Sample
from pelm.inputs.sources import Data, Samples, find_data
from pelm.results import Prediction
from pelm.target import OnError, Progress, Target
from pelm.tuning.trade import Scores

_NAMED_FAILURES = 5


def answered(
    target: Target, samples: Samples, on_error: OnError, progress: Progress | None = None
) -> Iterator[tuple[Sample, Prediction]]:
    """Each sample that can be used, with the target's answer."""
    waiting: deque[Sample] = deque()

    def walk() -> Iterator[Sample]:
        for sample in samples:
            waiting.append(sample)
            yield sample

    answers = target.predict_each(replace(samples, walk=walk), on_error=on_error)
    for answer in counted(answers, samples.total, progress):
        # Answers come in order, so any sample before this one's has failed.
        while (sample := waiting.popleft()).name != answer.image:
            pass
        yield sample, answer


def score_data(target: Target, data: Data, progress: Progress | None = None) -> Scores:
    """Of an export with several parts, the test part is used."""
    samples = find_data(data, part="test")
    taught = target.classes()
    scores = Scores(warnings=list(samples.warnings))
    failures: list[Exception] = []
    for sample, answer in answered(target, samples, lambda _, error: failures.append(error), progress):
        scores.add(sample.label or "", answer, is_known=sample.label in taught)
    if not scores.known and not scores.strangers:
        raise InputError("No sample could be scored. ", *(failures[0].args if failures else ()))
    scores.warnings += [f"Skipped: {error}" for error in failures[:_NAMED_FAILURES]]
    if len(failures) > _NAMED_FAILURES:
        scores.warnings.append(f"{len(failures):,} samples were skipped in all.")
    if not scores.known:
        scores.warnings.append("No label of the data has been taught, so it cannot show how many known things pass.")
    if not scores.strangers:
        scores.warnings.append("Every label of the data has been taught, so it cannot show how many strangers pass.")
    return scores
