"""Models as other tools export them: narrow heads, long names, metadata, float16, and files that are no model."""

import gzip
import io
import tarfile
import zipfile

import flatbuffers
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from benchmarks.export_models import MODEL_FLAGS, agreement
from pelm import InputError, Learner
from pelm.backbone.embedder import describe
from pelm_export import backbone_file, export_backbone, export_model
from pelm_export.tflite.network import TfliteNetwork
from pelm_export.tflite.to_onnx import to_onnx
from pelm_export.tflite.writer import Writer, make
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
PICTURE = (1, 3, SIZE, SIZE)
TO_NHWC = {"perm": [0, 2, 3, 1]}


def dense(g, x, inputs, outputs):
    return g("MatMul", x, g.rng.normal(size=(inputs, outputs)))


# Each follows maps of 64 channels at 4 × 4 places.
NARROW_HEADS = {
    "dense at each place": lambda g, x: dense(g, g("Flatten", dense(g, g("Transpose", x, **TO_NHWC), 64, 8)), 128, 3),
    "dense on rows, as Keras writes it": lambda g, x: dense(
        g,
        g("Reshape", g("Relu", dense(g, g("Reshape", g("Transpose", x, **TO_NHWC), [16, 64]), 64, 16)), [1, 256]),
        256,
        3,
    ),
    "narrow convolution, flattened": lambda g, x: dense(g, g("Flatten", g("Relu", g.conv(x, 64, 4))), 64, 3),
    "narrow convolution, pooled": lambda g, x: dense(g, g("Flatten", g("GlobalAveragePool", g.conv(x, 64, 4))), 4, 3),
    "narrow hidden layer": lambda g, x: dense(g, g("Relu", dense(g, g("Flatten", x), 1024, 8)), 8, 3),
    "pooled scores with no softmax": lambda g, x: g("GlobalAveragePool", g.conv(x, 64, 3)),
    "scores at each place": lambda g, x: g.conv(x, 64, 3),
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("head", NARROW_HEADS)
def test_the_trunk_is_tapped_and_not_the_old_tasks_head(tmp_path, head, format):
    g = Sketch()
    maps = g("Relu", g.conv("x", 3, 64, 5, 12), name="trunk")
    wanted = run_stock(g.model(PICTURE, [maps]), scaled(pictures())).mean(axis=(2, 3))
    source = save(g.model(PICTURE, [NARROW_HEADS[head](g, maps)]), tmp_path / f"own.{format}")
    export_backbone(source, tmp_path / f"b.{format}", **SCALING)
    assert cosine(embeddings(tmp_path / f"b.{format}", pictures()), wanted) > 0.999999


def test_wide_flattened_maps_are_pooled(tmp_path):
    g = Sketch()
    x = g("Flatten", g("Relu", g.conv("x", 3, 8, 3, 2), name="trunk"))
    source = save(g.model(PICTURE, [dense(g, x, 8 * 24 * 24, 3)]), tmp_path / "own.onnx")
    assert export_backbone(source, tmp_path / "b.onnx", **SCALING).taps == {"trunk": 8}


def staged_net(ends=("scores",)):
    """Four scales, each with wide maps inside a block. The classifier is a wider convolution still."""
    g, x, channels = Sketch(), "x", 3
    for stage, width in enumerate((6, 12, 18, 24), 1):
        x = g.conv(g("Pad", x, np.array([0, 0, 0, 0, 0, 0, 1, 1])), channels, 4, 3, 2, pads=[0] * 4)
        x = g("Relu", g.conv(x, 4, width), name=f"net/block_{stage}/expand;call/net/block_{stage}/norm")
        x = g("Relu", g.conv(x, width, width, 3, group=width), name=f"net/block_{stage}/depthwise;call/net/norm")
        channels = width
    g("Softmax", g("Flatten", g("GlobalAveragePool", g.conv(x, channels, 100))), name="scores")
    return g.model(PICTURE, ends)


@pytest.mark.parametrize("format", FORMATS)
def test_stages_are_the_last_widest_maps_at_three_scales_centre_pooled(tmp_path, format):
    source, file = save(staged_net(), tmp_path / f"own.{format}"), tmp_path / f"b.{format}"
    command = "export", "backbone", source, "--mean", 127.5, "--std", 127.5, "-o", file
    assert "--taps stages" in run(*command).stderr
    made = run(*command, "--taps", "stages")
    assert "--taps stages" not in made.stderr and "net/block_2/depthwise (12)" in made.stdout
    parts = []
    for stage in (2, 3, 4):
        maps = run_stock(staged_net([f"net/block_{stage}/depthwise;call/net/norm"]), scaled(pictures()))
        window = np.sin(np.pi * (np.arange(maps.shape[2]) + 0.5) / maps.shape[2])
        parts.append(maps @ window @ window)
    wanted = np.hstack([part / np.linalg.norm(part, axis=1, keepdims=True) for part in parts])
    assert cosine(embeddings(file, pictures()), wanted) > 0.999999


def test_stages_of_hub_weights_and_of_a_network_that_has_none(tiny_weights, tmp_path):
    made = export_backbone(tiny_weights, tmp_path / "b.onnx", taps="stages")
    assert list(made.taps) == ["layer2.1", "layer3.1", "layer4.1"]
    g = Sketch()
    source = save(g.model(PICTURE, [g.conv("x", 3, 8, 3, 4)]), tmp_path / "own.onnx")
    assert not export_backbone(source, tmp_path / "b.onnx", **SCALING).suggests_stages
    with pytest.raises(InputError, match="two scales or more"):
        export_backbone(source, tmp_path / "b.onnx", taps="stages", **SCALING)


def test_a_unique_part_of_a_name_will_do(tmp_path):
    source, file = save(staged_net(), tmp_path / "own.tflite"), tmp_path / "b.tflite"
    made = export_backbone(source, file, taps="3/exp,block_4/depthwise", **SCALING)
    assert made.taps == {"net/block_3/expand;call/net/block_3/norm": 18, "net/block_4/depthwise;call/net/norm": 24}
    with pytest.raises(InputError, match=r"2 tensors have 'block_2'.*net/block_2/expand \[1, 12, 12, 12\]"):
        export_backbone(source, file, taps="block_2", **SCALING)
    with pytest.raises(InputError, match="twice"):
        export_backbone(source, file, taps="3/exp,block_3/expand", **SCALING)


def task_metadata(mean, std):
    """ModelMetadata → SubGraphMetadata → TensorMetadata → ProcessUnit → NormalizationOptions."""
    builder = flatbuffers.Builder()

    def table(offsets, kind=0):
        builder.StartObject(max(offsets) + 1)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        builder.PrependUint8Slot(0, kind, 0)
        return builder.EndObject()

    def listed(*tables):
        builder.StartVector(4, len(tables), 4)
        for offset in reversed(tables):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    options = table({0: builder.CreateNumpyVector(np.float32(mean)), 1: builder.CreateNumpyVector(np.float32(std))})
    threshold = table({1: table({0: builder.CreateString("other")})}, kind=3)
    picture = table({4: listed(threshold, table({1: options}, kind=1))})
    builder.Finish(table({3: listed(table({2: listed(picture)}))}), file_identifier=b"M001")
    return bytes(builder.Output())


def with_metadata(path, metadata):
    """As TensorFlow's tools write it, with the labels zipped onto its end."""
    writer = TfliteNetwork.read(save(mobile_net(), path)).writer
    writer.model.metadata = [make("Metadata", name="TFLITE_METADATA", buffer=writer.buffer(metadata))]
    builder = flatbuffers.Builder()
    builder.Finish(writer.model.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(builder.Output())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat\n")
    return path


def test_tflite_metadata_gives_the_preprocessing(tmp_path, monkeypatch):
    monkeypatch.setenv("PELM_CACHE", str(tmp_path / "cache"))
    source = with_metadata(tmp_path / "own.tflite", task_metadata([123.675, 116.28, 103.53], [58.395]))
    made = export_backbone(source, tmp_path / "b.tflite")
    assert (made.mean, made.std) == ((123.675, 116.28, 103.53), (58.395,) * 3)
    assert describe(backbone_file(source)) == describe(tmp_path / "b.tflite")
    assert run_json("init", tmp_path / "s", "--backbone", source)["input_size"] == [SIZE, SIZE]
    assert export_backbone(source, tmp_path / "b.tflite", mean=0, std=255).std == (255,) * 3
    with pytest.raises(InputError, match=r"not yet a backbone; run `pelm export backbone \S+ -o"):
        Learner.create(tmp_path / "other", source)


@pytest.mark.parametrize(
    "metadata",
    [task_metadata([1, 2], [1]), task_metadata([0], [0]), task_metadata([np.nan], [1]), task_metadata([0], [1])[:40]],
    ids=["two means", "no deviation", "NaN", "cut short"],
)
def test_unsound_metadata_is_no_ground_for_a_guess(tmp_path, metadata):
    with pytest.raises(InputError, match="does not say how its pictures are prepared"):
        export_backbone(with_metadata(tmp_path / "own.tflite", metadata), tmp_path / "b.tflite")


def in_float16(float32_ends):
    model = mobile_net(end="pooled")
    graph, half = model.graph, onnx.TensorProto.FLOAT16
    for tensor in graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
    graph.output[0].type.tensor_type.elem_type = half
    if float32_ends:
        graph.input[0].name = "wide"
        graph.node.insert(0, onnx.helper.make_node("Cast", ["wide"], ["x"], to=half))
    else:
        graph.input[0].type.tensor_type.elem_type = half
    return model


@pytest.mark.parametrize("float32_ends", [False, True])
@pytest.mark.parametrize(
    ("format", "dtype", "named"),
    [
        ("onnx", None, "float16"),
        ("onnx", "float32", "float32"),
        ("onnx", "int8", "int8"),
        ("tflite", None, "float32"),
        ("tflite", "int8", "int8"),
    ],
)
def test_float16_converts_and_is_named_rightly(photos, tmp_path, float32_ends, format, dtype, named):
    source, file = save(in_float16(float32_ends), tmp_path / "own.onnx"), tmp_path / f"b.{format}"
    made = export_backbone(source, file, dtype=dtype, calibrate=photos if dtype == "int8" else None, **SCALING)
    wanted = run_stock(mobile_net(end="pooled"), scaled(pictures()))
    assert made.dtype == describe(file).precision == named
    assert cosine(embeddings(file, pictures()), wanted) > (0.995 if dtype == "int8" else 0.9999)


@pytest.mark.parametrize("format", FORMATS)
def test_a_float16_store_says_so_and_exports(photos, tmp_path, format):
    export_backbone(save(in_float16(False), tmp_path / "own.onnx"), tmp_path / "b.onnx", **SCALING)
    with Learner.create(tmp_path / "s", tmp_path / "b.onnx", hidden=0) as learner:
        learner.learn(photos)
        assert "float16" in learner.info().backbone
        shown = np.array([learner.snapshot(photos / colour / "0.jpg") for colour in ("blue", "green", "red")])
    export_model(tmp_path / "s", tmp_path / f"m.{format}")
    assert run_stock(tmp_path / f"m.{format}", shown[:, None]).argmax(axis=1).tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("error")
def test_a_filter_whose_scale_is_zero_converts_without_a_warning():
    writer = Writer()
    x = writer.tensor("x", (1, 2, 2, 4))
    q = writer.operator("QUANTIZE", [x], writer.tensor("q", (1, 2, 2, 4), np.int8, (1.0, 0)))
    steps = np.array([1.0, 0.0, 1e-44])
    weights = [writer.constant(np.ones((3, 1, 1, 4), np.int8), steps), writer.constant(np.int32([2, 5, 5]), steps)]
    y = writer.operator(
        "CONV_2D", [q, *weights], writer.tensor("y", (1, 2, 2, 3), np.int8, (1.0, 0)), "Conv2D", strideH=1, strideW=1
    )
    writer.graph.inputs = [x]
    writer.graph.outputs = [writer.operator("DEQUANTIZE", [y], writer.tensor("z", (1, 2, 2, 3)))]
    assert run_stock(to_onnx(writer), [np.ones((1, 4, 2, 2), np.float32)])[0, 0, 0].tolist() == [6, 0, 0]


def zipped(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, "x")
    return file.getvalue()


def tarred():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return file.getvalue()


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 4952956\n"
LOOKALIKES = {
    "Git LFS pointer.*git lfs pull": LFS_POINTER,
    "unpack it, and give 'out/model.tflite'": zipped("labels.txt", "__MACOSX/._model.tflite", "out/model.tflite"),
    "zip archive that is cut short": zipped("model.onnx")[:40],
    "PyTorch checkpoint": zipped("archive/data.pkl"),
    "zipped Keras": zipped("config.json", "model.weights.h5"),
    "packed archive": gzip.compress(b"model"),
    "unpack it": tarred(),
    "web page": b"\n\n<!DOCTYPE html>\n<html>",
    "a Keras model": b"\x89HDF\r\n\x1a\n",
}


@pytest.mark.parametrize("cause", LOOKALIKES)
def test_what_is_no_model_is_called_by_its_name(tmp_path, cause):
    (source := tmp_path / "model.onnx").write_bytes(LOOKALIKES[cause])
    with pytest.raises(InputError, match=cause):
        export_backbone(source, tmp_path / "b.onnx", **SCALING)
    with pytest.raises(InputError, match=cause):
        Learner.create(tmp_path / "s", source)


def test_weights_that_are_missing_cut_short_or_a_pointer(tmp_path):
    source, weights = tmp_path / "own.onnx", tmp_path / "own.data"
    onnx.save(mobile_net(), source, save_as_external_data=True, location=weights.name, size_threshold=0)
    for content, cause in (
        (weights.read_bytes()[:99], "whole copies"),
        (LFS_POINTER, r"own\.data is a Git LFS pointer"),
    ):
        weights.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            export_backbone(source, tmp_path / "b.onnx", **SCALING)
    weights.rename(tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"keeps its weights in 'own\.data', which is missing"):
        export_backbone(source, tmp_path / "b.onnx", **SCALING)
    with pytest.raises(InputError, match=r"model\.safetensors is a Git LFS pointer"):
        export_backbone(tmp_path, tmp_path / "b.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("name", MODEL_FLAGS)
def test_a_real_model_learns_and_exports_in_both_formats(shared_data, tmp_path, name):
    classes = sorted((shared_data / "grocery" / "train").iterdir())[::16]
    taught = [(file, folder.name) for folder in classes for file in sorted(folder.iterdir())[::3]]
    asked = [file for folder in classes for file in sorted((shared_data / "grocery/test" / folder.name).iterdir())[::3]]
    result = agreement(shared_data / "models" / name, MODEL_FLAGS[name], taught, asked, tmp_path)
    assert result.accuracy > 0.8 and min(result.same_best.values()) >= 0.98
