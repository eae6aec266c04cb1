"""A grid store's kept samples, and the folds in which they are held out to find limits and thresholds."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from pelm.arrays import Array
from pelm.errors import PelmError
from pelm.head import blas, packed
from pelm.head.cells import Payload, add_payloads
from pelm.head.hidden import column_scale
from pelm.head.recipe import Recipe
from pelm.head.sums import Sums
from pelm.results import Mark, Suspect
from pelm.store import Store
from pelm.store.rows import SampleRow
from pelm.tasks.task import Workspace, check_taught
from pelm.threads import blas_threads

FOLDS = 5
T = TypeVar("T")


class _RemovedMeanwhileError(Exception):
    pass


class Kept:
    """The sums and the samples at one moment. Each payload is read in a transaction of its own, so teaching goes on."""

    def __init__(self, store: Store, workspace: Workspace) -> None:
        self._store = store
        with store.read() as reading:
            self.state, self.recipe, parts = check_taught(reading.state), reading.recipe, reading.parts()
            # In an order that is the same in every store, and that scatters a picture's marks.
            self.samples = sorted(reading.kept_samples(), key=lambda sample: sample.hash[::-1])
        with workspace.room(self.recipe.width):
            self.sums = parts.add_up()

    def _x(self, sample: SampleRow) -> bytes:
        with self._store.read() as reading:
            for now in reading.samples_numbered([sample.seq]):
                if now.id == sample.id and now.slot:
                    return reading.payload(now)
        raise _RemovedMeanwhileError

    def payload(self, sample: SampleRow) -> Payload:
        return Payload.from_bytes(self.recipe, self._x(sample))

    def without(self, samples: Iterable[SampleRow]) -> Sums:
        """Return a copy of the sums that lacks these samples."""
        rest = self.sums.leading(self.recipe.width)
        add_payloads(rest, self.recipe, ((self._x(sample), sample.counted_in) for sample in samples), -1)
        return rest

    def bursts(self, pictures: Iterable[SampleRow]) -> list[list[SampleRow]]:
        """Group pictures by their take or video."""
        bursts = defaultdict(list)
        for sample in pictures:
            bursts[self.payload(sample).note].append(sample)
        return list(bursts.values())

    def suspect(self, sample: SampleRow, proposals: tuple[Mark, ...] = ()) -> Suspect:
        with self._store.read() as reading:
            found = reading.samples_with_ids([sample.id])
            if not found:
                raise _RemovedMeanwhileError
            name, (enrolment,) = reading.logged(found)[0].name, reading.enrolments_numbered([sample.enrolment]).values()
        label, looks_like = self.state.classes[sample.counted_in].label, proposals[0].label if proposals else None
        return Suspect(sample.id.hex(), name, label, looks_like, enrolment.id.hex(), marks=proposals)


def from_kept(store: Store, workspace: Workspace, work: Callable[[Kept], T]) -> T:
    """Do some work on the kept samples. If one that it needs is removed meanwhile, it begins again."""
    while True:
        with suppress(_RemovedMeanwhileError), blas_threads(workspace.threads):
            return work(Kept(store, workspace))


@dataclass(frozen=True)
class Fold:
    left_out: list[SampleRow]
    asked: list[SampleRow]
    """Those of `left_out` that are worth the time to score."""


def folds_of(bursts: Sequence[Sequence[SampleRow]], most: int | None) -> list[Fold]:
    """Deal whole bursts into `FOLDS` folds, some of which may be empty. They ask about `most` pictures, or all."""
    each = most and math.ceil(most / len(bursts))
    hands = (bursts[start:most:FOLDS] for start in range(FOLDS))
    return [
        Fold([one for burst in hand for one in burst], [one for burst in hand for one in burst[:each]])
        for hand in hands
    ]


def factor(recipe: Recipe, m: Array, ridge: float) -> Array:
    """Return the packed Cholesky factor of M + λI, in stored units. λ is for real hidden rows. Overwrites M."""
    m[packed.diagonal_index(recipe.width)] += ridge / column_scale(recipe) ** 2
    if not blas.cholesky(m, recipe.width):
        raise PelmError("The sums are not those of any samples; run `pelm check` on the store.")
    return m
