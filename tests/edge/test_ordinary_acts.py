"""Ordinary acts that must not cost a store. These use only what the first release offered, and fail on it."""

import errno
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pelm import InputError, Learner, PelmError, StoreError
from tests.helpers import clusters, need, pairs, pelm, pelm_json

DIM = 24


def taught(folder, count=1100, seed=0, **options):
    """Past 1,024 samples it has a checkpoint."""
    with Learner.create(folder, dim=DIM, hidden=16, **options) as learner:
        learner.learn(pairs(count, seed=seed))
    return folder


def digest(folder):
    with Learner.open(folder) as learner:
        assert learner.check().ok
        return learner.info().digest


def test_a_label_with_invisible_marks_is_the_plain_one(tmp_path):
    x = clusters(2)[0]
    with Learner.create(tmp_path, dim=DIM) as learner:
        learner.enroll("mug", x[0])
        learner.enroll("\u200e \u200emug", x[1])
    with Learner.open(tmp_path) as learner:
        assert learner.classes() == {"mug": 2}


@pytest.mark.parametrize("keep", [1500, "all"])
@pytest.mark.parametrize("way", ["forget", "undo"])
def test_taking_back_a_glitch_leaves_the_answers_as_they_were_or_is_refused(tmp_path, keep, way):
    probes = clusters(30, seed=9)[0]
    with Learner.open(taught(tmp_path, 3000, raw=True, keep=keep)) as learner:
        right = [answer.best for answer in learner.predict(probes)]
        learner.learn([(np.full(DIM, 65535.0), "glitch"), *pairs(1100, seed=1)])
        before = learner.info().digest
        try:
            learner.forget("glitch") if way == "forget" else learner.undo()
        except StoreError as error:
            assert keep != "all" and "rebuild" in str(error) and learner.info().digest == before
        else:
            assert [answer.best for answer in learner.predict(probes)] == right


def test_an_old_database_beside_a_newer_checkpoint_costs_nothing(tmp_path):
    folder = taught(tmp_path / "store")
    old = (folder / "store.db").read_bytes()
    with Learner.open(folder) as learner:
        learner.enroll("new", clusters(1100, seed=1)[0])
    right, new = digest(folder), (folder / "store.db").read_bytes()
    (folder / "store.db").write_bytes(old)
    with Learner.open(folder) as learner:
        assert not learner.check().ok and learner.check(repair=True).ok
        learner.enroll("other", clusters(1100, seed=2)[0])
    (folder / "store.db").write_bytes(new)
    assert digest(folder) == right


@pytest.mark.parametrize("act", ["move", "remake", "restore over damage"])
def test_an_open_learner_sees_the_store_that_is_there_now(tmp_path, act):
    folder, other = taught(tmp_path / "store", 9), taught(tmp_path / "other", seed=1)
    right = digest(other)
    with Learner.open(folder) as running:
        running.solve()
        if act == "move":
            folder.rename(tmp_path / "old")
            other.rename(folder)
        elif act == "remake":
            shutil.rmtree(folder)
            taught(folder, seed=1)
        else:
            with Learner.open(other) as learner:
                learner.backup(tmp_path / "saved")
            (folder / "store.db").write_bytes(b"rot" * 4000)
            Learner.restore(folder, tmp_path / "saved").close()
        assert running.info().digest == right
        running.enroll("new", clusters(1, seed=5)[0])
        assert running.undo().removed == {"new": 1}
    assert digest(folder) == right


def test_a_path_is_resolved_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    right = digest(taught(tmp_path / "store"))
    other = digest(taught(tmp_path / "elsewhere" / "store", seed=1))
    with Learner.open("store") as learner:
        os.chdir("elsewhere")
        assert learner.info().digest == right and learner.forget("c0").residue == 0
    assert digest("store") == other
    taught("~/x", 9)
    assert (tmp_path / "home" / "x" / "store.db").exists() and not Path("~").exists()


