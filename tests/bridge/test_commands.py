"""The commands, on a port and on a local store."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.bridge.rig import ServerProcess, served, virtual_cable
from tests.helpers import clusters
from tests.host.running import run, run_json


def test_every_command_prints_what_it_prints_locally(picture_store, photos, videos, tmp_path):
    local = shutil.copytree(picture_store, tmp_path / "local")
    (tmp_path / "bad.jpg").write_bytes(b"no picture")
    # The exit status, something that must be printed, and the command.
    commands = [
        (1, "Nothing has been taught", ["predict", photos / "red"]),
        (0, "Enrolled 6 samples", ["enroll", "red", photos / "red"]),
        (0, '"added": 12', ["learn", photos, "--json"]),
        (0, "Enrolled 4 samples", ["enroll", "filmed", "camera:1", "--count", 4, "--interval", 0.1]),
        (0, "Enrolled 1 sample", ["enroll", "--background", photos / "blue/0.jpg"]),
        (1, "bad.jpg", ["predict", photos / "green", tmp_path / "bad.jpg", photos / "red/0.jpg", "--top", 2]),
        (0, "camera:0", ["predict", "camera:0", "--watch", "--count", 3, "--crop", "0.1,0.1,0.8,0.8"]),
        (0, "background", ["undo"]),
        (0, "accuracy", ["evaluate", photos]),
        (0, "0.7", ["config", "strictness=0.7"]),
        (1, "from 0", ["config", "strictness=7"]),
        (0, "[red]", ["rename", "red", "[red]"]),
        (0, '"filmed": 4', ["forget", "filmed", "--json"]),
        (0, "sound", ["check"]),
    ]
    with served(picture_store, cameras=videos) as port:
        for status, expected, (name, *rest) in commands:
            flags = [f"--camera={video}" for video in videos if any("camera:" in str(word) for word in rest)]
            here, there = run(name, local, *rest, *flags, status=status), run(name, port, *rest, status=status)
            assert expected in there.stdout + there.stderr, name
            assert here.stdout.replace(str(local), port) == there.stdout
            assert here.stderr.replace(str(local), port) == there.stderr
        for target in (local, port):
            run("solve", target)
        here, there = (run_json("info", target) | {"flash_bytes": 0, "solved": True} for target in (local, port))
        assert here == there and here["classes"] == {"[red]": 6, "blue": 6, "green": 6}
        assert "> hello #" in run("info", port, "--trace").stderr
        assert "the device's own" in run("predict", port, "camera:0", "--camera", videos[0], status=1).stderr
        assert "--snapshots" in run("snapshot", port, "camera:0", "-o", tmp_path / "no.png", status=1).stderr
        assert not (tmp_path / "no.png").exists()


def test_a_shop_is_looked_after_over_its_cable(vector_store, tmp_path):
    x, labels = clusters(30)
    np.savez(data := tmp_path / "data.npz", x=x, y=["c1", *labels[1:]])
    (key := tmp_path / "pelm.key").write_text("k" * 32 + "\n")
    office, backup = shutil.copytree(vector_store, tmp_path / "office"), tmp_path / "shop.pelm"
    with served(vector_store, share=True, key=b"k" * 32) as port:
        assert f"{port} changes and shares nothing" in run("learn", port, data, status=1).stderr
        run("learn", port, data, "--key-file", key)
        (suspect,) = run_json("review", port, "--key-file", key)["suspects"]
        run("backup", port, backup, "--key-file", key)
        run("relabel", port, suspect["looks_like"], suspect["id"], "--key-file", key)
        assert len({one["digest"] for one in run_json("sync", port, office, "--key-file", key)["targets"]}) == 1
        assert run_json("info", office)["classes"] == {"c0": 10, "c1": 10, "c2": 10}
        # A restore also mends a store that was ruined while it was served.
        (vector_store / "store.db").write_bytes(bytes(8192))
        assert "damaged" in run("history", port, status=1).stderr
        run("restore", port, backup, "--key-file", key, "--yes")
        assert run_json("history", port)["enrolments"][0]["classes"] == {"c0": 9, "c1": 11, "c2": 10}


def test_camera_flags_need_a_camera(picture_store, photos):
    run("predict", picture_store, photos, "--watch", status=2)
    run("enroll", picture_store, "a", photos, "--count", 3, status=2)
    assert "camera:0" in run("predict", picture_store, "camera:front", status=1).stderr


def test_serve_snapshot_and_watch_as_a_user_runs_them(picture_store, photos, videos, tmp_path):
    source, files = f"{videos[0]}@0,0,0.5,1", [tmp_path / "there.png", tmp_path / "here.png"]
    with virtual_cable() as (device, host), ServerProcess(picture_store, device, "--camera", source, "--snapshots"):
        assert run_json("snapshot", host, "camera:0", "-o", files[0])["width"] == 224
        assert run("enroll", host, "red", "camera:0", "--interval", 0).stdout.startswith("Enrolled 6 samples")
        command = [sys.executable, "-m", "pelm_host", "predict", host, "camera:0", "--watch", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
            assert [json.loads(watch.stdout.readline())["best"] for _ in range(3)] == ["red"] * 3
            watch.send_signal(signal.SIGINT)
            assert "Traceback" not in watch.communicate(timeout=60)[1]
    run("snapshot", picture_store, "camera:0", "--camera", source, "-o", files[1])
    expected = np.asarray(Image.open(photos / "red/0.jpg").crop((0, 0, 112, 224)).resize((224, 224)), int)
    assert all(np.abs(np.asarray(Image.open(file)) - expected).mean() < 4 for file in files)


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ([], 2, "--watch"),
        (["--port", "."], 1, "not a working serial port"),
        (["--port", "absent", "--camera", "0"], 1, "N=SOURCE"),
        (["--port", "absent", "--camera", "0=absent.mp4"], 1, "no video file"),
        (["--port", "absent", "--key-file", "absent.key"], 1, "no key file"),
        (["--watch", "camera:0"], 1, "no camera:0"),
        (["--watch", "camera:0", "--read-only", "--button", "GPIO2=a"], 2, "a button teaches"),
    ],
)
def test_serve_refuses_what_cannot_work(vector_store, flags, status, cause):
    assert cause in run("serve", vector_store, *flags, status=status).stderr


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
