"""What a store costs as it grows: bytes written to the card, and time to enrol, answer and sync. Linux only."""

import multiprocessing
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.harness import arguments
from pelm import Learner
from pelm.arrays import Array
from pelm.head import packed
from pelm.store import Store
from pelm_host.output import show_table

DIM, CLASSES = 1408, 50
CENTRES = np.random.default_rng(0).random((CLASSES, DIM), np.float32)


def draw(labels: Array, seed: int) -> Iterator[tuple[Array, str]]:
    rng = np.random.default_rng(seed)
    return ((CENTRES[label] + 0.3 * rng.standard_normal(DIM, np.float32), str(label)) for label in labels)


def own_figure(file: str, key: str) -> int:
    return int(re.findall(rf"^{key}:\s*(\d+)", Path("/proc/self", file).read_text(), re.MULTILINE)[0])


def wear(folder: Path, mixed: bool, samples: int = 5000, batch: int = 20) -> tuple[str, ...]:
    """As the kernel counts them: bytes passed to write, and whole pages made dirty."""
    before = [own_figure("io", key) for key in ("wchar", "write_bytes")]
    with Learner.create(folder, dim=DIM) as learner:
        for step in range(samples // batch):
            labels = (step * batch + np.arange(batch) if mixed else np.full(batch, step)) % CLASSES
            pairs = list(draw(labels, step))
            learner.learn(pairs)
            learner.predict(pairs[0][0])
        after = [own_figure("io", key) for key in ("wchar", "write_bytes")]
        rewriting = 4 * packed.size(learner.info().width) / batch
    each = [(b - a) / samples for a, b in zip(before, after, strict=True)]
    return f"{batch} {'classes' if mixed else 'of one class'}", *(f"{size / 1024:.1f}" for size in (*each, rewriting))


def one_visit(folder: Path, twin: Path) -> tuple[float, ...]:
    """In a fresh process: seconds of CPU to open, enrol ten, predict and sync those ten to a twin, then peak MiB."""
    import scipy.linalg  # noqa: F401  So that its import, which no store changes, is not timed.

    pairs, marks = list(draw(np.zeros(10, int), 10**6)), [time.process_time()]
    with Learner.open(folder, threads=1) as learner:
        learner.classes()
        marks.append(time.process_time())
        learner.learn(pairs)
        marks.append(time.process_time())
        learner.predict(pairs[0][0])
        marks.append(time.process_time())
        assert learner.sync(twin).targets[1].added == len(pairs)
        marks.append(time.process_time())
    return *np.diff(marks), own_figure("status", "VmHWM") / 1024


def growth(scratch: Path, sizes: tuple[int, ...] = (20_000, 200_000), tail: int = 1000) -> None:
    with Learner.create(scratch / "growing", dim=DIM) as learner:
        for size in sizes:
            learner.learn(draw(np.arange(size - tail - sum(learner.classes().values())) % CLASSES, size))
            with Store(scratch / "growing") as store, store.write() as change:
                change.write_checkpoint(change.sums())
            learner.learn(draw(np.arange(tail) % CLASSES, size + 1))
            shutil.copytree(scratch / "growing", scratch / str(size))
    visits: dict[int, list[tuple[float, ...]]] = {size: [] for size in sizes}
    for size in sizes * 3:
        copies = [shutil.copytree(scratch / str(size), scratch / name) for name in ("copy", "twin")]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            visits[size].append(pool.submit(one_visit, *copies).result())
        for copy in copies:
            shutil.rmtree(copy)
    medians = [np.array([statistics.median(column) for column in zip(*visits[size], strict=True)]) for size in sizes]
    rows = [
        (f"{size:,}", *(f"{v:.1f}" for v in m * (1000, 1000, 1000, 1000, 1)))
        for size, m in zip(sizes, medians, strict=True)
    ]
    ratio = ("ratio", *(f"{v:.2f}" for v in medians[-1] / medians[0]))
    show_table(
        [("samples", "open, ms", "enrol 10, ms", "solve and predict, ms", "sync 10, ms", "peak MiB"), *rows, ratio],
        ">>>>>>",
    )


def main() -> None:
    arguments(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [wear(Path(scratch, str(mixed)), mixed) for mixed in (False, True)]
        show_table([("each enrolment", "KiB a sample", "in whole pages", "rewriting M"), *rows], "<>>>")
        print()
        growth(Path(scratch))


if __name__ == "__main__":
    main()
