"""One triangle of a symmetric matrix, in LAPACK's rectangular full packed form (TRANSR=N, UPLO=U).

That form halves the memory and keeps level-3 speed. Files and the digest use the plainer order in
which `columns` yields it: M[0,0]; M[0,1], M[1,1]; M[0,2], ...
"""

from collections.abc import Iterator

import numpy as np

from pelm.arrays import Array


def size(width: int) -> int:
    return width * (width + 1) // 2


def columns(packed: Array, width: int) -> Iterator[Array]:
    """Writable views of M[: j + 1, j], for each j."""
    half = width // 2
    grid = packed.reshape(width - half, -1)
    for j in range(half):
        yield grid[: j + 1, half + 1 + j]
    for j in range(half, width):
        yield grid[j - half, : j + 1]


def diagonal_index(width: int) -> Array:
    """(width,) positions of the diagonal."""
    half, j = width // 2, np.arange(width)
    stride = size(width) // (width - half)
    return np.where(j < half, j * stride + half + 1 + j, (j - half) * stride + j)


def scale(packed: Array, factors: Array) -> None:
    """M[i, j] *= factors[i] · factors[j], in place."""
    width = len(factors)
    half = width // 2
    for i, line in enumerate(packed.reshape(width - half, -1)):
        j = half + i
        line[: j + 1] *= factors[: j + 1] * factors[j]
        line[j + 1 :] *= factors[i:half] * factors[i]


def take(packed: Array, width: int, kept: int) -> Array:
    """The leading kept × kept block, packed."""
    block = np.empty(size(kept), packed.dtype)
    for target, source in zip(columns(block, kept), columns(packed, width), strict=False):
        target[:] = source
    return block


def to_dense(packed: Array, width: int) -> Array:
    """The whole (width, width) matrix."""
    dense = np.empty((width, width), packed.dtype)
    for j, column in enumerate(columns(packed, width)):
        dense[: j + 1, j] = dense[j, : j + 1] = column
    return dense
