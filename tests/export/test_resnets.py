"""ResNets built from their weights, against a plain forward pass, across formats, and in int8."""

import json

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageOps
from safetensors.numpy import load_file, save_file

from pelm import InputError, Learner
from pelm.backbone.embedder import describe
from pelm_export import backbone_file, export_backbone
from pelm_export.graph import constants_of
from pelm_export.hub import RESNET_18, find_weights
from tests.export.networks import cosine, embeddings, pictures
from tests.host.running import run, run_json


def forward(weights, pixels):
    """Each block's maps (channels, rows, columns), in float64, with batch norm as a step of its own."""

    def windows(x, side, stride, fill):
        x = np.pad(x, [(0, 0), *[(side // 2,) * 2] * 2], constant_values=fill)
        return sliding_window_view(x, (side, side), axis=(1, 2))[:, ::stride, ::stride]

    def layer(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = np.tensordot(kernel, windows(x, kernel.shape[2], stride, 0), ([1, 2, 3], [0, 3, 4]))
        gamma, beta, mean, variance = (
            weights[f"{norm}.{key}"][:, None, None] for key in ("weight", "bias", "running_mean", "running_var")
        )
        return (x - mean) / np.sqrt(variance + 1e-5) * gamma + beta

    x = ((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    x, maps = windows(layer(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max(axis=(3, 4)), {}
    for b in (key[:-13] for key in sorted(weights) if key.startswith("layer") and key.endswith(".conv1.weight")):
        stride = 2 if b in ("layer2.0", "layer3.0", "layer4.0") else 1
        if f"{b}.conv3.weight" in weights:
            y = layer(layer(x, f"{b}.conv1", f"{b}.bn1").clip(0), f"{b}.conv2", f"{b}.bn2", stride)
            y = layer(y.clip(0), f"{b}.conv3", f"{b}.bn3")
        else:
            y = layer(layer(x, f"{b}.conv1", f"{b}.bn1", stride).clip(0), f"{b}.conv2", f"{b}.bn2")
        if f"{b}.downsample.0.weight" in weights:
            x = layer(x, f"{b}.downsample.0", f"{b}.downsample.1", stride)
        x = maps[b] = (x + y).clip(0)
    return maps


def expected(weights, pixels, taps, centre):
    maps, parts = forward(weights, pixels), []
    for x in (maps[tap] for tap in taps):
        rows, columns = (np.sin(np.pi * (np.arange(n) + 0.5) / n) if centre else np.ones(n) for n in x.shape[1:])
        parts.append(x @ columns @ rows)
    return np.concatenate([part / np.linalg.norm(part) for part in parts]) / len(taps) ** 0.5


def bottlenecks():
    """The same random network, as timm names it and as transformers does."""
    rng, timm, transformers = np.random.default_rng(0), {}, {}

    def add(conv, norm, other, outputs, inputs, side):
        kernel = rng.normal(0, (2 / inputs) ** 0.5 / side, (outputs, inputs, side, side))
        timm[f"{conv}.weight"] = transformers[f"resnet.{other}.convolution.weight"] = kernel.astype(np.float32)
        for key, low in (("weight", 0.5), ("bias", -0.2), ("running_mean", -0.3), ("running_var", 0.7)):
            values = rng.uniform(low, low + 0.5, outputs).astype(np.float32)
            timm[f"{norm}.{key}"] = transformers[f"resnet.{other}.normalization.{key}"] = values

    add("conv1", "bn1", "embedder.embedder", inputs := 8, 3, 7)
    for stage, index in np.ndindex(4, 2):
        ours, theirs, narrow = f"layer{stage + 1}.{index}", f"encoder.stages.{stage}.layers.{index}", 4 + 2 * stage
        for step, shape in enumerate([(narrow, inputs, 1), (narrow, narrow, 3), (4 * narrow, narrow, 1)]):
            add(f"{ours}.conv{step + 1}", f"{ours}.bn{step + 1}", f"{theirs}.layer.{step}", *shape)
        if not index:
            add(f"{ours}.downsample.0", f"{ours}.downsample.1", f"{theirs}.shortcut", 4 * narrow, inputs, 1)
        inputs = 4 * narrow
    return timm, transformers


@pytest.mark.parametrize("format", ["onnx", "tflite"])
@pytest.mark.parametrize("pooling", ["centre", "average"])
def test_basic_blocks_match_a_plain_forward_pass(tiny_weights, tmp_path, format, pooling):
    file, taps, pixels = tmp_path / f"b.{format}", ["layer4.1", "layer1.0"], pictures(2, 75, 100)
    export_backbone(tiny_weights, file, size="100x75", taps=",".join(taps), pooling=pooling)
    weights = load_file(tiny_weights / "model.safetensors")
    wanted = [expected(weights, picture, taps, pooling == "centre") for picture in pixels]
    np.testing.assert_allclose(embeddings(file, pixels), wanted, atol=1e-5)


@pytest.mark.parametrize("naming", [0, 1], ids=["timm", "transformers"])
def test_bottleneck_blocks_match_a_plain_forward_pass(tmp_path, monkeypatch, naming):
    monkeypatch.setenv("PELM_CACHE", str(tmp_path / "cache"))
    named, pixels = bottlenecks(), pictures(1, 224, 224)
    save_file({**named[naming], "classifier.1.bias": np.zeros(3, np.float32)}, tmp_path / "model.safetensors")
    wanted = expected(named[0], pixels[0], ["layer3.1", "layer4.1"], centre=True)
    np.testing.assert_allclose(embeddings(backbone_file(tmp_path), pixels)[0], wanted, atol=1e-5)


def test_preprocessing_comes_from_the_settings_of_transformers(tmp_path):
    save_file(bottlenecks()[1], tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"model_type": "resnet"}')
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.2] * 3}))
    made = export_backbone(tmp_path, tmp_path / "b.onnx")
    assert (made.mean, made.std) == ((127.5,) * 3, (51,) * 3)


@pytest.mark.parametrize(
    ("weights", "config", "cause"),
    [
        ({"layer1.0.se.fc1.weight": np.ones(2)}, {}, "se.fc1"),
        ({"layer1.0.conv2.weight": np.ones((4, 2, 3, 3))}, {}, "grouped"),
        ({"layer2.0.bn1.bias": None}, {}, "layer2.0.bn1.bias"),
        ({}, {"architecture": "resnetblur50"}, "resnetblur50"),
        ({}, {"downsample_in_bottleneck": True}, "downsample_in_bottleneck"),
    ],
)
def test_a_variant_is_refused_and_not_run_wrongly(tmp_path, weights, config, cause):
    changed = {key: value for key, value in {**bottlenecks()[0], **weights}.items() if value is not None}
    save_file(changed, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=f"not a plain ResNet.*{cause}"):
        export_backbone(tmp_path, tmp_path / "b.onnx")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"taps": "layer9.9"}, "among layer1.0"),
        ({"size": "big"}, "`size` takes"),
        ({"size": 4096}, "`size` takes"),
        ({"format": "tflite"}, "end its name in .tflite"),
        ({"dtype": "int8"}, "`calibrate='DIR'`"),
        ({"dtype": "int8", "calibrate": "no-such-folder"}, "no file or folder"),
        ({"calibrate": "."}, "is for `dtype='int8'`"),
        ({"layout": "nhwc"}, "`layout` does not apply"),
        ({"pooling": "attention"}, "`pooling` must be centre or average"),
    ],
)
def test_a_bad_flag_is_named_and_the_old_file_stays(tiny_weights, tmp_path, options, cause):
    (file := tmp_path / "b.onnx").write_text("old")
    with pytest.raises(InputError, match=cause):
        export_backbone(tiny_weights, file, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_command_calibrates_and_its_file_makes_a_store(tiny_weights, photos, tmp_path):
    file, store = tmp_path / "b.tflite", tmp_path / "s"
    flags = "--format", "tflite", "--dtype", "int8", "--calibrate", photos, "--size", 64, "--taps", "layer2.1,layer4.1"
    made = run_json("export", "backbone", tiny_weights, *flags, "-o", file)
    assert made["taps"] == {"layer2.1": 16, "layer4.1": 32} and made["cosine_to_float32"] > 0.999
    assert made["bytes"] == file.stat().st_size and "only 18" in made["warnings"][0]
    info = run_json("init", store, "--backbone", file)
    assert info["runtime"].startswith("ai-edge-litert") and info["input_size"] == [64, 64]
    assert "give --format" in run("export", "backbone", tiny_weights, "-o", tmp_path / "b", status=1).stderr


def test_stores_of_both_formats_merge(tiny_weights, tiny_backbone, photos, tmp_path):
    export_backbone(tiny_weights, tmp_path / "b.tflite")
    with Learner.create(tmp_path / "a", tiny_backbone) as a, Learner.create(tmp_path / "b", tmp_path / "b.tflite") as b:
        a.learn(photos)
        b.merge(tmp_path / "a")
        assert b.predict(photos / "green" / "0.jpg")[0].best == "green"


@pytest.fixture(scope="module")
def resnet_18(default_backbone):
    """It asks for the default only to be skipped with it where the hub is out of reach."""
    return backbone_file(RESNET_18)


@pytest.fixture(scope="module")
def groceries(shared_data):
    files = sorted((shared_data / "grocery" / "test").glob("*/*"))[::250]
    return np.array([ImageOps.fit(Image.open(file).convert("RGB"), (224, 224)) for file in files])


@pytest.mark.slow
def test_the_real_resnet_18_agrees_in_every_form(resnet_18, groceries, tmp_path):
    found = {}
    for name in ("float32.onnx", "float32.tflite", "int8.tflite"):
        export_backbone(RESNET_18, tmp_path / name, dtype=name.split(".")[0])
        found[name] = embeddings(tmp_path / name, groceries)
    weights, taps = load_file(find_weights(RESNET_18).file), ["layer2.1", "layer3.1", "layer4.0", "layer4.1"]
    np.testing.assert_allclose(found["float32.onnx"][0], expected(weights, groceries[0], taps, True), atol=1e-5)
    assert cosine(found["float32.onnx"], found["float32.tflite"]) > 0.9999
    assert cosine(found["float32.onnx"], found["int8.tflite"]) > 0.995
    assert cosine(found["float32.onnx"], embeddings(resnet_18, groceries)) > 0.995
    export_backbone(tmp_path / "float32.tflite", tmp_path / "again.tflite", dtype="int8")
    assert cosine(embeddings(tmp_path / "again.tflite", groceries[:2]), found["int8.tflite"][:2]) > 0.99999
    assert describe(tmp_path / "int8.tflite").identity() == describe(resnet_18).identity()


def test_resnet_18_cannot_saturate_on_avx2(resnet_18):
    """There, the products of two neighbouring uint8 inputs and int8 weights are added in an int16."""
    kernels = [k for k in constants_of(onnx.load(resnet_18)).values() if k.dtype == np.int8 and k.ndim == 4]
    assert len(kernels) == 20
    for kernel in kernels:
        taps = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1).astype(int)
        highest, lowest = (255 * (side[:, 1:] + side[:, :-1]) for side in (taps.clip(0), taps.clip(None, 0)))
        assert 2**14 < highest.max() < 2**15 and lowest.min() >= -(2**15)


def test_resnet_18_keeps_its_identity(resnet_18):
    """Stores made by different versions merge only while this holds."""
    description = describe(resnet_18)
    assert description.source == "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
    assert list(description.identity().values()) == [
        "int8",
        "61f0f1d64bba9565",
        [224, 224],
        ["rgb", [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]],
        ["layer2.1", "layer3.1", "layer4.0", "layer4.1"],
        "centre",
    ]
