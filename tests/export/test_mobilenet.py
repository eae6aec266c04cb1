"""MobileNetV3 against timm's own numbers, in any shape and both formats, and the whole frame through it."""

import itertools

import numpy as np
import pytest
from PIL import Image, ImageDraw
from safetensors.numpy import save_file

from pelm import InputError, Learner
from pelm.backbone.embedder import describe, load_model, run
from pelm.inputs.pictures.framing import Framing
from pelm_export import backbone_file, export_backbone
from pelm_export.hub import MOBILENET_LARGE, MOBILENET_SMALL, find_weights
from tests.export.networks import pictures

# The means of each tap's first channels in timm, for `pictures(1, 160, 288)`. benchmarks/against_timm.py compares all.
TIMMS = {
    MOBILENET_LARGE: {
        "2.2": [-4.7212, -4.4453, 12.7489, 2.3933, -9.2077],
        "5.0w": [1.2343, -0.0302, -0.0721, -0.1316, -0.0675],
        "6.0": [0.2734, -0.2522, 1.5618, 0.0, -0.0722],
    },
    MOBILENET_SMALL: {
        "0.0": [1.7903, -0.4727, -0.4372, 0.5557, 0.0035],
        "2.0w": [0.7468, 2.0841, 0.5444, 0.476, 0.1279],
        "5.0": [-0.2475, -0.0462, -0.0839, -0.1742, -0.162],
    },
}


def parts(file, height, width):
    return run(load_model(file, 1), describe(file), pictures(1, height, width)[0])


@pytest.mark.parametrize("format", ["onnx", "tflite"])
@pytest.mark.parametrize("name", TIMMS)
def test_each_tap_is_timms(default_backbone, tmp_path, name, format):
    export_backbone(name, file := tmp_path / f"b.{format}", taps=list(TIMMS[name]), pooling="average")
    np.testing.assert_allclose([part[:5] for part in parts(file, 160, 288)], list(TIMMS[name].values()), atol=5e-4)


@pytest.mark.parametrize(
    ("name", "task"), [("preset:fast", "classify"), ("preset:fast", "find"), ("random-cnn", "inspect")]
)
def test_any_shape_survives_a_trip_through_tflite(default_backbone, tmp_path, name, task):
    files = [backbone_file(name, task), tmp_path / "b.tflite", tmp_path / "b.onnx"]
    for source, made in itertools.pairwise(files):
        export_backbone(source, made)
        assert describe(made).identity() == describe(source).identity()
    description, models = describe(files[0]), [load_model(file, 1) for file in files]
    # An odd number of cells halves differently from an even one.
    for height, width in ((224, 224), (128, 384), (176, 208)):
        pixels = pictures(1, height, width)[0]
        first, *others = (run(model, describe(file), pixels) for model, file in zip(models, files, strict=True))
        for part, *values in zip(description.parts, first, *others, strict=True):
            cells = (-(-height // part.stride), -(-width // part.stride)) if task != "classify" else ()
            assert values[0].shape == (*cells, part.width)
            np.testing.assert_allclose(values[1:], [values[0]] * 2, atol=2e-3)


@pytest.mark.parametrize("side", [32, 100, 193, 256, 320])
def test_centre_pooling_fits_the_narrowest_shape_of_any_size(default_backbone, tmp_path, side):
    export_backbone(MOBILENET_SMALL, file := tmp_path / "b.onnx", size=side)
    assert all(part.any() for part in parts(file, *Framing(side, side, "whole").size_for(1, 100)))


@pytest.mark.parametrize("step", [16, 32])
def test_a_framed_picture_is_not_scaled_again(step):
    framing = Framing(224, 224, "whole", step)
    for width in range(20, 3000, 7):
        size = framing.size_for(width, 300)
        assert framing.size_for(*size) == size and size[0] * size[1] <= 224 * 224


@pytest.mark.parametrize(
    ("change", "config", "reason"),
    [
        ({}, '{"architecture": "tf_mobilenetv3_small_100"}', "architecture is tf_"),
        ({"blocks.1.0.aa.filt": np.ones(1)}, "{}", "they hold blocks.1.0.aa"),
        ({"blocks.1.0.conv_dw.weight": np.ones((72, 2, 3))}, "{}", "does not fit"),
    ],
)
def test_a_variant_is_refused(default_backbone, tmp_path, change, config, reason):
    save_file(find_weights(MOBILENET_SMALL).arrays() | change, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(InputError, match=f"not a plain MobileNetV3's.*{reason}"):
        backbone_file(tmp_path)


def test_maps_need_a_mobilenet(tiny_weights):
    with pytest.raises(InputError, match="needs the maps of a MobileNetV3"):
        backbone_file(tiny_weights, task="inspect")


def frame(thing, x, seed):
    """A 16:9 frame with one of four things in it, whose left is at x."""
    rng = np.random.default_rng(seed)
    picture = Image.fromarray(rng.normal(170, 4, (360, 640, 3)).astype(np.uint8))
    draw, y = ImageDraw.Draw(picture), int(rng.integers(60, 170))
    if thing == 0:
        draw.ellipse((x, y, x + 130, y + 130), "red")
    else:
        draw.regular_polygon(
            (x + 65, y + 65, 65), thing + 2, int(rng.integers(90)), ("green", "blue", "yellow")[thing - 1]
        )
    return picture


@pytest.mark.parametrize("name", [MOBILENET_LARGE, "preset:fast"])
def test_a_thing_at_the_side_of_a_wide_frame_is_seen(default_backbone, tmp_path, name):
    with Learner.create(tmp_path / "s", backbone_file(name)) as learner:
        learner.learn((frame(thing, x, x), str(thing)) for thing in range(4) for x in (200, 250, 300))
        assert 0 < learner.info().hidden < learner.info().width <= 2432
        answers = learner.predict(
            [frame(thing, x, x) for thing in range(4) for x in (2, 8, 14, 20, 490, 495, 500, 508)]
        )
    assert np.mean([answer.best == str(number // 8) for number, answer in enumerate(answers)]) >= 0.9
