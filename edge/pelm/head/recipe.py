"""Everything that fixes a head's arithmetic. A store keeps its own, so later defaults leave it alone."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pelm import limits
from pelm.errors import Argument, InputError
from pelm.head.scale import Scale

DTYPES = ("int8", "float32")
READOUTS = ("cosine", "ridge")
WEIGHTS = ("sign", "uniform")
# E[f(z)²] for a standard normal z: what keeps each layer's output at a known length.
ACTIVATIONS = {"relu": 0.5, "tanh": 0.394, "sigmoid": 0.293}
FOURIER = "fourier"
"""An activation that only a grid has: the cosine and the sine of each projection."""

DEFAULT_HIDDEN = 1024
TYPICAL_SPREAD = 0.2
"""That of ResNet-18, which is assumed for vectors and for a backbone that states none."""
_CLIP_IN_RMS = 8.0
_HIDDEN_LENGTH = 0.7
_RIDGE = {"cosine": 0.03, "ridge": 0.003}
# Standardised features have a known size, so their λ is fixed. One that grew with M would let the hidden units fit the
# noise of a few readings, and would blur many.
_RIDGE_A_SCALED_FEATURE = 0.5


@dataclass(frozen=True)
class Layer:
    """A fixed random layer: activation(input · W · fan_scale + bias)."""

    units: int
    activation: str
    weights: str
    """`sign`: ±1 with no bias. `uniform`: U(−1, 1) with biases U(0, 1), as in the thesis."""
    fan_scale: float
    shift: int
    """In int8, the bits dropped from input · W."""


@dataclass(frozen=True)
class CellGrid:
    """How a picture becomes many rows, one for each of its cells."""

    side: int
    """Pictures are seen whole, with the area of a square of so many pixels. 0 until the first teaching fixes it."""
    coarse: int = 0
    """How many of a row's last values are kept for only every second row and column."""
    groups: int = 1
    """The hidden units are in so many groups, each of which sees only its share of a row. That saves time."""


