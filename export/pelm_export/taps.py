"""Finds the tensors worth tapping in a user's own network, and pools each into one vector."""

import difflib
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from pelm.arrays import Array
from pelm.errors import Argument, InputError
from pelm_export.choices import STAGES, short_name
from pelm_export.graph import TO_NCHW, Graph, Shape, longs, permuted
from pelm_export.network import Step, Survey, downstream

_WEIGHTED = ("dense", "conv")
# How many times fewer channels than its maps a layer must have to be taken for the old task's head. Before a pooling
# it may be a trunk's own last layer, since a MobileNet block narrows sixfold.
_NARROWING_BEFORE_POOL = 6
_NARROWING = 2
# Flattened maps are pooled instead from this many values up, since M grows with the square.
_WIDEST_FLAT = 4096
_STAGES_TAPPED = 3


def centre_window(rows: int, columns: int) -> Array:
    """Return (rows, columns) float32 weights with a mean of 1: half a sine wave each way, as people aim at things."""
    window = np.outer(*(np.sin(np.pi * (np.arange(side) + 0.5) / side) for side in (rows, columns)))
    return np.asarray(window / window.mean(), np.float32)


def is_vector(shape: Shape) -> bool:
    return math.prod(shape) == max(shape, default=1)


def is_maps(shape: Shape) -> bool:
    return len(shape) == 4 and not is_vector(shape)


@dataclass(frozen=True)
class MapLayout:
    """Tells which axis of a map holds its channels, in a network whose picture has this height and width."""

    height: int
    width: int
    usually_channels_last: bool

    def channels_last(self, shape: Shape) -> bool:
        """Find the two axes that keep the picture's proportions, which a count of channels hardly ever does."""
        last, first = (abs(math.log(shape[i] / shape[i + 1] * self.width / self.height)) for i in (1, 2))
        return self.usually_channels_last if last == first else last < first

    def channels_first(self, shape: Shape) -> Shape:
        return permuted(shape, TO_NCHW) if self.channels_last(shape) else shape


def pooling_piece(taps: dict[str, Shape], pooling: str, layout: MapLayout) -> onnx.ModelProto:
    """Build the piece that pools each tap into a (1, width) output of the same name."""
    graph, inputs, outputs = Graph("pelm/pool/"), {}, {}
    for number, (tap, shape) in enumerate(taps.items()):
        x = f"pelm/pool/tap{number}"
        inputs[x] = shape
        width = math.prod(shape)
        if is_maps(shape):
            _, width, rows, columns = layout.channels_first(shape)
            if layout.channels_last(shape):
                x = graph("Transpose", x, perm=TO_NCHW)
            if pooling == "centre":
                x = graph("Mul", x, centre_window(rows, columns)[None, None])
            x = graph("GlobalAveragePool", x)
        elif pooling == "centre":
            raise InputError(
                Argument("pooling", "centre"),
                f" needs maps, and {tap} is {list(shape)}; name some with ",
                Argument("taps"),
                ".",
            )
        elif len(shape) == 3 and not is_vector(shape):
            _, tokens, width = shape
            x = graph("Div", graph("ReduceSum", x, longs(1)), float(tokens))
        graph.add("Reshape", [x, graph.constant(f"{x}.shape", longs(1, width))], tap)
        outputs[tap] = 1, width
    return graph.to_model(inputs, outputs)


