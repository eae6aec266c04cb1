"""Users' own classifiers and feature extractors as backbones."""

import re
import shlex

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from pelm import InputError, Learner
from pelm_export import export_backbone
from pelm_export.tflite.network import TfliteNetwork
from tests.export.networks import (
    SCALING,
    SIZE,
    Sketch,
    cosine,
    embeddings,
    mobile_net,
    pictures,
    run_stock,
    save,
    scaled,
)
from tests.host.running import run, run_json

FORMATS = ["onnx", "tflite"]


@pytest.fixture(scope="module")
def pooled():
    """What the classifier reads, by the stock runtime."""
    return run_stock(mobile_net(end="pooled"), scaled(pictures()))


def adopted(source, tmp_path, format="onnx", **options):
    file = save(source, tmp_path / "own.onnx") if isinstance(source, onnx.ModelProto) else source
    made = export_backbone(file, tmp_path / f"backbone.{format}", **{**SCALING, **options})
    return made, embeddings(tmp_path / f"backbone.{format}", pictures(3, *made.input_size[::-1]))


@pytest.mark.parametrize("format", FORMATS)
def test_a_mobile_classifier_learns_and_predicts_by_the_command_that_init_names(photos, tmp_path, monkeypatch, format):
    monkeypatch.chdir(tmp_path)
    source = save(mobile_net(), tmp_path / f"my model.{format}")
    advice = run("init", tmp_path / "s", "--backbone", source, status=1).stderr
    command = shlex.split(re.search("`pelm (.*?)`", advice)[1].replace("R,G,B", "127.5"))
    assert run_json(*command)["taps"] == {"pooled": 40}
    with Learner.create(tmp_path / "s", tmp_path / command[-1]) as learner:
        learner.learn([(file, file.parent.name) for file in photos.glob("*/[0-3].jpg")])
        held_out = sorted(photos.glob("*/[45].jpg"))
        assert [answer.best for answer in learner.predict(held_out)] == [file.parent.name for file in held_out]


@pytest.mark.parametrize("end", ["scores", "pooled", "maps"])
@pytest.mark.parametrize("source", FORMATS)
@pytest.mark.parametrize("format", FORMATS)
def test_the_pooled_features_are_found_in_either_format(pooled, tmp_path, end, source, format):
    _, found = adopted(save(mobile_net(end=end), tmp_path / f"own.{source}"), tmp_path, format)
    assert cosine(found, pooled) > 0.999999


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({"shape": (1, SIZE, SIZE, 3)}, {}),
        ({"shape": ("n", 3, "h", "w")}, {"size": SIZE}),
        ({"shape": (8, 3, 96, 96)}, {"size": SIZE}),
        ({"shape": ("n", "c", SIZE, SIZE)}, {"layout": "nchw"}),
        ({"opset": 9}, {}),
        ({"opset": 21}, {}),
        ({"shape": (1, SIZE, SIZE, 3), "pixels": True}, {"mean": 0, "std": 1}),
    ],
    ids=str,
)
def test_every_form_of_input_gives_the_same_features(pooled, tmp_path, format, model, options):
    assert cosine(adopted(mobile_net(**model), tmp_path, format, **options)[1], pooled) > 0.999999


@pytest.mark.parametrize("format", FORMATS)
def test_bgr_and_grey_inputs(tmp_path, format):
    reversed_colours = run_stock(mobile_net(end="pooled"), scaled(pictures()[..., ::-1]))
    assert cosine(adopted(mobile_net(), tmp_path, format, channels="bgr")[1], reversed_colours) > 0.999999
    shape, grey = (1, 1, SIZE, SIZE), scaled(pictures() @ np.array([[0.299], [0.587], [0.114]]))
    source = save(mobile_net(shape), tmp_path / f"own.{format}")
    assert cosine(adopted(source, tmp_path, format)[1], run_stock(mobile_net(shape, "pooled"), grey)) > 0.999999


@pytest.mark.parametrize("format", FORMATS)
def test_named_tensors_centre_pooling_and_another_size(tmp_path, format):
    source = save(mobile_net(), tmp_path / f"own.{format}")
    made, found = adopted(source, tmp_path, format, taps="block1,maps", pooling="centre", size="64x32")
    maps = run_stock(mobile_net((1, 3, 32, 64), "maps"), scaled(pictures(3, 32, 64)))
    rows, columns = (np.sin(np.pi * (np.arange(n) + 0.5) / n) for n in (8, 16))
    assert made.taps == {"block1": 8, "maps": 40} and cosine(found[:, 8:], maps @ columns @ rows) > 0.999999
    assert adopted(source, tmp_path, format, pooling="centre")[0].taps == {"maps": 40}


def test_a_network_with_no_pooling_is_tapped_before_its_last_layer(tmp_path):
    g = Sketch()
    x = g("Relu", g("MatMul", g("Flatten", g.conv("x", 3, 2, 3, 8)), g.rng.normal(size=(72, 20))), name="hidden")
    model = g.model((1, 3, SIZE, SIZE), [g("Softmax", g("MatMul", x, g.rng.normal(size=(20, 5))))])
    assert adopted(model, tmp_path)[0].taps == {"hidden": 20}


