"""Keeps a solution that reflects every acknowledged change, and solves only when an answer needs it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from pelm.arrays import Array
from pelm.results import Solved
from pelm.store import Change, State, Store
from pelm.tasks import task_for
from pelm.tasks.task import Workspace, check_taught

IDLE_S = 60.0
"""After this long without a solve, the factor is dropped and the solution written."""


@dataclass
class _Current:
    sums: str
    """The token of the sums that it was fitted to."""
    method: int
    arrays: dict[str, Array]
    is_saved: bool


class Solutions:
    def __init__(self, store: Store, workspace: Workspace) -> None:
        self.store = store
        self.workspace = workspace
        self._lock = threading.RLock()
        self._current: _Current | None = None
        self._predictor: tuple[str, Any] | None = None
        """With the revision that it was made for."""
        self._idle: threading.Timer | None = None
        self._is_in_use = False
        """Whether it has solved or changed the store before, and so is likely to again."""

    @contextmanager
    def changing(self, needs_room: bool = False) -> Iterator[Change]:
        """Open a transaction. `needs_room` is for one that adds up the sums itself."""
        self._is_in_use = True
        room = self.workspace.room
        with self.store.write(room) as change, room(change.recipe.width) if needs_room else nullcontext():
            yield change

    def predictor(self, state: State) -> Any:
        """Return the task's predictor for that state, or of a later one."""
        held = self._predictor
        if held is not None and held[0] == state.revision:
            return held[1]
        with self._lock:
            state, current = self._up_to_date()
            predictor = task_for(state.settings).predictor(state, current.arrays)
            self._predictor = state.revision, predictor
            return predictor

    def solve(self) -> Solved:
        with self._lock:
            was_solved = self.is_solved(self.store.state())
            self._up_to_date()
            return Solved(solved=not was_solved, kept=self._save())

    def is_solved(self, state: State) -> bool:
        return self._existing(state) is not None

    def rest(self) -> None:
        """Write the solution if it is not on disk yet, and drop the factor."""
        with self._lock:
            if self._idle is not None:
                self._idle.cancel()
            self.workspace.factor = None
            with suppress(MemoryError):
                self._save()

    def _save(self) -> bool:
        if (current := self._current) is None:
            return False
        current.is_saved = current.is_saved or self.store.save_solution(current.sums, current.method, current.arrays)
        return current.is_saved

    def _existing(self, state: State) -> _Current | None:
        """Return the solution for that state from memory or from disk, if there is one."""
        method = task_for(state.settings).method(state)
        if (current := self._current) is not None and (current.sums, current.method) == (state.sums, method):
            return current
        arrays = self.store.load_solution(state.sums, method)
        return None if arrays is None else _Current(state.sums, method, arrays, is_saved=True)

    def _up_to_date(self) -> tuple[State, _Current]:
        state = check_taught(self.store.state())
        self._predictor = None
        self._current = self._existing(state)
        if self._current is not None:
            return state, self._current
        task = task_for(state.settings)
        state, arrays = task.solve(self.store, self.workspace)
        self._current = _Current(state.sums, task.method(state), arrays, is_saved=False)
        # A program that only asks may end without closing, and its next run should not have to solve again.
        if not self._is_in_use:
            self._save()
        self._is_in_use = True
        if self._idle is not None:
            self._idle.cancel()
        self._idle = threading.Timer(IDLE_S, self.rest)
        self._idle.daemon = True
        self._idle.start()
        return state, self._current
