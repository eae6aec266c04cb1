"""Stores of older formats, before, during and after their migration."""

import shutil
import sqlite3
from dataclasses import replace

import pytest

from pelm import InputError, Learner, Setup, StoreError
from pelm.store import Store
from pelm.store.db import database
from tests.edge.stores import reference_digest
from tests.helpers import ROOT, clusters, pairs
from tests.host.running import run, run_json

V1 = ROOT / "tests" / "formats" / "v1"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def released(name, tmp_path):
    return shutil.copytree(V1.with_name("v1-cases") / name, tmp_path / name)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["int8", "float32", "pictures"])
def test_reading_and_refused_changes_leave_it_as_it_is_and_it_syncs_with_its_migrated_copy(tmp_path, name, version):
    original = V1.with_name(f"v{version}") / name / "store"
    old, new = (shutil.copytree(original, tmp_path / side) for side in ("old", "new"))
    with Learner.open(old) as reader, Learner.open(new) as migrated:
        info, history = reader.info(), reader.history(samples=True)
        reader.review(), reader.check(), reader.undo(dry_run=True), reader.backup(tmp_path / "saved")
        with pytest.raises(InputError):
            reader.forget("no such class")
        migrated.config(strictness=0.4)
        assert (info.format_version, migrated.info().format_version) == (version, 3)
        assert migrated.history(samples=True) == history and migrated.check().ok
        assert {(target.added, target.digest) for target in reader.sync(migrated).targets} == {(0, info.digest)}
        assert contents(old) == contents(original)
        migrated.undo()
        migrated.rename("mug", "beaker")
        report = reader.sync(migrated)
        assert (report.targets[0].removed, report.problems) == (2, ()) and reader.classes() == migrated.classes()


def test_copies_that_went_their_own_ways_under_the_release_sync_without_doubling(tmp_path):
    a, b = released("fork-a", tmp_path), released("fork-b", tmp_path)
    with Learner.open(a) as learner:
        report = learner.sync(b)
        assert [target.added for target in report.targets] == [371, 375]
        assert "367 of the samples of 'c0' are in 'mug' too" in report.warnings[0]
        learner.rename("c0", "mug", join=True)
        extra = [(x, label) for seed, label in enumerate("xyy", 1) for x in clusters(4, seed=seed)[0]]
        right = reference_digest([(x, y.replace("c0", "mug")) for x, y in pairs(1100)] + extra)
        assert {target.digest for target in learner.sync(b).targets} == {right}


def test_a_migration_that_fails_leaves_the_store_as_it_was(tmp_path, monkeypatch):
    def then_full(*arguments, real=database.replace_tables):
        real(*arguments)
        raise sqlite3.OperationalError("database or disk is full")

    folder = released("plain", tmp_path)
    before = contents(folder)
    monkeypatch.setattr(database, "replace_tables", then_full)
    with Learner.open(folder) as learner, pytest.raises(StoreError, match="disk is full"):
        learner.forget("c0")
    assert contents(folder) == before


def test_a_store_that_the_release_harmed_with_invisible_marks_opens_and_can_be_put_right(tmp_path):
    with Learner.open(released("invisible-marks", tmp_path)) as learner:
        assert learner.classes() == {"mug": 1, "\u200emug": 1}
        learner.rename("\u200emug", "mug", join=True)
        assert learner.classes() == {"mug": 2} and learner.check().ok


def test_sums_that_the_release_spoilt_by_forgetting_a_glitch_are_found_and_salvaged(tmp_path):
    folder = released("glitch", tmp_path)
    assert "cannot be solved" in Learner.examine(folder).problems[0]
    Learner.salvage(folder, tmp_path / "new")
    with Learner.open(tmp_path / "new") as learner:
        assert [answer.best for answer in learner.predict(clusters(3)[0])] == ["c0", "c1", "c2"]


def test_a_rebuild_keeps_an_older_stores_crop_for_its_own_backbone_and_drops_it_for_another(tmp_path, tiny_backbone):
    folder = shutil.copytree(V1.with_name("v2") / "pictures" / "store", tmp_path / "old")
    with Store(folder) as store, store.write() as change:
        change.put_settings(replace(change.settings, fit="crop"))
    with Learner.open(folder) as learner:
        learner.rebuild(tmp_path / "same", Setup(hidden=4))
    run("rebuild", folder, tmp_path / "other", "--backbone", tiny_backbone)
    assert [run_json("info", tmp_path / name)["fit"] for name in ("same", "other")] == ["crop", "whole"]


def test_the_older_default_of_keep_becomes_all_and_a_chosen_limit_stays(tmp_path):
    for name, keep in (("float32", "all"), ("int8", 10)):
        with Learner.open(shutil.copytree(V1.with_name("v2") / name / "store", tmp_path / name)) as learner:
            before = learner.info()
            learner.config(strictness=0.3)
            after = learner.info()
            assert (before.keep, after.keep, after.digest, after.format_version) == (keep, keep, before.digest, 3)
            assert learner.config(keep=20_000)["keep"] == learner.info().keep == 20_000
            assert learner.forget("mug").removed and learner.check().ok
