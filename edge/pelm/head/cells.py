"""Samples of many rows: a picture as a grid of cells, each of which is a row x.

Each cell has a whole-number weight and target, and adds M += weight·hᵀh and P[:, class] += target·h. A sample's
payload holds all of that, so it can be added to the sums or taken from them with no knowledge of its task.
In int8 every step from the payload on is exact, so the sums do not depend on the order.
"""

import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from pelm.arrays import Array
from pelm.head import blas
from pelm.head.hidden import BLOCK_ROWS, random_weights
from pelm.head.recipe import FOURIER, Recipe
from pelm.head.sums import Sums

MAX_WEIGHT = 8
# The grid's rows and columns, and the note.
_HEADER = struct.Struct("<HH12s")
PHASES = 256
_ANGLES = np.arange(PHASES) * (2 * np.pi / PHASES)
_WAVE = np.rint(127 * np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)).astype(np.float32)


@dataclass(frozen=True)
class Cells:
    """A grid of rows x = [fine, coarse], in the log's units and dtype.

    The coarse values are held only for the even rows and columns. The cells between them take the mean of their
    neighbours.
    """

    fine: Array
    """(rows, columns, dim − coarse)"""
    coarse: Array
    """(⌈rows / 2⌉, ⌈columns / 2⌉, coarse)"""

    @property
    def shape(self) -> tuple[int, int]:
        return self.fine.shape[0], self.fine.shape[1]

    def window(self, rows: slice, columns: slice) -> "Cells":
        """Cut out a part. It must start at an even cell, and end at one or at the grid's edge."""
        halves = tuple(slice(span.start // 2, (span.stop + 1) // 2) for span in (rows, columns))
        return Cells(self.fine[rows, columns], self.coarse[halves])

    def joined(self) -> Array:
        """Return every cell's x, as (rows · columns, dim) in the same dtype."""
        coarse = enlarge(self.coarse.astype(np.float32), self.shape)
        if self.fine.dtype == np.int8:
            np.rint(coarse, out=coarse)
        rows = np.concatenate([self.fine, coarse.astype(self.fine.dtype)], axis=2)
        return rows.reshape(-1, rows.shape[2])

    def times(self, weights: Array, units: int = 0, groups: int = 1) -> Array:
        """Return x · weightsᵀ as (rows, columns, n) float32, for (n, dim) weights, without joining the cells.

        The first `units` rows of the weights are in `groups`, as `projection` makes them, and their zeros are skipped.
        """

        def product(values: Array, own: Array) -> Array:
            rows = np.asarray(values, np.float32).reshape(-1, values.shape[2])
            result = np.empty((len(rows), len(own)), np.float32)
            blocks = zip(_split(units, groups), _split(rows.shape[1], groups), strict=True) if units else ()
            for outputs, inputs in (*blocks, (slice(units, None), slice(None))):
                blas.multiply(rows[:, inputs], own[outputs, inputs], result[:, outputs])
            return result.reshape(*values.shape[:2], -1)

        split = self.fine.shape[2]
        total = product(self.fine, weights[:, :split])
        if self.coarse.size:
            total += enlarge(product(self.coarse, weights[:, split:]), self.shape)
        return total


def _split(count: int, parts: int) -> list[slice]:
    return [slice(count * index // parts, count * (index + 1) // parts) for index in range(parts)]


def times(values: Array, weights: Array) -> Array:
    """Return values (..., k) · weights (n, k)ᵀ in float32."""
    rows = np.asarray(values, np.float32).reshape(-1, values.shape[-1])
    product = np.empty((len(rows), len(weights)), np.float32)
    blas.multiply(rows, weights, product)
    return product.reshape(*values.shape[:-1], len(weights))


def enlarge(half: Array, shape: tuple[int, int]) -> Array:
    """Spread (⌈rows / 2⌉, ⌈columns / 2⌉, n) floats over the even cells of a grid, and interpolate the rest."""
    whole = np.empty((*shape, half.shape[2]), half.dtype)
    whole[::2, ::2] = half
    for lines in (whole[::2].swapaxes(0, 1), whole):
        between = lines[1:-1:2]
        np.add(lines[:-2:2], lines[2::2], out=between)
        between *= 0.5
        if len(lines) % 2 == 0:
            lines[-1] = lines[-2]
    return whole


@dataclass(frozen=True)
class Payload:
    cells: Cells
    weights: Array
    """(rows, columns) whole numbers up to `MAX_WEIGHT`."""
    targets: Array
    """(rows, columns) whole numbers up to 255."""
    note: bytes = b""
    """Up to 12 bytes that only the task reads. They come back padded with zeros."""

    def to_bytes(self) -> bytes:
        arrays = self.cells.fine, self.cells.coarse, self.weights.astype(np.uint8), self.targets.astype(np.uint8)
        return b"".join([_HEADER.pack(*self.cells.shape, self.note), *(a.tobytes() for a in arrays)])

    @staticmethod
    def from_bytes(recipe: Recipe, x: bytes) -> "Payload":
        """The arrays are views of `x`. Raises ValueError if its length is not what its header says."""
        assert recipe.grid is not None
        if len(x) < _HEADER.size:
            raise ValueError("a sample has no header")
        rows, columns, note = _HEADER.unpack_from(x)
        layout = (
            ((rows, columns, recipe.dim - recipe.grid.coarse), recipe.row_dtype),
            (((rows + 1) // 2, (columns + 1) // 2, recipe.grid.coarse), recipe.row_dtype),
            ((2, rows, columns), "u1"),
        )
        arrays, start = [], _HEADER.size
        for shape, dtype in layout:
            arrays.append(np.frombuffer(x, dtype, math.prod(shape), start).reshape(shape))
            start += arrays[-1].nbytes
        if start != len(x) or not rows * columns:
            raise ValueError("a sample is not of the size that its header gives")
        fine, coarse, (weights, targets) = arrays
        return Payload(Cells(fine, coarse), weights, targets, note)


def check_payload(recipe: Recipe, x: bytes) -> None:
    """Raise ValueError unless bytes from elsewhere can safely be summed."""
    payload = Payload.from_bytes(recipe, x)
    limit = 127 if recipe.exact else recipe.input_scale
    parts = payload.cells.fine, payload.cells.coarse
    in_range = all(-limit <= part.min(initial=0) and part.max(initial=0) <= limit for part in parts)
    if not in_range or payload.weights.max() > MAX_WEIGHT:
        raise ValueError("a sample's values are out of range")


@lru_cache(maxsize=2)
def projection(recipe: Recipe) -> Array:
    """Return Wᵀ (n, dim) in float32. Each of its rows feeds one ReLU, or a cosine and a sine.

    Each of the grid's groups of rows holds ±1 for its own share of the fine and of the coarse values, and 0 elsewhere.
    """
    assert recipe.grid is not None
    (layer,), groups, fine = recipe.layers, recipe.grid.groups, recipe.dim - recipe.grid.coarse
    count = layer.units // 2 if layer.activation == FOURIER else layer.units
    signs = random_weights(recipe.seed, 0, replace(layer, units=count), recipe.dim)[0]
    weights = np.zeros_like(signs)
    for part in (np.s_[:, :fine], np.s_[:, fine:]):
        for block in zip(_split(count, groups), _split(signs[part].shape[1], groups), strict=True):
            weights[part][block] = signs[part][block]
    return weights


def hidden_rows(recipe: Recipe, rows: Array) -> Array:
    """Turn (n, dim) logged rows into (n, width) float32 stored hidden rows."""
    (layer,), x = recipe.layers, np.asarray(rows, np.float32)
    z = times(x, projection(recipe))
    if layer.activation == FOURIER:
        return _waves(recipe, z)
    z *= relu_scale(recipe)
    return np.hstack([x, np.rint(z.clip(0, 127, out=z), out=z) if recipe.exact else np.maximum(z, 0)])


def relu_scale(recipe: Recipe) -> float:
    """Return the factor on x·W that gives a ReLU its stored value."""
    (layer,) = recipe.layers
    return 2.0**-layer.shift if recipe.exact else layer.fan_scale


def _waves(recipe: Recipe, angles: Array) -> Array:
    (layer,) = recipe.layers
    if recipe.exact:
        angles *= np.float32(layer.fan_scale / recipe.input_scale * PHASES / (2 * np.pi))
        waves = _WAVE.take(np.rint(angles, out=angles).astype(np.intp) & (PHASES - 1), axis=0)
    else:
        angles *= layer.fan_scale
        waves = np.stack([np.cos(angles), np.sin(angles)], axis=2)
    return np.asarray(waves).reshape(len(angles), recipe.width)


def add_payloads(sums: Sums, recipe: Recipe, payloads: Iterable[tuple[bytes, int]], sign: int = 1) -> None:
    """Add samples with their class numbers, or with sign −1 take them away. Only one is in memory at a time."""
    block = np.empty((BLOCK_ROWS, recipe.width), np.float32)
    product = np.zeros(len(sums.m), np.float32)
    filled = 0

    def add_block() -> None:
        nonlocal filled
        if filled:
            blas.rank_update(product, block[:filled], sign, keep=0.0)
            sums.m += product
        filled = 0

    for x, number in payloads:
        payload = Payload.from_bytes(recipe, x)
        rows, weights, targets = payload.cells.joined(), payload.weights.ravel(), payload.targets.ravel()
        used, column = np.flatnonzero(weights | targets), np.zeros(recipe.width)
        for start in range(0, len(used), BLOCK_ROWS):
            part = used[start : start + BLOCK_ROWS]
            hidden = hidden_rows(recipe, rows[part])
            if targets[part].any():
                column += np.einsum("i,ij->j", targets[part].astype(np.float64), hidden)
            # A row is repeated, not scaled, so that the block's sum stays exact in float32.
            repeats = np.repeat(np.arange(len(part)), weights[part])
            while len(repeats):
                now, repeats = np.split(repeats, [BLOCK_ROWS - filled])
                block[filled : filled + len(now)] = hidden[now]
                filled += len(now)
                if filled == BLOCK_ROWS:
                    add_block()
        sums.classes.add_column(number, sign * column, sign)
    add_block()
