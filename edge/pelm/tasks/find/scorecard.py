"""Scores a find store against marked pictures."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from pelm.errors import Argument, InputError
from pelm.inputs.samples import Sample, load
from pelm.quality.evaluate import WORST_KEPT, Mistake
from pelm.quality.tune import Scores
from pelm.results import Mark, Prediction, Thing

SLACK_PIXELS = 4
"""A thing is right if its centre lies within so many pixels of a box of its class."""
# The slack where a picture's size is not known.
_USUAL_SLACK = 0.005, 0.005


def match(
    things: Sequence[Thing], marks: Sequence[Mark], slack: tuple[float, float] = _USUAL_SLACK
) -> list[int | None]:
    """Give each thing in turn the nearest free mark of its class that holds its centre. Returns their indices."""
    free, matches = dict(enumerate(marks)), []
    for thing in things:
        distances = {
            index: abs(mark.x - thing.x) + abs(mark.y - thing.y)
            for index, mark in free.items()
            if mark.label == thing.label and holds(mark, thing, slack)
        }
        matches.append(nearest := min(distances, key=distances.__getitem__, default=None))
        if nearest is not None:
            del free[nearest]
    return matches


def holds(mark: Mark, thing: Thing, slack: tuple[float, float] = _USUAL_SLACK) -> bool:
    return abs(mark.x - thing.x) <= mark.w / 2 + slack[0] and abs(mark.y - thing.y) <= mark.h / 2 + slack[1]


@dataclass(frozen=True)
class ClassFindings:
    f1: float
    precision: float | None
    """None if none was found."""
    recall: float | None
    """None if none is marked."""
    count_error: float
    """The mean over the pictures of how many too many or too few were found."""
    marks: int
    found: int


@dataclass(frozen=True)
class Findings:
    """`f1`, `precision` and `recall` are means over the classes that the data marks, or None if it marks none."""

    f1: float | None
    precision: float | None
    recall: float | None
    count_error: float
    """The mean over the pictures and the classes of how many too many or too few were found."""
    per_class: dict[str, ClassFindings]
    samples: int
    marks: int
    failed: tuple[str, ...]
    warnings: tuple[str, ...]
    tally: "FindingsTally" = field(repr=False, compare=False)

    def scores(self) -> Scores:
        raise InputError("A find store is tuned on its own pictures; leave out ", Argument("data"), ".")


@dataclass(frozen=True, order=True)
class Misses(Mistake):
    """A picture with mistakes. Its `score` is their number."""

    matches: list[int | None] = field(compare=False)


@dataclass
class FindingsTally:
    classes: frozenset[str]
    pictures: int = 0
    marked: Counter[str] = field(default_factory=Counter)
    found: Counter[str] = field(default_factory=Counter)
    right: Counter[str] = field(default_factory=Counter)
    miscounted: Counter[str] = field(default_factory=Counter)
    worst: list[Misses] = field(default_factory=list)
    """A heap of the pictures with the most mistakes."""
    heat: bool = False

    def add(self, sample: Sample, answer: Prediction) -> None:
        marks, things, (width, height) = marks_seen(sample), answer.things or (), load(sample).size()
        matches = match(things, marks, (SLACK_PIXELS / width, SLACK_PIXELS / height))
        marked, found = Counter(mark.label for mark in marks), Counter(thing.label for thing in things)
        right = Counter(marks[index].label for index in matches if index is not None)
        self.pictures += 1
        self.marked += marked
        self.found += found
        self.right += right
        self.miscounted += (marked - found) + (found - marked)
        if mistakes := len(marks) + len(things) - 2 * right.total():
            keep = heapq.heappush if len(self.worst) < WORST_KEPT else heapq.heappushpop
            keep(self.worst, Misses(mistakes, replace(sample, marks=marks), answer, matches))

    def result(self, failed: Sequence[str], warnings: tuple[str, ...]) -> Findings:
        if not self.pictures:
            raise InputError(f"No sample could be evaluated. {' '.join(failed[:1])}")
        if untaught := sorted(self.marked.keys() - self.classes):
            warnings += (f"The store was not taught {', '.join(map(repr, untaught))}, so those marks count as missed.",)
        per_class = {label: self._of_class(label) for label in sorted(self.marked | self.found)}
        scored = [one for one in per_class.values() if one.marks]
        return Findings(
            f1=fmean(one.f1 for one in scored) if scored else None,
            precision=fmean(one.precision or 0 for one in scored) if scored else None,
            recall=fmean(one.recall or 0 for one in scored) if scored else None,
            count_error=fmean(one.count_error for one in per_class.values()) if per_class else 0.0,
            per_class=per_class,
            samples=self.pictures,
            marks=self.marked.total(),
            failed=tuple(failed),
            warnings=warnings,
            tally=self,
        )

    def _of_class(self, label: str) -> ClassFindings:
        marked, found, right = self.marked[label], self.found[label], self.right[label]
        precision, recall = right / found if found else None, right / marked if marked else None
        error = self.miscounted[label] / self.pictures
        return ClassFindings(2 * right / (marked + found), precision, recall, error, marked, found)


def marks_seen(sample: Sample) -> tuple[Mark, ...]:
    """Return the marks whose centres lie in the sample's crop."""
    x, y, w, h = sample.crop or (0, 0, 1, 1)
    return tuple(mark for mark in sample.marks or () if x <= mark.x <= x + w and y <= mark.y <= y + h)
