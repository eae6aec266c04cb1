"""DINOv2's ONNX graph, built straight from the weights that transformers saves. No torch is needed.

Tokens are a matrix (1 + patches, width), whose first row is the class token. Query, key and value are one dense
layer, and LayerScale and the attention's scale are folded into the weights before them.
"""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx

from pelm.arrays import Array
from pelm.errors import Argument, InputError
from pelm_export.graph import INPUT, TO_NHWC, Graph, longs
from pelm_export.hub import unknown_variant
from pelm_export.taps import centre_window

_refusal = partial(unknown_variant, "dinov2")
POOLINGS = ("attention", "centre", "average")
CLASS_TOKEN = "class"

# Attention's memory grows with the square of this: 400 MB for the small model.
_MOST_PATCHES = 64 * 64
_HEAD_WIDTH = 64
_KEY = re.compile(
    r"embeddings\.(cls_token|mask_token|position_embeddings|patch_embeddings\.projection\.\w+)|layernorm\.\w+"
    r"|encoder\.layer\.\d+\.(norm[12]|layer_scale[12]|mlp\.fc[12]|attention\.(attention\.(query|key|value)|output\.dense))\.\w+"
)


def recognises(weights: Mapping[str, Array]) -> bool:
    return any(key.endswith("encoder.layer.0.layer_scale1.lambda1") for key in weights)


def build(
    weights: Mapping[str, Array],
    config: Mapping[str, Any],
    size: tuple[int, int],
    taps: Sequence[str] | None,
    pooling: str,
) -> onnx.ModelProto:
    """Build the graph. A tap is `class`, the class token, or `block1` and so on: its patches after the final norm."""
    plain = _plain_weights(weights, config)
    depth = sum(key.endswith(".layer_scale1.lambda1") for key in plain)
    blocks = {f"block{number}": number for number in range(1, depth + 1)} | {CLASS_TOKEN: depth}
    # An early block holds the colour and texture that tell products apart, and the last says what a thing is.
    taps = taps or list(dict.fromkeys([f"block{math.ceil(depth / 4)}", f"block{depth}"]))
    if len(set(taps)) != len(taps) or not set(taps) <= blocks.keys():
        raise InputError(Argument("taps"), f" must name different ones among block1 to block{depth}, and class.")
    try:
        network = _Transformer(plain, config, size)
        states = [network.first_tokens()]
        for layer in range(max(blocks[tap] for tap in taps)):
            tokens, attention = network.block(states[-1], f"encoder.layer.{layer}")
            states.append(tokens)
        patch_weights = network.patch_weights(pooling, attention)
        for tap in taps:
            network.tap(tap, states[blocks[tap]], patch_weights)
    except KeyError as error:
        raise _refusal(f"they lack {error}") from error
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise _refusal("their shapes do not fit their settings") from error
    return network.graph.to_model({INPUT: [1, 3, *size]}, {tap: [1, network.width] for tap in taps})


def _plain_weights(weights: Mapping[str, Array], config: Mapping[str, Any]) -> dict[str, Array]:
    """Return the weights without any classifier. Refuse a variant, such as one with registers or SwiGLU."""
    if config.get("hidden_act", "gelu") != "gelu":
        raise _refusal(f"hidden_act is {config['hidden_act']}")
    plain = {key.removeprefix("dinov2."): value for key, value in weights.items() if not key.startswith("classifier.")}
    for key in plain:
        if not _KEY.fullmatch(key):
            raise _refusal(f"they hold {key}")
    return plain


