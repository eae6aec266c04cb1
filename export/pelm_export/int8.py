"""Converts an ONNX graph between float32 and int8.

Convolutions, residual sums and max-pooling go to integers in the QDQ form, given the range of each activation.
onnxruntime's own quantiser takes no ranges from outside, so it would need pictures for every backbone. TFLite files
are converted from the result, so both formats hold the same integers.

A transformer's activations vary too much for a fixed range, so its dense layers find their input's range as they run.
Those nodes are the ones that onnxruntime's dynamic quantiser writes, which its sessions fuse into one operator.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from importlib import resources

import numpy as np
import onnx

from pelm.arrays import Array
from pelm.backbone.description import Description
from pelm.backbone.embedder import to_tensor
from pelm.errors import Argument, InputError
from pelm_export.choices import MEAN_AND_STD
from pelm_export.graph import PRODUCER, Graph, attributes_of, clip_bounds, constants_of, open_probe, readers_of

Ranges = Mapping[str, tuple[float, float]]


def input_range(description: Description) -> tuple[float, float]:
    ends = to_tensor(description, np.array([[[0] * 3, [255] * 3]], np.uint8))
    return ends.min(), ends.max()


def needs_ranges(model: onnx.ModelProto) -> bool:
    """Say whether int8 needs the range of each activation. A transformer that pelm built finds them as it runs."""
    matrices = {tensor.name for tensor in model.graph.initializer if len(tensor.dims) == 2}
    dense = any(node.op_type == "MatMul" and node.input[1] in matrices for node in model.graph.node)
    return not (dense and model.producer_name == PRODUCER)


def ready_ranges(model: onnx.ModelProto, description: Description) -> Ranges | None:
    """Return ranges with which this model can be quantised without pictures, or None if it cannot be.

    pelm ships ResNet-18's, which were measured on 205 photos of goods and clothes. Other convolutions beside a
    transformer get no ranges, and stay float32.
    """
    shipped = json.loads(resources.files("pelm_export").joinpath("shipped_ranges.json").read_text())
    sources = description.source.split("+")
    ranges = {name: (low, high) for source in sources for name, (low, high) in shipped.get(source, {}).items()}
    # They hold for the preprocessing that they were measured with. The input's range comes first.
    fits = ranges and np.allclose(input_range(description), next(iter(ranges.values())), rtol=0.01)
    if fits and _plan(model, constants_of(model)).ceilings.keys() <= ranges.keys():
        return ranges
    return None if needs_ranges(model) else {}


def to_int8(model: onnx.ModelProto, description: Description, ranges: Ranges) -> tuple[onnx.ModelProto, Description]:
    calibrations = []
    dynamic = not needs_ranges(model)
    if ranges:
        model = quantise(model, ranges)
        calibrations.append(hashlib.sha256(json.dumps(ranges, sort_keys=True).encode()).hexdigest()[:16])
    if dynamic:
        model = quantise_dense(model)
        calibrations.append("dynamic")
    return model, replace(description, precision="int8", calibration="+".join(calibrations))


def to_float32(model: onnx.ModelProto) -> onnx.ModelProto:
    return dequantise(with_float_inputs(model))


def weight_steps(kernel: Array) -> Array:
    """Return the finest step for each filter of a kernel (out, in, h, w) that no processor saturates on.

    Without VNNI, x86 adds the uint8 × int8 products of neighbouring input channels in 16 bits, so two such weights
    may sum to 128 at most. Keeping to that gives the same embedding there as on ARM.
    """
    taps = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
    pairs = np.abs(taps[:, 1:] + taps[:, :-1]).max(axis=1, initial=0)
    return np.asarray(np.maximum(pairs, np.abs(taps).max(axis=1)) / 126)


def round_kernel(kernel: Array) -> Array:
    """Round (out, in, h, w) so that the errors cancel within each window, and then within each filter.

    Activations are positive and smooth, so errors that add up harm far more than ones that cancel.
    """
    rounded = np.rint(kernel)
    for shape in ((-1, kernel[0, 0].size), (len(kernel), -1)):
        values, errors = rounded.reshape(shape), (kernel - rounded).reshape(shape)
        short = np.rint(errors.sum(axis=1, keepdims=True))
        rank = np.argsort(np.argsort(-errors * np.sign(short), axis=1, kind="stable"), axis=1)
        values += np.sign(short) * (rank < np.abs(short))
    return np.asarray(rounded)


@dataclass(frozen=True)
class _IntegerPlan:
    ends: dict[str, str]
    """For each integer node's output, the tensor that gets a range: itself, or the ReLU that follows it."""
    ceilings: dict[str, float]
    """Every tensor that needs a range, with the most that it can hold."""
    copies: set[str]
    """Tensors that hold only their input's values and zeros, and so keep its grid."""


