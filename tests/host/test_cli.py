"""The commands, as a user runs them."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.edge.stores import digest, reference_digest
from tests.edge.test_pictures import png_claiming
from tests.edge.test_sources import npz_claiming
from tests.helpers import clusters, need, pairs, pelm, pelm_json

COMMAND = [sys.executable, "-m", "pelm_host"]


@pytest.fixture(scope="module")
def taught(tmp_path_factory, tiny_backbone, photos):
    store = tmp_path_factory.mktemp("cli") / "store"
    pelm("init", store, "--backbone", tiny_backbone, "--hidden", 32)
    assert pelm_json("learn", store, photos)["added"] == 18
    return store


@pytest.fixture
def store(taught, tmp_path):
    return shutil.copytree(taught, tmp_path / "store")


def vector_store(folder, count):
    x, y = clusters(count)
    np.savez(folder / "data.npz", x=x, y=y)
    pelm("init", folder / "vectors", "--backbone", "none", "--dim", 24, "--hidden", 16)
    return folder / "vectors", folder / "data.npz"


def test_the_main_job(store, photos):
    lines = pelm("predict", store, photos / "red", photos / "blue" / "*.jpg", "--json", "--top", 2).stdout.splitlines()
    answers = [json.loads(line) for line in lines]
    assert [answer["label"] for answer in answers] == ["red"] * 6 + ["blue"] * 6
    assert answers[0]["image"] == str(photos / "red" / "0.jpg")
    assert answers[0]["top"][0] == {"label": answers[0]["best"], "score": answers[0]["score"]}
    scored = pelm_json("evaluate", store, photos)
    assert (scored["accuracy"], scored["balanced_accuracy"], scored["per_class"]["green"]) == (1, 1, 1)
    assert pelm_json("solve", store) == {"solved": False, "kept": True}
    assert pelm_json("info", store)["classes"] == {"blue": 6, "green": 6, "red": 6}


def test_embeddings_give_a_store_without_a_backbone_the_same_head(store, photos, tmp_path):
    pelm("embed", store, photos, "-o", tmp_path / "e.npz")
    saved = np.load(tmp_path / "e.npz")
    assert saved["y"].tolist() == [path.parent.name for path in sorted(photos.glob("*/*"))]
    np.testing.assert_allclose(np.linalg.norm(saved["x"], axis=1), 1, atol=1e-6)
    pelm("init", tmp_path / "v", "--backbone", "none", "--dim", saved["x"].shape[1], "--hidden", 32)
    pelm("learn", tmp_path / "v", tmp_path / "e.npz")
    assert digest(tmp_path / "v") == digest(store)


def test_keeping_and_changing_a_store(tmp_path):
    store, data = vector_store(tmp_path, 30)
    assert "Nothing has been taught" in pelm("predict", store, data, status=1).stderr
    pelm("learn", store, data)
    pelm("backup", store, tmp_path / "saved")
    assert pelm_json("enroll", store, "c0", data)["skipped"] == 10
    assert pelm_json("undo", store)["removed"] == {"c0": 20}
    pelm("forget", store, "c1")
    assert pelm_json("merge", store, tmp_path / "saved")["added"] == 10
    pelm("rename", store, "c2", "other")
    assert pelm_json("config", store, "strictness=0.7", "keep=all") == {"strictness": 0.7, "keep": "all"}
    assert pelm_json("restore", store, tmp_path / "saved")["digest"] == reference_digest(pairs(30))
    (store / "solution.bin").write_text("rot")
    assert not pelm_json("check", store, status=1)["ok"]
    assert "Repaired" in pelm("check", store, "--repair").stdout


def test_a_bad_picture_is_named_by_each_command(store, photos, tmp_path):
    data, before = shutil.copytree(photos, tmp_path / "data"), digest(store)
    (data / "red" / "bad.jpg").write_bytes((data / "red" / "0.jpg").read_bytes()[:900])
    (data / "red").rename(data / "new")
    assert "bad.jpg" in pelm("enroll", store, "new", data / "new", status=1).stderr
    assert "bad.jpg" in pelm("learn", store, data, "--strict", status=1).stderr
    assert digest(store) == before
    done = pelm("predict", store, data / "new", status=1)
    assert "bad.jpg" in done.stderr and len(done.stdout.splitlines()) == 6
    done = pelm("learn", store, data)
    assert "bad.jpg" in done.stderr and "skipped 1 that could not be read" in done.stdout


def test_labels_are_never_markup_or_paths(store, photos):
    for label in ("[red]x[/red] :smile:", "../x", "007"):
        assert label in pelm("enroll", store, label, photos / "red" / "0.jpg").stdout
    assert "only by case" in pelm("enroll", store, "Red", photos / "red" / "1.jpg").stderr
    shown = pelm("info", store).stdout
    assert all(label in shown for label in ("[red]x[/red] :smile:", "../x", "007"))
    assert "control character" in pelm("enroll", store, "a\x1b[2J", photos / "red", status=1).stderr


def test_background_takes_a_label_or_none(store, photos):
    pelm("enroll", store, "--background", photos / "red" / "0.jpg", photos / "red" / "1.jpg")
    pelm("enroll", store, "wall", photos / "blue" / "0.jpg", "--background")
    assert pelm_json("info", store)["background"] == {"background": 2, "wall": 1}


def test_wrong_usage_exits_2_and_failures_1(store, photos, tmp_path):
    red = photos / "red"
    for arguments in (["frobnicate"], ["enroll", store, red / "0.jpg", red / "1.jpg"], ["config", store, "strictness"]):
        pelm(*arguments, status=2)
    for arguments, cause in (
        (["info", tmp_path / "absent"], "pelm init"),
        (["init", store], "a store already"),
        (["embed", store, photos, "-o", tmp_path / "no" / "e.npz"], "folder that exists"),
    ):
        done = pelm(*arguments, status=1)
        assert cause in done.stderr and len(done.stderr.splitlines()) == 1 and not done.stdout


def imported_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-500:]
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}


def test_imports_are_late(store, photos):
    host_only = {"onnx", "safetensors", "huggingface_hub", "sklearn", "matplotlib", "dask"}
    assert not imported_by("--help") & {"onnxruntime", "scipy", *host_only}
    used = imported_by("predict", store, photos / "red")
    assert "PIL" in used and not used & host_only


def test_a_closed_pipe_ends_quietly(tmp_path):
    store, data = vector_store(tmp_path, 5000)
    pelm("learn", store, data)
    with subprocess.Popen(
        [*COMMAND, "predict", store, data], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert b"c0" in process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.fixture
def terminal():
    need(hasattr(os, "openpty"), "needs a pseudo-terminal")
    ours, theirs = os.openpty()
    yield ours, theirs
    os.close(ours)
    os.close(theirs)


def read_until(descriptor, word):
    import select

    seen = b""
    while word not in seen:
        assert select.select([descriptor], [], [], 120)[0], seen
        seen += os.read(descriptor, 4096)


def test_ctrl_c_during_the_progress_bar_ends_cleanly_and_changes_nothing(store, photos, terminal):
    before = digest(store)
    with subprocess.Popen(
        [*COMMAND, "enroll", store, "new", *[photos] * 500],
        stderr=terminal[1],
        env={**os.environ, "TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        read_until(terminal[0], b"/9000")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert b"Traceback" not in os.read(terminal[0], 2**16) and digest(store) == before


@pytest.mark.parametrize(("answer", "classes"), [(b"n\n", 3), (b"y\n", 2)])
def test_forget_asks_first_on_a_terminal(store, terminal, answer, classes):
    with subprocess.Popen([*COMMAND, "forget", store, "red"], stdin=terminal[1], stderr=terminal[1]):
        read_until(terminal[0], b"Forget 'red'")
        os.write(terminal[0], answer)
    assert len(pelm_json("info", store)["classes"]) == classes


@pytest.mark.slow
def test_huge_inputs_are_read_or_refused_under_a_cap_on_memory_and_time(store, tmp_path):
    need(sys.platform == "linux", "needs Linux's resource limits")
    import resource

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    Image.new("L", (16_320, 12_240), 90).save(tmp_path / "200-megapixels.jpg")
    (tmp_path / "bomb.png").write_bytes(png_claiming(60_000, 60_000))
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(5 * 2**30)
    npz_claiming(tmp_path / "bomb.npz", (10**10, 24))
    before = digest(store)
    for name, cause in (("bomb.png", "300 megapixels"), ("huge.jpg", "1 GiB"), ("bomb.npz", "16 GiB")):
        assert cause in pelm("enroll", store, "x", tmp_path / name, "--threads", 1, status=1, preexec_fn=cap).stderr
    assert digest(store) == before
    assert (
        pelm_json("enroll", store, "x", tmp_path / "200-megapixels.jpg", "--threads", 1, preexec_fn=cap)["added"] == 1
    )


@pytest.mark.parametrize("own_photos", [False, True])
def test_the_demo_learns_a_new_class_and_keeps_the_old(default_backbone, photos, own_photos):
    shown = pelm("demo", *[photos] * own_photos).stdout
    old, new = (
        [float(word[:-1]) for word in line.split()[-2:]] for line in shown.splitlines() if "accuracy on" in line
    )
    assert ("drawn" in shown) != own_photos
    assert min(old) >= 90 and new[0] == 0 and new[1] >= 90
