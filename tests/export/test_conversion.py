"""Each operator from ONNX to TFLite and back, against onnxruntime on the original."""

import numpy as np
import onnx
import pytest

from pelm import InputError
from pelm_export import export_backbone
from pelm_export.graph import constants_of
from pelm_export.int8 import dequantise, round_kernel
from pelm_export.tflite.network import TfliteNetwork
from pelm_export.tflite.to_onnx import to_onnx
from pelm_export.tflite.writer import Writer
from tests.export.networks import SCALING, Sketch, run_stock, save

CASES = {
    "stride with torch's padding": lambda g: g.conv("x", 4, 6, 3, 2),
    "uneven padding": lambda g: g.conv("x", 4, 6, 3, pads=[2, 0, 0, 1]),
    "same lower": lambda g: g.conv("x", 4, 6, 2, auto_pad="SAME_LOWER"),
    "dilation": lambda g: g.conv("x", 4, 4, 3, group=4, dilations=[2, 1]),
    "depth multiplier": lambda g: g.conv("x", 4, 8, 3, group=4),
    "groups": lambda g: g.conv("x", 4, 6, 3, group=2),
    "max of negatives": lambda g: g("MaxPool", g("Sub", "x", 9.0), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "max, rounding up": lambda g: g("MaxPool", g("Sub", "x", 9.0), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "average": lambda g: g("AveragePool", "x", kernel_shape=[3, 3], pads=[1] * 4),
    "average with zeros": lambda g: g("AveragePool", "x", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
    "mean in two steps": lambda g: g("ReduceMean", g("ReduceMean", "x", axes=[3], keepdims=0), axes=[-1], keepdims=0),
    "mean of channels": lambda g: g("ReduceMean", "x", axes=[1]),
    "global max": lambda g: g("GlobalMaxPool", "x"),
    "pad": lambda g: g("Pad", "x", np.array([0, 0, 1, 0, 0, 1, 2, 3]), 0.5),
    "clip": lambda g: g("Clip", "x", -0.3, 0.7),
    "swish": lambda g: g("Mul", "x", g("Sigmoid", "x")),
    "hard sigmoid": lambda g: g("HardSigmoid", g("Mul", "x", 4.0)),
    "broadcast": lambda g: g("Div", g("Sub", np.arange(4.0).reshape(4, 1, 1), "x"), np.arange(1.0, 11)),
    "concat": lambda g: g("Concat", "x", g("Tanh", "x"), axis=1),
    "transpose": lambda g: g("Transpose", "x", perm=[0, 3, 2, 1]),
    "slice": lambda g: g("Slice", "x", np.array([1, -7]), np.array([2**62, -1]), np.array([1, -1]), np.array([1, 2])),
    "split": lambda g: g("Mul", *reversed(g.split("x", [2, 2], axis=1))),
    "sum": lambda g: g("Sum", "x", g("Tanh", "x"), g("Abs", "x")),
    "sum of one": lambda g: g("Sum", g("Tanh", "x")),
    "mean of two": lambda g: g("Mean", "x", g("Neg", g("Tanh", "x"))),
    "max of three": lambda g: g("Max", "x", g("Neg", "x"), 0.4),
    "leaky": lambda g: g("LeakyRelu", "x", alpha=0.2),
    "a slope for each channel": lambda g: g("PRelu", "x", g.rng.normal(size=(4, 1, 1))),
    "powers": lambda g: g("Reciprocal", g("Pow", g("Add", g("Pow", "x", 2.0), 1.0), 0.5)),
    "layer norm": lambda g: g("LayerNormalization", "x", g.rng.normal(size=10), g.rng.normal(size=10)),
    "gelu": lambda g: g("Mul", g("Mul", "x", g("Add", g("Erf", g("Div", "x", 2**0.5)), 1.0)), 0.5),
    "dense at each place": lambda g: g("MatMul", g("Transpose", "x", perm=[0, 2, 3, 1]), g.rng.normal(size=(4, 3))),
    "attention": lambda g: g("MatMul", g("Softmax", g("MatMul", "x", g("Transpose", "x", perm=[0, 1, 3, 2]))), "x"),
    "dense": lambda g: g("MatMul", g("Flatten", "x"), g.rng.normal(size=(320, 3))),
}


@pytest.mark.parametrize("case", CASES)
def test_an_operator_there_and_back(tmp_path, case):
    g, x = Sketch(), np.random.default_rng(0).normal(size=(1, 4, 8, 10)).astype(np.float32)
    model = g.model(x.shape, [g("Flatten", CASES[case](g))])
    wanted, file = run_stock(model, [x]), save(model, tmp_path / "m.tflite")
    np.testing.assert_allclose(run_stock(file, [x.transpose(0, 2, 3, 1)]), wanted, atol=2e-5)
    np.testing.assert_allclose(run_stock(to_onnx(TfliteNetwork.read(file).writer), [x]), wanted, atol=2e-5)


def test_other_operators_are_named_in_both_directions(tmp_path):
    g = Sketch()
    model = g.model((1, 3, 8, 8), [g("Erf", g("Selu", g.conv("x", 3, 4)))])
    source = save(model, tmp_path / "m.onnx")
    with pytest.raises(InputError, match="the operators Erf, Selu to TFLite; use `format='onnx'`"):
        export_backbone(source, tmp_path / "b.tflite", **SCALING)
    writer = Writer()
    writer.graph.inputs = [writer.tensor("x", (1, 8, 8, 3))]
    writer.graph.outputs = [writer.operator("ELU", writer.graph.inputs, writer.tensor("y", (1, 8, 8, 3)))]
    (source := tmp_path / "m.tflite").write_bytes(writer.to_bytes({}))
    with pytest.raises(InputError, match="the operator ELU from TFLite"):
        export_backbone(source, tmp_path / "b.onnx", **SCALING)
    assert export_backbone(source, tmp_path / "b.tflite", **SCALING).taps == {"y": 3}


def test_tflite_weights_of_the_full_range_do_not_saturate_in_onnx(tmp_path):
    writer = Writer()
    x = writer.tensor("x", (1, 4, 4, 64))
    q = writer.operator("QUANTIZE", [x], writer.tensor("q", (1, 4, 4, 64), np.int8, (1.0, -128)))
    kernel = writer.constant(np.full((16, 1, 1, 64), 127, np.int8), np.ones(16))
    inputs = [q, kernel, writer.constant(np.zeros(16, np.int32), np.ones(16))]
    y = writer.tensor("y", (1, 4, 4, 16), np.int8, (64.0 * 127, -128))
    writer.operator("CONV_2D", inputs, y, "Conv2D", strideH=1, strideW=1)
    writer.graph.inputs, writer.graph.outputs = (
        [x],
        [writer.operator("DEQUANTIZE", [y], writer.tensor("z", (1, 4, 4, 16)))],
    )
    assert (run_stock(to_onnx(writer), [np.full((1, 64, 4, 4), 250, np.float32)]) == 64 * 127 * 250).all()


def test_a_quantised_tflite_model_gives_the_same_integers_in_onnx(tmp_path):
    """Every pixel is half way between two integers, and 10 and −4 sum to 6.4999989 steps."""
    writer, shape = Writer(), (1, 256, 256, 1)
    writer.model.description = b"another converter"
    ends = [writer.tensor(name, shape) for name in "xy"]
    grids = [(1 / 127.5, 0), (0.9059201729635316 / 1.0123679539802086 / 127.5, 3), (1 / 127.5 / 1.0123679539802086, -5)]
    a, b, total = (writer.tensor(name, shape, np.int8, grid) for name, grid in zip("abs", grids, strict=True))
    writer.operator("QUANTIZE", [ends[0]], a)
    writer.operator("QUANTIZE", [writer.operator("TRANSPOSE", [ends[0], writer.integers([0, 2, 1, 3])], ends[1])], b)
    writer.operator("ADD", [a, b], total, "Add")
    writer.graph.inputs, writer.graph.outputs = (
        ends[:1],
        [writer.operator("DEQUANTIZE", [total], writer.tensor("z", shape))],
    )
    (file := tmp_path / "m.tflite").write_bytes(writer.to_bytes({}))
    x = np.tile((np.arange(256, dtype=np.float32) - 127.5) / np.float32(127.5), (256, 1))
    wanted, model = run_stock(file, [x.reshape(shape)]).ravel(), to_onnx(writer)
    assert np.array_equal(run_stock(model, [x[None, None]]).ravel(), wanted)
    # Its steps differ between QuantizeLinear and DequantizeLinear, which the other conversions must heed.
    np.testing.assert_allclose(run_stock(dequantise(model), [x[None, None]]).ravel(), wanted, atol=0.02)
    np.testing.assert_allclose(run_stock(save(model, file), [x.reshape(shape)]).ravel(), wanted, atol=0.02)


def test_int8_is_integer_throughout_and_the_same_in_both_formats(tiny_weights, photos, tmp_path):
    export_backbone(tiny_weights, tmp_path / "b.onnx", dtype="int8", calibrate=photos, size=64)
    export_backbone(tmp_path / "b.onnx", tmp_path / "b.tflite")
    writer = TfliteNetwork.read(tmp_path / "b.tflite").writer
    heavy = [op for op in writer.graph.operators if writer.kind(op) in ("CONV_2D", "ADD", "MAX_POOL_2D")]
    assert len(heavy) == 20 + 8 + 1 and all(writer.dtype(op.outputs[0]) == np.int8 for op in heavy)
    kernel = constants_of(onnx.load(tmp_path / "b.onnx"))["conv1.weight.int"]
    assert (writer.data(heavy[0].inputs[1]) == kernel.transpose(0, 2, 3, 1)).all()


def test_rounding_errors_cancel_within_each_filter():
    kernel = np.random.default_rng(0).normal(0, 20, (8, 16, 3, 3))
    errors = round_kernel(kernel) - kernel
    assert np.abs(errors).max() < 1 and np.abs(errors.sum(axis=(1, 2, 3))).max() <= 0.5