def _pads(node: onnx.NodeProto, constants: Mapping[str, Array]) -> bool:
    """Say whether the node pads with zeros."""
    fill = [*node.input, "", "", ""][2]
    return node.op_type == "Pad" and (not fill or (fill in constants and not constants[fill].any()))


def _plan(model: onnx.ModelProto, constants: Mapping[str, Array]) -> _IntegerPlan:
    def is_convolution(node: onnx.NodeProto) -> bool:
        fixed = node.op_type == "Conv" and all(name in constants for name in node.input[1:] if name)
        return fixed and constants[node.input[1]].ndim == 4 and constants[node.input[1]].dtype == np.float32

    readers, first = readers_of(model), model.graph.input[0].name
    convolved = {node.input[0] for node in model.graph.node if is_convolution(node)}
    convolved |= {node.input[0] for node in model.graph.node if _pads(node, constants) and node.output[0] in convolved}
    ends, ceilings = {}, {first: np.inf} if first in convolved else {}
    integer, copies = set(ceilings), set()
    for node in model.graph.node:
        output = node.output[0]
        if is_convolution(node) or (node.op_type == "Add" and integer.issuperset(node.input)):
            after = readers.get(output, [])
            bounds = clip_bounds(after[0], constants) if len(after) == 1 else None
            ends[output], ceiling = (after[0].output[0], bounds[1]) if bounds and bounds[0] == 0 else (output, np.inf)
            ceilings[ends[output]] = ceiling
        elif (node.op_type == "MaxPool" or _pads(node, constants)) and node.input[0] in integer:
            integer.add(output)
            copies.add(output)
        else:
            ceilings.update({name: np.inf for name in node.output if name in convolved and name not in ceilings})
        integer.update(ceilings)
    if not ends:
        raise InputError(
            "The model has no float32 convolution for pelm to quantise; leave out ", Argument("dtype", "int8"), "."
        )
    return _IntegerPlan(ends, ceilings, copies)


def measure_ranges(model: onnx.ModelProto, tensors: Iterable[Array], extremes: tuple[float, float]) -> Ranges:
    """Measure each activation's range. `extremes` is the input's own, which is known.

    The extremes are averaged over the inputs, so that one outlier costs no precision, and then widened by a fifth.
    """
    first, ceilings = model.graph.input[0].name, _plan(model, constants_of(model)).ceilings
    names = [name for name in ceilings if name != first]
    session = open_probe(model, names)
    seen = np.array([[(x.min(), x.max()) for x in session.run(names, {first: tensor})] for tensor in tensors])
    if not np.isfinite(seen).all():
        raise InputError("The model gives NaN or infinity for the calibration pictures; check ", *MEAN_AND_STD, ".")
    ranges = {first: extremes, **dict(zip(names, 1.2 * seen.mean(axis=0), strict=True))}
    return {name: (float(f"{low:.4g}"), float(f"{high:.4g}")) for name, (low, high) in ranges.items()}


