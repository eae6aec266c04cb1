"""Exported models, run by the stock runtimes alone, against the store's own answers."""

import json
import re
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image, ImageOps

from benchmarks.export_models import prepared
from pelm import EmptyStoreError, InputError, Learner
from pelm.backbone.tflite_metadata import read_metadata
from pelm_export import export_backbone, export_model
from pelm_export.head import STATES
from tests.export.networks import SCALING, SIZE, framed, mobile_net, pictures, run_stock, save
from tests.helpers import ROOT
from tests.host.running import run, run_json

FORMATS = ["onnx", "tflite"]


@pytest.fixture(scope="module")
def backbones(tiny_weights, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbones")
    for format in FORMATS:
        export_backbone(tiny_weights, folder / f"float32.{format}", size=SIZE)
        export_backbone(tiny_weights, folder / f"int8.{format}", size=SIZE, dtype="int8", calibrate=photos)
        source = save(mobile_net(), folder / f"own.{format}")
        export_backbone(source, folder / f"bgr.{format}", channels="bgr", mean="90,120,150", std=SCALING["std"])
    return folder


@pytest.fixture(scope="module")
def shown(photos):
    """Pictures of the classes, and strangers."""
    return np.concatenate([framed(sorted(photos.glob("*/*"))), pictures(6)])


def both_scores(learner, store, file, shown, **options):
    """(pictures, classes) from the exported model and from pelm."""
    labels = export_model(store, file, **options).labels
    answers = learner.predict(shown, top=len(labels))
    return run_stock(file, shown[:, None]), np.array([[dict(a.top)[label] for label in labels] for a in answers])


def assert_same(ours, pelms):
    """A value on the edge between two integers may round the other way in float32, which moves a score a little."""
    assert (ours.argmax(axis=1) == pelms.argmax(axis=1)).all()
    error = np.abs(np.log(ours + 1e-30) - np.log(pelms + 1e-30)).max(axis=1)
    assert np.median(error) < 1e-3 and np.abs(ours - pelms).max() < 0.03


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "recipe",
    [
        {},
        {"hidden": 0},
        {"depth": 3},
        {"activation": "tanh", "depth": 2},
        {"activation": "sigmoid"},
        {"direct_link": False},
        {"readout": "ridge"},
        {"dtype": "float32"},
        {"dtype": "float32", "activation": "tanh", "depth": 2, "hidden": 40},
        {"weights": "uniform", "activation": "sigmoid", "direct_link": False, "readout": "ridge", "c": 100.0},
    ],
    ids=str,
)
def test_the_scores_are_pelms_for_every_recipe(backbones, photos, shown, tmp_path, format, recipe):
    with Learner.create(tmp_path / "s", backbones / "float32.onnx", **{"hidden": 64, **recipe}) as learner:
        learner.learn(photos)
        assert_same(*both_scores(learner, tmp_path / "s", tmp_path / f"m.{format}", shown))


@pytest.mark.parametrize("format", FORMATS)
def test_one_class_then_a_background_and_a_forgotten_one(backbones, photos, shown, tmp_path, format):
    store, file = tmp_path / "s", tmp_path / f"m.{format}"
    with Learner.create(store, backbones / "float32.onnx", hidden=64) as learner:
        learner.enroll("red", photos / "red")
        ours, pelms = both_scores(learner, store, file, shown)
        assert_same(ours, pelms)
        assert ours.shape == (24, 1) and ours[12:18].mean() > 0.5 and ours[12:18].min() > ours[:12].max()
        learner.enroll("a table", photos / "green", background=True)
        learner.enroll("gone", pictures(4))
        learner.enroll("blue", photos / "blue")
        learner.forget("gone")
        ours, pelms = both_scores(learner, store, file, shown)
        assert_same(ours, pelms)
        assert ours.shape == (24, 2) and ours[6:12].max() < 0.01
        for strictness, states in ((0, 1), (1, 2), (0.5, 2)):
            learner.config(strictness=strictness)
            export_model(store, file)
            exported = [STATES[number] for number in run_stock(file, shown[:, None], output=1)]
            assert exported == [answer.state for answer in learner.predict(shown)] and len(set(exported)) == states


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["float32.tflite", "bgr.onnx", "bgr.tflite"])
def test_preprocessing_travels_from_any_backbone(backbones, photos, shown, tmp_path, name, format):
    with Learner.create(tmp_path / "s", backbones / name, hidden=64) as learner:
        learner.learn(photos)
        assert_same(*both_scores(learner, tmp_path / "s", tmp_path / f"m.{format}", shown))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("source", FORMATS)
@pytest.mark.parametrize(("kept", "wanted"), [("int8", None), ("int8", "float32"), ("float32", "int8")])
def test_either_precision_from_either(backbones, photos, shown, tmp_path, source, format, kept, wanted):
    options = {"dtype": wanted, "calibrate": photos if wanted == "int8" else None}
    with Learner.create(tmp_path / "s", backbones / f"{kept}.{source}", hidden=64) as learner:
        learner.learn(photos)
        ours, pelms = both_scores(learner, tmp_path / "s", tmp_path / f"m.{format}", shown[:18], **options)
    if (source, wanted) == (format, None):
        assert_same(ours, pelms)
    assert (ours.argmax(axis=1) == pelms.argmax(axis=1)).all() and np.abs(ours - pelms).mean() < 0.02