def test_check_counts_what_a_zeroed_block_costs_and_salvage_saves_the_rest(tmp_path):
    data = bytearray((taught(tmp_path / "store", 1000) / "store.db").read_bytes())
    page = data.index(np.int8(np.rint(127 * (x := pairs(1000)[3][0]) / np.linalg.norm(x))).tobytes()) // 4096
    data[4096 * page : 4096 * (page + 1)] = bytes(4096)
    (tmp_path / "store" / "store.db").write_bytes(data)
    report = pelm_json("check", tmp_path / "store", status=1)
    assert "--salvage" in report["problems"][0] and 0 < sum(report["lost"].values()) <= 20
    pelm("check", tmp_path / "store", "--salvage", tmp_path / "new")
    with Learner.open(tmp_path / "new") as learner:
        assert learner.learn(pairs(1000)).added == sum(report["lost"].values())
        assert learner.info().digest == digest(taught(tmp_path / "right", 1000))


def test_what_root_restores_belongs_to_the_folder_s_owner(tmp_path):
    need(hasattr(os, "geteuid") and os.geteuid() == 0, "needs root, to give a temporary folder to another user")
    with Learner.open(taught(tmp_path / "old")) as learner:
        learner.backup(tmp_path / "saved")
    (folder := tmp_path / "store").mkdir()
    os.chown(folder, 4321, 4321)
    for _ in ("empty", "damaged"):
        with Learner.restore(folder, tmp_path / "saved") as learner:
            learner.solve()
        assert {(path.stat().st_uid, path.stat().st_gid) for path in folder.rglob("*")} == {(4321, 4321)}
        (folder / "store.db").write_bytes(b"rot" * 4000)


def test_a_request_id_used_for_another_call_is_refused(tmp_path):
    x = clusters(4)[0]
    with Learner.create(tmp_path, dim=DIM) as learner:
        first = learner.enroll("a", x[:2], request_id=b"id")
        for call in (
            lambda: learner.enroll("a", x[2:], request_id=b"id"),
            lambda: learner.enroll("b", x[:2], request_id=b"id"),
            lambda: learner.undo(request_id=b"id"),
        ):
            with pytest.raises(InputError, match="another call"):
                call()
        assert learner.enroll("a", x[:2], request_id=b"id") == first and learner.classes() == {"a": 2}


def test_a_forgotten_label_leaves_the_remembered_requests(tmp_path):
    with Learner.open(taught(tmp_path, 9)) as learner:
        learner.enroll("Ada Lovelace", clusters(1, seed=1)[0], request_id=b"one")
        learner.forget("Ada Lovelace", request_id=b"two")
    assert not any(b"Lovelace" in path.read_bytes() for path in tmp_path.iterdir())


def test_forgetting_a_few_samples_rewrites_few_pages(tmp_path):
    def pages():
        data = (tmp_path / "store.db").read_bytes()
        return [data[start : start + 4096] for start in range(0, len(data), 4096)]

    with Learner.create(tmp_path, dim=1000, hidden=4, direct_link=False) as learner:
        learner.enroll("few", clusters(3, dim=1000, seed=1)[0])
        learner.learn(pairs(2000, dim=1000))
        before = pages()
        learner.forget("few")
    assert len(before) > 500 and sum(old != new for old, new in zip(before, pages(), strict=False)) < 25


def test_a_merge_that_adds_nothing_changes_nothing(tmp_path):
    folder = taught(tmp_path / "store", 30)
    before = (shutil.copytree(folder, tmp_path / "copy") / "store.db").read_bytes()
    with Learner.open(folder) as learner:
        assert learner.merge(tmp_path / "copy").added == 0 and (folder / "store.db").read_bytes() == before
        assert sum(learner.undo().removed.values()) == 30


