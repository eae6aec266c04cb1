"""A stream of embeddings → a stream of answers."""

from collections.abc import Iterable, Iterator

import numpy as np

from pelm.answering.solving import Answering
from pelm.batches import batched
from pelm.encoding import Encoded, sound
from pelm.errors import Argument, InputError, StoreError
from pelm.results import Prediction
from pelm.settings import Settings
from pelm.store import Store
from pelm.target import OnError
from pelm.threads import blas_threads

# BLAS's threads gain nothing on a few rows, and when idle they spin on the cores that a backbone needs.
_ROWS_FOR_ONE_THREAD = 64


def check_arguments(top: int, views: int, total: int | None) -> None:
    for name, value in (("top", top), ("views", views)):
        if value < 1:
            raise InputError(Argument(name), f" must be 1 or more, not {value}.")
    if total is not None and total % views:
        raise _left_over(views)


def _left_over(views: int) -> InputError:
    return InputError("With ", Argument("views", views), f", the number of images must be a multiple of {views}.")


def things(samples: Iterable[Encoded], views: int, on_error: OnError | None) -> Iterator[list[Encoded]]:
    """The sound views of each thing. One that has none gets no answer."""
    for group in batched(samples, views):
        if len(group) < views:
            raise _left_over(views)
        if usable := list(sound(group, on_error)):
            yield usable


def answer(
    store: Store, answering: Answering, settings: Settings, batch: list[list[Encoded]], top: int, threads: int | None
) -> list[Prediction]:
    """For some things' views, which were embedded under these settings."""
    state = store.state()
    classifier = answering.classifier(state)
    if classifier.recipe != settings.recipe or state.settings.fingerprint != settings.fingerprint:
        raise StoreError("The store was replaced by another while the pictures were being read; try again.")

    def predict(samples: list[Encoded], views: int) -> list[Prediction]:
        vectors = np.array([sample.vector for sample in samples])
        return classifier.predict(vectors, [sample.name for sample in samples], top=top, views=views)

    with blas_threads(1 if len(batch) <= _ROWS_FOR_ONE_THREAD else threads, load_scipy=False):
        if all(len(views) == len(batch[0]) for views in batch):
            return predict([sample for views in batch for sample in views], len(batch[0]))
        return [predict(views, len(views))[0] for views in batch]
