"""The backbone of random filters."""

import numpy as np
import onnx
import pytest
from scipy.signal import correlate

from pelm import InputError, Learner
from pelm.backbone.embedder import describe
from pelm_export import export_backbone, random_cnn_file
from pelm_export.graph import constants_of
from tests.export.networks import cosine, embeddings, pictures
from tests.host.running import run_json


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PELM_CACHE", str(tmp_path / "cache"))


def test_it_is_convolution_relu_and_pooling():
    file, pixels = random_cnn_file((4, 6), size=28), pictures(1, 28, 28)
    x = pixels[0].transpose(2, 0, 1) / 127.5 - 1
    for kernels in constants_of(onnx.load(file)).values():
        x = np.concatenate([correlate(x, kernel, "valid") for kernel in kernels]).clip(0)
        x = x.reshape(len(x), x.shape[1] // 2, 2, -1, 2).max(axis=(2, 4))
    assert x.shape == (6, 4, 4) and cosine(embeddings(file, pixels), x[None]) > 0.999999


def test_the_seed_alone_decides_the_filters():
    """Stores made by different versions merge only while the first hash holds."""
    assert (
        describe(random_cnn_file()).source[:16] == "b292d6bf116c45ed" != describe(random_cnn_file(seed=1)).source[:16]
    )


def test_a_store_needs_no_download(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert run_json("init", tmp_path / "s", "--backbone", "random-cnn")["dim"] == 50 * 5 * 5
    with Learner.open(tmp_path / "s") as learner:
        learner.learn([(file, file.parent.name) for file in photos.glob("*/[0-4].jpg")])
        assert [a.best for a in learner.predict(sorted(photos.glob("*/5.jpg")))] == ["blue", "green", "red"]


def test_it_exports_to_tflite(tmp_path):
    export_backbone("random-cnn", tmp_path / "b.tflite", size=40)
    pixels = pictures(2, 40, 40)
    assert cosine(embeddings(tmp_path / "b.tflite", pixels), embeddings(random_cnn_file(size=40), pixels)) > 0.999999


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"size": 15}, "16 or more"),
        ({"size": 224}, "over the limit"),
        ({"filters": ()}, "filters"),
        ({"seed": -1}, "seed"),
    ],
)
def test_what_cannot_be_built(options, cause):
    with pytest.raises(InputError, match=cause):
        random_cnn_file(**options)
