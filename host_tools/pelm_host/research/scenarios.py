"""The order in which a continual learner meets the training samples. Each batch is an array of row numbers.

CORe50 (Lomonaco and Maltoni, 2017; CC BY 4.0) has 50 objects, filmed in 11 sessions, and three protocols of its own.
"""

import re
from collections.abc import Sequence

import numpy as np

from pelm import InputError
from pelm.arrays import Array
from pelm.errors import Argument
from pelm.inputs.datasets.benchmarks import CORE50_SESSIONS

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
    place = {video: i for i, videos in enumerate(protocol(scenario, run)) for video in videos}
    batch = np.array([place[video_of(frame)] for frame in frames])
    return [np.flatnonzero(batch == i) for i in np.unique(batch)]


_SESSIONS = CORE50_SESSIONS["train"]
_FIRST_OBJECTS = tuple(range(1, 51, 5))
# The official new-classes order of each run. After the first batch, k stands for objects k, k + 5, ... k + 20.
_NC_ORDERS = (
    (30, 3, 27, 5, 2, 4, 28, 29),
    (27, 5, 2, 29, 3, 28, 30, 4),
    (29, 27, 4, 28, 3, 2, 5, 30),
    (2, 5, 27, 29, 4, 30, 28, 3),
    (28, 2, 3, 29, 30, 5, 4, 27),
    (3, 28, 30, 29, 27, 2, 5, 4),
    (29, 30, 2, 5, 27, 3, 4, 28),
    (4, 27, 28, 29, 30, 2, 5, 3),
    (3, 28, 4, 30, 27, 2, 5, 29),
    (2, 29, 5, 3, 4, 27, 30, 28),
)

Videos = frozenset[tuple[int, int]]
"""The (session, object) videos that a batch holds."""


def video_of(frame: str) -> tuple[int, int]:
    """The session and object of one of CORe50's frames."""
    session, number = re.findall(r"s(\d+)[/\\]o(\d+)[/\\]", frame)[-1]
    return int(session), int(number)


def nc_order(run: int) -> list[tuple[int, ...]]:
    """The objects in each batch of an official new-classes run."""
    if not 0 <= run < len(_NC_ORDERS):
        raise InputError(
            f"CORe50 has runs 0 to {len(_NC_ORDERS) - 1}, not {run}; choose another ", Argument("run"), "."
        )
    return [_FIRST_OBJECTS, *(tuple(range(first, first + 25, 5)) for first in _NC_ORDERS[run])]


def protocol(scenario: str, run: int) -> list[Videos]:
    """The 8 batches of `ni`, the 9 of `nc` or the 79 of `nic`.

    The order of `nc` is official. The other two have the official make-up, in an order that `run` seeds.
    """
    groups, rng = nc_order(run), np.random.default_rng(run)

    def batch(sessions: tuple[int, ...], objects: tuple[int, ...]) -> Videos:
        return frozenset((session, number) for session in sessions for number in objects)

    if scenario == "nc":
        return [batch(_SESSIONS, objects) for objects in groups]
    if scenario == "ni":
        batches = [batch((session,), tuple(range(1, 51))) for session in _SESSIONS]
    else:
        fives = [_FIRST_OBJECTS[:5], _FIRST_OBJECTS[5:], *groups[1:]]
        later = [batch((session,), objects) for session in _SESSIONS for objects in fives][2:]
        batches = [batch(_SESSIONS[:1], _FIRST_OBJECTS), *later]
    return [batches[0], *(batches[1 + i] for i in rng.permutation(len(batches) - 1))]
