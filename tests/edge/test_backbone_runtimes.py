"""Choosing a runtime and sharing it between threads. There is no GPU here, so its providers are mocked."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

from pelm import InputError, Learner, MissingExtraError
from pelm.backbone import tflite_runtime
from pelm.backbone.description import Description
from pelm.backbone.embedder import Embedder, describe, embed, load_model
from pelm.backbone.flatbuffer import read_metadata
from pelm_export import export_backbone
from pelm_export.tflite.network import TfliteNetwork
from tests.export.networks import pictures

TENSORRT, CUDA, CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"


@pytest.fixture(scope="module")
def tflite_backbone(tiny_weights, tmp_path_factory):
    file = tmp_path_factory.mktemp("tflite") / "b.tflite"
    export_backbone(tiny_weights, file, size=48)
    return file


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """Each provider `works`, `raises`, or is `dropped` in silence. Returns the providers asked for in each session."""
    monkeypatch.setenv("PELM_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("PELM_DEVICE", raising=False)

    def pretend(fates):
        asked, fates = [], {**fates, CPU: "works"}

        class Session(onnxruntime.InferenceSession):
            def __init__(self, model, options, providers, **more):
                asked.append(dict(providers))
                if any(fates[name] == "raises" for name, _ in providers):
                    raise RuntimeError("libcudnn.so.9: cannot open shared object file")
                super().__init__(model, options, [CPU], **more)

            def get_providers(self):
                return [name for name in asked[-1] if fates[name] == "works"]

        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: list(fates))
        monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
        return asked

    return pretend


@pytest.mark.parametrize(
    ("fates", "chosen", "shown", "warning"),
    [
        ({}, "", "(CPU)", ""),
        ({TENSORRT: "works", CUDA: "works"}, "", "(TensorRT)", ""),
        ({CUDA: "works"}, "", "(CUDA)", ""),
        ({TENSORRT: "raises", CUDA: "works"}, "", "(CUDA; TensorRT did not start)", "libcudnn"),
        ({TENSORRT: "dropped", CUDA: "dropped"}, "", "(CPU; TensorRT and CUDA did not start)", "on the CPU"),
        ({TENSORRT: "raises", CUDA: "raises"}, "", "(CPU; TensorRT and CUDA did not start)", "PELM_DEVICE=cpu"),
        ({TENSORRT: "works", CUDA: "works"}, "cuda", "(CUDA)", ""),
        ({CUDA: "raises"}, "cpu", "(CPU)", ""),
        ({}, "cuda", "(CPU; CUDA did not start)", "lacks it"),
    ],
)
def test_info_names_the_device_and_any_fall_back(
    gpu, tiny_backbone, tmp_path, monkeypatch, caplog, capsys, fates, chosen, shown, warning
):
    gpu(fates)
    monkeypatch.setenv("PELM_DEVICE", chosen)
    with Learner.create(tmp_path / "s", tiny_backbone, hidden=0) as learner:
        assert learner.info().runtime == f"onnxruntime {onnxruntime.__version__} {shown}"
    assert len(caplog.messages) == bool(warning) and warning in caplog.text and not capsys.readouterr().out


def test_a_gpu_keeps_one_session_and_its_engine(gpu, tiny_backbone, tmp_path):
    description = describe(tiny_backbone)
    asked, embedder = gpu({TENSORRT: "works", CUDA: "works"}), Embedder(tiny_backbone, description, 4)
    assert embedder.model(streaming=True) is embedder.model() and len(asked) == 1
    assert asked[0][TENSORRT]["trt_engine_cache_path"] == str(next((tmp_path / "cache").iterdir()))


def test_a_device_that_is_none(tiny_backbone, monkeypatch):
    monkeypatch.setenv("PELM_DEVICE", "tpu")
    with pytest.raises(InputError, match="tensorrt or cuda or cpu"):
        load_model(tiny_backbone, 1)


def test_threads_share_one_interpreter_without_mixing_their_pictures(tflite_backbone, monkeypatch):
    opened, real = [], tflite_runtime.open_interpreter
    embedder, pixels = Embedder(tflite_backbone, describe(tflite_backbone), 3), pictures(200)
    monkeypatch.setattr(tflite_runtime, "open_interpreter", lambda **options: opened.append(options) or real(**options))

    def one(picture):
        return embed(embedder.model(streaming=True), embedder.description, picture)

    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(one, pixels)), list(map(one, pixels)))
    embedder.model()
    assert [options["num_threads"] for options in opened] == [3]


def test_metadata_is_read_as_the_schema_reads_it(tflite_backbone):
    assert read_metadata(tflite_backbone, "pelm") == TfliteNetwork.read(tflite_backbone).metadata["pelm"]
    assert read_metadata(tflite_backbone, "other") is None


def test_a_missing_or_unusable_tflite_runtime_says_what_to_install(tflite_backbone, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    with pytest.raises(MissingExtraError, match=r"\[tflite\]"):
        load_model(tflite_backbone, 1)
    monkeypatch.setattr(tflite_runtime, "find_spec", lambda name: name == "tflite_runtime" or None)
    monkeypatch.setattr(np, "__version__", "2.1.0")
    with pytest.raises(MissingExtraError, match="numpy<2"):
        load_model(tflite_backbone, 1)


def test_the_first_form_of_description_still_loads():
    fields = {
        "name": "n", "source": "0", "format": "onnx", "precision": "int8", "height": 8, "width": 9, "layout": "nchw",
        "channels": "rgb", "mean": [1, 2, 3], "std": [4, 5, 6], "parts": [{"output": "a", "width": 7}],
        "pooling": "centre", "calibration": "c", "revision": None,
    }  # fmt: skip
    assert json.loads(Description.from_metadata(json.dumps(fields), "f").to_metadata()) == fields
    for change, cause in (
        ({"format": "rknn"}, "upgrade pelm"),
        ({"later": 1}, "cannot read"),
        ({"std": [0] * 3}, "zero"),
    ):
        with pytest.raises(InputError, match=cause):
            Description.from_metadata(json.dumps({**fields, **change}), "f")
