"""Fits the find task's solution: β from the sums, sizes from the marks, and thresholds from held-out pictures."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pelm.arrays import Array
from pelm.head import blas
from pelm.head.sums import Sums
from pelm.results import Mark, Thing
from pelm.store.rows import SampleRow, parent_of
from pelm.tasks.find.detector import LEAST_LEVEL, Detector
from pelm.tasks.find.marks import TARGET_UNIT, energy, size_in_cells, to_mark
from pelm.tasks.find.scorecard import match
from pelm.tasks.kept import Kept, factor, folds_of
from pelm.threads import blas_threads

MOST_HELD_OUT = 40
# λ is fixed, like a prior, so that it counts for less as pictures are added.
_RIDGE = 0.4
_SIZING_RIDGE = 0.3
_MOST_SIZED = 600
_LEVELS = np.arange(LEAST_LEVEL, 1.0, 0.01)
# F1 is smoothed over the levels, so that the threshold lies in the middle of a plateau and not on a chance peak.
_SMOOTHING = np.exp(-np.square((_LEVELS[:, None] - _LEVELS) / 0.06) / 2)
# With nothing to hold out, this is the threshold. Otherwise it pulls like a few marks.
USUAL_LEVEL = 0.5
_USUAL_MARKS = 3
# A class's own F1 counts as much as the mean of all classes when it has this many held-out marks.
_OWN_MARKS = 40


@dataclass(frozen=True)
class HeldOut:
    """What was found in a picture by a solution that had not seen it. Each thing has its peak's height as its score."""

    picture: SampleRow
    marks: list[Mark]
    findable: list[Mark]
    """Those of its marks whose classes that solution knew."""
    peaks: list[Thing]


@dataclass(frozen=True)
class _KeptMark:
    sample: SampleRow
    mark: Mark
    energy: float


class Marked:
    """A find store's pictures and marks, ready to be solved."""

    def __init__(self, kept: Kept) -> None:
        self._kept = kept
        self.classes = [entry for entry in kept.state.live if entry.kind == "thing"]
        self._indices = {entry.label: index for index, entry in enumerate(self.classes)}
        self._pictures = [sample for sample in kept.samples if not parent_of(sample.hash)]
        self._marks: dict[bytes, list[_KeptMark]] = defaultdict(list)
        """By the hash of their picture."""
        classes, log_sizes, centres = [], [], list[Array]()
        for sample in kept.samples:
            if (label := kept.state.classes[sample.counted_in].label) in self._indices:
                payload = kept.payload(sample)
                self._marks[parent_of(sample.hash)].append(_KeptMark(sample, to_mark(label, payload), energy(payload)))
                classes.append(self._indices[label])
                log_sizes.append(np.log(size_in_cells(payload)[::-1]))
                if len(centres) < _MOST_SIZED:
                    centres.append(payload.cells.joined()[payload.targets.argmax()].copy())
        self._sizing, self._sizes = self._fit_sizes(np.array(centres), np.array(log_sizes), np.array(classes))

    def _fit_sizes(self, centres: Array, log_sizes: Array, classes: Array) -> tuple[Array, Array]:
        """Regress each mark's size, less its class's mean, on the cell at its centre. Only the first have `centres`."""
        means = np.array([log_sizes[classes == index].mean(axis=0) for index in range(len(self.classes))])
        scale = self._kept.recipe.input_scale
        x, residuals = centres / scale, (log_sizes - means[classes])[: len(centres)]
        with blas_threads(1):
            sizing = np.linalg.solve(x @ x.T + _SIZING_RIDGE * np.eye(len(x)), residuals).T @ x / scale
        return sizing.astype(np.float32), means

    def _detector(self, sums: Sums, left_out: Sequence[SampleRow] = ()) -> Detector:
        """Solve sums that lack some pictures with their marks. Overwrites their M. Every threshold is the usual one."""
        recipe, energies = self._kept.recipe, np.zeros(len(self.classes))
        gone = {picture.hash for picture in left_out}
        for kept in (kept for picture, marks in self._marks.items() if picture not in gone for kept in marks):
            energies[self._indices[kept.mark.label]] += kept.energy
        p = np.array([sums.classes.p.get(entry.number, np.zeros(recipe.width)) for entry in self.classes]) / TARGET_UNIT
        beta = blas.cholesky_solve(factor(recipe, sums.m, _RIDGE), p)
        # Ridge shrinks a rare class most. Each is scaled back up, until it fits its own targets with a slope of 1.
        beta *= (energies / np.maximum(np.einsum("ij,ij->i", p, beta), 1e-12))[:, None]
        thresholds = np.full(len(p), USUAL_LEVEL)
        return Detector(recipe, list(self._indices), beta.astype(np.float32), self._sizing, self._sizes, thresholds)

    def held_out(self, most: int | None) -> Iterator[HeldOut]:
        """Look for things in up to `most` pictures, or in all, each as if its burst had not been taught."""
        kept = self._kept
        for fold in (fold for fold in folds_of(kept.bursts(self._pictures), most) if fold.asked):
            marks = [one.sample for picture in fold.left_out for one in self._marks[picture.hash]]
            rest = kept.without([*fold.left_out, *marks])
            detector = self._detector(rest, fold.left_out)
            for picture in fold.asked:
                peaks = detector.peaks(*detector.maps(kept.payload(picture).cells), LEAST_LEVEL)
                # A class that is wholly left out cannot be found, which says nothing about a threshold.
                findable = [one.mark for one in self._marks[picture.hash] if one.sample.counted_in in rest.classes.n]
                yield HeldOut(picture, [one.mark for one in self._marks[picture.hash]], findable, peaks)

    def thresholds(self, held_out: Iterable[HeldOut]) -> Array:
        """Choose the level at which each class has the best F1. A class with few marks follows the others."""
        indices = self._indices
        found, right = np.zeros((2, len(indices), len(_LEVELS)))
        marked = np.zeros((len(indices), 1))
        for picture in held_out:
            for mark in picture.findable:
                marked[indices[mark.label]] += 1
            for peak, matched in zip(picture.peaks, match(picture.peaks, picture.findable), strict=True):
                reached = peak.score >= _LEVELS
                found[indices[peak.label]] += reached
                right[indices[peak.label]] += reached & (matched is not None)
        f1 = 2 * right / np.maximum(found + marked, 1)
        usual = -np.square(_LEVELS - USUAL_LEVEL) * _USUAL_MARKS / (_USUAL_MARKS + marked.sum())
        shared = f1.sum(axis=0) / max(np.count_nonzero(marked), 1) + usual
        merit = (shared + f1 * marked / _OWN_MARKS) @ _SMOOTHING / _SMOOTHING.sum(axis=0)
        return np.asarray(_LEVELS[merit.argmax(axis=1)])

    def solve(self) -> Detector:
        """Return the detector for all that was taught. Overwrites the sums."""
        thresholds = self.thresholds(self.held_out(MOST_HELD_OUT))
        return replace(self._detector(self._kept.sums), thresholds=thresholds)