def test_pooled_class_scores_are_not_taken_for_features(tmp_path):
    g = Sketch()
    x = g("GlobalAveragePool", g.conv(g("Relu", g.conv("x", 3, 20, 3, 4), name="maps"), 20, 5))
    assert adopted(g.model((1, 3, SIZE, SIZE), [g("Softmax", g("Flatten", x))]), tmp_path)[0].taps == {"maps": 20}


def test_weights_in_a_second_file_are_taken_in(pooled, tmp_path):
    onnx.save(mobile_net(), tmp_path / "own.onnx", save_as_external_data=True, location="own.data", size_threshold=0)
    assert cosine(adopted(tmp_path / "own.onnx", tmp_path)[1], pooled) > 0.999999
    with pytest.raises(InputError, match="run `pelm export backbone"):
        Learner.create(tmp_path / "s", tmp_path / "own.onnx")
    (tmp_path / "own.data").unlink()
    assert cosine(embeddings(tmp_path / "backbone.onnx", pictures()), pooled) > 0.999999


@pytest.mark.parametrize("source", FORMATS)
@pytest.mark.parametrize("format", FORMATS)
def test_int8_of_a_mobile_network_stays_close(pooled, photos, tmp_path, source, format):
    file = save(mobile_net(), tmp_path / f"own.{source}")
    made, found = adopted(file, tmp_path, format, dtype="int8", calibrate=photos)
    assert made.dtype == "int8" and 0.995 < cosine(found, pooled) < 0.9999999


def quantised_by_onnxruntime(tmp_path, form):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": tensor} for tensor in scaled(pictures(12))])

        def get_next(self):
            return next(self.feeds, None)

    model, file = mobile_net(), tmp_path / "quantised.onnx"
    model.graph.output[0].type.tensor_type.shape.dim.add().dim_value = 1
    model.graph.output[0].type.tensor_type.shape.dim.add().dim_value = 10
    options = {"per_channel": True, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(save(model, tmp_path / "f.onnx"), file, Reader(), quant_format=form, **options)
    return file


@pytest.mark.parametrize(("form", "format"), [("QDQ", "onnx"), ("QDQ", "tflite"), ("QOperator", "onnx")])
def test_a_model_from_another_quantiser(pooled, tmp_path, form, format):
    made, found = adopted(quantised_by_onnxruntime(tmp_path, quantization.QuantFormat[form]), tmp_path, format)
    assert made.dtype == "int8" and cosine(found, pooled) > 0.995


@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 128), (np.int8, 0)])
@pytest.mark.parametrize("format", FORMATS)
def test_a_tflite_input_of_integers(pooled, tmp_path, dtype, zero, format):
    network = TfliteNetwork.read(save(mobile_net(), tmp_path / "own.tflite"))
    first = network.writer.tensor("integers", (1, SIZE, SIZE, 3), dtype, (1 / 128, zero))
    network.writer.operator("DEQUANTIZE", [first], network.graph.inputs[0])
    network.graph.inputs, network.graph.operators = [first], [network.graph.operators.pop(), *network.graph.operators]
    (source := tmp_path / "integers.tflite").write_bytes(network.to_bytes({}))
    assert cosine(adopted(source, tmp_path, format)[1], pooled) > 0.9999
    with pytest.raises(InputError, match=r"holds -1 to 0\.992.*`mean=128` `std='128'`"):
        adopted(source, tmp_path, format, mean=0, std=1)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ({}, {"mean": None, "std": None}, "does not guess; give `mean` and `std`"),
        ({}, {"std": None}, "go together"),
        ({}, {"mean": "0.5", "std": "0.5"}, "use `mean='127.5,127.5,127.5'` `std='127.5"),
        ({}, {"mean": "1,2"}, "one number, or three"),
        ({}, {"std": "nan"}, "one number, or three"),
        ({}, {"taps": "poled"}, r"no tensor 'poled'.*pooled \[1, 40, 1, 1\]"),
        ({}, {"taps": "pooled", "pooling": "centre"}, "needs maps"),
        ({}, {"layout": "nhwc"}, "where its 3 channels are"),
        ({"shape": (1, 3, "h", "w")}, {}, "`size=224`"),
        ({"shape": (1, "c", "h", "w")}, {"size": 32}, "`layout="),
        ({"shape": (1, SIZE, SIZE, 3), "pixels": True}, {}, "use `mean=0` `std='1'`"),
    ],
    ids=str,
)
def test_nothing_is_guessed(tmp_path, model, options, cause):
    with pytest.raises(InputError, match=cause):
        adopted(mobile_net(**model), tmp_path, **options)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kept", [0, 0.01, 0.5])
def test_a_file_that_was_cut_short(tmp_path, format, kept):
    file = save(mobile_net(), tmp_path / f"own.{format}")
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    with pytest.raises(InputError, match="Cannot read"):
        adopted(file, tmp_path)
    with pytest.raises(InputError, match="cannot load"):
        Learner.create(tmp_path / "s", file)


def test_the_model_is_not_overwritten_and_a_backbone_is_not_described_twice(tmp_path):
    adopted(mobile_net(), tmp_path)
    with pytest.raises(InputError, match="the model itself"):
        export_backbone(tmp_path / "own.onnx", tmp_path / "own.onnx", **SCALING)
    with pytest.raises(InputError, match="`size` does not apply"):
        export_backbone(tmp_path / "backbone.onnx", tmp_path / "again.onnx", size=32)
    assert export_backbone(tmp_path / "backbone.onnx", tmp_path / "again.tflite").mean == (127.5,) * 3
