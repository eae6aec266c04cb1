"""pelm works with the oldest version of each dependency that it allows."""

import json
import subprocess

import pytest

from tests.helpers import ROOT, need

pytestmark = pytest.mark.slow


def pelm(*arguments, status=0):
    command = ROOT / ".ci-cache/floors/bin/pelm"
    need(command.exists(), "needs the environment that .ci/setup.d/floors.sh makes")
    done = subprocess.run([command, *map(str, arguments)], capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_the_demo(default_backbone):
    assert "accuracy on the old classes" in pelm("demo").stdout


def test_a_bundle_that_listens(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    pelm("init", tmp_path / "store", "--backbone=none", "--dim=8")
    made = pelm("deploy", tmp_path / "store", "--board=pi-4", "--listen=0.0.0.0:8443", "-o", tmp_path / "b", "--json")
    assert json.loads(made.stdout)["curl"] and list(tmp_path.glob("b/wheels/onnxruntime-*aarch64.whl"))


def test_a_missing_argument_is_wrong_usage():
    assert "Missing argument" in pelm("info", status=2).stderr
    assert "Missing option" in pelm("deploy", "store", status=2).stderr
