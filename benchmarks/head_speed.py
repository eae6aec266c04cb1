"""The head beside bare BLAS, hpelm and pyoselm; and a running learner beside an inverse."""

import contextlib
import io
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy.linalg import blas, lapack
from threadpoolctl import threadpool_limits

from benchmarks.harness import arguments, race, seconds
from pelm import Learner
from pelm.arrays import Array
from pelm.head.hidden import HiddenLayers, to_rows
from pelm.head.recipe import make_recipe
from pelm.head.score import EmbeddingSolution
from pelm.head.solver import Solver
from pelm.head.sums import Sums
from pelm_host.output import show_table

SAMPLES, DIM, UNITS, CLASSES = 20_000, 784, 2_000, 10


def with_pelm(x: Array, y: Array, dtype: str) -> None:
    """Everything: normalising, quantising, generating the weights, summing, solving and the thresholds."""
    recipe = make_recipe(DIM, hidden=UNITS, direct_link=False, dtype=dtype)
    sums = Sums(recipe.width)
    sums.add_rows(HiddenLayers(recipe), to_rows(recipe, x), y)
    EmbeddingSolution.fit(Solver.from_sums(recipe, sums), list(range(CLASSES)))


def with_blas(x: Array, targets: Array) -> None:
    """Float32 gemm, ReLU, syrk, gemm and potrf, with no copy between them."""
    weights = np.random.default_rng(0).standard_normal((DIM, UNITS), np.float32)
    h = blas.sgemm(1.0, weights.T, x.T)
    np.maximum(h, 0, out=h)
    m, p = blas.ssyrk(1.0, h), blas.sgemm(1.0, h, targets.T, trans_b=1)
    m[np.diag_indices(UNITS)] += 0.003 * m.trace() / UNITS
    lapack.spotrs(lapack.spotrf(m, overwrite_a=1, clean=0)[0], p)


def with_hpelm(x: Array, targets: Array) -> None:
    import hpelm

    with contextlib.redirect_stdout(io.StringIO()):
        model = hpelm.ELM(DIM, CLASSES, precision="single", norm=1.0)
        model.add_neurons(UNITS, "tanh")
        model.train(x, targets)


def with_pyoselm(x: Array, y: Array) -> None:
    import pyoselm

    model = pyoselm.OSELMClassifier(n_hidden=UNITS, activation_func="tanh", use_woodbury=False)
    model.fit(x[:4000], y[:4000])
    for start in range(4000, SAMPLES, 4000):
        model.partial_fit(x[start : start + 4000], y[start : start + 4000])


def sum_and_solve(rounds: int, slow_peers: bool) -> None:
    rng = np.random.default_rng(0)
    x, y = rng.random((SAMPLES, DIM), np.float32), rng.integers(CLASSES, size=SAMPLES)
    targets = np.eye(CLASSES, dtype=np.float32)[y]
    runners = {
        "bare BLAS": partial(with_blas, x, targets),
        "pelm int8": partial(with_pelm, x, y, "int8"),
        "pelm float32": partial(with_pelm, x, y, "float32"),
        "hpelm float32": partial(with_hpelm, x, targets),
    }
    times = race(runners, rounds)
    if slow_peers:
        times["pyoselm"] = seconds(partial(with_pyoselm, x, y))
    print(f"Summing and solving {SAMPLES:,} × {DIM} with {UNITS:,} units")
    rows = [(name, f"{s:.2f}", f"{s / times['bare BLAS']:.2f}") for name, s in times.items()]
    show_table([("", "seconds", "× bare BLAS"), *rows], "<>>")


def next_answer(folder: Path, dim: int = 1408, classes: int = 50, steps: int = 80) -> None:
    """Enrolling, with its sync, then predicting, with its solve."""
    rng = np.random.default_rng(0)
    centres = rng.random((classes, dim))

    def draw(label: int, count: int) -> Array:
        return centres[label] + 0.3 * rng.standard_normal((count, dim))

    with Learner.create(folder / "store", dim=dim) as learner:
        learner.learn((x, label) for label in range(classes) for x in draw(label, 50))
        learner.solve()

        def step(label: int, x: Array) -> None:
            learner.enroll(str(label), x)
            learner.predict(x[:1])

        times = [seconds(partial(step, i % classes, draw(i % classes, 10))) for i in range(steps)]
        width = learner.info().width
    h = rng.standard_normal((width + 500, width))
    m, p = h.T @ h, rng.standard_normal((width, classes))
    peer_times = race({"numpy.linalg.inv(M) @ P": lambda: np.linalg.inv(m) @ p}, 3)
    ours = {"pelm, median": statistics.median(times), "pelm, mean": statistics.mean(times), "pelm, worst": max(times)}
    print(f"From 10 new embeddings to the next answer: width {width:,}, {classes} classes, {steps} times")
    rows = [
        (name, f"{1000 * s:.0f}", f"{min(peer_times.values()) / s:.1f}") for name, s in {**peer_times, **ours}.items()
    ]
    show_table([("", "ms", "× faster"), *rows], "<>>")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="leave out pyoselm, which is slow")
    options = parser.parse_args()
    with threadpool_limits(options.threads), tempfile.TemporaryDirectory() as scratch:
        sum_and_solve(options.rounds, not options.quick)
        print()
        next_answer(Path(scratch))


if __name__ == "__main__":
    main()