def quantise(model: onnx.ModelProto, ranges: Ranges) -> onnx.ModelProto:
    graph, constants = Graph(), constants_of(model)
    plan, copied = _plan(model, constants), set()
    absorbed = {end for output, end in plan.ends.items() if end != output}
    grids: dict[str, tuple[float, str, str]] = {}

    def to_integers(name: str, like: str | None = None) -> None:
        if like is None:
            low, high = min(ranges[name][0], 0.0), max(min(ranges[name][1], plan.ceilings[name]), 1e-6)
            step = (high - low) / 255
            scale = graph.constant(f"{name}.scale", np.float32(step))
            grids[name] = step, scale, graph.constant(f"{name}.zero", np.uint8(round(-low / step)))
        else:
            grids[name] = grids[like]
        graph.add("QuantizeLinear", [name, *grids[name][1:]], f"{name}.uint8")

    def read(name: str, reader: str) -> str:
        if name in grids:
            return graph.add("DequantizeLinear", [f"{name}.uint8", *grids[name][1:]], f"{name}.for.{reader}")
        if name in constants and name not in copied:
            copied.add(graph.constant(name, constants[name]))
        return name

    def read_constant(name: str, values: Array, steps: Array, dtype: type[np.generic]) -> str:
        scaled = values.astype(np.float64) / steps.reshape(-1, *[1] * (values.ndim - 1))
        integers = graph.constant(f"{name}.int", (round_kernel if values.ndim == 4 else np.rint)(scaled).astype(dtype))
        scale, zero = (
            graph.constant(f"{name}.scale", steps),
            graph.constant(f"{name}.zero", np.zeros(len(steps), dtype)),
        )
        return graph.add("DequantizeLinear", [integers, scale, zero], name, axis=0)

    if model.graph.input[0].name in plan.ceilings:
        to_integers(model.graph.input[0].name)
    for node in model.graph.node:
        output = node.output[0]
        if output in absorbed:
            continue  # A ReLU: its range starts at zero, so quantising does its work.
        if node.op_type == "Conv" and output in plan.ends:
            x, kernel = node.input[0], constants[node.input[1]]
            bias = constants.get([*node.input, ""][2], np.zeros(len(kernel), np.float32))
            # A depthwise filter has no neighbouring channel to overflow with.
            depthwise = kernel.shape[1] == 1 and attributes_of(node).get("group", 1) == len(kernel) > 1
            finest = np.abs(kernel).max(axis=(1, 2, 3)) / 126 if depthwise else weight_steps(kernel)
            # A dead channel's step must still leave its bias inside int32.
            steps = np.maximum(finest, np.abs(bias) / grids[x][0] / 2**30 + 1e-12).astype(np.float32)
            inputs = [
                read(x, output),
                read_constant(f"{output}.weight", kernel, steps, np.int8),
                read_constant(f"{output}.bias", bias, steps * np.float32(grids[x][0]), np.int32),
            ]
        else:
            once = {name: read(name, output) for name in dict.fromkeys(node.input)}
            inputs = [once[name] for name in node.input]
        graph.add(node.op_type, inputs, plan.ends.get(output, output))
        made = graph.nodes[-1]
        made.output.extend(node.output[1:])
        made.attribute.extend(node.attribute)
        if node.domain:
            made.domain = node.domain
        for name in made.output:
            if name in plan.ceilings:
                to_integers(name)
            elif name in plan.copies:
                to_integers(name, like=node.input[0])
    return graph.rewriting(model)


def real_values(node: onnx.NodeProto, constants: Mapping[str, Array]) -> Array:
    """Return the output of a DequantizeLinear whose input is constant."""
    integers, scale = constants[node.input[0]], constants[node.input[1]]
    zero = constants.get([*node.input, ""][2], np.zeros_like(scale))
    shape = [1] * integers.ndim
    if scale.size > 1:
        shape[attributes_of(node).get("axis", 1)] = -1
    return np.asarray((integers.astype(np.float64) - zero.reshape(shape)) * scale.reshape(shape), np.float32)


