import itertools
import random
import sqlite3
from contextlib import suppress

import numpy as np
import pytest

from pelm import Learner, PelmError, StoreDamagedError, StoreError, sync
from pelm.store import Store
from pelm.store.db.schema import FORMAT_2
from pelm.store.files import sealed
from tests.edge.stores import checkpoint_every, digest, reference_digest, small
from tests.helpers import pairs


@pytest.fixture
def saved(tmp_path):
    with small(tmp_path / "store") as learner:
        learner.learn(pairs(20))
        learner.backup(tmp_path / "saved.pelm")
        learner.learn(pairs(5, seed=1))
    return tmp_path / "saved.pelm"


def repack(file, files):
    sections = {name: sealed.Section.of(np.frombuffer(data, "u1"), "u1") for name, data in files.items()}
    file.write_bytes(b"".join(sealed.Writer("backup", {}, sections)))
    return file


def unpack(file):
    return {name: data.tobytes() for name, data in sealed.read(file, "backup").arrays.items()}


def test_a_backup_carries_its_backbone_and_replaces_a_store_that_is_in_use(tmp_path, tiny_backbone, photos):
    with Learner.create(tmp_path / "a", tiny_backbone, hidden=8) as learner:
        learner.learn(photos)
        learner.config(strictness=0.3)
        learner.backup(tmp_path / "a.pelm")
        right = learner.predict(photos)
    with small(tmp_path / "b") as running:
        running.learn(pairs(20))
        running.solve()
        Learner.restore(tmp_path / "b", tmp_path / "a.pelm", force=True).close()
        assert (running.predict(photos), running.config()["strictness"]) == (right, 0.3)
        assert running.learn(photos).added == 0
        with pytest.raises(StoreError, match="no enrolment"):
            running.undo()
    assert not any((tmp_path / "b").glob("checkpoint-*"))


def test_restoring_over_a_wrecked_store_sets_its_files_aside(tmp_path, saved):
    (tmp_path / "store" / "store.db").write_bytes(b"rot" * 4000)
    Learner.restore(tmp_path / "store", saved).close()
    assert digest(tmp_path / "store") == reference_digest(pairs(20))
    assert next((tmp_path / "store").glob("damaged-*/store.db")).read_bytes() == b"rot" * 4000


def test_a_damaged_backup_is_refused_and_the_store_is_untouched(tmp_path, saved):
    data, before, rng = saved.read_bytes(), digest(tmp_path / "store"), random.Random(0)
    spoilt = [b"", data[:10], data[:-1], data + b"\0", b"PELMSEAL\xff\xff\xff\xff" + data]
    for offset in [*range(0, 200, 3), *rng.sample(range(len(data)), 30)]:
        spoilt.append(data[:offset] + bytes([data[offset] ^ 1 << offset % 8]) + data[offset + 1 :])
    for copy in spoilt:
        saved.write_bytes(copy)
        with pytest.raises(StoreDamagedError, match="another backup"):
            Learner.restore(tmp_path / "store", saved)
    assert digest(tmp_path / "store") == before


@pytest.mark.parametrize("name", ["../escaped", "{}/escaped", "checkpoint-0123456789abcdef.bin/../../escaped"])
def test_a_backup_cannot_write_outside_the_store(tmp_path, saved, name, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    repack(saved, {**unpack(saved), name.format(tmp_path): b"x"})
    with pytest.raises(StoreDamagedError, match="no part of a store"):
        Learner.restore(tmp_path / "new", saved)
    assert not (tmp_path / "escaped").exists() and not (tmp_path / "new").exists()


def test_a_backup_cannot_claim_more_than_it_holds(tmp_path, saved):
    saved.write_bytes(b"".join(sealed.Writer("backup", {}, {"store.db": sealed.Section("u1", (2**50,), [b"x"])})))
    with pytest.raises(StoreDamagedError, match="not as long"):
        Learner.restore(tmp_path / "new", saved)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"checkpoint": "checkpoint-', '"checkpoint": "../store/checkpoint-'),
        ('"last_seq": 20', '"last_seq": "20"'),
        ('"tallies": {', '"tallies": {}, "more": {'),
        (None, "CREATE TRIGGER t AFTER INSERT ON log BEGIN DELETE FROM marks; END"),
        (None, "PRAGMA user_version = 4"),
        (None, "DELETE FROM hashes"),
    ],
)
def test_a_backup_with_a_forged_database_is_refused(tmp_path, saved, old, new):
    files, path = unpack(saved), tmp_path / "forged.db"
    path.write_bytes(files["store.db"])
    connection = sqlite3.connect(path, isolation_level=None)
    if old is None:
        connection.execute(new)
    else:
        body = connection.execute("SELECT body FROM header").fetchone()[0].replace(old, new)
        connection.execute("UPDATE header SET body = ?, seal = ?", (body, FORMAT_2.seal("header", (body,))))
    connection.close()
    with pytest.raises(StoreError, match=r"saved\.pelm"):
        Learner.restore(tmp_path / "new", repack(saved, {**files, "store.db": path.read_bytes()}))
    assert not (tmp_path / "new").exists()


def test_a_damaged_store_does_not_replace_a_good_backup(tmp_path, saved):
    good = saved.read_bytes()
    next((tmp_path / "store").glob("checkpoint-*")).write_bytes(b"rot")
    with Learner.open(tmp_path / "store") as learner:
        for target, cause in ((saved, "check --repair"), (tmp_path / "store" / "store.db", "inside the store")):
            with pytest.raises(PelmError, match=cause):
                learner.backup(target)
    assert saved.read_bytes() == good


@pytest.mark.parametrize("table", ["samples", "identities", "classes", "enrolments", "log"])
def test_a_backup_whose_sealed_rows_make_no_sense_is_refused_or_is_sound(tmp_path, saved, table):
    refused = 0
    for column, value in itertools.product(range(len(FORMAT_2.columns[table])), (7, b"\0" * 8, "\a")):
        folder = tmp_path / f"{column}-{type(value).__name__}"
        Learner.restore(folder, saved).close()
        with Store(folder) as store, suppress(sqlite3.Error, PelmError), store.write() as change:
            row = list(change.tables.first(table, "1"))
            row[column] = value
            change.tables.put(table, tuple(row))
        files = {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "reserve.bin"}
        try:
            with Learner.restore(folder / "again", repack(folder / "forged", files)) as learner:
                learner.history(samples=True)
                assert learner.forget("c1").removed == {"c1": 7} and learner.check().ok
        except StoreDamagedError:
            refused += 1
    assert refused >= 3


def test_a_slim_backup_restores_only_beside_its_backbone_and_gets_it_back(tmp_path, tiny_backbone, photos):
    with Learner.create(tmp_path / "a", tiny_backbone, hidden=200) as learner:
        checkpoint_every(tmp_path / "a", 5)
        learner.learn(photos)
        right = learner.info().digest
        for name in ("slim", "again"):
            learner.backup(tmp_path / name, backbone=False)
    assert list(unpack(tmp_path / "slim")) == ["store.db"]
    assert (tmp_path / "slim").read_bytes() == (tmp_path / "again").read_bytes()
    with pytest.raises(StoreError, match="without its backbone"):
        Learner.restore(tmp_path / "b", tmp_path / "slim")
    sync.with_backbone(tmp_path / "slim", tiny_backbone, tmp_path / "whole")
    for folder, file in (("a", "slim"), ("b", "whole")):
        with Learner.restore(tmp_path / folder, tmp_path / file) as learner:
            assert learner.info().digest == right and learner.check().ok and any((tmp_path / folder).glob("check*"))
