"""With no flags, a command destroys only what it names. Each test is one way in which samples were once lost."""

import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from pelm import Learner, StoreError
from pelm.store import Store
from tests.edge.stores import digest, reference_digest, reference_rows, small
from tests.helpers import clusters, pairs
from tests.host.running import run, run_json

X = clusters(90, noise=0.2)[0]
MUGS, CUPS, JUGS = X[0::3], X[1::3], X[2::3]


def store(folder, like=None, options=None, **taught):
    with Learner.open(shutil.copytree(like, folder)) if like else small(folder, **options or {}) as learner:
        for label, vectors in taught.items():
            learner.enroll(label, vectors)
    return folder


def taught(**classes):
    return reference_digest([(x, label) for label, vectors in classes.items() for x in vectors])


def newest(folder):
    return run_json("history", folder)["enrolments"][0]["id"]


def test_by_default_nothing_is_trimmed_so_an_old_class_is_forgotten_exactly(tmp_path):
    later = pairs(22_000, dim=4)
    with Learner.create(tmp_path / "s", dim=4, hidden=2) as learner:
        learner.enroll("alice", clusters(5, dim=4, seed=1)[0])
        learner.learn(later)
        assert learner.forget("alice").residue == 0
        assert learner.info().digest == reference_digest(later, 4, 2)


def test_a_sync_trims_no_log_until_all_of_it_has_been_sent(tmp_path, monkeypatch):
    monkeypatch.setattr("pelm.sync.facts.LARGEST_PAGE_BYTES", 500)
    first = store(tmp_path / "a", options={"keep": 45}, base=X[:5] + 1)
    stores = [first, *(store(tmp_path / name, first) for name in "bc")]
    for folder, (label, vectors) in zip(stores, {"mug": MUGS, "cup": CUPS, "jug": JUGS}.items(), strict=True):
        with Learner.open(folder) as learner:
            learner.enroll(label, vectors)
    right = taught(base=X[:5] + 1, mug=MUGS, cup=CUPS, jug=JUGS)
    assert {target["digest"] for target in run_json("sync", *stores)["targets"]} == {right}
    assert all(run_json("info", folder)["embeddings_kept"] == 45 for folder in stores)


def test_a_sync_that_trimmed_logs_would_leave_inexact_is_refused_before_any_change(tmp_path):
    a = store(tmp_path / "a", options={"keep": 2}, base=JUGS)
    b = store(tmp_path / "b", a, cup=CUPS)
    with Learner.open(a) as learner:
        learner.enroll("mug", MUGS)
        learner.rename("base", "jug")
    before = digest(a), digest(b)
    assert "Nothing was changed" in run("sync", a, b, status=1).stderr and (digest(a), digest(b)) == before


def test_under_a_limit_a_forgotten_mean_leaves_both_sums_and_a_sync_takes_out_the_rest(tmp_path):
    hub = store(tmp_path / "hub", alice=MUGS, cup=CUPS)
    device = store(tmp_path / "device", options={"keep": 5})
    run("sync", hub, device)
    assert "scatter" in run("forget", device, "alice").stderr
    with Store(device) as opened, opened.read() as reading:
        sums, (residue,) = reading.parts().add_up(), reading.residues
    alice = reference_rows(MUGS)
    scatter = (alice - alice.mean(0)).T @ (alice - alice.mean(0))
    with Store(store(tmp_path / "cups", cup=CUPS)) as opened, opened.read() as reading:
        left = sums.m - reading.parts().add_up().m
    assert not sums.classes.p[residue].any()
    assert np.abs(np.sort(left) - np.sort(scatter[np.triu_indices(len(scatter))])).max() <= 0.5 + 1e-6
    run("sync", hub, device)
    assert digest(hub) == digest(device) == taught(cup=CUPS)


def test_a_rebuild_that_would_lose_samples_is_refused_unless_told(tmp_path):
    old = store(tmp_path / "old", options={"keep": 20}, mug=MUGS, cup=CUPS)
    refusal = run("rebuild", old, tmp_path / "new", status=1).stderr
    assert "40 samples" in refusal and "--yes" in refusal and not (tmp_path / "new").exists()
    assert run_json("rebuild", old, tmp_path / "new", "--yes")["left_behind"] == {"mug": 30, "cup": 10}


