"""The commands, on a port and on a local store."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from pelm import InputError, PelmError
from pelm_host.cli import build_app
from tests.bridge.rig import ServerProcess, served, virtual_cable
from tests.helpers import pelm, pelm_json

APP = build_app()


def run(*arguments):
    """In this process, which saves a start for each of many commands."""
    done = CliRunner().invoke(APP, list(map(str, arguments)))
    if done.exception and not isinstance(done.exception, SystemExit | PelmError):
        raise done.exception
    return done


def test_every_command_prints_what_it_prints_locally(picture_store, photos, videos, tmp_path):
    local = shutil.copytree(picture_store, tmp_path / "local")
    (tmp_path / "bad.jpg").write_bytes(b"no picture")
    commands = [
        ["predict", photos / "red"],
        ["enroll", "red", photos / "red"],
        ["learn", photos, "--json"],
        ["enroll", "filmed", "camera:1", "--count", 4, "--interval", 0],
        ["enroll", "--background", photos / "blue/0.jpg"],
        ["predict", photos / "green", tmp_path / "bad.jpg", photos / "red/0.jpg", "--top", 2],
        ["predict", "camera:0", "--watch", "--count", 3, "--crop", "0.1,0.1,0.8,0.8"],
        ["undo"],
        ["evaluate", photos],
        ["config", "strictness=0.7"],
        ["config", "strictness=7"],
        ["rename", "red", "[red]"],
        ["forget", "filmed", "--json"],
        ["check"],
    ]
    with served(picture_store, cameras=videos) as port:
        for name, *rest in commands:
            flags = [f"--camera={video}" for video in videos if any("camera:" in str(word) for word in rest)]
            here, there = run(name, local, *rest, *flags), run(name, port, *rest)
            assert here.stdout or here.exception
            assert (here.exit_code, str(here.exception), here.stderr) == (
                there.exit_code, str(there.exception), there.stderr,
            )  # fmt: skip
            assert here.stdout.replace(str(local), port) == there.stdout
        assert run("solve", port).exit_code == run("solve", local).exit_code == 0
        here, there = (
            json.loads(run("info", target, "--json").stdout) | {"flash_bytes": 0} for target in (local, port)
        )
        assert here == there and here["classes"] == {"[red]": 6, "blue": 6, "green": 6}
        assert "> hello #" in run("info", port, "--trace").stderr
        assert isinstance(run("predict", port, "camera:0", "--camera", videos[0]).exception, InputError)
        assert "--snapshots" in str(run("snapshot", port, "camera:0", "-o", tmp_path / "no.png").exception)
        assert not (tmp_path / "no.png").exists()


def test_camera_flags_need_a_camera(picture_store, photos):
    for words in (["predict", picture_store, photos, "--watch"], ["enroll", picture_store, "a", photos, "--count", 3]):
        assert run(*words).exit_code == 2
    assert "camera:0" in str(run("predict", picture_store, "camera:front").exception)


def test_serve_snapshot_and_watch_as_a_user_runs_them(picture_store, photos, videos, tmp_path):
    source, files = f"{videos[0]}@0,0,0.5,1", [tmp_path / "there.png", tmp_path / "here.png"]
    with virtual_cable() as (device, host), ServerProcess(picture_store, device, "--camera", source, "--snapshots"):
        assert pelm_json("snapshot", host, "camera:0", "-o", files[0])["width"] == 224
        assert run("enroll", host, "red", "camera:0", "--interval", 0).stdout.startswith("Enrolled 6 samples")
        command = [sys.executable, "-m", "pelm_host", "predict", host, "camera:0", "--watch", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
            assert [json.loads(watch.stdout.readline())["best"] for _ in range(3)] == ["red"] * 3
            watch.send_signal(signal.SIGINT)
            assert "Traceback" not in watch.communicate(timeout=60)[1]
    run("snapshot", picture_store, "camera:0", "--camera", source, "-o", files[1])
    expected = np.asarray(Image.open(photos / "red/0.jpg").crop((0, 56, 112, 168)).resize((224, 224)), int)
    assert all(np.abs(np.asarray(Image.open(file)) - expected).mean() < 4 for file in files)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [([], "There is no port"), (["--camera", "0"], "N=SOURCE"), (["--camera", "0=absent.mp4"], "no video file")],
)
def test_serve_refuses_what_cannot_work(vector_store, tmp_path, flags, cause):
    assert cause in pelm("serve", vector_store, "--port", tmp_path / "absent", *flags, status=1).stderr


def test_ports_lists_adapters_with_their_troubles(monkeypatch, tmp_path):
    from serial.tools import list_ports, list_ports_common

    adapter = list_ports_common.ListPortInfo(str(tmp_path / "ttyS9"))
    adapter.description = "FT232R USB UART"
    monkeypatch.setattr(list_ports, "comports", lambda: [adapter])
    done = run("ports")
    assert "FT232R USB UART" in done.stdout and "warning: There is no port" in done.stderr
    assert json.loads(run("ports", "--json").stdout)["device"] == adapter.device
    monkeypatch.setattr(list_ports, "comports", list)
    assert "No serial port was found" in run("ports").stderr
