"""Answers that reflect every acknowledged change, solving only when they must and as little as they can.

A small board has room for one matrix of M's size. So whatever puts M in memory does it within `room`, which
first lets go of the factor and the backbone. A thread that holds the room never waits for the store, so that
one which holds the store may wait for the room.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace

from pelm.encoding import Encoder
from pelm.errors import EmptyStoreError
from pelm.head import packed
from pelm.head.classifier import Classifier, solution_type
from pelm.head.hidden import hidden_layers
from pelm.head.solution import Solution
from pelm.head.solver import MAX_ROWS_ON_A_FACTOR, MAX_UPDATE_ROWS, Solver
from pelm.limits import BACKBONE_GIVES_WAY_BYTES
from pelm.results import Solved
from pelm.store import Change, Reading, State, Store
from pelm.store.failures import explained
from pelm.store.files.checkpoint import Block
from pelm.threads import blas_threads

IDLE_S = 60.0
"""After this long without a solve, the factor is dropped and the solution written."""


@dataclass(frozen=True)
class _Solved:
    sums: str
    solution: Solution
    is_kept: bool

    def serves(self, state: State) -> bool:
        return self.sums == state.sums


@dataclass(frozen=True)
class _Factor:
    solver: Solver
    epoch: str
    last_seq: int
    """The last sample that it holds."""


class Answering:
    def __init__(self, store: Store, encoder: Encoder, threads: int | None) -> None:
        self._store = store
        self._encoder = encoder
        self._threads = threads
        self._solving = threading.RLock()
        self._room = threading.RLock()
        self._solved: _Solved | None = None
        self._factor: _Factor | None = None
        self._classifier: tuple[str, Classifier] | None = None
        """With the revision that it is for."""
        self._idle: threading.Timer | None = None
        self._is_in_use = False
        """Whether it has solved or changed the store before, and so is likely to again."""
        self.solves = 0

    @contextmanager
    def room(self, width: int) -> Iterator[None]:
        """Hold this while an M of that width is in memory."""
        with self._room, blas_threads(self._threads):
            self._factor = None
            if 8 * packed.size(width) > BACKBONE_GIVES_WAY_BYTES:
                self._encoder.release()
            yield

    def drop_factor(self) -> None:
        self._factor = None

    @contextmanager
    def changing(self, needs_room: bool = False) -> Iterator[Change]:
        """A transaction. `needs_room` is for one that adds up the sums itself."""
        self._is_in_use = True
        with self._store.write() as change, self.room(change.recipe.width) if needs_room else nullcontext():
            yield change
            if change.needs_checkpoint:
                with self.room(change.recipe.width):
                    change.write_checkpoint(change.sums())

    def classifier(self, state: State) -> Classifier:
        """For that state, or a later one."""
        held = self._classifier
        if held is not None and held[0] == state.revision:
            return held[1]
        with self._solving:
            state, solution = self._solution()
            classes = [state.classes[number] for number in solution.numbers.tolist()]
            labels, kinds = [entry.label for entry in classes], [entry.kind for entry in classes]
            classifier = Classifier(state.settings.recipe, labels, kinds, solution, state.settings.strictness)
            self._classifier = state.revision, classifier
            return classifier

    def solve(self) -> Solved:
        with self._solving:
            before = self.solves
            self._solution()
            return Solved(solved=self.solves > before, kept=self._keep())

    def is_solved(self, state: State) -> bool:
        solved = self._solved
        return (solved is not None and solved.serves(state)) or self._store.load_solution(state) is not None

    def rest(self) -> None:
        """Write the solution if it is not on disk yet, and let go of the factor."""
        with self._solving:
            if self._idle is not None:
                self._idle.cancel()
            self.drop_factor()
            with suppress(MemoryError):
                self._keep()

    def _keep(self) -> bool:
        solved = self._solved
        if solved is not None and not solved.is_kept:
            self._solved = solved = replace(solved, is_kept=self._store.save_solution(solved.sums, solved.solution))
        return solved is not None and solved.is_kept

    def _solution(self) -> tuple[State, Solution]:
        state = self._store.state()
        _check_taught(state)
        if self._solved is None or not self._solved.serves(state):
            self._solved = self._classifier = None
            if (kept := self._store.load_solution(state)) is not None:
                self._solved = _Solved(state.sums, kept, is_kept=True)
            else:
                state = self._solve_now()
        assert self._solved is not None
        return state, self._solved.solution

    def _solve_now(self) -> State:
        state = self._update() or self._factor_afresh()
        self.solves += 1
        # A program that only asks may end without closing, and its next run should not have to solve again.
        if not self._is_in_use:
            self._keep()
        self._is_in_use = True
        if self._idle is not None:
            self._idle.cancel()
        self._idle = threading.Timer(IDLE_S, self.rest)
        self._idle.daemon = True
        self._idle.start()
        return state

    def _update(self) -> State | None:
        """The cheap way, if it serves: a few rows on top of the last factor, or a few rows in all."""
        with self._store.read() as store:
            state, header = store.state, store.header
            _check_taught(state)
            is_small = sum(state.counts.values()) <= MAX_UPDATE_ROWS and store.log_is_whole
            news = self._news(store, 0) if is_small else self._news_for_factor(store)
        if news is None:
            return None
        with self._room, blas_threads(1, load_scipy=False):
            held = None if is_small else self._factor
            self.drop_factor()
            hidden, classes = hidden_layers(state.settings.recipe)(news[0]), news[1]
            if is_small:
                solver = Solver.from_rows(state.settings.recipe, hidden, classes)
            else:
                solver = held.solver if held and held.solver.extend(hidden, classes) else None
            # The counts differ if a checkpoint has let some of the new rows go.
            if solver is None or solver.classes.n != state.counts:
                return None
            self._fit(state, _Factor(solver, header.epoch, header.last_seq))
        return state

    def _news_for_factor(self, store: Reading) -> Block | None:
        held, header = self._factor, store.header
        if held is None or held.epoch != header.epoch or header.last_seq - held.last_seq > MAX_ROWS_ON_A_FACTOR:
            return None
        return self._news(store, held.last_seq)

    @staticmethod
    def _news(store: Reading, after_seq: int) -> Block | None:
        return next(iter(list(store.blocks_after(after_seq))), None)

    def _factor_afresh(self) -> State:
        self.drop_factor()
        with self._store.read() as store:
            state, header, parts = store.state, store.header, store.parts()
        _check_taught(state)
        with self.room(state.settings.recipe.width), explained(self._store.folder):
            solver = Solver.from_sums(state.settings.recipe, parts.add_up())
            self._fit(state, _Factor(solver, header.epoch, header.last_seq))
        return state

    def _fit(self, state: State, factor: _Factor) -> None:
        """Within the room, or another thread's M could stand beside this factor."""
        # These are small products in numpy's and scipy's BLAS by turns, whose threads would spin against each other.
        with blas_threads(1, load_scipy=False):
            solution = solution_type(state.settings.recipe).fit(factor.solver, [entry.number for entry in state.live])
        self._factor = factor
        self._solved = _Solved(state.sums, solution, is_kept=False)


def _check_taught(state: State) -> None:
    if not any(entry.kind == "thing" for entry in state.classes.values()):
        raise EmptyStoreError("Nothing has been taught yet; use `pelm enroll` or `pelm learn` first.")
