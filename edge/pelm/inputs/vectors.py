"""All of DATA's vectors at once, for what must be known of them before there is a store."""

import math
from dataclasses import dataclass

import numpy as np

from pelm.arrays import Array
from pelm.errors import InputError
from pelm.inputs.data import read_data
from pelm.inputs.data_source import PathName, as_source
from pelm.inputs.samples import load


@dataclass(frozen=True)
class Vectors:
    x: Array
    """(n, dim) float32"""
    features: tuple[str, ...]
    """The columns' headings, if the file has any."""
    warnings: tuple[str, ...]


def read_vectors(data: PathName) -> Vectors:
    """The training rows of a table of measurements, an `.npz` or an `.npy`. Labels are not needed."""
    samples = read_data(as_source(data), "train", labels_needed=False)
    if samples.shape is None:
        raise InputError(f"{data} holds pictures, not vectors; give a CSV of numbers, or an .npz with `x`.")
    dim = math.prod(samples.shape)
    rows = (load(sample, dim, raw=True).vector() for sample in samples)
    return Vectors(np.fromiter(rows, (np.float32, (dim,)), samples.total or -1), samples.features, samples.warnings)
