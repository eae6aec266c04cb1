"""What was taught is readable only by its owner, and what was removed leaves nothing behind."""

import os
import shutil
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest

from pelm import InputError, Learner
from tests.edge.stores import reference_digest, reference_rows, small
from tests.helpers import ROOT, clusters, need, pairs

X = clusters(20)[0]
posix = pytest.mark.skipif(os.name != "posix", reason="needs file modes and signals")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


@posix
def test_stores_backups_and_saved_pictures_are_private_and_a_chosen_mode_stays(tmp_path, tiny_backbone, photos):
    umask = os.umask(0o022)
    try:
        with Learner.create(tmp_path / "store", tiny_backbone, hidden=8, keep_pictures=True) as learner:
            learner.learn(photos)
            learner.solve()
            learner.add_to_inbox(b"jpeg", camera=0, region=None, state="unknown", best="red", score=0.1)
            learner.backup(tmp_path / "saved.pelm")
            learner.save_pictures(tmp_path / "pictures")
            Learner.restore(tmp_path / "restored", tmp_path / "saved.pelm").close()
            assert {(path.is_dir(), mode(path)) for path in tmp_path.rglob("*")} == {(True, 0o700), (False, 0o600)}
            (tmp_path / "saved.pelm").chmod(0o640)
            learner.backup(tmp_path / "saved.pelm")
            assert mode(tmp_path / "saved.pelm") == 0o640
    finally:
        os.umask(umask)


def test_a_camera_given_as_a_picture_keeps_its_password_in_python_too(tmp_path, tiny_backbone):
    with Learner.create(tmp_path / "store", tiny_backbone, hidden=8) as learner, pytest.raises(InputError) as caught:
        learner.enroll("mug", "rtsp://me:SECRET@door/1")
    assert "SECRET" not in str(caught.value) and "***" in str(caught.value)


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_no_copy_of_a_backup_outlives_its_process_or_at_worst_the_next_forget(tmp_path, name, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    with small(tmp_path / "store") as learner:
        learner.learn(pairs(20))
        learner.backup(tmp_path / "saved.pelm")
        # Under nohup, the child would inherit an ignored SIGHUP.
        code = "import signal, sys, pelm; signal.signal(signal.SIGHUP, signal.SIG_DFL); "
        code += "held = pelm.Learner.open(sys.argv[1]); print(flush=True); sys.stdin.read()"
        command, pipes = [sys.executable, "-c", code, tmp_path / "saved.pelm"], {"stdin": -1, "stdout": -1}
        with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(temporary)}, **pipes) as reader:
            reader.stdout.readline()
            learner.forget("c0")
            assert list(temporary.glob("*/store.db"))
            reader.send_signal(getattr(signal, name))
            reader.wait(60)
        if name == "SIGKILL":
            learner.forget("c1")
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    "way", ["rename and forget", "undo", "remove", "relabel and forget", "rename and undo", "emptied"]
)
def test_a_label_that_is_gone_is_gone_from_the_files(tmp_path, way):
    with small(tmp_path) as learner:
        learner.enroll("bob", X[:5])
        learner.enroll("Alice Smith", X[5:], request_id=b"1")
        id = learner.history()[0].id
        if way == "undo":
            learner.undo(request_id=b"2")
        elif way == "rename and undo":
            learner.rename("Alice Smith", "x")
            learner.undo(), learner.undo()
        elif way == "emptied":
            learner.rename("Alice Smith", "Alice")
            learner.remove(id)
            learner.forget("Alice")
        elif way == "remove":
            learner.remove(id, request_id=b"2")
        else:
            learner.rename("Alice Smith", "x", request_id=b"2") if "rename" in way else learner.relabel(
                "x", id, request_id=b"2"
            )
            learner.forget("x", request_id=b"3")
        assert learner.check().ok
    assert b"Alice" not in all_bytes(tmp_path) and b"bob" in all_bytes(tmp_path)


@pytest.mark.parametrize("dim", [24, 300, 1408, 5000])
def test_a_forget_gives_room_back_and_moving_the_rest_leaves_no_copy_of_them(tmp_path, dim):
    x, y = clusters(900 if dim < 1000 else 90, dim=dim, noise=1)
    rows = reference_rows(x, 0).astype(np.int8)
    with small(tmp_path, dim=dim, hidden=4, every=10**4, direct_link=False) as learner:
        learner.learn(list(zip(x, y, strict=True)))
        sizes = [(tmp_path / "store.db").stat().st_size]
        for label in ("c0", "c1"):
            learner.forget(label)
            sizes.append((tmp_path / "store.db").stat().st_size)
        assert sizes[0] > sizes[1] > sizes[2] and sizes[2] < 0.7 * sizes[0] and learner.check().ok
    files = all_bytes(tmp_path)
    assert [files.count(row[:24].tobytes()) for row in rows] == [int(label == "c2") for label in y]


def test_a_store_of_an_older_format_gives_room_back_too(tmp_path):
    folder = shutil.copytree(ROOT / "tests/formats/v1-cases/fork-a", tmp_path / "store")
    with Learner.open(folder) as learner:
        learner.config(strictness=0.4)
        before = (folder / "store.db").stat().st_size
        learner.forget("c0")
        assert (folder / "store.db").stat().st_size < 0.8 * before and learner.check().ok


@pytest.fixture
def tiny_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", folder]
    need(shutil.which("mount") and not subprocess.run(mount, capture_output=True).returncode, "needs to mount a tmpfs")
    yield folder
    subprocess.run(["umount", folder], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("keep", [None, 2000])
def test_forget_works_on_a_full_disk(tiny_disk, keep):
    samples = pairs(3000, dim=600, noise=1)
    with small(tiny_disk / "store", dim=600, hidden=300, every=1000, keep=keep) as learner:
        learner.learn(samples)
        with pytest.raises(OSError, match="No space"):
            (tiny_disk / "filler").write_bytes(bytes(12 * 2**20))
        learner.forget("c1")
        assert shutil.disk_usage(tiny_disk).free > 400_000 and learner.check().ok
        if keep is None:
            assert learner.info().digest == reference_digest([one for one in samples if one[1] != "c1"], 600, 300)
    files = all_bytes(tiny_disk / "store")
    rows = reference_rows([x for x, label in samples[-300:] if label == "c1"], 0).astype(np.int8)
    assert not any(row[:24].tobytes() in files for row in rows)
