"""A device with tflite-runtime 2.14, numpy 1.26 and no onnxruntime, beside this host with LiteRT."""

import json
import os
import subprocess

import numpy as np
import pytest

from pelm import Learner
from pelm_export import export_backbone, export_model
from tests.export.networks import SCALING, SIZE, framed, mobile_net, save
from tests.helpers import ROOT, need

PYTHON = ROOT / ".ci-cache" / "tflite-runtime" / "bin" / "python"
STOCK = """
import sys, numpy as np
from importlib.util import find_spec
from tflite_runtime.interpreter import Interpreter
assert np.__version__.startswith("1.26") and not any(map(find_spec, ["pelm", "onnxruntime", "ai_edge_litert"]))
run = Interpreter(sys.argv[1]).get_signature_runner()
print([run(picture=picture[None])["scores"][0].tolist() for picture in np.load(sys.argv[2])])
"""


def on_device(*arguments, with_pelm=True):
    need(PYTHON.exists(), "needs the environment that .ci/setup.d/export.sh makes")
    folders = [str(ROOT / name) for name in ("edge", "export", "firmware_bridge", "host_tools")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders) if with_pelm else ""}
    done = subprocess.run([PYTHON, *map(str, arguments)], capture_output=True, text=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "dtype", "activation"),
    [("resnet", "float32", "relu"), ("resnet", "int8", "relu"), ("mobile", "int8", "tanh")],
)
def test_a_store_and_its_exported_model(tiny_weights, photos, tmp_path, network, dtype, activation):
    file, store, model = tmp_path / "b.tflite", tmp_path / "s", tmp_path / "m.tflite"
    source, options = (tiny_weights, {}) if network == "resnet" else (save(mobile_net(), tmp_path / "m.onnx"), SCALING)
    export_backbone(source, file, size=SIZE, dtype=dtype, calibrate=photos if dtype == "int8" else None, **options)
    command = "-m", "pelm_host"
    [info] = on_device(*command, "init", store, "--backbone", file, "--activation", activation, "--json")
    assert info["runtime"] == "tflite-runtime 2.14.0 (CPU)"
    on_device(*command, "learn", store, photos, "--threads", 2, "--json")
    theirs = on_device(*command, "predict", store, photos, "--json")
    with Learner.open(store) as learner:
        ours = learner.predict(photos)
    assert [a["best"] for a in theirs] == [a.best for a in ours] == ["blue"] * 6 + ["green"] * 6 + ["red"] * 6
    np.testing.assert_allclose([a["score"] for a in theirs], [a.score for a in ours], atol=0.03)

    labels = export_model(store, model).labels
    np.save(tmp_path / "shown.npy", framed(sorted(photos.glob("*/*"))))
    [scores] = on_device("-c", STOCK, model, tmp_path / "shown.npy", with_pelm=False)
    assert [labels[best] for best in np.argmax(scores, axis=1)] == [a["best"] for a in theirs]
    np.testing.assert_allclose(np.max(scores, axis=1), [a["score"] for a in theirs], atol=0.03)
