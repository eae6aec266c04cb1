"""The commands for corrections and fleets, on a folder and on a served port alike."""

import shutil
from contextlib import ExitStack

import numpy as np
import pytest

from pelm import Learner
from tests.bridge.rig import FAST, served
from tests.helpers import clusters
from tests.host.running import run, run_json

X, LABELS = clusters(60, noise=0.2)
MUGS, CUPS, JUGS = X[0::3], X[1::3], X[2::3]


class Shops:
    """Makes stores, and gives each as a TARGET of one kind."""

    def __init__(self, folder, on_ports, stack):
        self.folder, self.on_ports, self.stack = folder, on_ports, stack

    def target(self, store, **policy):
        if not self.on_ports:
            return str(store)
        return self.stack.enter_context(served(store, **{"share": True, **policy}))

    def new(self, name, **taught):
        return self.target(self.store(name, **taught))

    def store(self, name, **taught):
        with Learner.create(self.folder / name, dim=24, hidden=16) as learner:
            for label, vectors in taught.items():
                learner.enroll(label, vectors)
        return self.folder / name

    def digest_of(self, **taught):
        """That of a fresh store that is taught only this."""
        store = self.store("fresh", **taught)
        found = digest(store)
        shutil.rmtree(store)
        return found

    def teach(self, target, label, vectors):
        np.savez(self.folder / "vectors.npz", x=vectors)
        pelm("enroll", target, label, self.folder / "vectors.npz")


@pytest.fixture(params=["folders", "ports"])
def shops(request, tmp_path):
    with ExitStack() as stack:
        yield Shops(tmp_path, request.param == "ports", stack)


def pelm(*arguments, **options):
    return run(*arguments, "--baud", FAST, **options)


def pelm_json(*arguments, **options):
    return run_json(*arguments, "--baud", FAST, **options)


def digest(target):
    return pelm_json("info", target)["digest"]


def test_a_wrong_sample_is_found_and_moved_and_an_old_enrolment_is_removed(shops):
    shop = shops.new("shop", jug=JUGS, mug=[*MUGS, CUPS[0]], cup=CUPS[1:])
    newest, middle, oldest = pelm_json("history", shop)["enrolments"]
    assert set(newest) == {"id", "time", "device", "classes"}
    assert [each["classes"] for each in (newest, middle, oldest)] == [{"cup": 19}, {"mug": 21}, {"jug": 20}]
    assert f"{middle['id']}  " in pelm("history", shop).stdout

    (suspect,) = pelm_json("review", shop)["suspects"]
    assert (suspect["label"], suspect["looks_like"]) == ("mug", "cup")
    (listed,) = pelm_json("history", shop, "--label", "mug", "--samples")["enrolments"]
    assert (suspect["id"], suspect["name"]) in [(each["id"], each["name"]) for each in listed["samples"]]
    assert suspect["id"] in pelm("review", shop).stdout and suspect["id"] in pelm("history", shop, "--samples").stdout

    assert pelm_json("relabel", shop, "cup", suspect["id"])["moved"] == {"mug": 1}
    assert "No sample looks wrong" in pelm("review", shop).stderr
    assert pelm_json("remove", shop, oldest["id"][:-1]) == {"removed": {"jug": 20}, "residue": 0}
    assert digest(shop) == shops.digest_of(mug=MUGS, cup=CUPS)


def test_rename_joins_only_when_told_to(shops):
    shop = shops.new("shop", mug=MUGS[:10], beaker=MUGS[10:], cup=CUPS)
    assert "--join" in pelm("rename", shop, "beaker", "mug", status=1).stderr
    pelm("rename", shop, "beaker", "mug", "--join")
    assert digest(shop) == shops.digest_of(mug=MUGS, cup=CUPS)


@pytest.mark.parametrize("command", ["undo", "remove", "forget", "restore"])
def test_what_destroys_says_what_and_asks_on_a_terminal(shops, command):
    shop = shops.new("shop", mug=MUGS)
    pelm("backup", shop, shops.folder / "saved.pelm")
    shops.teach(shop, "cup", CUPS[:7])
    newest = pelm_json("history", shop)["enrolments"][0]["id"]
    more = {"undo": [], "remove": [newest], "forget": ["cup"], "restore": [shops.folder / "saved.pelm"]}[command]
    before = digest(shop)
    asked = pelm(command, shop, *more, typed="n\n", status=1).stderr
    assert "7 " in asked and "'cup'" in asked and digest(shop) == before
    pelm(command, shop, *more, typed="y\n")
    assert digest(shop) == shops.digest_of(mug=MUGS)


