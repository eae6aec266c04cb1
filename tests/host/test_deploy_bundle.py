"""Bundles, made with the real pip from an index of empty wheels."""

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
from pelm_bridge.tls import Certificate, is_vouched_for
from pelm_host.boards import find_board
from pelm_host.deploy import bundle, requirements, steps, wheels
from pelm_host.deploy.deployment import Deployment
from pelm_host.deploy.device.flags import ServeFlags
from pelm_host.deploy.device.manifest import Manifest, Platform
from pelm_host.deploy.steps import deploy
from tests.helpers import need
from tests.host.deploy_support import make_wheel, vector_store
from tests.host.running import run, run_json

BOOKWORM, TRIXIE = Platform("aarch64", (3, 11), (2, 36)), Platform("aarch64", (3, 13), (2, 41))
JETPACK_6 = Platform("aarch64", (3, 10), (2, 35))
GPU_TAG = "cp310-cp310-linux_aarch64"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    for each in map(Requirement, metadata.requires("pelm")):
        if not each.marker and each.name not in ("numpy", "typer"):
            make_wheel(folder, each.name, "99")
    for python in ("cp310", "cp311", "cp312", "cp313"):
        make_wheel(folder, "numpy", "1.26.4", f"{python}-{python}-manylinux2014_aarch64")
        make_wheel(folder, "numpy", "2.2", f"{python}-{python}-manylinux_2_28_aarch64")
        make_wheel(folder, "numpy", "2.3", f"{python}-{python}-manylinux_2_39_aarch64")
        make_wheel(folder, "numpy", "2.4", f"{python}-{python}-manylinux_2_28_x86_64")
    conditions = [
        'arm-only; platform_machine == "aarch64"', 'old-only; python_version < "3.11"',
        'new-only; python_version >= "3.13"', 'on-no-index; platform_machine != "aarch64" or os_name == "nt"',
    ]  # fmt: skip
    make_wheel(folder, "typer", "0.20", needs=conditions)
    for name in ("arm-only", "old-only", "new-only", "gpu-helper", "onnxruntime-gpu"):
        make_wheel(folder, name, "1")
    for name in ("opencv-python-headless", "paho-mqtt", "gpiod"):
        make_wheel(folder, name, "4.11")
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
    made = run_json("deploy", store, "--board", "pi5", "--baud", 921600, "--read-only", "-o", out)
    assert (made["python"], made["port"], made["runtime"]) == ("3.13", "/dev/ttyAMA0", "onnxruntime")
    held = versions(out)
    assert held["numpy"] == "2.3" and {"pelm", "scipy", "onnxruntime", "arm_only", "new_only"} <= held.keys()
    assert not held.keys() & {"onnx", "safetensors", "huggingface_hub", "old_only", "paho_mqtt", "gpiod"}
    assert not held.keys() & {"wheel", "pip", "resolvelib"}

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
    with zipfile.ZipFile(own) as wheel:
        names = wheel.namelist()
        assert "pelm_export/shipped_ranges.json" in names and not [name for name in names if name.endswith(".pyc")]
    install = ["install", "-q", "--no-deps", "--no-compile", f"--target={tmp_path / 'lib'}", own]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    code = "import sys; sys.path.insert(0, sys.argv[1]); import pelm_host.deploy.device.installer"
    subprocess.run([sys.executable, "-I", "-S", "-c", code, own], check=True)

    # Made again, it takes the earlier one's place; but never that of a user's files.
    (out / ".DS_Store").write_text("from a Mac's Finder")
    deploy(Deployment(store, find_board("pi4"), (), out, os_name="bookworm"), print)
    assert versions(out)["numpy"] == "2.2" and "new_only" not in versions(out)
    (out / "notes.txt").write_text("mine")
    with pytest.raises(PelmError, match="no part of a bundle"):
        deploy(Deployment(store, find_board("pi4"), (), out), print)
    assert sorted(p.name for p in tmp_path.iterdir()) == ["copy", "lib", "my bundle"]


def test_a_gpu_wheel_takes_the_place_of_onnxruntime(store, tmp_path):
    gpu = make_wheel(tmp_path / "a [b]; c", "onnxruntime-gpu", "1.20", GPU_TAG, ["gpu-helper", "numpy>=1.24"])
    deploy(Deployment(store, find_board("orin-nano"), (), tmp_path / "j.tar.gz", own_wheels=[gpu]), print)
    shutil.unpack_archive(tmp_path / "j.tar.gz", tmp_path)
    held = versions(tmp_path / "j")
    assert {"onnxruntime_gpu", "gpu_helper", "old_only"} <= held.keys() and "onnxruntime" not in held
    assert held["numpy"] == "1.26.4"
    assert json.loads((tmp_path / "j/bundle.json").read_text())["uart"] == "/dev/ttyTHS1"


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
    flags = ServeFlags(camera_kinds=tuple(cameras))
    wanted = {each.name: each for each in requirements.device_requirements(platform, runtime, [], flags)}
    assert wanted.keys() & {"onnxruntime", "ai-edge-litert", "tflite-runtime", "opencv-python-headless"} == extras
    assert wanted["numpy"].specifier.contains("2.2") == numpy_2