class _Transformer:
    def __init__(self, weights: Mapping[str, Array], config: Mapping[str, Any], size: tuple[int, int]) -> None:
        self.graph = Graph("dinov2/")
        self._weights = weights
        self.width, _, self._patch, _ = weights["embeddings.patch_embeddings.projection.weight"].shape
        self._heads = int(config.get("num_attention_heads", self.width // _HEAD_WIDTH))
        self._epsilon = float(config.get("layer_norm_eps", 1e-6))
        if self.width % self._heads:
            raise _refusal(f"{self._heads} heads cannot share {self.width} values")
        self._rows, self._columns = _patches(size, self._patch)
        self._count = 1 + self._rows * self._columns

    def first_tokens(self) -> str:
        graph, rows, columns, patch = self.graph, self._rows, self._columns, self._patch
        x = graph("Reshape", graph("Transpose", INPUT, perm=TO_NHWC), longs(rows, patch, columns, patch * 3))
        x = graph("Reshape", graph("Transpose", x, perm=(0, 2, 1, 3)), longs(rows * columns, patch * patch * 3))
        kernel, bias = self._layer("embeddings.patch_embeddings.projection")
        positions = self._array("embeddings.position_embeddings")[0]
        # Gemm, unlike MatMul, stays float32 in an int8 model: it is cheap, and its errors would reach every block.
        x = graph("Gemm", x, kernel.transpose(TO_NHWC).reshape(self.width, -1), bias, transB=1)
        x = graph("Add", x, _resized(positions[1:], rows, columns))
        return graph("Concat", self._array("embeddings.cls_token")[0] + positions[:1], x, axis=0)

    def block(self, x: str, name: str) -> tuple[str, str]:
        """Add a block. Return the tokens after it, and its attention (heads, tokens, tokens)."""
        graph = self.graph
        y, attention = self._attend(self._norm(x, f"{name}.norm1"), f"{name}.attention.attention")
        x = graph("Add", x, self._dense(y, f"{name}.attention.output.dense", f"{name}.layer_scale1.lambda1"))
        y = self._dense(self._norm(x, f"{name}.norm2"), f"{name}.mlp.fc1")
        # GELU, spelled as onnxruntime and TensorRT know to fuse it.
        y = graph("Mul", graph("Mul", y, graph("Add", graph("Erf", graph("Div", y, math.sqrt(2))), 1.0)), 0.5)
        return graph("Add", x, self._dense(y, f"{name}.mlp.fc2", f"{name}.layer_scale2.lambda1")), attention

    def patch_weights(self, pooling: str, attention: str) -> str | Array:
        """Return (1, tokens) weights for pooling, in which the class token counts for nothing.

        A narrow window tells similar products apart, but loses what is off centre. The class token attends to the
        main thing wherever it is, so `attention` takes a wider window, and weights it by the root of that attention.
        """
        power = {"attention": 2, "centre": 3, "average": 0}[pooling]
        window = np.concatenate([[0.0], centre_window(self._rows, self._columns).astype(float).ravel() ** power])[None]
        window /= window.sum()
        if pooling != "attention":
            return np.asarray(window)
        graph = self.graph
        of_class_token = graph("Slice", attention, longs(0), longs(1), longs(1))
        return graph("Mul", graph("Sqrt", graph("ReduceSum", of_class_token, longs(0), keepdims=0)), window)

    def tap(self, name: str, tokens: str, patch_weights: str | Array) -> None:
        graph = self.graph
        if name == CLASS_TOKEN:
            pooled = self._norm(graph("Slice", tokens, longs(0), longs(1), longs(0)), "layernorm")
        else:
            pooled = graph("MatMul", patch_weights, self._norm(tokens, "layernorm"))
        graph.add("Identity", [pooled], name)

    def _attend(self, x: str, name: str) -> tuple[str, str]:
        graph, heads, depth = self.graph, self._heads, self.width // self._heads
        layers = [self._layer(f"{name}.{role}") for role in ("query", "key", "value")]
        matrix, bias = (np.concatenate(arrays) for arrays in zip(*layers, strict=True))
        matrix[: self.width] /= math.sqrt(depth)
        bias[: self.width] /= math.sqrt(depth)
        x = graph("Add", graph("MatMul", x, matrix.T), bias)
        x = graph("Transpose", graph("Reshape", x, longs(self._count, 3 * heads, depth)), perm=(1, 0, 2))
        query, key, value = (graph("Slice", x, longs(i * heads), longs((i + 1) * heads), longs(0)) for i in range(3))
        attention = graph("Softmax", graph("MatMul", query, graph("Transpose", key, perm=(0, 2, 1))), axis=-1)
        x = graph("Transpose", graph("MatMul", attention, value), perm=(1, 0, 2))
        return graph("Reshape", x, longs(self._count, self.width)), attention

    def _dense(self, x: str, name: str, layer_scale: str | None = None) -> str:
        matrix, bias = self._layer(name)
        scale = self._array(layer_scale) if layer_scale else 1.0
        return self.graph("Add", self.graph("MatMul", x, matrix.T * scale), bias * scale)

    def _norm(self, x: str, name: str) -> str:
        return self.graph("LayerNormalization", x, *self._layer(name), epsilon=self._epsilon)

    def _layer(self, name: str) -> tuple[Array, Array]:
        """Return a layer's weights and its bias, which is zero if it has none."""
        weights = self._array(f"{name}.weight")
        return weights, self._array(f"{name}.bias") if f"{name}.bias" in self._weights else np.zeros(len(weights))

    def _array(self, key: str) -> Array:
        return self._weights[key].astype(np.float64)


def _patches(size: tuple[int, int], patch: int) -> tuple[int, int]:
    """Count the rows and columns of patches in a picture of this height and width."""
    for side in size:
        if side % patch:
            nearest = sorted({max(side // patch, 1) * patch, (side // patch + 1) * patch})
            raise InputError(
                f"DINOv2 cuts a picture into squares of {patch} pixels, so each side of ",
                Argument("size"),
                f" must be a multiple of {patch}; use {' or '.join(map(str, nearest))} for {side}.",
            )
    rows, columns = size[0] // patch, size[1] // patch
    if rows * columns > _MOST_PATCHES:
        most = math.isqrt(_MOST_PATCHES) * patch
        raise InputError(f"DINOv2 takes at most the area of {most} × {most} pixels; lower ", Argument("size"), ".")
    return rows, columns


def _resized(positions: Array, rows: int, columns: int) -> Array:
    """Resample a square grid's (side², width) position embeddings to (rows · columns, width)."""
    side = math.isqrt(len(positions))
    # einsum, since BLAS's rounding differs between processors.
    grid = np.einsum("ri,ijw->rjw", _bicubic(side, rows), positions.reshape(side, side, -1))
    return np.asarray(np.einsum("cj,rjw->rcw", _bicubic(side, columns), grid).reshape(rows * columns, -1))


def _bicubic(old: int, new: int) -> Array:
    """Return (new, old) weights that resample as torch does: Keys's cubic, a = −0.75, with edges repeated."""
    a = -0.75
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    neighbours = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(centres[:, None] - neighbours)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (((d - 5) * d + 8) * d - 4)
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], neighbours.clip(0, old - 1)), np.where(d <= 1, near, far))
    return matrix
