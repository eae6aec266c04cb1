"""What the classifiers share: fixed random layers, a list of classes that can grow, and scores H·β."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from pelm import InputError
from pelm.arrays import Array
from pelm.errors import Argument
from pelm.head.hidden import HiddenLayers, random_weights
from pelm.head.recipe import DEFAULT_HIDDEN, Recipe, make_recipe

_FLOATS = [np.float64, np.float32]


def as_value_error(error: InputError) -> ValueError:
    """Convert to the ValueError that scikit-learn expects, with arguments spelled as the classifiers spell them."""

    def spell(argument: Argument) -> str:
        name = {"seed": "random_state", "c": "C"}.get(argument.name, argument.name)
        return name if argument.value is None else f"{name}={argument.value!r}"

    return ValueError(error.spelled(spell))


def whole(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number from 1 up, not {value!r}.")
    return int(value)


def positive(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 1e-30 < float(value) < 1e30:
        raise ValueError(f"{name} must be a finite number above zero, not {value!r}.")
    return float(value)


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(choices)}, not {value!r}.")


@dataclass(eq=False, repr=False)
class BaseELM(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Labels are numbered as they arrive, so a new one moves no column. `_order` sorts those into `classes_`."""

    hidden: int = DEFAULT_HIDDEN
    _: KW_ONLY
    depth: int = 1
    activation: str = "sigmoid"
    weights: str = "uniform"
    dtype: str = "float64"
    random_state: Any = 0

    def hidden_rows(self, X: Any) -> Array:
        """H (n, hidden): the last hidden layer's output."""
        check_is_fitted(self)
        return self._layers(validate_data(self, X, dtype=_FLOATS, reset=False))

    def hidden_weights(self) -> list[tuple[Array, Array]]:
        """Each layer's W (inputs, hidden) and biases (hidden,). Its output is activation(input · W + biases)."""
        check_is_fitted(self)
        recipe, layers = self._recipe, []
        for index, layer in enumerate(recipe.layers):
            weights, biases = random_weights(recipe.seed, index, layer, layer.units if index else recipe.dim)
            layers.append((weights.T.astype(np.float64) * layer.fan_scale, biases.astype(np.float64)))
        return layers

    def decision_function(self, X: Any) -> Array:
        """(n, classes), or with two classes (n,), which is positive for the second."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> Array:
        best = self._scores(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    @property
    def _recipe(self) -> Recipe:
        return self._layers.recipe

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        x = validate_data(self, X, dtype=_FLOATS, reset=False)
        return np.concatenate([self._outputs(hidden) for _, hidden in self._layers.blocks(x)])

    def _outputs(self, hidden: Array) -> Array:
        return np.asarray(hidden @ self.beta_)

    def _accept(self, X: Any, y: Any, first: bool, classes: Any = None, C: Any = 1.0) -> tuple[Array, Array]:
        """Return the checked vectors and each one's class number. A `first` batch starts afresh."""
        if first and self.__sklearn_is_fitted__():
            del self.classes_
        x, y = validate_data(self, X, y, dtype=_FLOATS, reset=first)
        check_classification_targets(y)
        if max(x.max(), -x.min()) > 1e9:
            raise ValueError("X holds a value over 1e9, whose squares would overflow the sums; scale it.")
        labels = unique_labels(y, *([] if classes is None else [classes]), *([] if first else [self.classes_]))
        if first:
            self._layers = self._make_layers(x.shape[1], positive("C", C))
            self._numbers: dict[Any, int] = {}
        self.classes_: Array = labels
        self._order = np.array([self._numbers.setdefault(label, len(self._numbers)) for label in labels.tolist()])
        return x, self._order[np.searchsorted(labels, y)]

    def _make_layers(self, dim: int, c: float) -> HiddenLayers:
        one_of("dtype", self.dtype, ("float64", "float32"))
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        try:
            recipe = make_recipe(
                dim,
                hidden=whole("hidden", self.hidden),
                depth=whole("depth", self.depth),
                activation=self.activation,
                weights=self.weights,
                direct_link=False,
                raw=True,
                readout="ridge",
                c=c,
                seed=int(seed),
            )
        except InputError as error:
            raise as_value_error(error) from error
        return HiddenLayers(recipe, np.dtype(self.dtype).type)

    def _targets(self, numbers: Array) -> Array:
        """One-hot T (n, classes), with columns by class number."""
        return np.asarray(numbers[:, None] == np.arange(len(self._numbers)), np.float64)

    def _widened(self, beta: Array) -> Array:
        """Pad β with a zero column for each class that arrived after it was solved."""
        return np.pad(beta, [(0, 0), (0, len(self._numbers) - beta.shape[1])])

    def _pieces(self, x: Array, numbers: Array, rows: int) -> Iterator[tuple[Array, Array]]:
        """Yield H and T in float64, `rows` at a time."""
        for start in range(0, len(x), rows):
            piece = slice(start, start + rows)
            yield np.asarray(self._layers(x[piece]), np.float64), self._targets(numbers[piece])