class TapFinder:
    def __init__(self, survey: Survey, layout: MapLayout) -> None:
        self._survey = survey
        self._shapes = shapes = survey.shapes
        self._layout = layout
        self._steps = [
            step for step in survey.steps if step.inputs and {step.inputs[0], step.outputs[0]} <= shapes.keys()
        ]
        self._makers = {name: step for step in survey.steps for name in step.outputs}

    def before_classifier(self, pooling: str) -> str:
        """Find the tensor that a classifier reads or a feature extractor gives. For `centre`, find the maps behind
        it.
        """
        if pool := self._last_pooling():
            later = downstream(self._survey.steps, pool.outputs)
            kinds = {step.kind for step in self._steps if step.inputs[0] in later}
            if "softmax" in kinds and not kinds.intersection(_WEIGHTED):
                # Class scores are what is pooled, so the classifier is the convolution before.
                return next((step.inputs[0] for step in reversed(self._steps) if step.kind == "conv"), pool.inputs[0])
            pooled = pool.inputs[0] if pooling == "centre" else pool.outputs[0]
            return self._trunk_behind(pool.inputs[0], _NARROWING_BEFORE_POOL) or pooled
        outputs = [name for name in self._survey.outputs if name in self._shapes]
        if not outputs:
            raise InputError(
                "No output of the model depends on the picture; name a tensor with ", Argument("taps"), "."
            )
        vectors = [name for name in outputs if is_vector(self._shapes[name])]
        last = next((step for step in reversed(self._steps) if step.kind in _WEIGHTED), None)
        if not vectors or last is None or not is_vector(self._shapes[last.inputs[0]]):
            output = (vectors or outputs)[0]
            return self._trunk_behind(output, _NARROWING_BEFORE_POOL) or output
        hidden = last.inputs[0]
        too_wide = math.prod(self._shapes[hidden]) > _WIDEST_FLAT
        return self._trunk_behind(hidden, _NARROWING) or (too_wide and self._maps_behind(hidden)) or hidden

    def stage_ends(self) -> list[str]:
        """Find the last of the widest maps at each of the three coarsest scales, finest first."""
        if not self.has_stages():
            raise InputError(
                Argument("taps", STAGES),
                " needs convolutions at two scales or more, which this model lacks; leave it out, or name tensors.",
            )
        return self._stage_ends()

    def has_stages(self) -> bool:
        return len(self._stage_ends()) > 1

    def named(self, taps: Sequence[str]) -> list[str]:
        """Find tensors by their whole names, or by a part that only one name has."""
        names = [self._whole_name(tap) for tap in taps]
        if len(set(names)) != len(names):
            raise InputError(Argument("taps"), " names a tensor twice; name each once.")
        return names

    def _last_pooling(self) -> Step | None:
        shapes = self._shapes
        for step in reversed(self._steps):
            if step.kind != "pool" or is_vector(shapes[step.inputs[0]]):
                continue
            # Squeeze-and-excite and layer norm pool whole maps too, but what they pool goes back into maps.
            if all(is_vector(shapes.get(name, ())) for name in downstream(self._survey.steps, step.outputs)):
                return step
        return None

    def _chain(self, name: str) -> Iterator[tuple[Step, str]]:
        """Yield each step with its input, backwards from this tensor, until two paths from the picture meet."""
        while step := self._makers.get(name):
            sources = [source for source in step.inputs if source in self._shapes]
            if len(sources) != 1:
                return
            name = sources[0]
            yield step, name

    def _maps_behind(self, name: str) -> str | None:
        """Find the nearest layer's maps from which this tensor was made. The picture itself does not count."""
        for _, source in self._chain(name):
            maker = self._makers.get(source)
            if maker and maker.kind != "transpose" and is_maps(self._shapes[source]):
                return source
        return None

    def _trunk_behind(self, name: str, narrowing: int) -> str | None:
        """Find the maps before the layer that made this tensor, if that layer squeezes them to suit the old task."""
        layer = next((step for step, _ in self._chain(name) if step.kind in _WEIGHTED), None)
        trunk = layer and self._maps_behind(layer.outputs[0])
        if not layer or not trunk:
            return None
        shape = self._shapes[layer.outputs[0]]
        if is_vector(shape):
            units = math.prod(shape)
        else:
            units = self._channels(layer.outputs[0]) if layer.kind == "conv" and is_maps(shape) else shape[-1]
        return trunk if self._channels(trunk) > narrowing * units else None

    def _channels(self, name: str) -> int:
        return self._layout.channels_first(self._shapes[name])[1]

    def _stage_ends(self) -> list[str]:
        """Search inside blocks too: a MobileNet's widest maps lie there, and hold more than those between blocks."""
        trunk = {self.before_classifier("average")}
        for step in reversed(self._survey.steps):
            if trunk.intersection(step.outputs):
                trunk.update(step.inputs)
        made = [
            (step, self._layout.channels_first(self._shapes[name]))
            for step in self._survey.steps
            if (name := step.outputs[0]) in trunk and is_maps(self._shapes.get(name, ()))
        ]
        # Padded maps are of a size that no convolution gives.
        sizes = {shape[2:] for step, shape in made if step.kind == "conv"}
        widest: dict[int, str] = {}
        for step, (_, channels, rows, columns) in made:
            halvings = round(math.log2(self._layout.height / rows))
            if (rows, columns) in sizes and (halvings not in widest or channels >= self._channels(widest[halvings])):
                widest[halvings] = step.outputs[0]
        return [widest[halvings] for halvings in sorted(widest)[-_STAGES_TAPPED:]]

    def _whole_name(self, tap: str) -> str:
        if tap in self._shapes:
            return tap
        holders = [name for name in self._shapes if tap and tap in name]
        holders = [name for name in holders if tap in short_name(name)] or holders
        # `block_1` means that step of a path before it means `block_12`.
        holders = [name for name in holders if re.search(rf"(^|[/;]){re.escape(tap)}($|[/;])", name)] or holders
        if len(holders) == 1:
            return holders[0]
        if holders:
            problem, shown = f"{len(holders)} tensors have {tap!r} in their names", holders[-6:]
        else:
            short = {short_name(name): name for name in self._shapes}
            near = [short[name] for name in difflib.get_close_matches(tap, short, 3)]
            problem, shown = f"The model has no tensor {tap!r}", near or list(self._shapes)[-6:]
        listed = ", ".join(f"{short_name(name)} {list(self._shapes[name])}" for name in shown)
        raise InputError(f"{problem}; give ", Argument("taps"), f" one such as {listed}.")