@dataclass(frozen=True)
class Recipe:
    dim: int
    dtype: str
    raw: bool
    """False: vectors are scaled to unit length, so only their direction counts."""
    input_scale: float
    """A logged value is this many times the real one (int8), or the given one (raw)."""
    layers: tuple[Layer, ...]
    direct_link: bool
    """Whether the hidden row starts with the embedding itself."""
    gain: float
    """g: the weight of the last layer's units beside the embedding."""
    seed: int
    readout: str
    ridge: float
    """λ as a share of M's mean diagonal, unless `c` is given."""
    c: float | None
    """The thesis's C: λ = 1/C."""
    scale: Scale | None = None
    """Standardises each feature of a raw vector."""
    grid: CellGrid | None = None
    """None if a sample is one row."""
    spread: float = TYPICAL_SPREAD
    """The share of its squared length by which the rows of one class typically scatter. Only the score uses it."""

    @property
    def linked(self) -> int:
        """How many of a hidden row's leading columns are the embedding."""
        return self.dim if self.direct_link else 0

    @property
    def hidden(self) -> int:
        return self.layers[-1].units if self.layers else 0

    @property
    def width(self) -> int:
        return self.linked + self.hidden

    @property
    def exact(self) -> bool:
        return self.dtype == "int8"

    @property
    def row_dtype(self) -> str:
        """The numpy dtype of a logged embedding."""
        return "i1" if self.exact else "<f4"

    @property
    def row_bytes(self) -> int:
        return self.dim * (1 if self.exact else 4)

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values, without `scale` and `grid` if there are none."""
        plain = {name: value for name, value in vars(self).items() if name not in ("scale", "grid")}
        scale = {} if self.scale is None else {"scale": self.scale.to_json()}
        grid = {} if self.grid is None else {"grid": asdict(self.grid)}
        return {**plain, "layers": [asdict(layer) for layer in self.layers], **scale, **grid}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Recipe":
        try:
            layers = tuple(Layer(**layer) for layer in fields["layers"])
            scale = Scale.from_json(fields["scale"]) if "scale" in fields else None
            grid = CellGrid(**fields["grid"]) if "grid" in fields else None
            recipe = Recipe(**{**fields, "layers": layers, "scale": scale, "grid": grid})
            _validate(recipe)
        except (TypeError, KeyError, ValueError, OverflowError) as error:
            raise InputError(f"The head is of an unknown kind ({error}); upgrade pelm.") from error
        return recipe


@dataclass(frozen=True, kw_only=True)
class HeadOptions:
    """The options of `pelm init` that shape the head."""

    hidden: int | None = None
    """None is `DEFAULT_HIDDEN`, or fewer behind a wide backbone."""
    depth: int = 1
    activation: str = "relu"
    weights: str = "sign"
    direct_link: bool = True
    raw: bool = False
    divide_by: float = 1.0
    dtype: str | None = None
    """None is int8 wherever the other options allow it."""
    readout: str = "cosine"
    c: float | None = None
    seed: int = 0
    scale: Scale | None = None
    """Each feature's centre and spread, as `--scale-from` finds them. It implies `raw`."""

    def recipe(self, dim: int) -> Recipe:
        """Check the options, and return the head for embeddings or vectors of `dim` values."""
        units = DEFAULT_HIDDEN if self.hidden is None else self.hidden
        dim, hidden, depth, seed, divide_by, c = map(
            _plain, (dim, units, self.depth, self.seed, self.divide_by, self.c)
        )
        activation, weights, readout, scale = self.activation, self.weights, self.readout, self.scale
        direct_link, raw = bool(self.direct_link), bool(self.raw) or scale is not None
        _whole(Argument("dim"), dim, 1, limits.MAX_DIM)
        _whole(Argument("hidden"), hidden, 0, limits.MAX_WIDTH)
        _whole(Argument("depth"), depth, 1, limits.MAX_DEPTH)
        _one_of(Argument("activation"), activation, tuple(ACTIVATIONS))
        _one_of(Argument("weights"), weights, WEIGHTS)
        _one_of(Argument("readout"), readout, READOUTS)
        _positive(Argument("divide_by"), divide_by)
        if divide_by != 1 and not raw:
            raise InputError(
                Argument("divide_by"), " has no effect on a direction; add ", Argument("raw", True), " or leave it out."
            )
        dtype = self.dtype or ("float32" if raw or weights == "uniform" else "int8")
        exact = dtype == "int8"
        input_scale = 127 * max(1.0, math.sqrt(dim) / _CLIP_IN_RMS) if exact else 1 / divide_by
        length = math.sqrt(dim) if raw else 1.0
        gain = _HIDDEN_LENGTH * length / math.sqrt(max(hidden, 1) * ACTIVATIONS[activation])
        layers, layer_scale = [], input_scale
        for _ in range(depth if hidden else 0):
            fan_scale = 1 / length if weights == "sign" else 1.0
            # One standard deviation of input · W lands on 16 to 32, so 127 clips beyond four.
            shift = math.ceil(math.log2(layer_scale / fan_scale / 32)) if exact else 0
            layers.append(Layer(hidden, activation, weights, fan_scale, shift))
            layer_scale = output_scale(layers[-1], layer_scale)
            length = math.sqrt(hidden * ACTIVATIONS[activation])
        if not direct_link or weights == "uniform":
            gain = 1.0
        if scale is not None and c is None:
            c = 1 / (_RIDGE_A_SCALED_FEATURE * dim)
        recipe = Recipe(
            dim, dtype, raw, input_scale, tuple(layers), direct_link, gain, seed, readout, _RIDGE[readout], c, scale
        )
        _validate(recipe)
        return recipe


def make_recipe(dim: int, **options: Any) -> Recipe:
    return HeadOptions(**options).recipe(dim)


def index_scale(layer: Layer, input_scale: float) -> float:
    """Return the ratio of the shifted input · W to the real pre-activation, in int8."""
    return input_scale / layer.fan_scale / 2.0**layer.shift


def output_scale(layer: Layer, input_scale: float) -> float:
    """Return the ratio of a layer's stored output to its real one, in int8."""
    return index_scale(layer, input_scale) if layer.activation == "relu" else 127.0