def test_a_dry_run_changes_nothing_and_yes_skips_the_question(shops):
    shop = shops.new("shop", mug=MUGS, cup=CUPS)
    assert pelm("undo", shop, "--dry-run", typed="").stdout.startswith("Would remove 20 samples of 'cup', such as ")
    assert pelm("undo", shop, "--yes", typed="").stdout == "Removed 20 samples of 'cup'.\n"


def test_undo_removes_nothing_if_the_store_was_taught_while_it_asked(tmp_path, monkeypatch):
    with Learner.create(tmp_path / "s", dim=24, hidden=16) as learner:
        learner.enroll("mug", MUGS)
        monkeypatch.setattr("typer.confirm", lambda *_, **__: learner.enroll("cup", CUPS))
        assert "nothing was done" in run("undo", tmp_path / "s", typed="", status=1).stderr
        assert learner.classes() == {"cup": 20, "mug": 20}


def test_three_shops_come_to_agree(shops):
    north, south = shops.new("north", mug=MUGS[:10], oops=JUGS[:3]), shops.new("south", cup=CUPS)
    east = shops.new("east")
    pelm("sync", north, south, east)
    pelm("rename", north, "mug", "beaker")
    pelm("forget", south, "oops")
    shops.teach(east, "mug", MUGS[10:])

    before = list(map(digest, (north, south, east)))
    plan = pelm_json("sync", north, south, east, "--dry-run")["targets"]
    assert [(each["added"], each["removed"]) for each in plan] == [(10, 3), (10, 0), (0, 3)]
    asked = pelm("sync", north, south, east, typed="n\n", status=1).stderr
    assert f"{north}: 3 samples of 'oops'" in asked
    assert list(map(digest, (north, south, east))) == before

    done = pelm_json("sync", north, south, east)["targets"]
    assert [each["renamed"] for each in done] == [0, 10, 20]
    assert [each["digest"] for each in done] == [shops.digest_of(beaker=MUGS, cup=CUPS)] * 3


def test_a_sync_that_would_delete_what_the_forgetter_never_saw_needs_a_yes(shops):
    north, south = shops.new("north", mug=MUGS[:10], cup=CUPS), shops.new("south")
    pelm("sync", north, south)
    pelm("forget", north, "mug")
    shops.teach(south, "mug", MUGS[10:14])
    before = digest(north), digest(south)
    refusal = pelm("sync", north, south, status=1).stderr
    assert "4 samples of 'mug'" in refusal and "--yes" in refusal and (digest(north), digest(south)) == before
    pelm("sync", north, south, "--yes")
    assert digest(south) == shops.digest_of(cup=CUPS)


def test_a_sync_corrects_a_restored_store_again_and_a_merge_brings_back_for_good(shops):
    north, south, saved = shops.new("north", mug=MUGS, cup=CUPS), shops.new("south"), shops.folder / "saved.pelm"
    assert pelm_json("backup", north, saved)["bytes"] == saved.stat().st_size
    pelm("forget", north, "mug")
    pelm("sync", north, south)
    assert "A sync applies again" in pelm("restore", north, saved).stderr
    assert digest(north) == digest(saved) == shops.digest_of(mug=MUGS, cup=CUPS)
    pelm("sync", north, south)
    assert digest(north) == shops.digest_of(cup=CUPS)
    assert pelm_json("merge", north, saved, "--revive")["added"] == 20
    pelm("sync", north, south)
    assert digest(south) == digest(saved)


def test_merge_changes_one_side(shops):
    north, south = shops.new("north", mug=MUGS), shops.new("south", mug=MUGS[:5], cup=CUPS)
    merged, before = pelm_json("merge", north, south), digest(south)
    assert (merged["added"], digest(south)) == (20, before)
    assert digest(north) == shops.digest_of(mug=MUGS, cup=CUPS)
    assert "once" in pelm("merge", north, north, status=1).stderr
    pelm("sync", north, status=2)