def test_a_newer_wheel_gives_way_if_its_needs_cannot_be_met(tmp_path, monkeypatch):
    index, chosen = tmp_path / "index", tmp_path / "chosen"
    make_wheel(index, "a", "2", needs=["c>=2"])
    make_wheel(index, "a", "1", needs=["b[more]"])
    make_wheel(index, "b", "1", needs=['d; extra == "more" and sys_platform == "linux"'])
    for name, version in [("c", "1"), ("c", "2"), ("d", "1")]:
        make_wheel(index, name, version)
    chosen.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIP_FIND_LINKS", "index")
    wheels.fetch_wheels(chosen, BOOKWORM, [Requirement("a"), Requirement("c<2")], [])
    assert sorted(wheel.name[:3] for wheel in chosen.iterdir()) == ["a-1", "b-1", "c-1", "d-1"]


@pytest.fixture
def no_wheels(monkeypatch):
    """What would have been fetched."""
    asked = []
    monkeypatch.setattr(bundle, "fetch_wheels", lambda _, __, wanted, ___: asked.extend(each.name for each in wanted))
    return asked


@pytest.fixture(scope="module")
def picture_store(tmp_path_factory, tiny_backbone):
    Learner.create(folder := tmp_path_factory.mktemp("pictures"), tiny_backbone, hidden=8).close()
    return folder


def test_jetpack_7_gets_its_gpu_runtime_from_the_index_and_a_word_on_tensorrt(
    tiny_weights, photos, tmp_path, no_wheels
):
    run("export", "backbone", tiny_weights, "--dtype=int8", "--calibrate", photos, "-o", tmp_path / "int8.onnx")
    Learner.create(tmp_path / "store", tmp_path / "int8.onnx", hidden=8).close()
    flags = ["--board=orin-nano", "--os=jetpack7", "--runtime=onnxruntime-gpu", "-o", tmp_path / "b"]
    done = run("deploy", tmp_path / "store", *flags)
    assert "Python 3.12 and glibc 2.39" in done.stdout and "--dtype float32" in done.stderr
    assert "onnxruntime-gpu" in no_wheels and "onnxruntime" not in no_wheels


WATCH = ["--camera=0=/dev/video0", "--watch=camera:0", "--pin=GPIO17=bolt", "--button=GPIO27=nut"]


def test_a_watch_needs_no_port_and_brings_its_libraries(picture_store, tmp_path, no_wheels, monkeypatch):
    monkeypatch.setenv("PELM_MQTT_PASSWORD", "open sesame")
    made = run_json("deploy", picture_store, "--board=pi4", *WATCH, "--mqtt=mqtt://me@hub", "-o", tmp_path / "b")
    assert made["port"] is None and {"gpiod", "paho-mqtt", "opencv-python-headless"} <= set(no_wheels)
    assert Manifest.read(tmp_path / "b").serving.arguments("here") == [
        *("--camera=0=/dev/video0", "--watch=camera:0", "--mqtt=mqtt://me@hub", "--pin=GPIO17=bolt"),
        *("--button=GPIO27=nut", "--mqtt-password-file=here/private/mqtt-password-file"),
    ]
    assert (tmp_path / "b/private/mqtt-password-file").read_text() == "open sesame"
    assert run_json("deploy", picture_store, "--board=pi4", *WATCH, "--share", "-o", tmp_path / "b")["port"]


@pytest.mark.parametrize("name", ["bundle", "bundle.tar"])
def test_a_bundle_with_a_key_is_closed_to_other_users(store, tmp_path, no_wheels, name):
    (tmp_path / "key").write_text("a key of some length\r\n")
    done = run("deploy", store, "--board=pi4", "--share", "--key-file", tmp_path / "key", "-o", tmp_path / name)
    assert "holds a copy of --key-file" in done.stderr
    holders = [path for path in tmp_path.rglob("*") if path.is_file() and b"a key of some" in path.read_bytes()]
    (copy,) = set(holders) - {tmp_path / "key"}
    assert copy.is_relative_to(tmp_path / name) and (os.name == "nt" or copy.stat().st_mode & 0o077 == 0)


