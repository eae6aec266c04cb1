"""Embedding → logged row → hidden row.

In int8 every step after the first rounding is a function of integers, so equal embeddings give
equal bits on any machine and in any batch. The integers are held as floats, for BLAS's sake, and
stay below 2**24, where float32 is exact.
"""

import hashlib
import struct
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from pelm.arrays import Array
from pelm.head import blas
from pelm.head.recipe import Layer, Recipe, index_scale, output_scale

# 1040 * 127**2 < 2**24, so float32 BLAS sums a block this tall exactly.
BLOCK_ROWS = 1040
_PART_ROWS = BLOCK_ROWS // 2
"""Integers add up alike in any order, so a block of them is made and summed in parts, which takes less memory."""
BULK_ROWS = 128
"""From this many rows on, a product is made by scipy's BLAS, as the sums that follow it are."""
_CACHED_ROWS = 32
_WIDENED_UNITS = 64
WIDENED_UNITS_IN_BULK = 256


def to_rows(recipe: Recipe, vectors: Array) -> Array:
    """(n, dim) embeddings → (n, dim) rows as the log holds them, int8 or float32."""
    rows = np.empty(vectors.shape, recipe.row_dtype)
    for start in range(0, len(vectors), _CACHED_ROWS):
        x = np.array(vectors[start : start + _CACHED_ROWS], np.float64, order="C")
        if recipe.scale is not None:
            x = recipe.scale.apply(x)
        elif recipe.raw:
            x *= recipe.input_scale
        else:
            # numpy's own pairwise sum, whose order is the same on every processor. BLAS's is not.
            length = np.sqrt(np.square(x).sum(axis=1, keepdims=True))
            x *= recipe.input_scale / np.where(length > 0, length, 1)
        if recipe.exact:
            np.rint(x.clip(-127, 127, out=x), out=x)
        rows[start : start + _CACHED_ROWS] = x
    return rows


def from_rows(recipe: Recipe, rows: Array) -> Array:
    """(n, dim) logged rows → (n, dim) float32 embeddings that give them, as nearly as their rounding allows."""
    vectors = rows / np.float32(recipe.input_scale) if recipe.scale is None else recipe.scale.undo(rows)
    return np.asarray(vectors, np.float32)


def mean_of_views(recipe: Recipe, vectors: Array, views: int) -> Array:
    """(n · views, dim) → (n, dim) float64. Where only directions count, each view counts alike whatever its length."""
    x = np.array(vectors, np.float64)
    if not recipe.raw:
        length = np.sqrt(np.square(x).sum(axis=1, keepdims=True))
        x /= np.where(length > 0, length, 1)
    return np.asarray(x.reshape(-1, views, recipe.dim).mean(axis=1))


