"""The solution on disk. It is only a cache: one that is stale, damaged or absent is solved again."""

from pelm import disk
from pelm.errors import StoreDamagedError, StoreError
from pelm.head.scoring import RULES, Solution
from pelm.store import sealed
from pelm.store.files import SOLUTION
from pelm.store.state import State
from pelm.store.store import Store


def load(store: Store, state: State) -> Solution | None:
    """The kept solution, if it is for this state's sums and rule."""
    rule = RULES[state.settings.scoring]
    try:
        file = sealed.read(store.folder / SOLUTION, "solution")
        if file.meta != {"sums": state.sums, "method": rule.METHOD}:
            return None
        # Copies, so that the map closes and Windows lets the file be replaced.
        return rule.load({name: array.copy() for name, array in file.arrays.items()})
    except (OSError, StoreDamagedError, KeyError):
        return None


def keep(store: Store, sums: str, solution: Solution) -> bool:
    """False if the store is read-only, full or busy, or has moved on."""
    sections = {name: sealed.Section.of(a, a.dtype.str.lstrip("|")) for name, a in solution.arrays().items()}
    writer = sealed.Writer("solution", {"sums": sums, "method": solution.METHOD}, sections)
    try:
        with store.stored("BEGIN IMMEDIATE", wait=False) as opened:
            if opened.state.sums != sums:
                return False
            disk.replace(store.folder / SOLUTION, writer)
    except StoreError:
        return False
    return True
