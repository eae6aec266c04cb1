"""The continual learners that are compared. All get the same unit vectors x (n, dim) and class numbers y (n,)."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pelm import InputError
from pelm.arrays import Array
from pelm.errors import Argument
from pelm.head.hidden import HiddenLayers, column_scale, to_rows
from pelm.head.readout import solve_beta
from pelm.head.recipe import make_recipe
from pelm.head.score import EmbeddingSolution
from pelm.head.solver import Solver
from pelm.head.sums import Sums
from pelm_host.research.baselines import Imprinting, NearestNeighbour, StreamingLDA

MINIBATCH = 32
_EPOCHS = 10
_LEAST_STEPS = 200
MOMENTUM = 0.9
DECAY = 5e-4
_RATE = 0.02
SOFTMAX_LENGTH = 24.0
"""Softmax layers see the unit vectors at this length, so that weights of ordinary size give confident answers."""


class Method(Protocol):
    def learn(self, x: Array, y: Array) -> object:
        """Take in a batch, and be ready to answer."""

    def predict(self, x: Array) -> Array: ...

    @property
    def storage_bytes(self) -> int:
        """What it must keep to answer and to go on learning, without the backbone."""


@dataclass(frozen=True)
class Setting:
    dim: int
    classes: int
    hidden: int
    elm_share: float
    """The share of each batch that the ELM learns, in the two backprop variants."""


def minibatches(count: int, epochs: int, rng: np.random.Generator) -> Iterator[tuple[Array, float]]:
    """Yield each minibatch's row numbers, with a share of the learning rate that falls to zero."""
    steps = -(-count // MINIBATCH)
    for epoch in range(epochs):
        for step, rows in enumerate(np.array_split(rng.permutation(count), steps)):
            yield rows, 1 - (epoch * steps + step) / (epochs * steps)


def _descend(
    weights: list[Array], gradients: Callable[[Array], list[Array]], count: int, rate: float, rng: np.random.Generator
) -> None:
    """SGD with the thesis's momentum and decay, in place. `gradients` sums them over the given rows."""
    speeds = [np.zeros_like(w) for w in weights]
    epochs = max(_EPOCHS, -(-_LEAST_STEPS // -(-count // MINIBATCH)))
    for rows, share in minibatches(count, epochs, rng):
        for w, speed, gradient in zip(weights, speeds, gradients(rows), strict=True):
            speed *= MOMENTUM
            speed += gradient / len(rows) + DECAY * w
            w -= rate * share * speed


def _error(outputs: Array, y: Array) -> Array:
    outputs[np.arange(len(y)), y] -= 1
    return outputs


class PElm:
    """A new store's head, solved after every batch."""

    def __init__(self, setting: Setting, readout: str = "cosine") -> None:
        self.recipe = make_recipe(setting.dim, hidden=setting.hidden, readout=readout)
        self.layers, self.sums = HiddenLayers(self.recipe), Sums(self.recipe.width)

    def _solver_after(self, x: Array, y: Array) -> Solver:
        self.sums.add_rows(self.layers, to_rows(self.recipe, x), y)
        self.taught = sorted(self.sums.classes.n)
        return Solver.from_sums(self.recipe, deepcopy(self.sums))

    def learn(self, x: Array, y: Array) -> None:
        self.readout = EmbeddingSolution.fit_readout(self._solver_after(x, y), self.taught)

    def predict(self, x: Array) -> Array:
        best = [self.readout(hidden).argmax(axis=1) for _, hidden in self.layers.blocks(to_rows(self.recipe, x))]
        return np.asarray(np.array(self.taught)[np.concatenate(best)])

    @property
    def storage_bytes(self) -> int:
        """A triangle of M and P as int32, and β: int8, or float32 for ridge."""
        return 4 * len(self.sums.m) + len(self.taught) * self.recipe.width * (
            5 if self.recipe.readout == "cosine" else 8
        )


class BackpropOutput(PElm):
    """Ridge P-ELM on a share of each batch, then gradient descent from its β on the rest."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting, "ridge")
        self.setting, self.rng = setting, np.random.default_rng(0)

    def _real(self, x: Array) -> Array:
        return np.asarray(self.layers(to_rows(self.recipe, x)) * column_scale(self.recipe).astype(np.float32))

    def learn(self, x: Array, y: Array) -> None:
        to_elm = np.zeros(len(y), bool)
        for number in np.unique(y):
            rows = self.rng.permutation(np.flatnonzero(y == number))
            to_elm[rows[: max(round(self.setting.elm_share * len(rows)), 1)]] = True
        solver = self._solver_after(x[to_elm], y[to_elm])
        self.beta = np.zeros((self.recipe.width, self.setting.classes), np.float32)
        self.beta[:, self.taught] = solve_beta(solver, self.taught).T
        if not to_elm.all():
            self._backprop(x[~to_elm], y[~to_elm])

    def _backprop(self, x: Array, y: Array) -> None:
        h = self._real(x)
        _descend([self.beta], lambda r: [h[r].T @ _error(h[r] @ self.beta, y[r])], len(y), _RATE, self.rng)

    def _scores(self, x: Array) -> Array:
        return np.asarray(self._real(x) @ self.beta)

    def predict(self, x: Array) -> Array:
        scores = np.concatenate([self._scores(part) for part in np.array_split(x, len(x) // 4096 + 1)])
        return np.asarray(np.array(self.taught)[scores[:, self.taught].argmax(axis=1)])


class BackpropHidden(BackpropOutput):
    """The rest of each batch trains a second hidden layer, beside the ELM's, and the two outputs are added."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        units = max(setting.hidden // 4, 16)
        self.inner = self.rng.normal(0, (2 / units) ** 0.5, (setting.dim, units)).astype(np.float32)
        self.outer = np.zeros((units, setting.classes), np.float32)

    def _backprop(self, x: Array, y: Array) -> None:
        from_elm = super()._scores(x)

        def gradients(rows: Array) -> list[Array]:
            units = np.maximum(x[rows] @ self.inner, 0)
            error = _error(from_elm[rows] + units @ self.outer, y[rows])
            return [x[rows].T @ (error @ self.outer.T * (units > 0)), units.T @ error]

        _descend([self.inner, self.outer], gradients, len(y), _RATE, self.rng)

    def _scores(self, x: Array) -> Array:
        return np.asarray(super()._scores(x) + np.maximum(x @ self.inner, 0) @ self.outer)

    @property
    def storage_bytes(self) -> int:
        return super().storage_bytes + self.inner.nbytes + 4 * len(self.outer) * len(self.taught)


class Naive:
    """A softmax layer, fine-tuned on each batch alone.

    Inputs are centred on the first batch's mean. Without that, what all embeddings share swamps CWR's copies.
    """

    def __init__(self, setting: Setting) -> None:
        self.weights = np.zeros((setting.dim, setting.classes), np.float32)
        self.counts, self.rng = np.zeros(setting.classes), np.random.default_rng(0)

    def _train(self, weights: Array, x: Array, y: Array) -> Array:
        def gradients(rows: Array) -> list[Array]:
            inputs = SOFTMAX_LENGTH * (x[rows] - self.centre)
            logits = inputs @ weights
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            return [inputs.T @ _error(odds / odds.sum(axis=1, keepdims=True), y[rows])]

        _descend([weights], gradients, len(y), _RATE, self.rng)
        return weights

    def learn(self, x: Array, y: Array) -> None:
        if not self.counts.any():
            self.centre = x.mean(axis=0)
        self._keep(x, y)
        self.counts += np.bincount(y, minlength=len(self.counts))

    def _keep(self, x: Array, y: Array) -> None:
        self._train(self.weights, x, y)

    def predict(self, x: Array) -> Array:
        return np.asarray(np.where(self.counts > 0, (x - self.centre) @ self.weights, -np.inf).argmax(axis=1))

    @property
    def storage_bytes(self) -> int:
        return 4 * len(self.weights) * (int(np.count_nonzero(self.counts)) + 1)


class Cumulative(Naive):
    """Keeps every embedding, and trains a fresh softmax layer on them all after each batch."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.x, self.y = np.empty((0, setting.dim), np.float32), np.empty(0, np.intp)

    def _keep(self, x: Array, y: Array) -> None:
        self.x, self.y = np.concatenate([self.x, x]), np.concatenate([self.y, y])
        self.weights = self._train(np.zeros_like(self.weights), self.x, self.y)

    @property
    def storage_bytes(self) -> int:
        return super().storage_bytes + self.x.nbytes + 4 * len(self.y)


class Cwr(Naive):
    """Trains a fresh softmax layer on each batch, and copies its classes' weights, less their mean and scaled.

    A class that comes again gets the average of its copies, weighted by their samples.
    """

    def _keep(self, x: Array, y: Array) -> None:
        present, counts = np.unique(y, return_counts=True)
        fresh = self._train(np.zeros_like(self.weights), x, y)[:, present]
        fresh -= fresh.mean()
        fresh /= np.linalg.norm(fresh, axis=0).mean() or 1
        self.weights[:, present] += counts / (counts + self.counts[present]) * (fresh - self.weights[:, present])


class _SolvedLDA(StreamingLDA):
    def learn(self, x: Array, y: Array) -> StreamingLDA:
        super().learn(x, y).solve()
        return self


METHODS: dict[str, Callable[[Setting], Method]] = {
    "p-elm": PElm,
    "p-elm-ridge": lambda setting: PElm(setting, "ridge"),
    "backprop-output": BackpropOutput,
    "backprop-hidden": BackpropHidden,
    "slda": lambda _: _SolvedLDA(),
    "cwr": Cwr,
    "naive": Naive,
    "cumulative": Cumulative,
    "imprinting": lambda _: Imprinting(),
    "nearest": lambda _: NearestNeighbour(),
}
DEFAULT_METHODS = tuple(METHODS)[:8]


CNN_METHODS = ("ar1", "naive-cnn", "cumulative-cnn")


@dataclass(frozen=True)
class Training:
    """How the CNN is trained. The rates were chosen by benchmarks/ar1_rates.py, on held-out training photos."""

    epochs: int = 4
    rate: float = 0.001
    """The CNN's learning rate."""
    later_rate: float = 0.00001
    """AR1's learning rate for the CNN after the first batch."""
    head_rate: float = 0.03
    importance: float = 0.0015
    """AR1's c, the weight of each batch in the importance sum."""
    device: str = "cpu"
    bfloat16: bool = False
    """Whether the convolutions run in bfloat16. The weights stay in float32."""

    def __post_init__(self) -> None:
        for name in ("rate", "later_rate", "head_rate", "importance"):
            value = getattr(self, name)
            if not (math.isfinite(value) and value >= 0):
                raise InputError(Argument(name), f" must be a number from 0 up, not {value!r}.")