def test_a_restore_counts_the_newer_samples_and_needs_consent(tmp_path):
    shop, saved = store(tmp_path / "shop", mug=MUGS), tmp_path / "saved.pelm"
    run("backup", shop, saved)
    with Learner.open(shop) as learner:
        learner.enroll("cup", CUPS)
    assert "30 samples of 'cup'" in run("restore", shop, saved, status=1).stderr
    with pytest.raises(StoreError, match="force=True"):
        Learner.restore(shop, saved)
    assert digest(shop) == taught(mug=MUGS, cup=CUPS)
    run("restore", shop, saved, "--yes")
    assert digest(shop) == taught(mug=MUGS)


def test_a_restore_counts_files_that_were_taught_again_under_another_label(tmp_path):
    shop, saved = store(tmp_path / "shop", mug=MUGS), tmp_path / "saved.pelm"
    run("backup", shop, saved)
    with Learner.open(shop) as learner:
        learner.enroll("cup", MUGS)
    assert "30 samples of 'cup'" in run("restore", shop, saved, status=1).stderr


def test_a_restore_over_samples_without_ids_needs_consent_however_large_the_backup(tmp_path):
    shop = store(tmp_path / "shop", options={"keep": 0}, mug=MUGS)
    run("backup", store(tmp_path / "other", options={"keep": 0}, cup=CUPS, jug=JUGS), other := tmp_path / "other.pelm")
    assert "30 samples" in run("restore", shop, other, status=1).stderr and digest(shop) == taught(mug=MUGS)
    run("backup", shop, own := tmp_path / "own.pelm")
    run("restore", shop, own)


def test_a_backup_replaces_only_an_earlier_backup_of_its_store(tmp_path):
    shop, empty = store(tmp_path / "shop", mug=MUGS), store(tmp_path / "empty")
    older = store(tmp_path / "older", shop)
    thesis, saved = tmp_path / "thesis.docx", tmp_path / "saved.pelm"
    thesis.write_text("mine")
    run("backup", shop, saved)
    with Learner.open(shop) as learner:
        learner.enroll("cup", CUPS)
        learner.forget("mug")
    run("backup", shop, saved)
    for source, file, why in (
        (shop, thesis, "not a backup"),
        (empty, saved, "another store"),
        (older, saved, "30 samples"),
    ):
        before = file.read_bytes()
        assert why in run("backup", source, file, status=1).stderr and file.read_bytes() == before
    run("backup", shop, thesis, "--yes")
    assert digest(thesis) == taught(cup=CUPS)


def test_a_store_without_ids_does_not_replace_a_later_backup(tmp_path):
    older = store(tmp_path / "older", options={"keep": 0}, mug=MUGS)
    run("backup", older, saved := tmp_path / "saved.pelm")
    run("backup", store(tmp_path / "newer", older, cup=CUPS), saved)
    assert "more teaching" in run("backup", older, saved, status=1).stderr
    assert digest(saved) == taught(mug=MUGS, cup=CUPS)


@pytest.mark.parametrize("change", ["remove", "forget"])
def test_undo_does_not_reach_past_a_change_that_is_for_good(tmp_path, change):
    shop = store(tmp_path / "shop", mug=MUGS, cup=CUPS)
    run(change, shop, newest(shop) if change == "remove" else "cup")
    assert f"was a {change}" in run("undo", shop, status=1).stderr and digest(shop) == taught(mug=MUGS)


def test_undo_takes_back_each_correction_in_turn_and_a_sync_follows(tmp_path):
    shop = store(tmp_path / "shop", mug=MUGS, cup=CUPS, jug=JUGS)
    other, states = store(tmp_path / "other", shop), []
    for change in (
        ("relabel", "pot", newest(shop)),
        ("rename", "cup", "mug", "--join"),
        ("rename", "mug", "empty scene"),
    ):
        states.append(digest(shop))
        run(change[0], shop, *change[1:])
    assert run_json("info", shop)["background"] == {"empty scene": 60}
    run("sync", shop, other)
    for action, moved in (("rename", {"mug": 60}), ("join", {"cup": 30}), ("relabel", {"jug": 30})):
        shown = run_json("undo", shop, "--dry-run")
        assert (shown["action"], shown["moved"], shown["removed"]) == (action, moved, {}) and shown["samples"]
        run("undo", shop)
        assert digest(shop) == states.pop()
    run("sync", shop, other)
    assert digest(other) == digest(shop) and run_json("info", other)["background"] == {}
    assert run_json("undo", shop)["removed"] == {"jug": 30}