@pytest.mark.parametrize("name", ["bundle", "bundle.zip"])
def test_a_bundle_without_a_key_is_closed_too_since_it_holds_the_store(store, tmp_path, no_wheels, name):
    need(os.name == "posix", "needs file modes")
    run("deploy", store, "--board=pi4", "-o", tmp_path / name)
    assert (tmp_path / name).stat().st_mode & 0o077 == 0


def test_a_cameras_password_is_only_in_a_private_file(picture_store, tmp_path, no_wheels):
    cameras = ["--camera=0=rtsp://me:s3cret@door/1", "--camera=1=/dev/video0"]
    done = run("deploy", picture_store, "--board=pi4", *cameras, "--watch=camera:0", "--json", "-o", tmp_path / "b")
    holders = [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]
    assert holders == [tmp_path / "b/private/camera-file"] and "s3cret" not in done.stdout + done.stderr
    unit = (tmp_path / "b/pelm.service").read_text()
    assert "--camera=1=/dev/video0" in unit and "--camera-file=" in unit and "AF_INET" in unit


def test_listening_makes_a_key_and_a_certificate_once(tmp_path, no_wheels, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    store, bundles = vector_store(tmp_path / "shelf"), [tmp_path / "first", tmp_path / "second"]
    first, second = (run_json("deploy", store, "--board=pi4", "--listen=0.0.0.0:8443", "-o", b) for b in bundles)
    key = (tmp_path / "shelf.key").read_text().strip()
    assert first["port"] is None and first["key_file"] == str(tmp_path / "shelf.key")
    assert os.name == "nt" or (tmp_path / "shelf.key").stat().st_mode & 0o077 == 0
    assert first["curl"] == second["curl"] and key not in json.dumps(first)
    certificate = Certificate.load(bundles[1] / "private/certificate")
    assert is_vouched_for(certificate.der, key.encode()) and certificate.curl_pin in first["curl"]
    assert first["link"].startswith("https://BOARD:8443/") and first["link"].endswith(certificate.fingerprint)
    assert {"starlette", "uvicorn"} <= set(no_wheels)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--watch=camera:1"], "Say what camera:1 is"),
        ([*WATCH, "--read-only"], "--read-only forbids"),
        ([*WATCH, "--log=events.jsonl"], "whole path"),
        ([*WATCH, "--log=/tmp/pelm/events.jsonl"], "would not last"),
        ([*WATCH, "--mqtt=mqtt://me@hub", "--mqtt-password-file=absent"], "Cannot read --mqtt-password-file"),
        (["--key-file=absent"], "no key file"),
        (["--listen=8443"], "takes HOST:PORT"),
        (["--listen=0.0.0.0:0"], "a port that stays the same"),
        (["--certificate=absent"], "is for --listen"),
        (["--runtime=onnxruntime-gpu", "--os=bookworm"], "PyPI has no onnxruntime-gpu"),
    ],
)
def test_what_the_device_would_refuse_is_refused_on_the_host(picture_store, tmp_path, flags, message):
    assert message in run("deploy", picture_store, "--board=pi4", *flags, "-o", tmp_path / "b", status=1).stderr
    assert not list(tmp_path.iterdir())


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
        ("pi4", {"serve_words": ["--pin=GPIO17=bolt"]}, "need --watch"),
        ("pi4", {"serve_words": ["--port=COM3"]}, "the device's own port"),
        ("pi4", {"serve_words": ["--port=/dev/a\nUser=root"]}, "a unit file cannot"),
        ("pi4", {"serve_words": ["--camera=0=film.mp4"]}, "whole path"),
        ("pi4", {"serve_words": ["--camera=0=picamera"]}, "no use for a camera"),
        ("pi4", {"destination": "-oProxyCommand=true", "output": None}, "must be USER@HOST"),
    ],
)
def test_refusals_name_the_cause_and_leave_nothing(store, tmp_path, board, flags, message):
    with pytest.raises(PelmError, match=message):
        deploy(
            Deployment(store, find_board(board), **{"output": tmp_path / "b", **flags}),
            print,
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
    assert "either -o" in run("deploy", store, "--board", "pi4", status=2).stderr


def test_a_kept_certificate_means_https_on_loopback_too(store):
    board, kept = find_board("pi4"), ServeFlags(("--listen=0.0.0.0:8443",), ("key-file", "certificate"))
    installed = Manifest("1", "pi-4", TRIXIE, "onnxruntime", kept)
    deployment = Deployment(store, board, ["--listen=127.0.0.1:8000"])
    assert steps._prepare(deployment, TRIXIE, board.system(None), print, installed)[2].url == "https://127.0.0.1:8000"
