"""Real full and read-only file systems."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

from pelm import Learner, StoreError
from pelm.store.folder import Store
from tests.edge.stores import reference_digest, small
from tests.helpers import clusters, need, pairs


@pytest.fixture
def card(tmp_path):
    need(sys.platform == "linux" and os.geteuid() == 0, "needs root, to mount a tmpfs")
    (folder := tmp_path / "card").mkdir()
    done = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], capture_output=True)
    need(done.returncode == 0, "needs leave to mount a tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(card, leaving):
    with (card / "filler").open("wb", buffering=0) as file:
        with suppress(OSError):
            while file.write(bytes(4096)):
                pass
        file.truncate(max(file.tell() - leaving, 0))


def test_a_full_disk_gives_a_clear_error_wherever_it_strikes(card, tmp_path):
    with small(tmp_path / "other") as other:
        other.learn(pairs(9, seed=1))
    refused = 0
    for leaving in range(0, 72_000, 8192):
        with small(card / "store") as learner:
            learner.learn(pairs(20))
            fill(card, leaving)
            for change in (
                lambda: learner.learn(pairs(40, seed=2)),
                lambda: learner.merge(tmp_path / "other"),
                lambda: learner.forget("c2"),
                lambda: learner.backup(card / "saved"),
            ):
                before = learner.info().digest
                try:
                    change()
                except StoreError as error:
                    assert "disk is full" in str(error) and learner.info().digest == before
                    refused += 1
                assert learner.predict(clusters(1)[0])[0].label == "c0" and learner.check().ok
            (card / "filler").unlink()
            assert learner.enroll("later", clusters(20, seed=3)[0]).added == 20
        shutil.rmtree(card / "store")
        assert not any(card.glob("*.tmp"))
    assert 8 < refused < 36


@pytest.mark.parametrize("cut_in_mid_change", [False, True])
def test_a_store_on_read_only_media_still_predicts(card, tmp_path, cut_in_mid_change):
    with small(tmp_path / "store") as learner:
        learner.learn(pairs(20))
    with Store(tmp_path / "store") as store, store.write() as transaction:
        if cut_in_mid_change:
            # A small cache makes SQLite write to the file, and so need its journal, before any commit.
            transaction.tables.connection.execute("PRAGMA cache_size = 1")
            transaction.tables.connection.execute("UPDATE log SET x = zeroblob(9000)")
        shutil.copytree(tmp_path / "store", card / "store")
    subprocess.run(["mount", "-o", "remount,ro", card], check=True)
    with Learner.open(card / "store") as learner:
        assert [answer.label for answer in learner.predict(clusters(3)[0])] == ["c0", "c1", "c2"]
        assert not learner.solve().kept and learner.check().ok
        with pytest.raises(StoreError, match="read-only"):
            learner.forget("c0")
        learner.backup(tmp_path / "saved")
    with Learner.restore(tmp_path / "copy", tmp_path / "saved") as learner:
        assert learner.info().digest == reference_digest(pairs(20))