def test_a_forget_is_refused_if_the_class_is_no_longer_what_was_shown(tmp_path):
    with Learner.open(store(tmp_path / "shop", mug=MUGS, cup=CUPS, jug=JUGS)) as learner:
        shown = learner.forget("mug", dry_run=True)
        learner.rename("cup", "mug", join=True)
        with pytest.raises(StoreError, match="nothing was done"):
            learner.forget("mug", token=shown.token)
        shown = learner.forget("mug", dry_run=True)
        learner.enroll("jug", MUGS[0])
        assert learner.forget("mug", token=shown.token).removed == {"mug": 60}


@pytest.mark.parametrize("correction", ["rename", "relabel"])
def test_a_correction_that_the_forgetter_never_saw_needs_consent(tmp_path, correction):
    shop = store(tmp_path / "shop", cup=CUPS, mgu=MUGS)
    laptop, informed = store(tmp_path / "laptop", shop), store(tmp_path / "informed", shop)
    run(correction, shop, *(("mgu", "mug") if correction == "rename" else ("mug", newest(shop))))
    run("forget", laptop, "mgu")
    refusal = run("sync", shop, laptop, status=1).stderr
    assert "30 samples of 'mug'" in refusal and digest(shop) == taught(cup=CUPS, mug=MUGS)
    run("sync", shop, informed)
    run("forget", informed, "mug")
    run("sync", shop, informed)
    assert digest(shop) == taught(cup=CUPS)


@pytest.mark.parametrize("removal", ["remove", "undo"])
def test_a_rename_that_the_remover_never_saw_needs_consent(tmp_path, removal):
    laptop = store(tmp_path / "laptop", cup=CUPS, mgu=MUGS)
    shop, informed = store(tmp_path / "shop", laptop), store(tmp_path / "informed", laptop)
    run("rename", shop, "mgu", "mug")
    run(removal, laptop, *([newest(laptop)] if removal == "remove" else []))
    assert "30 samples of 'mug'" in run("sync", shop, laptop, status=1).stderr
    run("sync", shop, informed)
    run("remove", informed, newest(informed))
    run("sync", shop, informed)
    assert digest(shop) == taught(cup=CUPS)


def test_a_merge_leaves_out_what_was_removed_here_unless_told_to_revive_it(tmp_path):
    ours = store(tmp_path / "ours", alice=MUGS, bob=CUPS)
    theirs = store(tmp_path / "theirs", ours, carol=JUGS, alice=MUGS[:2] + 1)
    run("forget", ours, "alice")
    planned = run_json("merge", ours, theirs, "--dry-run")
    assert (planned["added"], planned["skipped"]) == (30, 30) and digest(ours) == taught(bob=CUPS)
    assert "--revive" in run("merge", ours, theirs).stderr and digest(ours) == taught(bob=CUPS, carol=JUGS)
    assert run_json("merge", ours, theirs, "--revive")["added"] == 32 and digest(ours) == digest(theirs)
    assert [(one["added"], one["removed"]) for one in run_json("sync", ours, theirs)["targets"]] == [(0, 0), (0, 0)]


def test_labels_that_differ_only_by_case_are_named_by_a_sync(tmp_path):
    a, b = store(tmp_path / "a", Mango=MUGS), store(tmp_path / "b", mango=CUPS)
    assert run("sync", a, b).stderr.count("only by case") == 1


@pytest.fixture
def album(tmp_path, tiny_backbone, photos):
    def make(name, *flags):
        run("init", tmp_path / name, "--backbone", tiny_backbone, "--hidden", 8, "--keep-pictures", *flags)
        return tmp_path / name

    return make


