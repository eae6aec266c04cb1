"""The solution on disk. It is only a cache: one that is stale, damaged or absent is solved again."""

from pathlib import Path

from pelm.arrays import Array
from pelm.errors import StoreDamagedError, StoreError
from pelm.head.readout import Readout, ScaledRows
from pelm.head.solution import METHOD, Solution
from pelm.store import disk, sealed
from pelm.store.folder import SOLUTION, Store

_PLAIN = ("numbers", "centre", "mean_scale", "slope", "bias", "whitening", "weights")


def load(folder: Path, sums: str) -> Solution | None:
    """The kept solution, if it is for the sums with this token."""
    try:
        file = sealed.read(folder / SOLUTION, "solution")
    except (OSError, StoreDamagedError):
        return None
    if file.meta != {"sums": sums, "method": METHOD}:
        return None
    # Copies, so that the map closes and Windows lets the file be replaced.
    arrays = {name: array.copy() for name, array in file.arrays.items()}
    return Solution(
        readout=Readout(ScaledRows(arrays["beta"], arrays["beta_unit"]), arrays["offset"]),
        means=ScaledRows(arrays["means"], arrays["means_unit"]),
        **{name: arrays[name] for name in _PLAIN},
    )


def arrays_of(solution: Solution) -> dict[str, Array]:
    return {
        "beta": solution.readout.beta.values,
        "beta_unit": solution.readout.beta.scale,
        "offset": solution.readout.offset,
        "means": solution.means.values,
        "means_unit": solution.means.scale,
        **{name: getattr(solution, name) for name in _PLAIN},
    }


def keep(store: Store, sums: str, solution: Solution) -> bool:
    """False if the store is read-only, full or busy, or has moved on."""
    arrays = arrays_of(solution)
    sections = {name: sealed.Section.of(a, a.dtype.str.lstrip("|")) for name, a in arrays.items()}
    try:
        with store.locked() as transaction:
            if transaction.head.sums != sums:
                return False
            disk.replace(store.folder / SOLUTION, sealed.Writer("solution", {"sums": sums, "method": METHOD}, sections))
    except StoreError:
        return False
    return True
