"""Real full, read-only and cut-off file systems, mounted on this machine. They need root, but no guest."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import pytest

from pelm import Learner, StoreError
from tests.edge.busy_writer import Writer, steps_done
from tests.edge.stores import reference_digest, small
from tests.helpers import clusters, need, pairs


@contextmanager
def mounted(folder, *arguments):
    need(sys.platform == "linux" and os.geteuid() == 0, "needs root, to mount")
    folder.mkdir(exist_ok=True)
    need(subprocess.run(["mount", *arguments, folder]).returncode == 0, "needs leave to mount")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def card(tmp_path):
    with mounted(tmp_path / "card", "-t", "tmpfs", "-o", "size=2m", "tmpfs") as folder:
        yield folder


def fill(card, leaving):
    with (card / "filler").open("wb", buffering=0) as file:
        with suppress(OSError):
            while file.write(bytes(4096)):
                pass
        file.truncate(max(file.tell() - leaving, 0))


def test_a_full_disk_gives_a_clear_error_wherever_it_strikes(card, tmp_path):
    with small(tmp_path / "other") as other:
        other.learn(pairs(9, seed=1))
    refusals = []
    for leaving in (*range(0, 160_000, 8192), 2**20):
        refusals.append(0)
        with small(card / "store") as learner:
            learner.learn(pairs(20))
            fill(card, leaving)
            for change in (
                lambda: learner.learn(pairs(40, seed=2)),
                lambda: learner.merge(tmp_path / "other"),
                lambda: learner.forget("c2"),
                lambda: learner.backup(card / "saved", force=True),
            ):
                before = learner.info().digest
                try:
                    change()
                except StoreError as error:
                    assert "disk is full" in str(error) and learner.info().digest == before
                    refusals[-1] += 1
                assert learner.predict(clusters(1)[0])[0].label == "c0" and learner.check().ok
            (card / "filler").unlink()
            assert learner.enroll("later", clusters(20, seed=3)[0]).added == 20
        shutil.rmtree(card / "store")
        assert not any(card.glob("*.tmp"))
    # Only `forget` works on a disk with no room at all.
    assert refusals[0] == 3 and refusals[-1] == 0 and len(set(refusals)) > 2


@pytest.mark.parametrize("cut_in_mid_change", [False, True])
def test_a_store_on_read_only_media_still_predicts(card, tmp_path, cut_in_mid_change):
    with small(tmp_path / "store") as learner:
        learner.learn(pairs(20))
    with closing(sqlite3.connect(tmp_path / "store/store.db", isolation_level=None)) as database:
        if cut_in_mid_change:
            # A small cache makes SQLite write to the file, and so need its journal, before any commit.
            database.executescript("PRAGMA cache_size = 1; BEGIN; CREATE TABLE cut AS SELECT randomblob(200000)")
        shutil.copytree(tmp_path / "store", card / "store")
    assert (card / "store/store.db-journal").exists() or not cut_in_mid_change
    subprocess.run(["mount", "-o", "remount,ro", card], check=True)
    with Learner.open(card / "store") as learner:
        assert [answer.label for answer in learner.predict(clusters(3)[0])] == ["c0", "c1", "c2"]
        assert learner.check().ok
        with pytest.raises(StoreError, match="read-only"):
            learner.forget("c0")
        learner.backup(tmp_path / "saved")
        if not cut_in_mid_change:
            subprocess.run(["mount", "-o", "remount,rw", card], check=True)
            assert learner.enroll("later", clusters(2, seed=3)[0]).added == 2
    with Learner.restore(tmp_path / "copy", tmp_path / "saved") as learner:
        assert learner.info().digest == reference_digest(pairs(20))


def test_50_real_cuts_on_ext4_lose_nothing(tmp_path):
    """A copy of a mounted image holds what was synced, and lacks what was only in the page cache."""
    need(shutil.which("mkfs.ext4"), "needs mkfs.ext4")
    image, copy, rng, done = tmp_path / "card.img", tmp_path / "cut.img", random.Random(1), 0
    subprocess.run(["mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0", image, "16M"], check=True)
    with mounted(tmp_path / "card", "-o", "loop", image) as card:
        small(card / "store", every=7).close()
        shutil.copyfile(image, copy)
    with closing(Writer()) as writer:
        for _ in range(50):
            copy.replace(image)
            with mounted(card, "-o", "loop", image):
                assert not (card / "unsynced").exists() or (card / "unsynced").read_text() == ""
                done = writer.run_and_kill(card / "store", steps_done(card / "store", done), rng)
                (card / "unsynced").write_text("this shows that the cut is real")
                shutil.copyfile(image, copy)
    with mounted(card, "-o", "loop", copy):
        assert steps_done(card / "store", done) > 20
