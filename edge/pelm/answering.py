"""Answers that reflect every acknowledged enrolment, solving only when they must and as little as they can."""

import threading
from dataclasses import dataclass

import numpy as np

from pelm.arrays import Array
from pelm.errors import EmptyStoreError
from pelm.head import solution as solving
from pelm.head.solution import Solution
from pelm.head.solver import MAX_UPDATE_ROWS, Solver
from pelm.results import Prediction, Solved
from pelm.store import kept_solution
from pelm.store.database import explained
from pelm.store.folder import Store
from pelm.store.transaction import Block, Parts, State, Transaction, hidden_layers
from pelm.threads import blas_threads


@dataclass(frozen=True)
class Head:
    """A solution with the state that it is for."""

    state: State
    solution: Solution
    how: Solved

    @property
    def labels(self) -> list[str]:
        """In the solution's order, background classes too."""
        return [self.state.classes[number].label or "" for number in self.solution.numbers.tolist()]

    @property
    def background(self) -> Array:
        return np.array([self.state.classes[number].background for number in self.solution.numbers.tolist()])

    def predict(self, rows: Array, names: list[str], top: int) -> list[Prediction]:
        """For logged rows (n, dim). Ties go to the label that sorts first."""
        labels, background, settings = self.labels, self.background, self.state.settings
        real = sorted(np.flatnonzero(~background).tolist(), key=labels.__getitem__)
        scores = self.solution.scores(hidden_layers(settings.recipe)(rows), background)[:, real]
        predictions = []
        for name, line, order in zip(names, scores, np.argsort(-scores, axis=1, kind="stable"), strict=True):
            ranked = tuple((labels[real[i]], float(line[i])) for i in order[:top])
            best, score = ranked[0]
            predictions.append(Prediction(name, best if score >= settings.strictness else None, best, score, ranked))
        return predictions


class Answering:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._solution: tuple[str, Solution, bool] | None = None
        """With the token of its sums, and whether it is on disk."""
        self._solver: tuple[str, int, Solver] | None = None
        """With its epoch, and the last log row that it holds."""
        store.make_room = self.release

    def release(self) -> None:
        """Let go of the factor, which is as large as M. The next solve makes a new one."""
        self._solver = None

    def is_solved(self, sums: str) -> bool:
        held = self._solution
        return (held is not None and held[0] == sums) or kept_solution.load(self._store.folder, sums) is not None

    def head(self) -> Head:
        with self._lock, explained(self._store.folder):
            # At most two rounds: the second adds up the sums, which always serves.
            head = self._head(may_update=True)
            while head is None:
                head = self._head(may_update=False)
            return head

    def _head(self, may_update: bool) -> Head | None:
        """None if the cheap way was tried, and proved unfit."""
        with self._store.read() as transaction:
            state, head = transaction.state, transaction.head
            if all(entry.background for entry in state.live):
                raise EmptyStoreError("Nothing has been taught yet; use `pelm enroll` or `pelm learn` first.")
            if self._solution is None or self._solution[0] != head.sums:
                kept = kept_solution.load(self._store.folder, head.sums)
                self._solution = None if kept is None else (head.sums, kept, True)
            if self._solution is not None:
                return Head(state, self._solution[1], Solved(solved=False, kept=self._solution[2]))
            solver, news = self._news(transaction) if may_update else (None, None)
            # Dropped first, so that two factors are never in memory at once.
            self._solver = None
            source = news or transaction.parts()

        recipe = state.settings.recipe
        if isinstance(source, Parts):
            solver = Solver.from_sums(recipe, source.add_up())
        # The rest is small products in numpy's and scipy's BLAS by turns, whose threads would spin against each other.
        with blas_threads(1, load_scipy=False):
            if not isinstance(source, Parts):
                hidden, classes = hidden_layers(recipe)(source[0]), source[1]
                if solver is None:
                    solver = Solver.from_rows(recipe, hidden, classes)
                elif not solver.extend(hidden, classes):
                    return None
            # The counts differ if a checkpoint has let some of the new rows go.
            if solver is None or (news is not None and solver.classes.n != state.counts):
                return None
            solution = solving.solve(solver, [entry.number for entry in state.live])
        is_kept = kept_solution.keep(self._store, head.sums, solution)
        self._solver, self._solution = (head.epoch, head.last_seq, solver), (head.sums, solution, is_kept)
        return Head(state, solution, Solved(solved=True, kept=is_kept))

    def _news(self, transaction: Transaction) -> tuple[Solver | None, Block | None]:
        """A few rows that bring a solver, or else no solver at all, up to date."""
        solver, after = None, 0
        if not (transaction.log_is_whole and transaction.tables.count("log") <= MAX_UPDATE_ROWS):
            if (held := self._solver) is None:
                return None, None
            epoch, after, solver = held
            if epoch != transaction.head.epoch or transaction.head.last_seq - after > MAX_UPDATE_ROWS:
                return None, None
        news = next(transaction.blocks(transaction.log("seq > ?", after)), None)
        return (None, None) if news is None else (solver, news)
