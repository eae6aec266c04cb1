"""Solving with as little work as possible: a few new rows update the last Cholesky factor."""

from dataclasses import dataclass

from pelm.arrays import Array
from pelm.head.classifier import fit_for_regions, solution_type
from pelm.head.hidden import hidden_layers
from pelm.head.solver import MAX_ROWS_ON_A_FACTOR, MAX_UPDATE_ROWS, Solver
from pelm.store import State, Store
from pelm.store.failures import explained
from pelm.tasks.task import Workspace, check_taught
from pelm.threads import blas_threads


@dataclass(frozen=True)
class _Factor:
    solver: Solver
    epoch: str
    last_seq: int
    """The last sample that it holds."""


def classes_by_kind(state: State) -> dict[str, list[int]]:
    """Return the class numbers of each kind of region that has a thing to answer with.

    Each kind gets a solution of its own from the one factor, so that its scores do not depend on how many other kinds
    there are.
    """
    kinds = {
        kind: [entry for entry in state.live if entry.label.startswith(f"{kind}/")]
        for kind in sorted({region.kind for region in state.regions.values()})
    }
    return {kind: [entry.number for entry in own] for kind, own in kinds.items() if any(e.kind == "thing" for e in own)}


def update(store: Store, workspace: Workspace) -> tuple[State, dict[str, Array]] | None:
    """Solve from a few rows on top of the last factor, or from a few rows in all. None if there are too many."""
    held: _Factor | None = workspace.factor
    with store.read() as reading:
        state, header = check_taught(reading.state), reading.header
        if sum(state.counts.values()) <= MAX_UPDATE_ROWS and reading.log_is_whole:
            held = None
        elif held is None or held.epoch != header.epoch or header.last_seq - held.last_seq > MAX_ROWS_ON_A_FACTOR:
            return None
        blocks = list(reading.blocks_after(held.last_seq if held else 0))
    with workspace.lock, blas_threads(1, load_scipy=False):
        if not blocks or (held is not None and held is not workspace.factor):
            return None
        workspace.factor = None
        hidden, classes = hidden_layers(state.settings.recipe)(blocks[0][0]), blocks[0][1]
        if held is None:
            solver = Solver.from_rows(state.settings.recipe, hidden, classes)
        else:
            solver = held.solver if held.solver.extend(hidden, classes) else None
        # The counts differ if a checkpoint has dropped some of the new rows.
        if solver is None or solver.classes.n != state.counts:
            return None
        return _fit(state, _Factor(solver, header.epoch, header.last_seq), workspace)


def solve_afresh(store: Store, workspace: Workspace) -> tuple[State, dict[str, Array]]:
    workspace.factor = None
    with store.read() as reading:
        state, header, parts = check_taught(reading.state), reading.header, reading.parts()
    with workspace.room(state.settings.recipe.width), explained(store.folder):
        solver = Solver.from_sums(state.settings.recipe, parts.add_up())
        return _fit(state, _Factor(solver, header.epoch, header.last_seq), workspace)


def _fit(state: State, factor: _Factor, workspace: Workspace) -> tuple[State, dict[str, Array]]:
    """Call it with the workspace locked, or another thread's M could be in memory beside this factor."""
    # These are small products in numpy's and scipy's BLAS by turns, whose threads would spin against each other.
    with blas_threads(1, load_scipy=False):
        arrays = solution_type(state.settings.recipe).fit(factor.solver, [one.number for one in state.live]).arrays()
        for index, numbers in enumerate(classes_by_kind(state).values()):
            arrays |= {
                f"{index}/{name}": array for name, array in fit_for_regions(factor.solver, numbers).arrays().items()
            }
    workspace.factor = factor
    return state, arrays
