"""A model of the empty scene, which tells where things are in a frame. It does no I/O.

Each cell of a small copy of the frame has a mean colour and a variance, so the model learns how much the sensor's
noise, a shaking camera and a moving belt vary. Brightness and hue have separate variances, since a belt's pattern
usually varies only in brightness. The light and the camera's shake are fitted anew for each frame.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from pelm.arrays import Array
from pelm.watching.scene_change import BLACK_LEVEL, LIGHT_FACTOR, RELIT_FACTOR, among_neighbours
from pelm.watching.tracks import Bounds

_CELLS = 128 * 96
_LEAST_CELL_PIXELS = 2
_TO_BRIGHTNESS_AND_HUE = np.array([[1, 1, 1], [1.5, -1.5, 0], [-0.75, -0.75, 1.5]], np.float32) / 3
_MEMORY_S = 2.0
"""The model follows a slow change, such as a drift of the light, over about this time."""
_QUIET_LEARNING_S = 0.9
_LEAST_DEVIATION = 2.0
"""In levels of 255."""
_SHAKE_SHARE = 0.3
"""A cell's deviation is at least this share of its neighbours' range, since the camera may shake."""
_LIGHT_SHARE = 0.02
"""And its brightness deviates by at least this share, since the light is never fitted exactly."""
_FAINT, _CLEAR = 4.0**2, 6.0**2
"""Squared deviations. A thing covers all its faint cells, but is first noticed only by its clear ones."""
_LEAST_CELLS = 5
_FRAGMENT_SHARE, _FRAGMENT_CELLS = 0.2, 4
"""A patch that is this much smaller than another, and this near to it, is a part of the same thing."""
_MOST_SHAKE = 3
_SHAKES = np.array(sorted(itertools.product(range(-_MOST_SHAKE, _MOST_SHAKE + 1), repeat=2), key=np.linalg.norm))
"""(down, right) in cells, the smallest first."""
_LANDMARKS, _EDGE_LEVELS, _SHAKE_LEVELS = 200, 15.0, 0.5
_LIGHT_STEP = 5
_LIGHT_INLIER = 0.15
_SPOT_LEVELS, _MOST_SPOTS = 25.0, 3
_BLOCK = 14
_PATTERN_RATE = 0.2
"""A pattern is forgotten slowly, since a belt may stop for a while."""
_PEAK_DEVIATIONS = 2.7
"""The largest of a block's cells lies about this many deviations out, if they are only noise."""


@dataclass(frozen=True)
class Patch:
    """Connected cells that differ from the empty scene."""

    bounds: Bounds
    area: float
    """Its share of the frame."""