def test_a_class_that_is_live_here_and_residue_there_never_enters_m_twice(tmp_path):
    here = taught(tmp_path / "here", 300)
    there = shutil.copytree(here, tmp_path / "there")
    with Learner.open(there) as learner:
        learner.config(keep=5)
        learner.enroll("new", clusters(1100, seed=1)[0])
        assert learner.forget("c0").residue == 100
    before = digest(here)
    with Learner.open(here) as learner, pytest.raises(StoreError, match="residue of a class"):
        learner.merge(there, revive=True)
    assert digest(here) == before


def test_a_sync_with_a_store_that_has_no_residue_takes_it_out_of_m(tmp_path):
    here, there = taught(tmp_path / "here", keep=5), taught(tmp_path / "there")
    with Learner.open(here) as learner:
        assert learner.forget("c0").residue > 300
        assert learner.sync(there).problems == ()
        assert (learner.info().residue, learner.info().digest) == (0, digest(there))


def test_an_enrolment_whose_feedback_runs_out_of_memory_succeeds(tmp_path, monkeypatch):
    def no_memory(*arguments, **options):
        raise MemoryError

    with Learner.open(taught(tmp_path, 9)) as learner:
        monkeypatch.setattr("pelm.head.sums.ClassSums.stack", no_memory)
        result = learner.enroll("new", clusters(4, seed=1)[0], feedback=True)
    assert (result.added, result.feedback) == (4, None)


def test_learn_stops_when_the_runtime_fails_on_a_sound_picture(tmp_path, tiny_backbone, photos, monkeypatch):
    from pelm.backbone.onnx_runtime import OnnxModel

    calls, run = [], OnnxModel.run

    def failing(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise RuntimeError("Failed to allocate memory")
        return run(*arguments)

    with Learner.create(tmp_path, tiny_backbone, hidden=0) as learner:
        monkeypatch.setattr(OnnxModel, "run", failing)
        with pytest.raises(PelmError, match="Failed to allocate"):
            learner.learn(photos)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_child_answers(tmp_path, tiny_backbone, photos):
    need(hasattr(os, "fork"), "needs fork")
    files = sorted(photos.glob("*/*")) * 2
    with Learner.create(tmp_path, tiny_backbone, hidden=8, threads=2) as learner:
        learner.learn(photos)
        right = learner.predict(files[0])[0]
        if (child := os.fork()) == 0:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            try:
                os._exit(learner.predict(files)[0] != right)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0 and learner.predict(files[0])[0] == right


def test_a_full_temporary_folder_is_named_and_the_store_s_disk_is_not_blamed(tmp_path, monkeypatch):
    def full(source, target):
        raise OSError(errno.ENOSPC, "No space left on device", str(target))

    with Learner.open(taught(tmp_path / "store")) as learner:
        monkeypatch.setattr(shutil, "copyfile", full)
        with pytest.raises(StoreError, match="TMPDIR"):
            learner.backup(tmp_path / "saved")


def test_numpy_s_numbers_and_pandas_tables_are_taken_and_a_refusal_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="threads"):
        Learner.create(tmp_path / "store", dim=8, threads=0)
    assert not (tmp_path / "store").exists()
    table = pd.DataFrame(clusters(6, dim=8)[0])
    with Learner.create(tmp_path / "store", dim=np.int64(8), c=np.float32(1), keep=np.int32(9)) as learner:
        assert learner.enroll("a", table).added == 6 and learner.predict(table.iloc[0])[0].best == "a"


def test_info_answers_for_a_backup_and_without_the_backbone_s_file(tmp_path, tiny_backbone, photos):
    with Learner.create(tmp_path / "store", tiny_backbone, hidden=0) as learner:
        learner.learn(photos)
        learner.backup(tmp_path / "saved")
        right = learner.info().digest
    next((tmp_path / "store").glob("backbone-*")).unlink()
    for name in ("saved", "store"):
        with Learner.open(tmp_path / name) as learner:
            assert learner.info().digest == right
    with Learner.open(tmp_path / "saved") as learner, pytest.raises(StoreError, match="is a backup"):
        learner.forget("red")