@pytest.mark.parametrize("way", ["sync", "merge", "learn"])
def test_pictures_that_had_no_room_are_named_and_filled_in_later(album, photos, way):
    full, tight = album("full"), album("tight", "--picture-room", "20000")
    run("learn", full, photos)
    assert "room for kept pictures" in run("sync", full, tight).stderr
    assert 0 < run_json("info", tight)["pictures_kept"] < 18
    run("config", tight, "picture_room=10M")
    run(way, tight, photos if way == "learn" else full)
    assert run_json("info", tight)["pictures_kept"] == 18 and run_json("check", tight)["ok"]


def test_a_rebuild_carries_every_picture_into_a_smaller_room(album, photos, tmp_path):
    run("learn", full := album("full"), photos)
    run("rebuild", full, tmp_path / "new", "--picture-room", "20000")
    assert run_json("info", tmp_path / "new")["pictures_kept"] == 18


def test_saved_pictures_follow_a_relabel_and_are_refused_beside_removed_ones(album, photos, tmp_path):
    run("enroll", shop := album("shop"), "red", photos / "red")
    run("enroll", shop, "blue", photos / "green")
    run("save-pictures", shop, saved := tmp_path / "saved")
    run("relabel", shop, "green", newest(shop))
    run("save-pictures", shop, saved)
    assert {folder.name: len(list(folder.iterdir())) for folder in saved.iterdir()} == {"red": 6, "green": 6}
    run("forget", shop, "green")
    assert "6 saved pictures" in run("save-pictures", shop, saved, status=1).stderr


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_drawings_reports_and_embeddings_are_private_and_a_chosen_mode_stays(album, photos, tmp_path):
    run("learn", shop := album("shop"), photos)
    (out := tmp_path / "out").mkdir()
    run("predict", shop, photos / "red", "--draw", out / "drawn")
    run("evaluate", shop, photos, "--report", out / "report.html")
    run("embed", shop, photos, "-o", saved := out / "photos.npz")
    assert not any(path.stat().st_mode & 0o077 for path in out.rglob("*"))
    saved.chmod(0o640)
    run("embed", shop, photos, "-o", saved)
    assert saved.stat().st_mode & 0o777 == 0o640


def test_a_rebuild_to_a_scale_in_another_order_moves_the_columns(tmp_path):
    x, labels = clusters(60, dim=3, noise=0.1)
    rows = [
        dict(zip("abc", row * (1, 100, 10_000), strict=True), label=label) for row, label in zip(x, labels, strict=True)
    ]
    for name, columns in (("abc", "abc"), ("cab", "cab"), ("other", "abc")):
        lines = [",".join(str(row[column]) for column in (*columns, "label")) for row in rows]
        heading = ",".join((*(columns if name != "other" else "abz"), "label"))
        (tmp_path / f"{name}.csv").write_text("\n".join([heading, *lines]))
    run("init", old := tmp_path / "old", "--scale-from", tmp_path / "abc.csv")
    run("learn", old, tmp_path / "abc.csv")
    run("rebuild", old, tmp_path / "new", "--scale-from", tmp_path / "cab.csv")
    assert run_json("evaluate", tmp_path / "new", tmp_path / "abc.csv")["accuracy"] == 1
    assert "'c'" in run("rebuild", old, tmp_path / "no", "--scale-from", tmp_path / "other.csv", status=1).stderr


def test_salvage_uses_the_backbone_that_it_is_given(album, photos, tiny_backbone, tmp_path):
    run("learn", shop := album("shop"), photos)
    next(shop.glob("backbone-*")).write_bytes(b"rot")
    run("check", shop, "--salvage", tmp_path / "new", "--backbone", tiny_backbone)
    assert digest(tmp_path / "new") == digest(shop) and run_json("check", tmp_path / "new")["ok"]


def test_a_restore_over_a_store_with_one_bad_row_still_counts_what_it_would_lose(tmp_path):
    shop, saved = store(tmp_path / "shop", mug=MUGS), tmp_path / "saved.pelm"
    run("backup", shop, saved)
    with Learner.open(shop) as learner:
        learner.enroll("cup", CUPS)
    with closing(sqlite3.connect(shop / "store.db")) as database, database:
        database.execute("UPDATE samples SET x_hash = 1 WHERE seq = 60")
    assert "30 samples" in run("restore", shop, saved, status=1).stderr