@pytest.mark.parametrize("format", FORMATS)
def test_the_command_writes_labels_and_strictness(backbones, photos, shown, tmp_path, format):
    labels, file = ["007", "Zoë's 杯", 'a "b", c'], tmp_path / f"m.{format}"
    with Learner.create(tmp_path / "s", backbones / "float32.onnx", hidden=64, fit="pad") as learner:
        for label, colour in zip(labels[::-1], ["blue", "green", "red"], strict=True):
            learner.enroll(label, photos / colour)
        learner.config(strictness=0.25)
    assert run_json("export", "model", tmp_path / "s", "--format", format, "-o", file)["labels"] == labels
    assert (tmp_path / f"m.{format}.labels.txt").read_text(encoding="utf-8") == "\n".join(labels) + "\n"
    if format == "onnx":
        onnx.checker.check_model(file, full_check=True)
        stated = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    else:
        stated = {key: read_metadata(file, key) for key in ("labels", "strictness", "fit")}
    assert (json.loads(stated["labels"]), stated["strictness"], stated["fit"]) == (labels, "0.25", "pad")
    assert run_stock(file, shown[:18:6, None]).argmax(axis=1).tolist() == [2, 1, 0]


def test_a_store_with_regions_gives_a_model_for_each_kind(backbones, photos, shown, tmp_path):
    store, file = tmp_path / "s", tmp_path / "m.onnx"
    with Learner.create(store, backbones / "float32.onnx", hidden=64) as learner:
        for name, kind in (("left", "bay"), ("right", "bay"), ("door", None), ("gate", None)):
            learner.set_region(name, (0, 0, 1, 1), kind=kind)
        for label, colour, region in (("free", "red", "left"), ("taken", "green", "right"), ("shut", "blue", "door")):
            learner.enroll(label, photos / colour, region=region)
        answers = learner.predict(shown, top=2, region="right")
    with pytest.raises(InputError, match=r"a model of its own; give .*'door'"):
        export_model(store, file)
    with pytest.raises(EmptyStoreError, match="'gate'"):
        export_model(store, file, region="gate")
    made = run_json("export", "model", store, "-o", file, "--region", "right")
    assert (made["labels"], list(made["regions"])) == (["free", "taken"], ["right", "left"])
    assert_same(run_stock(file, shown[:, None]), np.array([[dict(a.top)[k] for k in made["labels"]] for a in answers]))


def test_what_cannot_be_exported_says_why(backbones, photos, tmp_path):
    store, file = tmp_path / "s", tmp_path / "m.onnx"
    Learner.create(tmp_path / "vectors", dim=4).close()
    assert "takes vectors" in run("export", "model", tmp_path / "vectors", "-o", file, status=1).stderr
    with Learner.create(store, backbones / "float32.onnx", hidden=8) as learner:
        with pytest.raises(EmptyStoreError):
            export_model(store, file)
        learner.learn(photos)
    with pytest.raises(InputError, match="`calibrate='DIR'`"):
        export_model(store, file, dtype="int8")
    with pytest.raises(InputError, match="inside the store"):
        export_model(store, next(store.glob("backbone-*")))
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / "0.jpg").write_text("not a picture")
    with pytest.raises(InputError, match=r"No picture.*0\.jpg"):
        export_model(store, file, dtype="int8", calibrate=tmp_path / "bad")
    assert not list(tmp_path.glob("m.*"))
    shutil.copy(photos / "red" / "1.jpg", tmp_path / "bad")
    assert "0.jpg" in export_model(store, file, dtype="int8", calibrate=tmp_path / "bad").warnings[0]


@pytest.mark.slow
def test_a_real_store_answers_the_same_on_real_photos(default_backbone, shared_data, tmp_path):
    classes = sorted((shared_data / "grocery" / "train").iterdir())[::8]
    files = [f for c in classes for f in sorted((shared_data / "grocery" / "test" / c.name).iterdir())[:12:4]]
    wide = [tmp_path / f"{number}.jpg" for number in range(len(files))]
    for file, copy in zip(files, wide, strict=True):
        ImageOps.pad(Image.open(file), (1280, 720)).save(copy)
    with Learner.create(tmp_path / "s", default_backbone) as learner:
        learner.learn([(file, c.name) for c in classes for file in sorted(c.iterdir())[:15:3]])
        answers = learner.predict(wide)
    for name in ("m.tflite", "m.onnx"):
        made = export_model(tmp_path / "s", tmp_path / name, size="1920x1080")
        assert (made.input_size, made.fit) == ((288, 160), "whole")
        scores = run_stock(tmp_path / name, [prepared(file, *made.input_size) for file in wide])
        assert [made.labels[i] for i in scores.argmax(axis=1)] == [a.best for a in answers]
        assert np.abs(scores.max(axis=1) - [a.score for a in answers]).mean() < 0.01


@pytest.mark.parametrize("size", [(299, 224), (225, 401), (1001, 750), (60, 50)], ids=str)
def test_the_manuals_recipe_prepares_a_photo_as_pelm_does(tiny_weights, tmp_path, size):
    page = (ROOT / "docs" / "export.md").read_text("utf-8")
    recipe = {"np": np, "Image": Image, "ImageOps": ImageOps}
    exec(re.search(r"^def prepared.*?\n\n\n", page, re.M | re.S)[0], recipe)
    Image.fromarray(pictures(1, *size[::-1])[0]).save(photo := tmp_path / "photo.jpg")
    with Learner.create(tmp_path / "s", export_backbone(tiny_weights, tmp_path / "b.onnx", size=96).file) as learner:
        seen = learner.snapshot(photo)
    # pelm decodes a large JPEG at a fraction of its size, which rounds a little differently.
    assert np.abs(recipe["prepared"](photo, 96, 96)[0] - seen.astype(int)).mean() < 2
    assert np.array_equal(prepared(photo, 96, 96), recipe["prepared"](photo, 96, 96))
