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
    """Yield writable views of M[: j + 1, j], for each j."""
    half = width // 2
    grid = packed.reshape(width - half, -1)
    for j in range(half):
        yield grid[: j + 1, half + 1 + j]
    for j in range(half, width):
        yield grid[j - half, : j + 1]


def diagonal_index(width: int) -> Array:
    """Return the (width,) positions of the diagonal."""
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


def take(packed: Array, width: int, kept: int, room: Array | None = None) -> Array:
    """Return the leading kept × kept block, packed. It is written at the start of `room`, if that is given."""
    block = np.empty(size(kept), packed.dtype) if room is None else room[: size(kept)]
    half, low = width // 2, kept // 2
    middle, source, target = min(half, kept), packed.reshape(width - half, -1), block.reshape(kept - low, -1)
    # Whole rectangles first. What they carry past the diagonal is overwritten by the rows of the first triangle.
    target[: middle - low, :middle] = source[:middle, half + 1 + low : half + 1 + middle].T
    target[middle - low :, :kept] = source[: kept - middle, :kept]
    for i in range(low):
        target[i, low + 1 + i :] = source[i, half + 1 + i : half + 1 + low]
    return block
