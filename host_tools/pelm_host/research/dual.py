"""The dual form, β = Hᵀ(HHᵀ + I/C)⁻¹T, whose matrix grows with the samples rather than the width."""

import numpy as np

from pelm import InputError
from pelm.arrays import Array
from pelm.head import blas, packed


def gram(hidden: Array) -> Array:
    """HHᵀ in float64, packed, for H (n, units). Those of several sets of units add up to the whole layer's."""
    kernel = np.zeros(packed.size(len(hidden)))
    blas.rank_update(kernel, np.asarray(hidden.T, np.float64), 1)
    return kernel


def solve_dual(kernel: Array, targets: Array, c: float) -> Array:
    """α = (HHᵀ + I/C)⁻¹T, (n, classes). As in the primal solve, 1/C rises if rounding has swamped it."""
    diagonal, strength = packed.diagonal_index(len(targets)), 1 / c
    mean = float(kernel[diagonal].mean())
    while True:
        factor = kernel.copy()
        factor[diagonal] += strength
        if blas.cholesky(factor, len(targets)):
            return blas.cholesky_solve(factor, targets.T).T
        if not strength < mean:
            raise InputError("The hidden rows overflowed; scale the inputs down.")
        strength = max(10 * strength, 1e-13 * mean)


def difference(beta: Array, reference: Array) -> float:
    """How far one β is from another, as a share of the other's Frobenius norm."""
    return float(np.linalg.norm(beta - reference) / (np.linalg.norm(reference) or 1))
