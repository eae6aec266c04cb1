"""CORe50 (Lomonaco and Maltoni, 2017; CC BY 4.0): 50 objects, filmed in 11 sessions, and its three protocols."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pelm import InputError
from pelm.errors import Argument
from pelm.inputs.files import pictures_under

TEST_SESSIONS = (3, 7, 10)
TRAIN_SESSIONS = (1, 2, 4, 5, 6, 8, 9, 11)
_CATEGORIES = (
    "plug_adapter",
    "mobile_phone",
    "scissor",
    "light_bulb",
    "can",
    "glass",
    "ball",
    "marker",
    "cup",
    "remote_control",
)
LABELS = tuple(f"{category}{number}" for category in _CATEGORIES for number in range(1, 6))
"""Object n is LABELS[n − 1]."""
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
_FRAME = re.compile(r"C_(\d\d)_(\d\d)_\d{3}\.png")

Batch = frozenset[tuple[int, int]]
"""The (session, object) videos that a batch holds."""


def find_root(folder: Path) -> Path | None:
    """The folder that holds s1, s2 and so on, if this one is it or has it inside."""
    for root in (folder, folder / "core50_128x128", folder / "core50_350x350"):
        if any(_FRAME.fullmatch(path.name) for path in root.glob("s[0-9]*/o[0-9]*/C_*.png")):
            return root
    return None


def frames(root: Path, sessions: tuple[int, ...]) -> Iterator[tuple[Path, str]]:
    """Each frame of these sessions, with its label."""
    for session in sessions:
        for number, label in enumerate(LABELS, 1):
            if (folder := root / f"s{session}" / f"o{number}").is_dir():
                yield from ((path, label) for path in pictures_under(folder))


def video_of(frame: str) -> tuple[int, int]:
    """The session and object of a path that `frames` gave."""
    session, number = re.findall(r"s(\d+)[/\\]o(\d+)[/\\]", frame)[-1]
    return int(session), int(number)


def nc_order(run: int) -> list[tuple[int, ...]]:
    """The objects in each batch of an official new-classes run."""
    if not 0 <= run < len(_NC_ORDERS):
        raise InputError(
            f"CORe50 has runs 0 to {len(_NC_ORDERS) - 1}, not {run}; choose another ", Argument("run"), "."
        )
    return [_FIRST_OBJECTS, *(tuple(range(first, first + 25, 5)) for first in _NC_ORDERS[run])]


def protocol(scenario: str, run: int) -> list[Batch]:
    """The 8 batches of `ni`, the 9 of `nc` or the 79 of `nic`.

    The order of `nc` is official. The other two have the official make-up, in an order that `run` seeds.
    """
    groups, rng = nc_order(run), np.random.default_rng(run)

    def batch(sessions: tuple[int, ...], objects: tuple[int, ...]) -> Batch:
        return frozenset((session, number) for session in sessions for number in objects)

    if scenario == "nc":
        return [batch(TRAIN_SESSIONS, objects) for objects in groups]
    if scenario == "ni":
        batches = [batch((session,), tuple(range(1, 51))) for session in TRAIN_SESSIONS]
    else:
        fives = [_FIRST_OBJECTS[:5], _FIRST_OBJECTS[5:], *groups[1:]]
        later = [batch((session,), objects) for session in TRAIN_SESSIONS for objects in fives][2:]
        batches = [batch(TRAIN_SESSIONS[:1], _FIRST_OBJECTS), *later]
    return [batches[0], *(batches[1 + i] for i in rng.permutation(len(batches) - 1))]