def _validate(recipe: Recipe) -> None:
    _whole(Argument("dim"), recipe.dim, 1, limits.MAX_DIM)
    _whole(Argument("seed"), recipe.seed, 0, 2**63 - 1)
    _whole(Argument("depth"), len(recipe.layers), 0, limits.MAX_DEPTH)
    _one_of(Argument("dtype"), recipe.dtype, DTYPES)
    _one_of(Argument("readout"), recipe.readout, READOUTS)
    _positive(Argument("c"), 1.0 if recipe.c is None else recipe.c)
    for value in (recipe.input_scale, recipe.gain, recipe.ridge, recipe.spread, *(x.fan_scale for x in recipe.layers)):
        _positive("A scale of the head", value)
    fan_in, weights = recipe.dim, 0
    for layer in recipe.layers:
        _whole(Argument("hidden"), layer.units, 1, limits.MAX_WIDTH)
        _whole("A layer's shift", layer.shift, 0, 24)
        _one_of(Argument("activation"), layer.activation, ("relu", FOURIER) if recipe.grid else tuple(ACTIVATIONS))
        _one_of(Argument("weights"), layer.weights, WEIGHTS)
        weights, fan_in = weights + fan_in * layer.units, layer.units
    if recipe.grid is not None:
        _whole("A grid's side", recipe.grid.side, 0, limits.MAX_GRID_SIDE)
        _whole("A grid's coarse part", recipe.grid.coarse, 0, recipe.dim - 1)
        _whole(Argument("depth"), len(recipe.layers), 1, 1)
        _whole(Argument("hidden"), recipe.hidden, 2 * recipe.grid.groups, limits.MAX_WIDTH)
        _whole("A grid's groups", recipe.grid.groups, 1, recipe.dim - recipe.grid.coarse)
        if recipe.direct_link == (recipe.layers[0].activation == FOURIER):
            raise InputError("A grid's head has a direct link only with ReLU units.")
    if recipe.scale is not None:
        _validate_scale(recipe, recipe.scale)
    if recipe.exact and (recipe.raw or any(layer.weights != "sign" for layer in recipe.layers)):
        raise InputError(
            Argument("raw", True),
            " and ",
            Argument("weights", "uniform"),
            " have no fixed range; use ",
            Argument("dtype", "float32"),
            " with them.",
        )
    if recipe.width == 0:
        raise InputError(
            Argument("hidden", 0),
            " with ",
            Argument("direct_link", False),
            " leaves nothing to learn from; change one.",
        )
    if recipe.width > limits.MAX_WIDTH:
        raise InputError(
            f"The head would be {recipe.width:,} wide ({recipe.linked:,} from the input and {recipe.hidden:,} "
            f"hidden units), over the limit of {limits.MAX_WIDTH:,}; lower ",
            Argument("hidden"),
            " or add ",
            Argument("direct_link", False),
            ".",
        )
    if weights > limits.MAX_WEIGHTS:
        raise InputError(
            f"The hidden layers would hold {weights:,} weights, over the limit of {limits.MAX_WEIGHTS:,}; lower ",
            Argument("hidden"),
            " or ",
            Argument("depth"),
            ".",
        )


def _validate_scale(recipe: Recipe, scale: Scale) -> None:
    if scale.dim != recipe.dim:
        raise InputError(
            f"The scale has {scale.dim:,} features, not {recipe.dim:,}; leave out ", Argument("dim"), ", which it sets."
        )
    if recipe.exact:
        raise InputError("Scaled measurements have no fixed range; use ", Argument("dtype", "float32"), ".")
    if not recipe.raw or recipe.input_scale != 1:
        raise InputError("A scale gives each feature its own divisor; leave out ", Argument("divide_by"), ".")


def _plain(value: Any) -> Any:
    """Turn a numpy scalar into a Python number, which JSON can hold."""
    return value.item() if isinstance(value, np.generic) else value


def _whole(what: Argument | str, value: int, least: int, most: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value <= most:
        raise InputError(what, f" must be a whole number from {least} to {most:,}, not {value!r}.")


def _positive(what: Argument | str, value: float) -> None:
    if not 1e-30 < value < 1e30:
        raise InputError(what, f" must be a finite number above zero, not {value!r}.")


def _one_of(what: Argument | str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(what, f" must be {' or '.join(choices)}, not {value!r}.")
