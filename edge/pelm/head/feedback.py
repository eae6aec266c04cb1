"""Judging newly enrolled samples by their distances to the class means, which needs no solve."""

from collections.abc import Sequence

import numpy as np

from pelm.arrays import Array
from pelm.results import Feedback

_OUTLIER_RATIO = 1.5
_OUTLIER_DEVIATIONS = 5.0
_MISFILED_RATIO = 1.5
# Squared distance, as a share of squared length, within which frames are views of one thing.
_ALIKE = 0.1


def judge(rows: Array, names: Sequence[str], own: int, means: Array, count: int, labels: Sequence[str]) -> Feedback:
    """`rows` (n, span) are among the `count` samples whose mean is `means[own]`."""
    rows = rows.astype(np.float64)
    lengths = np.square(rows).sum(axis=1)
    distances = np.maximum(lengths[:, None] - 2 * rows @ means.T + np.square(means).sum(axis=1), 0)
    # To the mean of the class's other samples, which is how a new picture would find it.
    to_own = distances[:, own] * (count / max(count - 1, 1)) ** 2
    distances[:, own] = np.inf
    rival, to_rival = distances.argmin(axis=1), distances.min(axis=1)
    nearer = to_rival <= to_own + 1e-9 * lengths
    typical = np.median(to_own)
    limit = max(
        _OUTLIER_RATIO * typical,
        typical + _OUTLIER_DEVIATIONS * np.median(np.abs(to_own - typical)),
        _ALIKE * lengths.mean(),
    )
    suspects = []
    for i, name in enumerate(names):
        if nearer[i] and _MISFILED_RATIO * to_rival[i] <= to_own[i] + 1e-9 * lengths[i]:
            suspects.append((name, f"looks like {labels[rival[i]]!r}"))
        elif len(rows) >= 4 and to_own[i] > limit:
            suspects.append((name, "is unlike the others"))
    return Feedback(
        separation=float(1 - nearer.mean()) if len(means) > 1 and count > 1 else None,
        confused_with=labels[int(np.bincount(rival[nearer]).argmax())] if nearer.any() else None,
        suspects=tuple(suspects),
    )
