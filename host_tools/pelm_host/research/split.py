"""PR-ELM's other form, for fewer samples than units: each worker has all the data and a share of the units.

With H = [H₁ … Hₖ], HHᵀ = ΣHⱼHⱼᵀ. The caller solves α = (HHᵀ + I/C)⁻¹T, and each worker's rows of β are Hⱼᵀα.
"""

import time
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

import pelm
from pelm import InputError, limits
from pelm.arrays import Array
from pelm.errors import Argument
from pelm.head.hidden import activate, random_weights
from pelm.head.recipe import Layer
from pelm.threads import blas_threads
from pelm_host.cluster.connection import Cluster, check_version
from pelm_host.research.data import Arrays
from pelm_host.solvers import difference, gram, solve_dual


@dataclass(frozen=True)
class Share:
    """Units `start` to `stop` of the thesis's ReLU layer."""

    start: int
    stop: int
    seed: int
    version: str = pelm.__version__

    def __call__(self, x: Array) -> Array:
        """Hⱼ (n, stop − start) in float64."""
        check_version(self.version)
        layer = Layer(self.stop, "relu", "uniform", 1.0, 0)
        weights, biases = (part[self.start :] for part in random_weights(self.seed, 0, layer, x.shape[1]))
        return activate(layer.activation, x.astype(np.float64) @ weights.T + biases)


@dataclass(frozen=True)
class SplitResult:
    parts: int
    hidden: int
    test_accuracy: float
    single_test_accuracy: float
    beta_difference: float
    """How far β is from a single process's, as a share of its norm."""
    seconds: float
    single_seconds: float
    """Like `seconds`, this is wall-clock time."""
    hidden_bytes_each: int
    """The largest Hⱼ that a worker holds."""
    single_hidden_bytes: int


def solve_split(cluster: Cluster, shares: list[Share], x: Array, targets: Array, c: float) -> Array:
    """β (units, classes). Each Hⱼ stays on its worker between the two rounds."""
    hidden = [cluster.submit(Share.__call__, share, x) for share in shares]
    kernels = [cluster.submit(gram, part) for part in hidden]
    alpha = solve_dual(np.asarray(sum(map(cluster.result, kernels))), targets, c)
    rows = [cluster.submit(_beta_rows, part, alpha) for part in hidden]
    return np.concatenate([cluster.result(part) for part in rows])


def _beta_rows(hidden: Array, alpha: Array) -> Array:
    return np.asarray(hidden.T @ alpha)


def check_shape(samples: int, dim: int, hidden: int) -> None:
    if not samples < hidden or samples > limits.MAX_WIDTH:
        raise InputError(
            f"Splitting the units suits fewer samples than units, and at most {limits.MAX_WIDTH:,}, but there are "
            f"{samples:,} samples and {hidden:,} units; lower ",
            Argument("limit"),
            " or raise ",
            Argument("hidden"),
            ".",
        )
    if dim * hidden > limits.MAX_WEIGHTS:
        raise InputError(f"The layer would hold over {limits.MAX_WEIGHTS:,} weights; lower ", Argument("hidden"), ".")


def study_split(cluster: Cluster, data: Arrays, hidden: int, c: float = 1.0, seed: int = 0) -> SplitResult:
    """Solve with one share for each task that the cluster can run at once, and again whole in this process."""
    whole, targets = Share(0, hidden, seed), np.eye(len(data.labels))[data.y]
    # This also has a worker load pelm, before the clock starts.
    cluster.result(cluster.submit(check_version, whole.version))
    edges = np.unique(np.linspace(0, hidden, max(cluster.slots(), 1) + 1).astype(int)).tolist()
    shares = [replace(whole, start=start, stop=stop) for start, stop in pairwise(edges)]
    with blas_threads(1):
        started = time.perf_counter()
        beta = solve_split(cluster, shares, data.x, targets, c)
        middle = time.perf_counter()
        rows = whole(data.x)
        single = rows.T @ solve_dual(gram(rows), targets, c)
        ended = time.perf_counter()
    right = np.zeros(2)
    for part in np.array_split(np.arange(len(data.test_y)), len(data.test_y) * hidden // 2**25 + 1):
        test_rows = whole(data.test_x[part])
        right += [((test_rows @ b).argmax(axis=1) == data.test_y[part]).sum() for b in (beta, single)]
    return SplitResult(
        parts=len(shares),
        hidden=hidden,
        test_accuracy=float(right[0] / len(data.test_y)),
        single_test_accuracy=float(right[1] / len(data.test_y)),
        beta_difference=difference(beta, single),
        seconds=middle - started,
        single_seconds=ended - middle,
        hidden_bytes_each=8 * len(data.y) * max(share.stop - share.start for share in shares),
        single_hidden_bytes=rows.nbytes,
    )
