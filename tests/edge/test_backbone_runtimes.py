"""Choosing a runtime and sharing it between threads. There is no GPU here, so its providers are mocked."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

from pelm import InputError, Learner, MissingExtraError
from pelm.backbone import cache, tflite_runtime
from pelm.backbone.description import Description
from pelm.backbone.embedder import Embedder, describe, embed, load_model
from pelm.backbone.tflite_metadata import read_metadata
from pelm.errors import BackboneError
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
    """Each provider `works`, `raises`, is `idle` or is `dropped` in silence. Returns those asked for each time."""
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
                return [name for name in asked[-1] if fates[name] != "dropped"]

            def end_profiling(self):
                profile = Path(super().end_profiling())
                worker = next(name for name in asked[-1] if fates[name] == "works")
                profile.write_text(profile.read_text().replace(CPU, worker))
                return str(profile)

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
        ({TENSORRT: "idle", CUDA: "works"}, "", "(CUDA; TensorRT took no part)", "runs on CUDA"),
        ({TENSORRT: "dropped", CUDA: "idle"}, "cuda", "(CPU; CUDA took no part)", "float32"),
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


def test_the_default_runs_on_tensorrt_with_one_engine_for_every_shape(default_backbone, gpu):
    asked = gpu({TENSORRT: "works", CUDA: "works"})
    assert Embedder(default_backbone, describe(default_backbone), 4).model().runtime.endswith("(TensorRT)")
    limits = [asked[-1][TENSORRT][f"trt_profile_{limit}_shapes"] for limit in ("min", "max")]
    assert limits == ["picture:1x3x128x128", "picture:1x3x384x384"]


@pytest.mark.parametrize("chosen", ["", "tensorrt"])
def test_int8_is_not_offered_to_tensorrt(gpu, tiny_weights, photos, tmp_path, monkeypatch, caplog, chosen):
    export_backbone(tiny_weights, tmp_path / "b.onnx", size=32, dtype="int8", calibrate=photos)
    asked = gpu({TENSORRT: "works", CUDA: "works"})
    monkeypatch.setenv("PELM_DEVICE", chosen)
    assert load_model(tmp_path / "b.onnx", 1).runtime.endswith("(CUDA; TensorRT cannot run this int8 backbone)")
    assert [list(providers) for providers in asked] == [[CUDA, CPU]] and not caplog.messages


def test_a_runtime_that_fails_does_not_blame_the_picture(tiny_backbone):
    def run(tensor, outputs):
        raise RuntimeError("Failed to allocate memory")

    with pytest.raises(BackboneError, match="Failed to allocate memory") as caught:
        embed(SimpleNamespace(run=run), describe(tiny_backbone), pictures(1, 224, 224)[0])
    assert not isinstance(caught.value, InputError)


FORKING = """
import os, pathlib, signal, sys
import numpy as np
from pelm.backbone.embedder import Embedder, describe, embed

path = pathlib.Path(sys.argv[1])
embedder = Embedder(path, describe(path), 3)
picture = np.full((embedder.description.height, embedder.description.width, 3), 9, np.uint8)
before = embed(embedder.model(), embedder.description, picture)
if not os.fork():
    signal.alarm(100)
    after = [embed(embedder.model(streaming), embedder.description, picture) for streaming in (False, True)]
    sys.exit(not np.allclose(after, before, atol=1e-6))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.parametrize("fixture", ["tiny_backbone", "tflite_backbone"])
def test_a_forked_child_embeds_and_exits(request, fixture):
    subprocess.run([sys.executable, "-c", FORKING, request.getfixturevalue(fixture)], check=True)


class TestKeptGraph:
    @pytest.fixture(autouse=True)
    def graphs(self, tmp_path, monkeypatch):
        monkeypatch.setenv("PELM_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(cache, "_KEPT_BYTES", range(2**30))
        return tmp_path / "cache" / "graphs"

    @pytest.fixture
    def embedded(self, tiny_weights, photos, tmp_path):
        file = tmp_path / "b.onnx"
        export_backbone(tiny_weights, file, size=48, dtype="int8", calibrate=photos)
        description = describe(file)
        return lambda sha256: embed(Embedder(file, description, 1, sha256).model(), description, pictures(1)[0])

    def test_it_serves_the_next_start_and_changes_no_bit(self, embedded, tmp_path):
        wanted = embedded(None)
        assert np.array_equal(embedded("a"), wanted)
        (tmp_path / "b.onnx").write_bytes(b"not read again")
        assert np.array_equal(embedded("a"), wanted)

    @pytest.mark.parametrize("name", ["graph.onnx", "weights.bin", "crc32.txt"])
    def test_a_damaged_one_is_made_again(self, embedded, graphs, name):
        wanted = embedded("a")
        (file,) = graphs.glob(f"*/{name}")
        size = file.stat().st_size
        file.write_bytes(bytes(size))
        assert np.array_equal(embedded("a"), wanted) and any(file.read_bytes())

    def test_few_are_kept(self, embedded, graphs):
        for sha256 in "abcdef":
            embedded(sha256)
        assert len(list(graphs.iterdir())) == 4 and list(graphs.glob("f-*"))

    def test_a_cache_that_is_full_or_cannot_be_written_is_done_without(self, embedded, graphs, monkeypatch):
        wanted = embedded(None)
        graphs.parent.write_text("a file in the way")
        assert np.array_equal(embedded("a"), wanted)
        graphs.parent.unlink()
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
        assert np.array_equal(embedded("a"), wanted) and not list(graphs.iterdir())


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
        "name": "n",
        "source": "0",
        "format": "onnx",
        "precision": "int8",
        "height": 8,
        "width": 9,
        "layout": "nchw",
        "channels": "rgb",
        "mean": [1, 2, 3],
        "std": [4, 5, 6],
        "parts": [{"output": "a", "width": 7}],
        "pooling": "centre",
        "calibration": "c",
        "revision": None,
    }
    assert json.loads(Description.from_metadata(json.dumps(fields), "f").to_metadata()) == fields
    for change, cause in (
        ({"format": "rknn"}, "upgrade pelm"),
        ({"later": 1}, "cannot read"),
        ({"std": [0] * 3}, "zero"),
    ):
        with pytest.raises(InputError, match=cause):
            Description.from_metadata(json.dumps({**fields, **change}), "f")