def dequantise(model: onnx.ModelProto) -> onnx.ModelProto:
    """Turn a QDQ graph into float32. The weights stay rounded, and activations are clipped but not rounded."""
    graph, constants = Graph("pelm/float/"), constants_of(model)
    steps: dict[str, float] = {}
    for node in model.graph.node:
        x, output = [*node.input, ""][0], node.output[0]
        if node.op_type.startswith(("QLinear", "QGemm", "DynamicQuantize")):
            raise InputError(
                f"The model's {node.op_type} has no float form; leave out ", Argument("dtype"), ", or use its original."
            )
        if node.op_type == "DequantizeLinear" and x in constants:
            graph.constant(output, real_values(node, constants))
        elif node.op_type == "QuantizeLinear":
            scale, zero = constants[node.input[1]], constants.get([*node.input, ""][2], np.zeros((), np.uint8))
            ends = np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max
            graph.add("Identity", [graph("Clip", x, *((end - zero.item()) * scale.item() for end in ends))], output)
            steps[output] = scale.item()
        elif node.op_type == "DequantizeLinear" and x in steps:
            rescaling = constants[node.input[1]].item() / steps[x]
            graph.add("Identity", [x if rescaling == 1 else graph("Mul", x, rescaling)], output)
        else:
            graph.nodes.append(node)
    return graph.rewriting(model)


def column_steps(matrix: Array) -> Array:
    """Return the finest step for each column of an (inputs, outputs) matrix that no processor saturates on.

    See `weight_steps`. Unsigned weights would be safe too, but take 1.7 times as long where there is VNNI.
    """
    pairs = np.abs(matrix[:-1:2] + matrix[1::2]).max(axis=0, initial=0)
    return np.asarray(np.maximum(pairs, np.abs(matrix).max(axis=0)) / 127 + 1e-12, np.float32)


def dynamic_dense(graph: Graph, x: str, weights: Array, steps: Array) -> str:
    """Multiply float32 `x` by int8 `weights` (inputs, outputs), whose columns have these `steps`."""
    integers = graph("DynamicQuantizeLinear", x)
    step, zero = f"{integers}.step", f"{integers}.zero"
    graph.nodes[-1].output.extend([step, zero])
    sums = graph("MatMulInteger", integers, weights, zero, np.zeros(len(steps), np.int8))
    return graph("Mul", graph("Cast", sums, to=onnx.TensorProto.FLOAT), graph("Mul", step, steps))


def quantise_dense(model: onnx.ModelProto) -> onnx.ModelProto:
    """Quantise every MatMul by a constant matrix."""
    graph, constants = Graph("pelm/dynamic/"), constants_of(model)
    for node in model.graph.node:
        matrix = constants.get(node.input[1]) if node.op_type == "MatMul" else None
        if matrix is None or matrix.ndim != 2:
            graph.nodes.append(node)
            continue
        steps = column_steps(matrix)
        dynamic_dense(graph, node.input[0], np.rint(matrix.astype(np.float64) / steps).astype(np.int8), steps)
        graph.nodes[-1].output[0] = node.output[0]
    return graph.rewriting(model)


def with_float_inputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """Rewrite each dynamic layer as a MatMul by its dequantised weights, which converts to float32 or to TFLite."""
    if not any(node.op_type == "MatMulInteger" for node in model.graph.node):
        return model
    graph, constants = Graph("pelm/undynamic/"), constants_of(model)
    makers = {node.output[0]: node for node in model.graph.node}
    for node in model.graph.node:
        if not _unpick(graph, node, makers, constants):
            graph.nodes.append(node)
    return graph.rewriting(model)


def _unpick(
    graph: Graph, node: onnx.NodeProto, makers: Mapping[str, onnx.NodeProto], constants: Mapping[str, Array]
) -> bool:
    """Write the MatMul, if this node is the Mul that ends a dynamic layer."""

    def maker(reader: onnx.NodeProto | None, position: int, operator: str) -> onnx.NodeProto | None:
        found = makers.get(reader.input[position]) if reader else None
        return found if found and found.op_type == operator else None

    if node.op_type != "Mul":
        return False
    product, scales = maker(maker(node, 0, "Cast"), 0, "MatMulInteger"), maker(node, 1, "Mul")
    quantiser = maker(product, 0, "DynamicQuantizeLinear")
    if not (product and scales and quantiser and {product.input[1], scales.input[1]} <= constants.keys()):
        return False
    weights = graph("DequantizeLinear", product.input[1], scales.input[1], *product.input[3:], axis=1)
    graph.add("MatMul", [quantiser.input[0], weights], node.output[0])
    return True
