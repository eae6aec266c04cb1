"""Bundles, made by the real pip from an index of empty wheels."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from pelm import Learner, PelmError
from pelm_host.boards import find_board
from pelm_host.deploy import bundle, requirements, wheels
from pelm_host.deploy.device.layout import Layout, unit_text
from pelm_host.deploy.device.manifest import Platform, Serving
from pelm_host.deploy.steps import Order, deploy
from tests.helpers import need, pelm, pelm_json
from tests.host.deploy_support import make_wheel, vector_store

BOOKWORM, TRIXIE = Platform("aarch64", (3, 11), (2, 36)), Platform("aarch64", (3, 13), (2, 41))
JETPACK_6 = Platform("aarch64", (3, 10), (2, 35))
GPU_TAG = "cp310-cp310-linux_aarch64"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    for each in map(Requirement, metadata.requires("pelm")):
        if not each.marker and each.name not in ("numpy", "typer"):
            make_wheel(folder, each.name, "99")
    for python in ("cp310", "cp311", "cp313"):
        make_wheel(folder, "numpy", "1.26.4", f"{python}-{python}-manylinux2014_aarch64")
        make_wheel(folder, "numpy", "2.2", f"{python}-{python}-manylinux_2_28_aarch64")
        make_wheel(folder, "numpy", "2.3", f"{python}-{python}-manylinux_2_39_aarch64")
        make_wheel(folder, "numpy", "2.4", f"{python}-{python}-manylinux_2_28_x86_64")
    conditions = [
        'arm-only; platform_machine == "aarch64"', 'old-only; python_version < "3.11"',
        'new-only; python_version >= "3.13"', 'on-no-index; platform_machine != "aarch64" or os_name == "nt"',
    ]  # fmt: skip
    make_wheel(folder, "typer", "99", needs=conditions)
    for name in ("arm-only", "old-only", "new-only", "gpu-helper"):
        make_wheel(folder, name, "1")
    return folder


@pytest.fixture(autouse=True)
def offline(index, monkeypatch):
    for name, value in {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": index.as_uri(), "PIP_CONFIG_FILE": os.devnull}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return vector_store(tmp_path_factory.mktemp("store"))


def versions(folder):
    return dict(wheel.name.split("-")[:2] for wheel in (folder / "wheels").iterdir())


def test_a_bundle_holds_the_store_and_the_wheels_of_the_device_not_the_host(store, tmp_path):
    out = tmp_path / "my bundle"
    made = pelm_json("deploy", store, "--board", "pi5", "--baud", 921600, "--read-only", "-o", out)
    assert (made["python"], made["port"], made["runtime"]) == ("3.13", "/dev/ttyAMA0", "onnxruntime")
    held = versions(out)
    assert held["numpy"] == "2.3" and {"pelm", "scipy", "onnxruntime", "arm_only", "new_only"} <= held.keys()
    assert not held.keys() & {"onnx", "safetensors", "huggingface_hub", "old_only"}

    sums = {
        name: digest for digest, name in (line.split("  ") for line in (out / "SHA256SUMS").read_text().splitlines())
    }
    files = {p.relative_to(out).as_posix(): p for p in out.rglob("*") if p.is_file() and p.name != "SHA256SUMS"}
    assert sums == {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items()}
    with Learner.restore(tmp_path / "copy", out / "store.pelm") as copy, Learner.open(store) as original:
        assert copy.info().digest == original.info().digest
    assert "--port=/dev/ttyAMA0 --baud=921600 --read-only\n" in (out / "pelm.service").read_text()

    # pip accepts pelm's wheel, and the installer runs from it with the standard library alone.
    (own,) = out.glob("wheels/pelm-*")
    install = ["install", "-q", "--no-deps", "--no-compile", f"--target={tmp_path / 'lib'}", own]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    assert (tmp_path / "lib/pelm_export/shipped_ranges.json").is_file()
    assert not [name for name in zipfile.ZipFile(own).namelist() if name.endswith(".pyc")]
    code = "import sys; sys.path.insert(0, sys.argv[1]); import pelm_host.deploy.device.installer"
    subprocess.run([sys.executable, "-I", "-S", "-c", code, own], check=True)

    # Made again, it takes the earlier one's place; but never that of a user's files.
    deploy(Order(store, find_board("pi4"), Serving("", 115200), out, os_name="bookworm"), print)
    assert versions(out)["numpy"] == "2.2" and "new_only" not in versions(out)
    (out / "notes.txt").write_text("mine")
    with pytest.raises(PelmError, match="no part of a bundle"):
        deploy(Order(store, find_board("pi4"), Serving("", 115200), out), print)
    assert sorted(p.name for p in tmp_path.iterdir()) == ["copy", "lib", "my bundle"]


def test_a_gpu_wheel_takes_the_place_of_onnxruntime(store, tmp_path):
    gpu = make_wheel(tmp_path / "a [b]; c", "onnxruntime-gpu", "1.20", GPU_TAG, ["gpu-helper", "numpy>=1.24"])
    deploy(Order(store, find_board("orin-nano"), Serving("", 115200), tmp_path / "j.tar.gz", own_wheels=[gpu]), print)
    shutil.unpack_archive(tmp_path / "j.tar.gz", tmp_path)
    held = versions(tmp_path / "j")
    assert {"onnxruntime_gpu", "gpu_helper", "old_only"} <= held.keys() and "onnxruntime" not in held
    assert held["numpy"] == "1.26.4"
    assert json.loads((tmp_path / "j/bundle.json").read_text())["serving"]["port"] == "/dev/ttyTHS1"


@pytest.mark.parametrize(
    ("platform", "runtime", "cameras", "numpy_2", "extras"),
    [
        (BOOKWORM, "onnxruntime", {"device"}, True, {"onnxruntime", "opencv-python-headless"}),
        (BOOKWORM, "onnxruntime", {"picamera"}, False, {"onnxruntime"}),
        (TRIXIE, "litert", {"picamera"}, True, {"ai-edge-litert"}),
        (BOOKWORM, "tflite-runtime", set(), False, {"tflite-runtime"}),
        (JETPACK_6, "onnxruntime", {"gstreamer", "device"}, False, {"onnxruntime"}),
    ],
)
def test_runtimes_and_cameras_decide_the_packages(platform, runtime, cameras, numpy_2, extras):
    wanted = {each.name: each for each in requirements.device_requirements(platform, runtime, [], cameras)}
    assert wanted.keys() & {"onnxruntime", "ai-edge-litert", "tflite-runtime", "opencv-python-headless"} == extras
    assert wanted["numpy"].specifier.contains("2.2") == numpy_2


def test_a_gap_in_the_wheels_is_found_on_the_host(tmp_path):
    make_wheel(tmp_path, "a", "1", needs=["b[more]"])
    make_wheel(tmp_path, "b", "1", needs=['c>=2; extra == "more" and sys_platform == "linux"'])
    make_wheel(tmp_path, "c", "1")
    with pytest.raises(PelmError, match="left out c>=2"):
        wheels.check_complete(tmp_path, BOOKWORM, [Requirement("a")])


@pytest.mark.parametrize(
    ("board", "flags", "message"),
    [
        ("jetson-nano", {}, "Python 3.6, which comes with JetPack 4.* is too old.*--python"),
        ("pi4", {"python": "3.9"}, "Python 3.9 is too old"),
        ("pi4", {"python": "/usr/bin/python3"}, "a version such as"),
        ("pi4", {"os_name": "bullseye"}, "--os must be"),
        ("pi4", {"ram": "330M"}, "does not fit"),
        ("pi4", {"runtime": "tflite-runtime"}, "no wheel for Python 3.13"),
        ("pi4", {"runtime": "litert"}, "No matching distribution found for ai-edge-litert"),
        ("pi4", {"serving": Serving("COM3", 9600)}, "the device's own port"),
        ("pi4", {"serving": Serving("/dev/a\nUser=root", 9600)}, "a unit file cannot"),
        ("pi4", {"serving": Serving("", 9600, ("0=film.mp4",))}, "whole path"),
        ("pi4", {"serving": Serving("", 9600, ("0=picamera",))}, "no use for a camera"),
        ("pi4", {"destination": "-oProxyCommand=true", "output": None}, "must be USER@HOST"),
    ],
)
def test_refusals_name_the_cause_and_leave_nothing(store, tmp_path, board, flags, message):
    with pytest.raises(PelmError, match=message):
        deploy(
            Order(store, find_board(board), **{"serving": Serving("", 9600), "output": tmp_path / "b", **flags}), print
        )
    assert not list(tmp_path.iterdir())


def test_wrong_wheels_runtimes_and_places_are_refused(store, tmp_path):
    (tmp_path / "torn-1-py3-none-any.whl").write_bytes(b"PK")
    for wheel, message in [
        (make_wheel(tmp_path, "onnxruntime-gpu", "1", GPU_TAG), "does not run on aarch64 with Python 3.11"),
        (make_wheel(tmp_path, "a", "1", "cp311-cp311-manylinux_2_39_aarch64"), "does not run on"),
        (tmp_path / "torn-1-py3-none-any.whl", "not a whole wheel"),
        (tmp_path / "download.zip", "not named as a wheel"),
    ]:
        with pytest.raises(PelmError, match=message):
            requirements.check_wheel(wheel, BOOKWORM)
    with pytest.raises(PelmError, match="cannot run the store's onnx backbone"):
        requirements.choose_runtime("litert", "onnx", BOOKWORM)
    assert requirements.choose_runtime(None, "tflite", BOOKWORM) == "litert"
    with pytest.raises(PelmError, match="inside the store"):
        bundle.check_bundle_output(store / "bundle", store)
    assert "either -o" in pelm("deploy", store, "--board", "pi4", status=2).stderr


def test_systemd_accepts_the_unit_and_reads_users_text_as_text(tmp_path):
    need(shutil.which("systemd-analyze"), "needs systemd-analyze")
    camera = """0=videotestsrc ! a="b c" 'd' %h $HOME \\n ; é"""
    unit = tmp_path / "pelm.service"
    unit.write_text(unit_text(Serving("/dev/serial0", 115200, (camera,)), store="/data/my 100% store"))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")

    debug = {**os.environ, "SYSTEMD_LOG_LEVEL": "debug"}
    dump = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, env=debug).stdout
    lines = [line.strip() for line in dump.splitlines()]
    for line in ("User: pelm", "ProtectSystem: strict", "Restart: always", "ReadWritePaths: /data/my 100% store"):
        assert line in lines
    # systemd shows the command quoted for sh, and turns $$ into $ only as it runs it.
    command = next(line for line in lines if line.startswith("Command Line: ")).removeprefix("Command Line: ")
    words = subprocess.run(["sh", "-c", f"printf '%s\\0' {command}"], capture_output=True, text=True).stdout
    assert words.split("\0")[3:-1] == [
        "/data/my 100% store", "--port=/dev/serial0", "--baud=115200", "--camera=" + camera.replace("$", "$$"),
    ]  # fmt: skip

    layout = Layout.under("/")
    order = subprocess.run(["systemd-analyze", "unit-paths"], capture_output=True, text=True).stdout.split()
    places = [order.index(str(unit.parent)) for unit in (layout.own_unit, layout.trial_unit, layout.unit)]
    assert places == sorted(places)
