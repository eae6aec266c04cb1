"""Scores an inspect store on labelled pictures. A label that was not taught marks a defect."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from pelm.arrays import Array
from pelm.errors import InputError
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import Sample, load
from pelm.quality.evaluate import WORST_KEPT, Mistake, auroc
from pelm.quality.tune import Scores
from pelm.results import HeatMap, Prediction

# Masks and heat maps are compared at this size.
_MASK = Framing(256, 256, "whole", step=0)


@dataclass(frozen=True)
class Inspection:
    """Each share is from 0 to 1, or None if the data has no samples for it."""

    auroc: float | None
    known_accepted: float | None
    """The share of good parts that pass. The rest are false alarms."""
    unknown_rejected: float | None
    """The share of defective parts that are caught."""
    per_class: dict[str, float]
    """For each label, the share that is judged rightly."""
    samples: int
    known: int
    unknown: int
    masks: int
    """How many defective pictures have a mask. The next two figures rest on them."""
    spot_on_mask: float | None
    """The share whose strongest spot touches the mask. A part that passes has no spot, and counts against it."""
    pixel_auroc: float | None
    """The chance that a pixel in a mask is hotter than a sound one."""
    failed: tuple[str, ...]
    warnings: tuple[str, ...]
    tally: "InspectionTally" = field(repr=False, compare=False)

    def scores(self) -> Scores:
        """Return the scores for `tune`."""
        return replace(self.tally.scores, warnings=[*self.warnings, *(f"Skipped: {one}" for one in self.failed)])


@dataclass
class InspectionTally:
    products: frozenset[str]
    backgrounds: frozenset[str]
    totals: Counter[str] = field(default_factory=Counter)
    passed: Counter[str] = field(default_factory=Counter)
    scores: Scores = field(default_factory=Scores)
    examples: dict[str, list[Mistake]] = field(default_factory=lambda: {"missed": [], "false": [], "caught": []})
    """Heaps of the clearest missed defects, false alarms and caught defects."""
    masks: int = 0
    touched: int = 0
    pixels: Array = field(default_factory=lambda: np.zeros((2, 256), np.int64))
    """How many sound and defective pixels have each heat."""
    unjudged: int = 0
    heat: bool = True

    def add(self, sample: Sample, answer: Prediction) -> None:
        label, passes = sample.label or "", answer.label is not None
        if label in self.backgrounds:
            return
        is_good = label in self.products
        self.totals[label] += 1
        self.passed[label] += passes
        self.unjudged += answer.state == "unknown"
        self.scores.add(label, answer, is_known=is_good)
        if not (is_good and passes):
            heap = self.examples["false" if is_good else "missed" if passes else "caught"]
            keep = heapq.heappush if len(heap) < WORST_KEPT else heapq.heappushpop
            keep(heap, Mistake(answer.score if passes else -answer.score, sample, answer))
        if answer.heat is not None and is_good:
            self.pixels[0] += np.bincount(_heat_pixels(answer.heat).ravel(), minlength=256)
        elif answer.heat is not None and sample.mask is not None:
            self._add_mask(sample, answer, answer.heat)

    def _add_mask(self, sample: Sample, answer: Prediction, heat: HeatMap) -> None:
        seen, values = mask_of(sample, _MASK), _heat_pixels(heat)
        self.pixels += [np.bincount(values[where], minlength=256) for where in (~seen, seen)]
        self.masks += 1
        if answer.spots:
            # A spot is in fractions of the whole picture, whereas a heat map covers only the crop.
            spot, (rows, columns) = answer.spots[0], mask_of(replace(sample, crop=None), _MASK).nonzero()
            across, down = (columns + 0.5) / _MASK.width - spot.x, (rows + 0.5) / _MASK.height - spot.y
            self.touched += bool(((abs(across) <= spot.w / 2) & (abs(down) <= spot.h / 2)).any())

    def result(self, failed: Sequence[str], warnings: tuple[str, ...]) -> Inspection:
        if not self.totals:
            raise InputError(f"No sample could be evaluated. {' '.join(failed[:1])}")
        known, unknown = len(self.scores.known), len(self.scores.strangers)
        accepted = sum(self.passed[label] for label in self.products)
        if not known:
            warnings += ("The store has none of these labels, so every picture counts as defective.",)
        if self.unjudged:
            warnings += (f"Too few good parts are taught to set a limit, so {self.unjudged:,} pictures were unknown.",)
        return Inspection(
            auroc=auroc(self.scores.known, self.scores.strangers) if known and unknown else None,
            known_accepted=accepted / known if known else None,
            unknown_rejected=1 - (self.passed.total() - accepted) / unknown if unknown else None,
            per_class={
                label: (self.passed[label] if label in self.products else total - self.passed[label]) / total
                for label, total in sorted(self.totals.items())
            },
            samples=known + unknown,
            known=known,
            unknown=unknown,
            masks=self.masks,
            spot_on_mask=self.touched / self.masks if self.masks else None,
            pixel_auroc=self._pixel_auroc(),
            failed=tuple(failed),
            warnings=warnings,
            tally=self,
        )

    def _pixel_auroc(self) -> float | None:
        sound, defective = self.pixels.astype(np.float64)
        pairs = sound.sum() * defective.sum()
        return float(defective @ (sound.cumsum() - sound / 2) / pairs) if pairs else None


def mask_of(sample: Sample, framing: Framing) -> Array:
    """Read a sample's mask as (height, width) bool. Any value above half of its brightest marks the defect."""
    assert sample.mask is not None
    values = load(Sample(f"{sample.name}'s mask", sample.mask, crop=sample.crop)).pixels(framing).max(axis=2)
    return np.asarray(values > values.max() // 2)


def _heat_pixels(heat: HeatMap) -> Array:
    grid = Image.frombytes("L", (heat.columns, heat.rows), heat.values)
    return np.asarray(grid.resize((_MASK.width, _MASK.height), Image.Resampling.BILINEAR))
