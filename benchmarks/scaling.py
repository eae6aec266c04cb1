"""Each command's CPU time and memory with ten times the classes, ten times the samples, or both. Linux only.

Python's start and the imports would hide the growth, so each command runs in a fork of a process that has done them.
The head is narrow for the same reason. The exit status is 1 if a figure grows more than tenfold, beyond the noise.
"""

import argparse
import io
import multiprocessing
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from pelm import Learner
from pelm.head import blas
from pelm_host import cli
from pelm_host.output import show_table

DIM = 32
MOST_GROWTH = 10
# A cost that is exactly in proportion measures up to this much more, as the data outgrows the processor's caches.
NOISE = 1.25
Words = tuple[object, ...]


class Cost(NamedTuple):
    cpu_s: float
    peak_mib: float


def status_mib(key: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1024


def run_here(words: Words) -> Cost:
    said, resident, start = io.StringIO(), status_mib("VmRSS"), time.process_time()
    try:
        with redirect_stdout(said), redirect_stderr(said):
            cli.main(list(map(str, words)))
    except SystemExit as end:
        if end.code:
            raise RuntimeError(said.getvalue()) from None
    return Cost(time.process_time() - start, status_mib("VmHWM") - resident)


def forked(function: Callable[..., object], *arguments: object) -> object:
    """What it frees could be used again unseen, so nothing large is done in this process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def write_data(folder: Path, classes: int, samples: int) -> None:
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((classes, DIM), np.float32)
    for name, numbers in {"all": np.arange(samples) % classes, "few": np.zeros(10, int)}.items():
        x = centres[numbers] + 0.3 * rng.standard_normal((len(numbers), DIM), np.float32)
        np.savez(folder / f"{name}.npz", x=x, y=[f"class {number}" for number in numbers])


def first_sample(store: Path, label: str) -> str:
    with Learner.open(store) as learner:
        return learner.history(label=label, samples=True)[0].samples[0].id


def commands(folder: Path) -> Iterator[tuple[str, Words]]:
    """Each one is run before the next is asked for."""
    store, data, few, backup = (folder / name for name in ("store", "all.npz", "few.npz", "backup"))
    for name in ("store", "merged", "synced"):
        Learner.create(folder / name, dim=DIM, hidden=DIM, keep="all").close()
    yield "learn", ("learn", store, data)
    yield "predict, solving first", ("predict", store, few)
    yield "predict", ("predict", store, few)
    yield "evaluate on all", ("evaluate", store, data)
    yield "tune", ("tune", store)
    yield "info", ("info", store)
    yield "history --samples", ("history", store, "--samples")
    yield "review", ("review", store)
    yield "check", ("check", store)
    yield "backup", ("backup", store, backup)
    yield "restore", ("restore", folder / "restored", backup)
    yield "merge", ("merge", folder / "merged", store)
    yield "sync to an empty store", ("sync", store, folder / "synced", "--yes")
    yield "rebuild", ("rebuild", store, folder / "rebuilt", "--hidden", DIM + 1)
    shutil.copytree(store, folder / "copy")
    yield "undo the learn", ("undo", folder / "copy", "--yes")
    yield "enroll", ("enroll", store, "new", few)
    yield "remove", ("remove", store, forked(first_sample, store, "class 1"), "--yes")
    yield "relabel", ("relabel", store, "new", forked(first_sample, store, "class 2"))
    yield "rename", ("rename", store, "class 3", "renamed")
    yield "forget", ("forget", store, "class 4", "--yes")
    yield "sync those changes", ("sync", store, folder / "synced", "--yes")


def costs(classes: int, samples: int, run: Callable[[Words], Cost]) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as scratch:
        forked(write_data, Path(scratch), classes, samples)
        return {name: run(words) for name, words in commands(Path(scratch))}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=400, help="before the growth, with two samples each")
    classes = parser.parse_args().classes
    blas.load()
    with threadpool_limits(1):
        costs(8, 32, run_here)
        small, deep, wide = (
            costs(*size, lambda words: forked(run_here, words))
            for size in ((classes, 2 * classes), (classes, 20 * classes), (10 * classes, 20 * classes))
        )
    print(f"From {classes:,} classes and {2 * classes:,} samples to ten times the samples, and then the classes.")
    rows = [("", "CPU s", "× samples", "× classes", "× both", "MiB", "× samples", "× classes", "× both")]
    worst = 0.0
    for name in small:
        cells = []
        for first, second, third in zip(small[name], deep[name], wide[name], strict=True):
            cells += [f"{first:.2f}", *(f"{growth:.1f}" for growth in (second / first, third / second, third / first))]
            worst = max(worst, second / first, third / second)
        rows.append((name, *cells))
    show_table(rows, "<" + 8 * ">")
    return int(worst > NOISE * MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