def random_weights(seed: int, index: int, layer: Layer, fan_in: int, int8: bool = False) -> tuple[Array, Array]:
    """Generate layer `index`'s Wᵀ (units, fan_in) and biases (units,), in float32, or weights of ±1 in `int8`.

    Each unit has its own SHAKE-256 stream, so a narrow layer is a prefix of a wide one.
    Stores depend on these bits for good.
    """
    weights = np.empty((layer.units, fan_in), np.int8 if int8 else np.float32)
    biases = np.zeros(layer.units, np.float32)
    for unit in range(layer.units):
        stream = hashlib.shake_256(b"pelm " + layer.weights.encode() + struct.pack("<QII", seed, index, unit))
        if layer.weights == "sign":
            bits = np.unpackbits(np.frombuffer(stream.digest(-(-fan_in // 8)), np.uint8), bitorder="little")
            weights[unit] = bits[:fan_in]
        else:
            fractions = (np.frombuffer(stream.digest(2 * fan_in + 2), "<u2") + 0.5) / 65536
            biases[unit], weights[unit] = fractions[0], fractions[1:]
    weights *= 2
    weights -= 1
    return weights, biases


def activate(activation: str, z: Array) -> Array:
    """Apply an activation to z in place."""
    if activation == "relu":
        np.maximum(z, 0, out=z)
    elif activation == "tanh":
        np.tanh(z, out=z)
    else:
        # The sigmoid by way of tanh, which cannot overflow.
        z *= 0.5
        np.tanh(z, out=z)
        z += 1
        z *= 0.5
    return z


def column_scale(recipe: Recipe) -> Array:
    """Return the (width,) factors that turn a stored hidden row into the real h = [x, g·units]."""
    scale = first = recipe.input_scale if recipe.exact else 1.0
    for layer in recipe.layers if recipe.exact else ():
        scale = output_scale(layer, scale)
    return np.repeat([1 / first, recipe.gain / scale], [recipe.linked, recipe.hidden])


def _project(x: Array, weights: Array, out: Array) -> None:
    """out (n, units) = x (n, fan_in) · weightsᵀ. Int8 weights are widened a few units at a time."""
    is_bulk = len(x) >= BULK_ROWS
    step = len(weights) if weights.dtype != np.int8 else WIDENED_UNITS_IN_BULK if is_bulk else _WIDENED_UNITS
    for start in range(0, len(weights), step):
        units = slice(start, start + step)
        if is_bulk:
            blas.multiply(x, weights[units].astype(x.dtype, copy=False), out[:, units])
        else:
            out[:, units] = x @ weights[units].astype(x.dtype, copy=False).T


def block_height(recipe: Recipe) -> int:
    """Return the most hidden rows that are in memory while they are summed."""
    return _PART_ROWS if recipe.exact else BLOCK_ROWS


class HiddenLayers:
    """The fixed layers of a recipe. Their weights are generated on first use."""

    def __init__(self, recipe: Recipe, dtype: type[np.floating[Any]] = np.float32) -> None:
        self.recipe, self.dtype = recipe, dtype

    @cached_property
    def _steps(self) -> list[tuple[Layer, Array, Array, Array | None]]:
        steps, fan_in, scale = [], self.recipe.dim, self.recipe.input_scale
        for index, layer in enumerate(self.recipe.layers):
            weights, biases = random_weights(self.recipe.seed, index, layer, fan_in, int8=self.recipe.exact)
            if not self.recipe.exact:
                weights = weights.astype(self.dtype, copy=False)
                weights *= layer.fan_scale
            table = None
            if self.recipe.exact and layer.activation != "relu":
                z = np.arange(-127, 128) / index_scale(layer, scale)
                table = np.rint(127 * activate(layer.activation, z)).astype(np.float32)
            steps.append((layer, weights, biases, table))
            fan_in, scale = layer.units, output_scale(layer, scale)
        return steps

    def __call__(self, rows: Array, out: Array | None = None) -> Array:
        """(n, dim) logged rows → (n, width) stored hidden rows."""
        recipe = self.recipe
        hidden = np.empty((len(rows), recipe.width), self.dtype) if out is None else out
        x = hidden[:, : recipe.dim] if recipe.direct_link else np.empty(rows.shape, self.dtype)
        x[:] = rows
        for number, (layer, weights, biases, table) in enumerate(self._steps, 1):
            last = number == len(recipe.layers)
            z = hidden[:, recipe.linked :] if last else np.empty((len(x), layer.units), self.dtype)
            _project(x, weights, z)
            for start in range(0, len(z), _CACHED_ROWS):
                part = z[start : start + _CACHED_ROWS]
                if not recipe.exact:
                    if layer.weights == "uniform":
                        part += biases
                    activate(layer.activation, part)
                    continue
                part *= 2.0**-layer.shift
                if table is None:
                    np.rint(part.clip(0, 127, out=part), out=part)
                else:
                    part[:] = table[np.rint(part.clip(-127, 127)).astype(np.intp) + 127]
            x = z
        return hidden

    def blocks(self, rows: Array) -> Iterator[tuple[slice, Array]]:
        """Yield the hidden rows of any number of logged rows, a block at a time in one reused buffer."""
        height = block_height(self.recipe)
        buffer = np.empty((min(len(rows), height), self.recipe.width), self.dtype)
        for start in range(0, len(rows), height):
            span = slice(start, min(start + height, len(rows)))
            yield span, self(rows[span], buffer[: span.stop - start])


@lru_cache(maxsize=2)
def hidden_layers(recipe: Recipe) -> HiddenLayers:
    """Return the layers that this whole process shares, so that their weights are generated and held once."""
    return HiddenLayers(recipe)
