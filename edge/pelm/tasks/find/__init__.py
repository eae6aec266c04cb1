"""The find task: it learns things from their marks, and finds and counts them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from pelm.arrays import Array
from pelm.backbone.description import MAPS_STEP, Description
from pelm.backbone.embedder import Model, run
from pelm.batches import Progress
from pelm.errors import InputError
from pelm.head.cells import Cells
from pelm.head.recipe import CellGrid, HeadOptions, Recipe
from pelm.inputs.samples import Sample
from pelm.quality.tune import Scores
from pelm.results import Mark, Prediction, Summary, Suspect, Thing
from pelm.settings import Settings
from pelm.store import Reading, State, Store
from pelm.store.rows import HASH_BYTES, PICTURES, Entry, SampleRow, parent_of
from pelm.tasks.find.detector import STEEPNESS, Detector
from pelm.tasks.find.fit import MOST_HELD_OUT, HeldOut, Marked
from pelm.tasks.find.marks import mark_entries, picture_payload, to_mark
from pelm.tasks.find.scorecard import FindingsTally, holds, match
from pelm.tasks.grid import grid_options, kept_payload, logged, on_grid, payload_of, sigmoid, unit
from pelm.tasks.kept import Kept, from_kept
from pelm.tasks.task import Encoded, Task, Workspace
from pelm.threads import blas_threads

HIDDEN = 512
_GROUPS = 4
SIDES = 448, 320, 640, 896, 1152, 224
"""The sides at which pictures may be seen, in the order of preference. There are few, so that stores agree."""
# The smallest class's usual mark should span from so many pixels to so many.
_MARK_PIXELS = 32, 176
# `review` proposes peaks of this height. A class's own threshold will not do, since unmarked things push it up.
_PROPOSED_LEVEL = 0.65


@dataclass(frozen=True)
class StrictDetector:
    detector: Detector
    strictness: float


class Find(Task[StrictDetector]):
    METHOD = 1

    @classmethod
    def recipe(cls, options: HeadOptions, dim: int, backbone: Description | None) -> Recipe:
        assert backbone is not None
        coarse = sum(part.width for part in backbone.parts if part.stride > MAPS_STEP)
        recipe = grid_options(options, "find", HIDDEN).recipe(dim)
        # A unit that sees only a share of a row gets less from it, which its gain makes up for.
        layer = replace(recipe.layers[0], fan_scale=math.sqrt(_GROUPS), shift=max(recipe.layers[0].shift - 1, 0))
        return replace(recipe, layers=(layer,), grid=CellGrid(0, coarse, groups=_GROUPS))

    @classmethod
    def scale_for(cls, samples: Iterable[Sample]) -> int:
        shares = defaultdict(list)
        for sample in samples:
            _, _, w, h = sample.crop or (0, 0, 1, 1)
            for mark in sample.marks or ():
                shares[mark.label].append(math.sqrt(mark.w * mark.h / (w * h)))
        if not shares:
            raise InputError("The first marks fix the scale of a find store; begin with a picture that has some.")
        smallest, (least, most) = min(map(median, shares.values())), _MARK_PIXELS
        return min(SIDES, key=lambda side: max(least - side * smallest, side * smallest - most, 0))

    @classmethod
    def scorecard(cls, summary: Summary) -> FindingsTally:
        return FindingsTally(frozenset(summary.classes))

    def embed(self, model: Model, description: Description, pixels: Array) -> Array:
        recipe, shape = self.settings.recipe, (len(pixels) // MAPS_STEP, pixels.shape[1] // MAPS_STEP)
        length = recipe.input_scale / len(description.parts) ** 0.5
        fine, coarse = [], [np.empty(((shape[0] + 1) // 2, (shape[1] + 1) // 2, 0), recipe.row_dtype)]
        for values, part in zip(run(model, description, pixels), description.parts, strict=True):
            if part.stride > MAPS_STEP:
                coarse.append(logged(recipe, unit(values, length)))
            else:
                fine.append(logged(recipe, unit(on_grid(values, part.stride, shape), length)))
        cells = Cells(np.concatenate(fine, axis=2), np.concatenate(coarse, axis=2))
        return np.frombuffer(picture_payload(cells).to_bytes(), np.uint8)

    def entries(self, samples: Sequence[Encoded], warn: Callable[[str], None]) -> Iterator[Entry]:
        for sample in samples:
            payload = payload_of(self.settings.recipe, sample)
            yield Entry(PICTURES, sample.id, payload.to_bytes(), sample.name, sample.picture)
            yield from mark_entries(sample.marks or (), payload.cells, sample.id, sample.name)
            if sample.marks:
                self._check_scale(sample.marks, warn)

    def _check_scale(self, marks: Sequence[Mark], warn: Callable[[str], None]) -> None:
        assert self.settings.recipe.grid is not None
        side, largest = self.settings.recipe.grid.side, max(math.sqrt(mark.w * mark.h) for mark in marks)
        if side * largest < _MARK_PIXELS[0] / 2 and side < max(SIDES):
            warn("Some marks are too small for the scale that the first ones fixed; `pelm rebuild` chooses it again.")

    def rescaled(self, old: Reading) -> Settings:
        marks = [
            to_mark(old.classes[sample.counted_in].label, kept_payload(old, sample))
            for sample in old.kept_samples()
            if parent_of(sample.hash)
        ]
        assert old.recipe.grid is not None
        side = self.scale_for([Sample("", b"", marks=tuple(marks))]) if marks else old.recipe.grid.side
        return self.settings.with_side(side)

    def reembedded(self, old: Reading, sample: SampleRow, picture: Encoded) -> Iterator[tuple[SampleRow, bytes]]:
        payload = replace(payload_of(self.settings.recipe, picture), note=kept_payload(old, sample).note)
        yield sample, payload.to_bytes()
        for child in old.children(sample.hash):
            (entry,) = mark_entries([to_mark("", kept_payload(old, child))], payload.cells, sample.hash, "")
            yield child, entry.x

    def warnings(self, store: Store, workspace: Workspace) -> list[str]:
        with store.read() as reading:
            samples = list(reading.kept_samples())
        newest = [sample for sample in samples if sample.enrolment == samples[-1].enrolment]
        earlier = [sample for sample in samples if sample.enrolment != samples[-1].enrolment]
        new_classes = {sample.counted_in for sample in newest} - {sample.counted_in for sample in earlier}
        unseen = {sample.hash[:HASH_BYTES] for sample in earlier} - {sample.hash[:HASH_BYTES] for sample in newest}
        if not new_classes or not unseen:
            return []
        labels = ", ".join(sorted(repr(reading.classes[number].label) for number in new_classes))
        return [f"Any {labels} in the earlier pictures counts as background until it is marked; run `pelm review`."]

    def solve(self, store: Store, workspace: Workspace) -> tuple[State, dict[str, Array]]:
        def fit(kept: Kept) -> tuple[State, dict[str, Array]]:
            marked = Marked(kept)
            detector = marked.solve()
            arrays = {name: getattr(detector, name) for name in ("beta", "sizing", "sizes", "thresholds")}
            return kept.state, {"numbers": np.array([entry.number for entry in marked.classes]), **arrays}

        return from_kept(store, workspace, fit)

    def predictor(self, state: State, solution: Mapping[str, Array]) -> StrictDetector:
        labels = [state.classes[number].label for number in solution["numbers"].tolist()]
        arrays = {name: values for name, values in solution.items() if name != "numbers"}
        return StrictDetector(Detector(state.settings.recipe, labels, **arrays), state.settings.strictness)

    def answer(
        self, predictor: StrictDetector, things: Sequence[Sequence[Encoded]], top: int, heat: bool
    ) -> list[Prediction]:
        detector, strictness = predictor.detector, predictor.strictness
        with blas_threads(1):
            return [
                detector.answer(one.name, payload_of(detector.recipe, one).cells, strictness, heat) for (one,) in things
            ]

    def review_all(self, store: Store, workspace: Workspace) -> list[Suspect]:
        def unmarked(kept: Kept) -> list[Suspect]:
            found = [(proposals, one.picture) for one in Marked(kept).held_out(None) if (proposals := _unmarked(one))]
            found.sort(key=lambda pair: -pair[0][0].score)
            return [
                kept.suspect(picture, tuple(Mark(one.label, one.x, one.y, one.w, one.h) for one in proposals))
                for proposals, picture in found
            ]

        return from_kept(store, workspace, unmarked)

    def held_out_scores(self, store: Store, workspace: Workspace, progress: Progress | None) -> Scores:
        return from_kept(store, workspace, _held_out_scores)


def _unmarked(picture: HeldOut) -> list[Thing]:
    """List the clear peaks that lie in no mark of their class, and in the middle of no other mark."""

    def is_marked(peak: Thing, mark: Mark) -> bool:
        return holds(mark if mark.label == peak.label else replace(mark, w=mark.w / 2, h=mark.h / 2), peak)

    clear = (peak for peak in picture.peaks if peak.score >= _PROPOSED_LEVEL)
    return [peak for peak in clear if not any(is_marked(peak, mark) for mark in picture.marks)]


def _held_out_scores(kept: Kept) -> Scores:
    """Score held-out marks as known samples, and the peaks that match no mark as strangers."""
    marked = Marked(kept)
    pictures = list(marked.held_out(MOST_HELD_OUT))
    thresholds = {entry.label: level for entry, level in zip(marked.classes, marked.thresholds(pictures), strict=True)}
    scores = Scores(warnings=["Here a known sample is a mark, and a stranger is a faint peak where nothing is marked."])
    for picture in pictures:
        matches = match(picture.peaks, picture.findable)
        for peak, matched in zip(picture.peaks, matches, strict=True):
            score = float(sigmoid(STEEPNESS * (peak.score - thresholds[peak.label])))
            (scores.strangers if matched is None else scores.known).append(score)
        scores.known.extend([0.0] * (len(picture.findable) - len(set(matches) - {None})))
    return replace(scores, right=scores.known)
