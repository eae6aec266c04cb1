"""The presets: how their networks are joined, and that they never change."""

import numpy as np
import pytest

from pelm import InputError, Learner
from pelm.backbone.embedder import describe
from pelm_export import PRESETS, backbone_file, export_backbone, export_model, preset, presets
from pelm_export.hub import RESNET_18
from pelm_export.presets import Member, Preset
from tests.export.networks import cosine, embeddings, pictures, run_stock
from tests.export.test_dinov2 import random_weights, saved
from tests.host.running import run, run_json


@pytest.fixture
def members(tiny_weights, tmp_path, monkeypatch):
    """Those of a preset `tiny`, which is shaped as `best` is."""
    dinov2 = Member(str(saved(tmp_path / "dinov2", random_weights())), ("block1", "block4"), "attention")
    resnet = Member(str(tiny_weights), ("layer2.1", "layer4.0"), "centre", merged_as="resnet")
    monkeypatch.setitem(presets._DESIGNS, "tiny", Preset(56, (dinov2, resnet), "int8"))
    return dinov2, resnet


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_a_join_is_its_networks_side_by_side(members, tmp_path, format):
    pixels, parts = pictures(3, 56, 56), []
    for member, share in zip(members, (2 / 3, 1 / 3), strict=True):
        export_backbone(member.weights, tmp_path / "own.onnx", size=56, taps=member.taps)
        parts.append(embeddings(tmp_path / "own.onnx", pixels) * share**0.5)
    file = tmp_path / f"joined.{format}"
    assert export_backbone("preset:tiny", file, dtype="float32").taps == {"block1": 32, "block4": 32, "resnet": 48}
    np.testing.assert_allclose(embeddings(file, pixels), np.hstack(parts), atol=1e-4)
    assert export_backbone("preset:tiny", file).dtype == "int8"
    assert 0.99 < cosine(embeddings(file, pixels), np.hstack(parts)) < 0.9999999


def test_a_preset_is_named_and_fixed(tmp_path):
    for make in (lambda: preset("good"), lambda: backbone_file("preset:good")):
        with pytest.raises(InputError, match="must be fast or best, not 'good'"):
            make()
    assert (
        "--size does not apply"
        in run("export", "backbone", "preset:fast", "--size", 96, "-o", tmp_path / "b.onnx", status=1).stderr
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "today", "checksum"),
    [
        (RESNET_18, RESNET_18, "5afb3cf7d1ced1dc"),
        ("preset:fast", "preset:fast-0.2", "1d106e7b3ddd5a19"),
        ("preset:best", "preset:best-0.2", "7821b5ceba19e23b"),
    ],
)
def test_an_earlier_releases_backup_is_restored_by_its_backbones_name(
    default_backbone, photos, tmp_path, name, today, checksum
):
    """The checksums are those of the files that release 0.2 made."""
    with Learner.create(tmp_path / "s", backbone_file(today), hidden=0, fit="crop") as learner:
        assert learner.settings().backbone_sha256.startswith(checksum)
        learner.enroll("red", photos / "red" / "0.jpg")
    run("backup", tmp_path / "s", tmp_path / "slim.pelm", "--no-backbone")
    run("restore", tmp_path / "new", tmp_path / "slim.pelm", "--backbone", name)
    assert run_json("info", tmp_path / "new")["digest"] == run_json("info", tmp_path / "s")["digest"]


@pytest.mark.slow
def test_a_new_store_can_join_an_earlier_releases_fleet(default_backbone, tmp_path):
    made = run_json("init", tmp_path / "s", "--backbone", "preset:fast-0.2", "--hidden", 0, "--fit", "crop")
    assert made["fingerprint"] == "db90d81494b5aea1c3ee5816c60f345432008fd528b156fc02d194ae095a4bed"


FINGERPRINTS = {
    "fast": "067b70acf52f973cee78295c3bf8197c11ae1aadd3e6a7bf5f64e53f6d486af0",
    "best": "199339297c5819fb0822d109dc66e7b31809cd40b5e7161206a7111d51ac7c9e",
}


def test_fast_keeps_its_fingerprint(default_backbone, tmp_path):
    """Stores made by different versions merge only while this holds."""
    assert run_json("init", tmp_path / "s", "--preset", "fast")["fingerprint"] == FINGERPRINTS["fast"]


@pytest.mark.slow
@pytest.mark.parametrize("name", PRESETS)
def test_a_real_preset_learns_and_exports(default_backbone, shared_data, tmp_path, name):
    things, store = shared_data / "things", tmp_path / "s"
    assert run_json("init", store, "--preset", name)["fingerprint"] == FINGERPRINTS[name]
    photos = sorted(things.glob("test/*/*"))
    with Learner.open(store, threads=1) as learner:
        learner.learn(things / "train")
        best = np.array([answer.best for answer in learner.predict(photos)])
        shown = np.array([learner.snapshot(photo) for photo in photos[::4]])
        identity = learner.settings().backbone.identity()
    assert np.mean(best == [photo.parent.name for photo in photos]) >= {"fast": 0.8, "best": 0.94}[name]
    for format in ("onnx", "tflite"):
        labels = np.array(export_model(store, tmp_path / f"m.{format}").labels)
        assert np.mean(labels[run_stock(tmp_path / f"m.{format}", shown[:, None]).argmax(axis=1)] == best[::4]) > 0.9
    export_backbone(f"preset:{name}", tmp_path / "b.tflite")
    assert describe(tmp_path / "b.tflite").identity() == identity
