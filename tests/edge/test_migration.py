"""Format 1 → format 2, beside the release that wrote it."""

import shutil
import sqlite3

import pytest

from pelm import InputError, Learner, StoreError
from pelm.store.db import database
from tests.edge.stores import reference_digest
from tests.helpers import ROOT, clusters, pairs
from tests.release.runner import the_release

V1 = ROOT / "tests" / "formats" / "v1"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def released(folder, steps):
    """Run steps on `store`, a Learner of the release, which is made if the folder is not there."""
    the_release().python(
        "import os, sys; from pelm import Learner; from tests.helpers import clusters, pairs\n"
        "make = Learner.open if os.path.exists(sys.argv[1]) else lambda f: Learner.create(f, dim=24, hidden=16)\n"
        f"store = make(sys.argv[1])\n{steps}",
        folder,
    )
    return folder


@pytest.mark.parametrize("name", ["int8", "float32", "pictures"])
def test_reading_and_refused_changes_leave_it_as_it_is_and_it_syncs_with_its_migrated_copy(tmp_path, name):
    old, new = (shutil.copytree(V1 / name / "store", tmp_path / side) for side in ("old", "new"))
    with Learner.open(old) as reader, Learner.open(new) as migrated:
        info, history = reader.info(), reader.history(samples=True)
        reader.review(), reader.check(), reader.undo(dry_run=True), reader.backup(tmp_path / "saved")
        with pytest.raises(InputError):
            reader.forget("no such class")
        migrated.config(strictness=0.4)
        assert (info.format_version, migrated.info().format_version, migrated.info().solved) == (1, 2, True)
        assert migrated.history(samples=True) == history and migrated.check().ok
        assert {(target.added, target.digest) for target in reader.sync(migrated).targets} == {(0, info.digest)}
        assert contents(old) == contents(V1 / name / "store")
        migrated.undo()
        migrated.rename("mug", "beaker")
        report = reader.sync(migrated)
        assert (report.targets[0].removed, report.problems) == (2, ()) and reader.classes() == migrated.classes()


def test_copies_that_went_their_own_ways_under_the_release_sync_without_doubling(tmp_path):
    a = released(tmp_path / "a", "store.learn(pairs(1100))")
    b = shutil.copytree(a, tmp_path / "b")
    released(a, "store.enroll('x', clusters(4, seed=1)[0]); store.enroll('y', clusters(4, seed=2)[0])")
    released(b, "store.enroll('y', clusters(4, seed=3)[0]); store.rename('c0', 'mug')")
    with Learner.open(a) as learner:
        report = learner.sync(b)
        assert [target.added for target in report.targets] == [371, 375]
        assert "367 of the samples of 'c0' stand under 'mug' too" in report.warnings[0]
        learner.rename("c0", "mug", join=True)
        extra = [(x, label) for seed, label in enumerate("xyy", 1) for x in clusters(4, seed=seed)[0]]
        right = reference_digest([(x, y.replace("c0", "mug")) for x, y in pairs(1100)] + extra)
        assert {target.digest for target in learner.sync(b).targets} == {right}


def test_a_migration_that_fails_leaves_a_store_that_the_release_opens(tmp_path, monkeypatch):
    def then_full(*arguments, real=database.replace_tables):
        real(*arguments)
        raise sqlite3.OperationalError("database or disk is full")

    folder = released(tmp_path / "store", "store.learn(pairs(30))")
    monkeypatch.setattr(database, "replace_tables", then_full)
    with Learner.open(folder) as learner, pytest.raises(StoreError, match="disk is full"):
        learner.forget("c0")
    released(folder, "assert store.check().ok and store.undo().removed == {'c0': 10, 'c1': 10, 'c2': 10}")


def test_a_store_that_the_release_harmed_with_invisible_marks_opens_and_can_be_put_right(tmp_path):
    steps = "x = clusters(2)[0]; store.enroll('mug', x[0]); store.enroll('\\u200e \\u200emug', x[1])"
    with Learner.open(released(tmp_path / "store", steps)) as learner:
        assert learner.classes() == {"mug": 1, "\u200emug": 1}
        learner.rename("\u200emug", "mug", join=True)
        assert learner.classes() == {"mug": 2} and learner.check().ok


def test_sums_that_the_release_spoilt_by_forgetting_a_glitch_are_found_and_salvaged(tmp_path):
    Learner.check_vacant(folder := tmp_path / "store")
    the_release().python(
        "import sys; import numpy as np; from pelm import Learner; from tests.helpers import pairs\n"
        "store = Learner.create(sys.argv[1], dim=24, hidden=16, raw=True, keep=1500); store.learn(pairs(3000))\n"
        "store.learn([(np.full(24, 65535.0), 'glitch'), *pairs(1100, seed=1)]); store.forget('glitch')",
        folder,
    )
    assert "cannot be solved" in Learner.examine(folder).problems[0]
    Learner.salvage(folder, tmp_path / "new")
    with Learner.open(tmp_path / "new") as learner:
        assert [answer.best for answer in learner.predict(clusters(3)[0])] == ["c0", "c1", "c2"]
