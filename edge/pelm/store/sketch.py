"""Finding the keys by which two sets differ, at a cost in proportion to the difference alone.

It is an invertible Bloom lookup table (Eppstein, Goodrich, Uyeda and Varghese, 2011). Each key is added to
three cells. Between two sketches the keys that both have cancel, and a cell that is left with one key gives
it away. Taking that key out of its other cells frees the next.
"""

from collections.abc import Sequence

import numpy as np

from pelm.arrays import Array

CELL = np.dtype([("keys", "<u8"), ("checks", "<u4"), ("count", "u1")])
"""The XOR of the keys, the XOR of their checks, and their number modulo 256."""
WAYS = 3
MAX_WIDTH = 4096
STORED_WIDTH = 40
"""A store keeps a sketch this wide up to date, so that a small difference is found without reading its samples."""
_ONLY_FIRST = 1
_ONLY_SECOND = 255


def _mixed(keys: Array, way: int) -> Array:
    """SplitMix64's output function. Keys are hashes, but XOR must not carry over from them to their checks."""
    x = keys + np.uint64((way + 1) * 0x9E3779B97F4A7C15 % 2**64)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ x >> np.uint64(31))


def _checks(keys: Array) -> Array:
    return _mixed(keys, WAYS).astype(np.uint32)


def _add(cells: Array, keys: Array, counts: Array) -> None:
    """Add keys to (WAYS, width) cells, in place."""
    for way, row in enumerate(cells):
        places = (_mixed(keys, way) % np.uint64(len(row))).astype(np.intp)
        np.bitwise_xor.at(row["keys"], places, keys)
        np.bitwise_xor.at(row["checks"], places, _checks(keys))
        np.add.at(row["count"], places, counts)


def sketch(keys: Array, width: int = STORED_WIDTH) -> bytes:
    """Sketch (n,) int64 keys. A sketch tells apart sets that differ by up to about twice `width`."""
    cells = np.zeros((WAYS, width), CELL)
    _add(cells, np.ascontiguousarray(keys).view(np.uint64), np.ones(len(keys), np.uint8))
    return cells.tobytes()


def updated(stored: bytes, added: Sequence[int], removed: Sequence[int]) -> bytes:
    cells = np.frombuffer(stored, CELL).reshape(WAYS, -1).copy()
    counts = np.repeat(np.array([_ONLY_FIRST, _ONLY_SECOND], np.uint8), [len(added), len(removed)])
    _add(cells, np.array([*added, *removed], np.int64).view(np.uint64), counts)
    return cells.tobytes()


def checksum(stored: bytes) -> int:
    """Return the XOR of all the keys in a sketch."""
    return int(np.bitwise_xor.reduce(np.frombuffer(stored, CELL).reshape(WAYS, -1)[0]["keys"]))


def difference(first: bytes, second: bytes) -> tuple[set[int], set[int]] | None:
    """Return the keys that only the first has, and only the second. None means that the sketches are too narrow."""
    cells, other = (np.frombuffer(data, CELL).reshape(WAYS, -1).copy() for data in (first, second))
    cells["keys"] ^= other["keys"]
    cells["checks"] ^= other["checks"]
    cells["count"] -= other["count"]
    found: dict[int, int] = {}
    for _ in range(cells.size):
        alone = np.isin(cells["count"], (_ONLY_FIRST, _ONLY_SECOND)) & (cells["checks"] == _checks(cells["keys"]))
        if not alone.any():
            break
        keys, where = np.unique(cells["keys"][alone], return_index=True)
        counts = cells["count"][alone][where]
        found.update(zip(keys.view(np.int64).tolist(), counts.tolist(), strict=True))
        _add(cells, keys, -counts)
    if any(cells.tobytes()):
        return None
    only_first = {key for key, count in found.items() if count == _ONLY_FIRST}
    return only_first, found.keys() - only_first
