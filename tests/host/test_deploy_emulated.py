"""A real bundle for a Raspberry Pi, run by Debian's arm64 Python on an emulated Cortex-A53, with no index."""

import json
import os
import py_compile
import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from pelm import Learner
from pelm_bridge.cable import virtual_cable
from pelm_host.deploy.device import release as releases
from pelm_host.deploy.device.layout import Layout
from tests.helpers import clusters, need, pelm
from tests.host.deploy_support import CACHE, SET_UP, alias, connect

ARM = CACHE / "arm64"
_IMPORTED = """\
import json, sys, onnxruntime, scipy.linalg, pelm.learner, pelm_bridge.device.daemon, pelm_host.cli
pelm_host.cli.build_app()
print(json.dumps(list(sys.modules)))
"""
# One process does both stores' work, since each start of the emulator takes many seconds.
_ON_DEVICE = """\
import json, platform, sys
import numpy as np
from pelm import Learner
from pelm_host.cli import main

backup, store, vectors, port = sys.argv[1:]
Learner.restore(store, backup).close()
with Learner.open(vectors) as learner:
    learner.learn(vectors + ".npz")
    best = [answer.best for answer in learner.predict(np.load(vectors + ".npz")["x"])]
    print(json.dumps([platform.machine(), np.__file__, learner.info().digest, best]), flush=True)
sys.argv[1:] = ["serve", store, "--port", port, "--threads", "1"]
main()
"""


def compile_ahead(lib):
    """The emulator would spend a minute on bytecode, which is the same on every processor."""
    if not (ARM / f"usr/bin/python{sys.version_info[0]}.{sys.version_info[1]}").exists():
        return
    for name in json.loads(subprocess.run([sys.executable, "-c", _IMPORTED], capture_output=True, check=True).stdout):
        for source in (lib / f"{name.replace('.', '/')}.py", lib / name.replace(".", "/") / "__init__.py"):
            if source.is_file():
                py_compile.compile(source)


@contextmanager
def running(*command):
    bare = {"PATH": os.environ["PATH"], "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=bare, cwd="/") as process:
        try:
            yield process
            process.terminate()
            assert process.wait(120) == 0
        finally:
            process.kill()


@pytest.mark.slow
def test_a_bundle_learns_and_answers_on_a_cortex_a53(tmp_path, tiny_backbone, photos):
    need((ARM / "done").exists() and shutil.which("qemu-aarch64-static"), f"needs the emulator; {SET_UP}")
    emulator = ["qemu-aarch64-static", "-cpu", "cortex-a53", "-L", ARM, ARM / "usr/bin/python3"]
    python = alias(tmp_path / "python", "env", "-u", "OPENBLAS_CORETYPE", *emulator)
    version = subprocess.run([python, "-V"], capture_output=True, text=True, check=True).stdout.split()[1]
    with Learner.create(tmp_path / "store", tiny_backbone, hidden=64) as learner:
        learner.enroll("red", sorted(photos.glob("red/[0-3].jpg")))
    bundle = tmp_path / "bundle"
    pelm("deploy", tmp_path / "store", "--board", "pi-3b+", "--os", "bookworm", "--python", version, "-o", bundle)
    release = releases.unpack(bundle, Layout(tmp_path / "root"), str(python), None)
    compile_ahead(release / "lib")

    # More rows than float32 sums exactly in one block, and enough for a checkpoint.
    x, y = clusters(1200, dim=48, noise=1.5)
    np.savez(tmp_path / "arm.npz", x=x, y=y)
    Learner.create(tmp_path / "arm", dim=48, hidden=64).close()
    with Learner.create(tmp_path / "x86", dim=48, hidden=64) as learner:
        learner.learn(tmp_path / "arm.npz")
        expected = [learner.info().digest, [answer.best for answer in learner.predict(x)]]

    with virtual_cable() as (port, far_end):
        arguments = bundle / "store.pelm", tmp_path / "on device", tmp_path / "arm", port
        with running(release / "bin/python", "-c", _ON_DEVICE, *arguments) as device:
            machine, numpy_file, *results = json.loads(device.stdout.readline())
            assert machine == "aarch64" and numpy_file.startswith(str(release))
            assert results == expected
            with connect(far_end) as client:
                for label in ("green", "blue"):
                    assert client.enroll(label, sorted(photos.glob(f"{label}/[0-3].jpg"))).added == 4
                answers = client.predict([photos / label / "5.jpg" for label in ("red", "green", "blue")])
                assert [answer.best for answer in answers] == ["red", "green", "blue"]
                digest = client.info().digest
    with Learner.open(tmp_path / "on device") as learner:
        assert learner.info().digest == digest and learner.check().ok
