"""Each fault is set up in a folder that stands for the device's /proc and /etc."""

import os
import re
import sys
from dataclasses import replace

import numpy as np
import pytest

from pelm import Learner
from pelm.backbone.embedder import describe
from pelm.backbone.onnx_session import import_onnxruntime
from pelm.watching import WatchOptions, gpio
from pelm_bridge.cable import virtual_cable
from pelm_host.doctor import cameras, machine, ports
from pelm_host.doctor.checks import examine
from pelm_host.doctor.findings import problem
from pelm_host.doctor.outputs import check_outputs
from pelm_host.doctor.speed import check_speed
from tests.helpers import need
from tests.host.deploy_support import vector_store
from tests.host.running import run, run_json

MIB = 2**20


@pytest.fixture(autouse=True)
def linux():
    need(sys.platform == "linux", "needs Linux")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return vector_store(tmp_path_factory.mktemp("stores") / "my store")


@pytest.fixture
def port():
    with virtual_cable() as (near, _):
        yield near


def root_with(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def only(findings):
    (finding,) = findings
    return f"{finding.status}: {finding.detail}; {finding.fix}"


def test_the_command_passes_a_sound_machine_and_fails_a_missing_port(tmp_path, tiny_backbone, port):
    import cv2

    Learner.create(tmp_path / "s", tiny_backbone, hidden=8).close()
    film = cv2.VideoWriter(str(tmp_path / "film.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 5, (64, 48))
    film.write(np.zeros((48, 64, 3), np.uint8))
    film.release()
    # The machine's own temporary folder may be on a tmpfs or an overlay.
    root = root_with(tmp_path / "root", {"proc/mounts": "/dev/mmcblk0p2 / ext4 rw 0 0"})
    found = {each.check: each for each in examine(tmp_path / "s", port, [f"0={tmp_path}/film.avi"], root)}
    assert {check: each.status for check, each in found.items()} == {
        **dict.fromkeys(["system", "python", "runtime", "store", "disk", "port", "camera"], "ok"), "ram": "skipped",
    }  # fmt: skip
    assert "64×48" in found["camera"].detail

    assert run_json("doctor", "--port", port)["ok"] is True
    said = run("doctor", tmp_path / "absent", "--port", "/dev/ttyUSB99", "--camera", "0=/absent.avi", status=1).stdout
    assert said.count("problem") == said.count("Fix: ") == 3


@pytest.mark.parametrize(
    ("mounts", "expected"),
    [
        ("a / ext4 rw 0 0\nb {} vfat rw 0 0", "problem: .*on vfat.*no journal.*ext4"),
        ("b {} exfat rw 0 0\na / ext4 rw 0 0", "problem: .*on exfat"),
        ("overlayroot / overlay rw,upperdir=/media/root-rw/overlay 0 0", "problem: .*restart.*disable_overlayfs"),
        ("overlayroot / overlay rw 0 0\nb {} ext4 rw 0 0", "ok: .*on ext4"),
        ("a / ext4 rw 0 0\nb {}2 vfat rw 0 0", "ok: "),
        ("a / tmpfs rw 0 0", "problem: .*RAM"),
        ("a / ext4 ro,errors=remount-ro 0 0", "problem: .*read-only.*remount,rw /"),
        ("a / ext4 rw,errors=remount-ro 0 0", "ok: "),
        ("a / ext4 rw,nobarrier 0 0", "problem: .*fstab"),
    ],
)
def test_file_systems_that_lose_what_is_learned(tmp_path, store, mounts, expected):
    root = root_with(tmp_path, {"proc/mounts": mounts.format(str(store).replace(" ", "\\040"))})
    assert re.match(expected, only(machine.check_storage(root, store, None, 0)))
    assert only(machine.check_storage(root, store, None, 0, read_only=True)).startswith("ok")


def test_a_full_disk_and_a_store_closed_to_the_service(tmp_path, store):
    assert "next checkpoint" in only(machine.check_storage(tmp_path, store, None, 2**60))
    assert "chown -R nobody:" in only(machine.check_storage(tmp_path, store, "nobody", 0))
    (tmp_path / "link").symlink_to(store)
    assert f"nobody: '{store.resolve()}'`" in only(machine.check_storage(tmp_path, tmp_path / "link", "nobody", 0))


def test_a_32_bit_system(tmp_path):
    root = root_with(tmp_path, {"etc/os-release": 'PRETTY_NAME="Raspbian 12"', "proc/device-tree/model": "Pi 4\0"})
    finding = machine.check_system(root, bits=32)[0]
    assert finding.status == "problem" and finding.detail.startswith("Pi 4, Raspbian 12,") and "64-bit" in finding.fix


@pytest.mark.parametrize(("needed", "status"), [(150, "ok"), (250, "ok"), (350, "warning"), (450, "problem")])
def test_ram_counts_what_the_service_holds_already(tmp_path, needed, status):
    files = {"proc/meminfo": "MemTotal: 409600 kB\nMemAvailable: 204800 kB", "proc/7/status": "RssAnon:\t102400 kB"}
    assert machine.check_ram(root_with(tmp_path, files), needed * MIB, service_pid=7).status == status


@pytest.fixture(scope="module")
def backbone(tiny_backbone):
    return replace(describe(tiny_backbone), precision="int8")


@pytest.fixture
def orin(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "find_spec", lambda name: name == "onnxruntime")
    return root_with(tmp_path, {"proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit"})


def test_a_runtime_that_is_missing_or_leaves_a_gpu_idle(orin, backbone):
    idle, missing = machine.check_runtimes(orin, replace(backbone, format="tflite"))
    assert (idle.status, missing.status) == ("warning", "problem") and "--wheel" in idle.fix and "tflite" in missing.fix


def test_tensorrt_is_of_use_only_to_a_float_backbone(orin, backbone, monkeypatch):
    providers = ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(import_onnxruntime(), "get_available_providers", lambda: providers)
    assert re.match("warning: .*TensorRT cannot run.*--dtype float32", only(machine.check_runtimes(orin, backbone)))
    assert only(machine.check_runtimes(orin, replace(backbone, precision="float32"))).startswith("ok")


def test_a_crash_on_a_jetson_names_its_power_mode(orin, backbone, monkeypatch):
    monkeypatch.setattr("pelm.backbone.onnx_session.import_onnxruntime", lambda: os.kill(os.getpid(), 9))
    root_with(orin, {"sys/devices/system/cpu/offline": "4-5\n"})
    assert re.match("problem: onnxruntime crashes.*4-5.*nvpmodel.*TFLite", only(machine.check_runtimes(orin, backbone)))
    assert "nvpmodel" not in only(machine.check_runtimes(orin / "another machine", backbone))


@pytest.mark.parametrize(
    ("revision", "dma", "named"), [("5.0", True, True), ("5.0", False, False), ("4.4", True, False)]
)
def test_an_orins_uart_that_reads_zeros(orin, revision, dma, named):
    root_with(orin, {"etc/nv_tegra_release": f"# R36 (release), REVISION: {revision}, GCID: 1", "dev/ttyTHS1": ""})
    if dma:
        root_with(orin, {"proc/device-tree/bus@0/serial@3100000/dmas": ""})
    fixes = " ".join(str(finding.fix) for finding in ports.check_port(orin, str(orin / "dev/ttyTHS1"), 115200, None))
    assert ("disable-uart1-dma" in fixes and "ttyGS0" in fixes) == named


@pytest.mark.parametrize("pictures", [True, False])
def test_speed_is_measured_on_a_store_like_the_users_and_leaves_that_alone(
    tmp_path, tiny_backbone, monkeypatch, pictures
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with Learner.create(tmp_path / "s", **({"backbone": tiny_backbone} if pictures else {"dim": 5}), hidden=8) as made:
        width, revision = made.info().width, made.summary().revision
    findings, speed = check_speed(tmp_path / "s")
    assert [finding.status for finding in findings] == ["ok"] * 3
    assert speed.width == width and bool(speed.runtime) == pictures
    assert min(speed.picture_s, speed.enrolment_s, speed.solve_s) > 0
    with Learner.open(tmp_path / "s") as after:
        assert after.summary().revision == revision
    assert run_json("doctor", tmp_path / "absent", "--speed", status=1)["speed"] is None


def test_a_console_on_the_port_is_a_problem_and_pelms_own_service_is_not(tmp_path, port):
    root = root_with(tmp_path, {"proc/70/comm": "python3", "proc/70/cmdline": "python3\0serve"})
    (root / "proc/70/fd").mkdir()
    (root / "proc/70/fd/3").symlink_to(port)
    assert only(ports.check_port(root, port, 115200, None, service_pid=70)).startswith("ok")
    assert "in use by python3" in only(ports.check_port(root, port, 115200, None, service_pid=7))
    root_with(root, {"proc/8/comm": "agetty", "proc/8/cmdline": f"agetty\0{port.removeprefix('/dev/')}\0"})
    said = only(ports.check_port(root, port, 115200, None, service_pid=70))
    assert said.startswith("problem: A login console") and "systemctl mask" in said


def test_a_port_closed_to_the_service_and_one_that_is_turned_off(tmp_path, port):
    assert "may not use" in only(ports.check_port(tmp_path, port, 115200, "nobody"))
    os.chmod(port, 0o666)
    assert only(ports.check_port(tmp_path, port, 115200, "nobody")).startswith("ok")
    pi = root_with(tmp_path, {"proc/device-tree/model": "Raspberry Pi 5 Model B"})
    assert ports.likely_ports(pi)[0] == "/dev/ttyAMA0"
    assert "do_serial_hw 0" in only(ports.check_port(pi, "/dev/ttyAMA7", 115200, None))
    assert "dwc2" in only(ports.check_port(pi, "/dev/ttyGS7", 115200, None))


def test_a_camera_library_that_does_not_suit_numpy(tmp_path, monkeypatch):
    (tmp_path / "picamera2.py").write_text("raise ValueError('numpy.dtype size changed')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "picamera2", raising=False)
    said = only(cameras.check_cameras(tmp_path, ["0=picamera"], None))
    assert said.startswith("problem") and "numpy.dtype size changed" in said


def test_a_quoted_semicolon_does_not_start_the_fix():
    finding = problem("store", "It failed (a; b); do this; then that.")
    assert (finding.detail, finding.fix) == ("It failed (a; b)", "do this; then that")


@pytest.mark.parametrize(("persists", "warned"), [("Y", True), ("N", False)])
def test_a_kernel_that_keeps_a_dead_programs_outputs_driven(tmp_path, monkeypatch, persists, warned):
    root_with(tmp_path, {"pinctrl_bcm2835/parameters/persist_gpio_outputs": persists + "\n"})
    monkeypatch.setattr(gpio, "MODULES", str(tmp_path))
    findings = check_outputs(WatchOptions(pins=["no-such-line=bolt"]))
    assert any("strict_gpiod" in (finding.fix or "") for finding in findings) == warned
