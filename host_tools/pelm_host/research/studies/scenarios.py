"""The order in which a continual learner meets the training samples. Each batch is an array of row numbers."""

from collections.abc import Sequence

import numpy as np

from pelm.arrays import Array
from pelm_host.research.datasets import core50

SCENARIOS = {"ni": "New instances", "nc": "New classes", "nic": "New instances and classes"}
_BATCHES = {"ni": 8, "nc": 9, "nic": 20}
_VISITS = 4
"""How many times each class comes in the mixed scenario."""


def make_batches(scenario: str, y: Array, count: int | None, run: int) -> list[Array]:
    """At most `count` batches that hold each sample once, for class numbers y (n,)."""
    rng, count = np.random.default_rng(run), count or _BATCHES[scenario]
    by_class = [rng.permutation(np.flatnonzero(y == number)) for number in rng.permutation(np.unique(y))]
    if scenario == "ni":
        # Dealt like cards. Each class's first sample goes to the first batch, so that no class is new later.
        firsts, others = [rows[:1] for rows in by_class], np.concatenate([rows[1:] for rows in by_class])
        groups = [[*firsts, others[count - 1 :: count]], *([others[i::count]] for i in range(count - 1))]
    elif scenario == "nc":
        # As in CORe50, the first batch is twice as large as the others.
        first, second, *later = _cut(by_class, max(min(count + 1, len(by_class)), 2))
        groups = [first + second, *later] if later or count == 1 else [first, second]
    else:
        visits = [[part for part in np.array_split(rows, _VISITS) if len(part)] for rows in by_class]
        opening = [parts.pop(0) for parts in visits[: max(len(visits) // 5, 2)]]
        rest = [part for parts in visits for part in parts]
        rest = [rest[i] for i in rng.permutation(len(rest))]
        groups = [opening, *_cut(rest, count - 1)] if count > 1 else [opening + rest]
    return [rows for group in groups if group and len(rows := np.sort(np.concatenate(group)))]


def _cut(items: list[Array], count: int) -> list[list[Array]]:
    return [[items[i] for i in part] for part in np.array_split(np.arange(len(items)), count)]


def core50_batches(scenario: str, frames: Sequence[str], run: int) -> list[Array]:
    """CORe50's own protocol, for the training frames with these paths. Batches of which none is there are left out."""
    place = {video: i for i, videos in enumerate(core50.protocol(scenario, run)) for video in videos}
    batch = np.array([place[core50.video_of(frame)] for frame in frames])
    return [np.flatnonzero(batch == i) for i in np.unique(batch)]
