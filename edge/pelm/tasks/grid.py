"""What the inspect and find tasks share: a backbone's maps as a grid of cells, and scores as a heat map."""

import hashlib
import math
from dataclasses import fields, replace

import numpy as np

from pelm.arrays import Array
from pelm.backbone.description import MAPS_STEP
from pelm.errors import Argument, InputError
from pelm.head.cells import Payload, enlarge
from pelm.head.recipe import HeadOptions, Recipe
from pelm.results import HeatMap
from pelm.store import Reading
from pelm.store.rows import SampleRow
from pelm.tasks.task import Encoded

CENTRE = 0.5 / MAPS_STEP
"""A strided network centres cell i on pixel 16·i, which is only this far into the cell."""
_FEWEST_UNITS = 16
# The least and the most strictness that still have a finite logit.
_STRICTNESS_RANGE = 1e-300, 1 - 1e-15


def grid_options(options: HeadOptions, task: str, hidden: int) -> HeadOptions:
    """Refuse the options that do not apply to a grid. `hidden` is the task's own number of units."""
    usual = HeadOptions(hidden=options.hidden, dtype=options.dtype, seed=options.seed)
    for name in (field.name for field in fields(HeadOptions)):
        if getattr(options, name) != getattr(usual, name):
            raise InputError(Argument(name), f" does not apply to the {task} task; leave it out.")
    if options.hidden is not None and options.hidden < _FEWEST_UNITS:
        raise InputError(f"The {task} task needs {_FEWEST_UNITS} or more hidden units; raise ", Argument("hidden"), ".")
    return replace(usual, hidden=options.hidden or hidden, readout="ridge")


def unit(values: Array, length: float = 1.0) -> Array:
    """Scale (..., n) float32 values to that length along the last axis. Zeros stay as they are."""
    lengths = np.sqrt(np.einsum("...i,...i->...", values, values))[..., None]
    return np.asarray(values * (np.float32(length) / np.maximum(lengths, np.float32(1e-12))))


def on_grid(values: Array, stride: int, shape: tuple[int, int]) -> Array:
    """Bring a (rows, columns, n) map with that stride to the grid's shape."""
    if stride > MAPS_STEP:
        return enlarge(values, shape)
    factor = MAPS_STEP // stride
    return values if factor == 1 else values.reshape(shape[0], factor, shape[1], factor, -1).mean(axis=(1, 3))


def logged(recipe: Recipe, values: Array) -> Array:
    """Convert values that are in the log's units to its dtype. Overwrites its argument."""
    if not np.isfinite(values.sum()):
        raise InputError("The backbone gave NaN for a picture; check the backbone's preprocessing.")
    if recipe.exact:
        np.rint(values.clip(-127, 127, out=values), out=values)
    return values.astype(recipe.row_dtype, copy=False)


def payload_of(recipe: Recipe, sample: Encoded) -> Payload:
    """Read the payload that a grid task's `embed` gave, and name the sample's burst in its note."""
    assert sample.vector is not None
    burst = sample.id if sample.burst is None else sample.burst.encode(errors="replace")
    return replace(Payload.from_bytes(recipe, sample.vector.tobytes()), note=hashlib.sha256(burst).digest()[:8])


def kept_payload(store: Reading, sample: SampleRow) -> Payload:
    """Read a sample's payload. A teaching that repeats another may have none of its own, and gives that one's."""
    held = sample if sample.slot else next(twin for twin in store.twins([sample.hash])[sample.hash] if twin.slot)
    return Payload.from_bytes(store.recipe, store.payload(held))


def taught_size(store: Reading) -> tuple[int, int] | None:
    """Return the width and the height at which the first kept picture was seen, if there is one."""
    if (first := next(store.kept_samples(), None)) is None:
        return None
    rows, columns = kept_payload(store, first).cells.shape
    return columns * MAPS_STEP, rows * MAPS_STEP


def sigmoid(z: Array | float) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -np.asarray(z, np.float64))))


def logit(strictness: float) -> float:
    share = min(max(strictness, _STRICTNESS_RANGE[0]), _STRICTNESS_RANGE[1])
    return math.log(share / (1 - share))


def heat_map(excess: Array) -> HeatMap:
    """Make a heat map from (rows, columns) logits, which are 0 at the limit."""
    values = np.minimum(256 * sigmoid(excess), 255).astype(np.uint8)
    return HeatMap(excess.shape[1], excess.shape[0], values.tobytes())