def shrink(frame: Array) -> Array:
    """Return (3, rows, columns) float32 cells for a (height, width, 3) uint8 frame."""
    height, width = frame.shape[:2]
    factor = max(math.ceil((height * width / _CELLS) ** 0.5), _LEAST_CELL_PIXELS)
    # Nine pixels or more are enough to average a cell's noise away.
    step = max(factor // 3, 1)
    small = np.asarray(Image.fromarray(frame[::step, ::step]).reduce(factor // step))
    return small.transpose(2, 0, 1).astype(np.float32, order="C") + BLACK_LEVEL


class Backdrop:
    """Starts from the cells of some recent frames. `typical` shows the empty scene; by default their median does."""

    def __init__(self, recent: Sequence[Array], typical: Array | None = None) -> None:
        stack = np.stack(recent)
        self._mean: Array = np.median(stack, axis=0) if typical is None else typical.copy()
        rows, columns = self._mean.shape[1:]
        down, across = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
        self._plane = np.stack([np.ones_like(down), down, across]).astype(np.float32)
        self._light = np.ones_like(self._mean)
        self._cells = self._expected = self._mean
        self._precision = np.ones_like(self._mean)
        residuals = np.stack([_split(cells - self._mean * self._fit_light(cells)) for cells in stack])
        # Things that pass must not count as variance. The median over time leaves them out, but also a belt's slats.
        self._variance: Array = 2 * np.median(residuals**2, axis=0)
        self._pattern: Array = np.median([_pattern_variance(residual) for residual in residuals], axis=0)
        self._mask = np.zeros((rows, columns), bool)
        self._shake = _SHAKES[0]
        self._survey()
        self._age_s = self._surveyed_at_s = 0.0
        self._unlearned_s = 0.0

    def picture(self) -> Array:
        """Return the empty scene in the present light, as (rows, columns, 3) uint8."""
        return np.asarray((self._mean * self._light - BLACK_LEVEL).clip(0, 255).transpose(1, 2, 0), np.uint8, order="C")

    def find(self, cells: Array, elapsed_s: float, is_quiet: bool = False) -> list[Patch]:
        """Return what differs in the next frame, and learn from the rest of it.

        In a scene that `is_quiet`, most frames get only a quick check, in the light that was fitted last.
        """
        self._unlearned_s += elapsed_s
        if is_quiet and self._unlearned_s < _QUIET_LEARNING_S and not self._mask.any():
            distance = (_split(cells - self._expected) ** 2 * self._precision).sum(axis=0)
            if np.count_nonzero(distance > _CLEAR) < _LEAST_CELLS:
                return []
        elapsed_s, self._unlearned_s = self._unlearned_s, 0.0
        self._cells = cells = self._steadied(cells)
        self._light = self._fit_light(cells)
        self._expected = self._mean * self._light
        self._precision = 1 / (np.maximum(self._variance, self._pattern) + self._least_variance)
        residual = cells - self._expected
        squares = _split(residual) ** 2
        distance = (squares * self._precision).sum(axis=0)
        is_evidence = distance > np.where(self._mask, _FAINT, _CLEAR)
        patches: list[Patch] = []
        self._mask = np.zeros_like(self._mask)
        if np.count_nonzero(is_evidence) >= _LEAST_CELLS:
            patches, self._mask = _connect(distance > _FAINT, is_evidence)

        self._age_s += elapsed_s
        # A young model rests on few frames, so it learns faster.
        rate = min(elapsed_s / min(self._age_s + 0.5, _MEMORY_S), 0.3)
        rates = np.full_like(distance, rate)[None]
        for patch in patches:
            # Its whole box, since parts of a thing may look almost like the scene behind it.
            rates[self._part(patch.bounds)] = 0
        self._mean += rates * residual / self._light
        self._variance += rates * (squares - self._variance)
        if self._age_s - self._surveyed_at_s >= _MEMORY_S:
            self._survey()
            self._surveyed_at_s = self._age_s
            self._pattern += _PATTERN_RATE * (_pattern_variance(_split(residual)) - self._pattern)
        return patches

    def in_frame(self, bounds: Bounds) -> Bounds:
        """Return where a patch lies in the last frame, which the camera's shake may have shifted."""
        down, right = (self._shake / self._mask.shape).tolist()
        return Bounds(bounds.left + right, bounds.top + down, bounds.right + right, bounds.bottom + down)

    def allow_for_pattern(self) -> None:
        """Learn at once how much a pattern varies that has begun to move, as when a belt starts."""
        self._pattern = np.maximum(self._pattern, _pattern_variance(_split(self._cells - self._expected)))

    def absorb_if_gone(self, bounds: Bounds, margin: float) -> bool:
        """Learn a patch as empty, and return True, if it is the place of a thing that the model held and that left.

        The outline of such a patch is sharper in the model than in the frame, by more than the factor `margin`.
        """
        part = self._part(bounds)
        now, before, outline = self._cells[part], self._expected[part], _spread(self._mask[None][part].view(np.uint8))
        sharpness = [_spread(cells).max(axis=0)[outline[0] > 0] for cells in (now, before)]
        if not outline.any() or margin * np.median(sharpness[0]) >= np.median(sharpness[1]):
            return False
        self._mean[part] = (self._cells / self._light)[part]
        self._survey()
        return True

    def spots(self) -> list[Bounds]:
        """Return the small places that stand out from a plain scene, which may be things. A cluttered one has none."""
        stands_out = np.abs(self._mean - _surroundings(self._mean)).max(axis=0) > _SPOT_LEVELS
        places = [patch.bounds for patch in _connect(stands_out, stands_out)[0]]
        spots = [bounds for bounds in places if bounds.is_inside and bounds.is_small]
        return spots if len(spots) <= _MOST_SPOTS else []

    def without(self, frame: Array, things: Sequence[Bounds]) -> Array:
        """Return the frame with the empty scene in place of these things."""
        if not things:
            return frame
        hides = np.zeros(self._mask.shape, bool)
        for bounds in things:
            hides[self._part(bounds)[1:]] = True
        empty, mask = (Image.fromarray(each).resize(frame.shape[1::-1]) for each in (self.picture(), hides))
        return np.asarray(Image.composite(empty, Image.fromarray(frame), mask))

    def paint_out(self, bounds: Bounds) -> None:
        """Replace a thing in the model by its surroundings."""
        part = self._part(bounds)
        self._mean[part] = _surroundings(self._mean)[part]
        self._survey()

    def _part(self, bounds: Bounds) -> tuple[slice, slice, slice]:
        rows, columns = self._mask.shape
        return (
            slice(None),
            slice(max(round(bounds.top * rows) - 2, 0), round(bounds.bottom * rows) + 2),
            slice(max(round(bounds.left * columns) - 2, 0), round(bounds.right * columns) + 2),
        )

    def _survey(self) -> None:
        """Find the model's edges. They need a wider allowance, and the sharpest serve to measure a shake."""
        expected = self._mean * self._light
        edges = _spread(_split(expected))
        self._least_variance = _LEAST_DEVIATION**2 + (_SHAKE_SHARE * edges) ** 2
        self._least_variance[0] += (_LIGHT_SHARE * expected.mean(axis=0)) ** 2
        inner = edges[0, _MOST_SHAKE:-_MOST_SHAKE, _MOST_SHAKE:-_MOST_SHAKE]
        sharp = np.argwhere(inner > _EDGE_LEVELS) + _MOST_SHAKE
        self._landmarks = sharp[np.linspace(0, len(sharp) - 1, min(len(sharp), _LANDMARKS), dtype=int)]

    def _steadied(self, cells: Array) -> Array:
        """Return the cells, shifted so that the scene's edges lie where the model has them."""
        if not len(self._landmarks):
            return cells
        # Green stands for the brightness.
        down, across = self._landmarks.T
        row = np.array([self._mask.shape[1], 1])
        seen = cells[1].take(self._landmarks @ row + (_SHAKES @ row)[:, None])
        misfits = np.minimum(np.abs(seen - self._mean[1, down, across] * self._light[1, down, across]), _SPOT_LEVELS)
        costs = misfits.mean(axis=1)
        # Along a straight edge every shift fits, so the smallest that fits about as well as any is taken.
        self._shake = _SHAKES[np.argmax(costs <= costs.min() + _SHAKE_LEVELS)]
        if not self._shake.any():
            return cells
        rows, columns = (
            np.clip(np.arange(n) + by, 0, n - 1) for n, by in zip(self._mask.shape, self._shake, strict=True)
        )
        return cells[:, rows][:, :, columns]

    def _fit_light(self, cells: Array) -> Array:
        """Return (3, rows, columns) gains: a level for each colour, and a slope across the frame that they share."""
        some = np.s_[:, ::_LIGHT_STEP, ::_LIGHT_STEP]
        ratios = (cells[some] / self._mean[some]).reshape(3, -1)
        # Where a thing covers much of the frame, only the cells that were free a moment ago tell the light.
        was_free = (np.abs(ratios / self._light[some].reshape(3, -1) - 1) < _LIGHT_INLIER).all(axis=0)
        telling = ratios[:, was_free] if was_free.mean() > 0.1 else ratios
        levels = np.sort(telling, axis=1)[:, telling.shape[1] // 2]
        # A larger change of brightness or colour is more likely a plain thing that fills the view.
        brightness = levels.mean()
        levels = (levels / brightness).clip(1 / LIGHT_FACTOR, LIGHT_FACTOR) * brightness.clip(
            1 / RELIT_FACTOR, RELIT_FACTOR
        )
        rest = ratios / levels[:, None]
        fits = (np.abs(rest - 1) < _LIGHT_INLIER).all(axis=0)
        plane = self._plane[some].reshape(3, -1)[:, fits]
        slope = np.linalg.solve(plane @ plane.T + np.eye(3), plane @ (rest[:, fits].mean(axis=0) - 1)).astype(
            np.float32
        )
        return np.asarray(levels[:, None, None] * (1 + np.tensordot(slope, self._plane, 1)))


def _split(cells: Array) -> Array:
    return np.asarray(_TO_BRIGHTNESS_AND_HUE @ cells.reshape(3, -1)).reshape(cells.shape)


def _spread(cells: Array) -> Array:
    """Return the range of the values round each cell."""
    return np.asarray(among_neighbours(cells, np.maximum) - among_neighbours(cells, np.minimum))


def _surroundings(cells: Array) -> Array:
    """Return, for each cell, the median of the third of the frame that lies round it."""
    return _enlarged(_percentile_nearby(cells[:, ::4, ::4], 5, 50), 4, cells.shape)


def _pattern_variance(residual: Array) -> Array:
    """Return the variance that a moving pattern adds to each cell, given one frame's difference from the model.

    A pattern differs both ways in every block of a wide area. A thing differs one way, and in a few blocks.
    """
    rows, columns = residual.shape[1:]
    padded = np.pad(residual, ((0, 0), (0, -rows % _BLOCK), (0, -columns % _BLOCK)), "symmetric")
    blocks = padded.reshape(3, padded.shape[1] // _BLOCK, _BLOCK, -1, _BLOCK)
    is_balanced = (blocks.mean(axis=(2, 4)) ** 2).sum(axis=0) < blocks.var(axis=(2, 4)).sum(axis=0) / 2
    # From the peak, since thin slats differ by much more than their variance would suggest.
    variance = (np.abs(blocks).max(axis=(2, 4)) / _PEAK_DEVIATIONS) ** 2
    return _enlarged(_percentile_nearby(variance * is_balanced, 2, 40), _BLOCK, residual.shape)


def _percentile_nearby(cells: Array, reach: int, percentile: int) -> Array:
    padded, side = np.pad(cells, ((0, 0), (reach, reach), (reach, reach)), "symmetric"), 2 * reach + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (1, 2))
    return np.asarray(np.sort(windows.reshape(*cells.shape, -1))[..., side**2 * percentile // 100])


def _enlarged(cells: Array, factor: int, shape: tuple[int, ...]) -> Array:
    return cells.repeat(factor, 1).repeat(factor, 2)[:, : shape[1], : shape[2]]


def _connect(differs: Array, is_evidence: Array) -> tuple[list[Patch], Array]:
    """Join the cells that differ into patches. Returns those with enough evidence, and the mask of their cells."""
    # Only a scene in which something appears pays for this import.
    from scipy import ndimage

    numbers, count = ndimage.label(differs, np.ones((3, 3)))
    is_kept = np.bincount(numbers[is_evidence], minlength=count + 1) >= _LEAST_CELLS
    is_kept[0] = False
    areas, (rows, columns) = np.bincount(numbers.ravel()) / differs.size, differs.shape
    pieces = [
        Patch(Bounds(across.start / columns, down.start / rows, across.stop / columns, down.stop / rows), areas[number])
        for number, (down, across) in enumerate(ndimage.find_objects(numbers), 1)
        if is_kept[number]
    ]
    patches: list[Patch] = []
    for piece in sorted(pieces, key=lambda patch: -patch.area):
        for index, patch in enumerate(patches):
            reach = _FRAGMENT_CELLS / columns if piece.area < _FRAGMENT_SHARE * patch.area else -1 / columns
            if patch.bounds.gap_to(piece.bounds) < reach:
                patches[index] = Patch(patch.bounds.joined(piece.bounds), patch.area + piece.area)
                break
        else:
            patches.append(piece)
    return patches, is_kept[numbers]