def test_config_sets_the_new_keys(shops, tiny_backbone):
    run("init", shops.folder / "shop", "--backbone", tiny_backbone, "--hidden", 8)
    shop = shops.target(shops.folder / "shop")
    settings = pelm_json("config", shop, "keep-pictures=yes", "picture_room=2M", "keep=all")
    assert settings == {"strictness": 0.5, "keep": "all", "keep_pictures": True, "picture_room": 2**21}
    shown = pelm("config", shop).stdout.split()
    assert pelm_json("config", shop, *shown) == settings


def test_kept_pictures_are_saved_and_rebuilt_from(shops, tiny_backbone, photos):
    store, new, saved = (shops.folder / name for name in ("shop", "new", "saved"))
    run("init", store, "--backbone", tiny_backbone, "--hidden", 8, "--seed", 5, "--activation", "tanh")
    run("enroll", store, "red", photos / "red")
    run("config", store, "keep_pictures=true")
    for label in ("blue", "green"):
        run("enroll", store, label, photos / label)
    shop, before = shops.target(store), digest(store)

    assert pelm_json("save-pictures", shop, saved)["saved"] == {"blue": 6, "green": 6}
    assert run_json("evaluate", store, saved)["accuracy"] == 1

    assert pelm_json("rebuild", shop, new, "--hidden", 24)["carried"] == {"blue": 6, "green": 6, "red": 6}
    run(
        "init",
        shops.folder / "direct",
        "--backbone",
        tiny_backbone,
        "--hidden",
        24,
        "--seed",
        5,
        "--activation",
        "tanh",
    )
    run("learn", shops.folder / "direct", photos)
    assert digest(new) == digest(shops.folder / "direct")

    another = "rebuild", shop, shops.folder / "other", "--backbone", "random-cnn", "--hidden", 0
    assert "6 samples of 'red'" in pelm(*another, status=1).stderr and not (shops.folder / "other").exists()
    done = pelm(*another, "--yes")
    assert "6 samples of 'red'" in done.stderr and "12 samples in 2 classes" in done.stdout
    assert "pelm embed" in pelm("rebuild", shop, shops.folder / "no", "--backbone", "none", status=1).stderr
    assert digest(shop) == before


def test_a_backup_without_its_backbone_is_restored_with_that_backbone_and_no_other(shops, tiny_backbone, photos):
    store, slim = shops.folder / "shop", shops.folder / "slim.pelm"
    run("init", store, "--backbone", tiny_backbone, "--hidden", 8)
    run("learn", store, photos)
    whole = run_json("backup", store, shops.folder / "whole.pelm")["bytes"]
    assert (
        pelm_json("backup", shops.target(store), slim, "--no-backbone")["bytes"] <= whole - tiny_backbone.stat().st_size
    )
    new = shops.new("new")
    for wrong in ([], ["--backbone", "random-cnn"]):
        assert "backbone" in pelm("restore", new, slim, *wrong, status=1).stderr
    assert pelm_json("restore", new, slim, "--backbone", tiny_backbone)["digest"] == digest(store)
    assert pelm_json("predict", new, photos / "red" / "0.jpg")["label"] == "red"


def test_a_backup_asks_before_it_replaces_a_file_that_is_no_backup(tmp_path):
    store, notes = Shops(tmp_path, False, None).store("shop", mug=MUGS), tmp_path / "notes.txt"
    notes.write_text("mine")
    assert "not a backup" in run("backup", store, notes, typed="n\n", status=1).stderr and notes.read_text() == "mine"
    run("backup", store, notes, typed="y\n")
    assert not run("backup", store, notes, typed="").stderr


def test_a_device_with_a_key_is_changed_only_with_it(tmp_path):
    key = tmp_path / "pelm.key"
    key.write_text("0123456789abcdef" * 4)
    store = Shops(tmp_path, False, None).store("shop", mug=MUGS, cup=CUPS)
    with served(store, key=key.read_bytes()) as port:
        assert "--key-file" in pelm("forget", port, "mug", status=1).stderr
        assert "--share" in pelm("backup", port, tmp_path / "saved", "--key-file", key, status=1).stderr
        assert pelm_json("forget", port, "mug", "--key-file", key)["removed"] == {"mug": 20}
