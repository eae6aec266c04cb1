"""Small networks as other tools write them, and the stock runtimes to run them with."""

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from onnx import helper, numpy_helper
from PIL import Image, ImageOps

from pelm.backbone.embedder import describe, embed, load_model
from pelm_export.tflite.from_onnx import from_onnx

SIZE = 48
SCALING = {"mean": 127.5, "std": 127.5}


class Sketch:
    """Nodes with random weights."""

    def __init__(self):
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)

    def __call__(self, operator, *inputs, name=None, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32) if array.dtype.kind == "f" else array
                self.weights.append(numpy_helper.from_array(array, value := f"w{len(self.weights)}"))
            names.append(value)
        name = name or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def conv(self, x, inputs, outputs, side=1, stride=1, group=1, **attributes):
        kernel = self.rng.normal(0, (2 * group / inputs) ** 0.5 / side, (outputs, inputs // group, side, side))
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [side // 2] * 4)
        x = self("Conv", x, kernel, strides=[stride] * 2, group=group, **attributes)
        limits = (0.7, 1.2), (-0.2, 0.2), (-0.2, 0.2), (0.7, 1.3)
        return self("BatchNormalization", x, *(self.rng.uniform(*pair, outputs) for pair in limits))

    def split(self, x, sizes, **attributes):
        first = self("Split", x, np.array(sizes), **attributes)
        self.nodes[-1].output.extend(f"{first}_{part}" for part in range(1, len(sizes)))
        return self.nodes[-1].output

    def model(self, shape, outputs, opset=17, dtype=onnx.TensorProto.FLOAT):
        ends = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(
            self.nodes, "g", [helper.make_tensor_value_info("x", dtype, shape)], ends, self.weights
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def mobile_net(shape=(1, 3, SIZE, SIZE), end="scores", opset=17, pixels=False):
    """A MobileNet V2 block and a V3 block with squeeze-and-excite: x → `maps` → `pooled` (40) → `scores`."""
    g, x = Sketch(), "x"

    def relu6(x):
        return g("Clip", x, 0.0, 6.0) if opset > 10 else g("Clip", x, min=0.0, max=6.0)

    def hard_swish(x, **name):
        return g("HardSwish", x, **name) if opset > 13 else g("Mul", x, g("HardSigmoid", x, alpha=1 / 6), **name)

    if pixels:
        x = g("Sub", g("Div", g("Cast", x, to=onnx.TensorProto.FLOAT), 127.5), 1.0)
    if shape[3] == 3:
        x = g("Transpose", x, perm=[0, 3, 1, 2])
    x = hard_swish(g.conv(x, 1 if shape[1] == 1 else 3, 8, 3, 2))
    y = relu6(g.conv(relu6(g.conv(x, 8, 24)), 24, 24, 3, group=24))
    x = g("Add", x, g.conv(y, 24, 8), name="block1")
    y = hard_swish(g.conv(hard_swish(g.conv(x, 8, 32)), 32, 32, 5, 2, group=32, auto_pad="SAME_UPPER"))
    gate = g("Relu", g.conv(g("GlobalAveragePool", y), 32, 8))
    y = g("Mul", y, g("HardSigmoid", g.conv(gate, 8, 32), alpha=1 / 6))
    x = hard_swish(g.conv(g.conv(y, 32, 16), 16, 40), name="maps")
    if end != "maps":
        x = g("GlobalAveragePool", x, name="pooled")
    if end == "scores":
        x = g("Gemm", g("Flatten", x), g.rng.normal(size=(10, 40)), g.rng.normal(size=10), transB=1)
        g("Softmax", x, name="scores")
    return g.model(shape, [end], opset, onnx.TensorProto.UINT8 if pixels else onnx.TensorProto.FLOAT)


def save(model, path):
    """As ONNX or, by the name's ending, as NHWC TFLite. Neither describes itself."""
    is_onnx = path.suffix == ".onnx"
    path.write_bytes(model.SerializeToString() if is_onnx else from_onnx(model, move_input=True).to_bytes({}))
    return path


def run_stock(model, tensors, output=0):
    """One output for each input, of an ONNX model or of a file in either format."""
    if getattr(model, "suffix", "") != ".tflite":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(
            model.read_bytes() if hasattr(model, "suffix") else model.SerializeToString(), options
        )
        return np.array([session.run(None, {session.get_inputs()[0].name: tensor})[output][0] for tensor in tensors])
    interpreter, results = Interpreter(str(model)), []
    interpreter.allocate_tensors()
    for tensor in tensors:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], tensor)
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[output]["index"])[0])
    return np.array(results)


def pictures(count=3, height=SIZE, width=SIZE):
    """(count, height, width, 3) uint8: a slope of colour with noise on it."""
    rng = np.random.default_rng(1)
    slope = np.linspace(0.2, 1, height)[:, None, None] * rng.uniform(0, 200, (count, 1, 1, 3))
    return (slope + rng.uniform(0, 55, (count, height, width, 3))).astype(np.uint8)


def framed(files, size=SIZE):
    return np.array([ImageOps.fit(Image.open(file).convert("RGB"), (size, size)) for file in files])


def scaled(pixels):
    return ((pixels.transpose(0, 3, 1, 2)[:, None] - 127.5) / 127.5).astype(np.float32)


def embeddings(file, pixels):
    model, description = load_model(file, 1), describe(file)
    return np.array([embed(model, description, picture) for picture in pixels])


def cosine(a, b):
    """The least among the rows."""
    a, b = (np.reshape(x, (len(x), -1)).astype(float) for x in (a, b))
    return ((a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).min()
