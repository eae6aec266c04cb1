"""Regions, squares and the inbox, as the store keeps them and a sync carries them."""

import time

import pytest

from pelm import InputError, Learner, Region, Setup

LEFT, RIGHT = (0, 0, 0.5, 1), (0.5, 0, 0.5, 1)


@pytest.fixture
def make(tmp_path, tiny_backbone):
    made = []

    def make(name, **options):
        made.append(Learner.create(tmp_path / name, tiny_backbone, hidden=8, **{"keep_pictures": True, **options}))
        return made[-1]

    yield make
    for learner in made:
        learner.close()


def doubt(learner, jpeg=b"jpeg"):
    return learner.add_to_inbox(jpeg, camera=1, region="door", state="unknown", best="open", score=0.25)


def test_a_region_keeps_its_kind_and_camera_when_it_is_moved_but_not_once_removed(make):
    learner = make("a")
    learner.set_region("left", LEFT, kind="space", camera=2)
    assert learner.set_region("left", "0.5,0,0.5,1") == Region("left", "space", 2, RIGHT)
    learner.remove_region("left")
    assert learner.regions() == [] and learner.set_region("left", LEFT) == Region("left", "left", 0, LEFT)
    for name, box, cause in (
        ("a/b", LEFT, "slash"),
        ("a", (0.6, 0, 0.6, 1), "inside the picture"),
        ("", LEFT, "label"),
    ):
        with pytest.raises(InputError, match=cause):
            learner.set_region(name, box)
    with pytest.raises(InputError, match="no region"):
        learner.remove_region("right")


def test_kinds_always_sync_boxes_only_when_asked_and_squares_never(make):
    a, b, c = make("a"), make("b"), make("c")
    a.set_region("left", LEFT, kind="space")
    a.set_region("right", RIGHT, kind="space")
    a.set_square("browser", LEFT)
    b.set_region("left", RIGHT)
    assert [target.regions for target in a.sync(b).targets] == [0, 2]
    assert b.regions() == [Region("left", "space", 0, RIGHT)] and b.set_region("right", LEFT).kind == "space"
    a.sync(c, regions=True)
    a.remove_region("right")
    assert len(c.regions()) == 2
    a.sync(c, regions=True)
    assert c.regions() == a.regions() == [Region("left", "space", 0, LEFT)] and c.summary().squares == {}


def test_regions_and_squares_come_through_a_backup_a_salvage_and_a_rebuild_but_the_inbox_does_not(
    make, photos, tmp_path
):
    learner = make("a")
    learner.enroll("red", photos / "red")
    learner.set_region("left", LEFT, kind="space")
    learner.set_square(1, RIGHT)
    doubt(learner, b"a doubtful frame")
    learner.backup(tmp_path / "saved")
    Learner.restore(tmp_path / "restored", tmp_path / "saved").close()
    Learner.salvage(learner.name, tmp_path / "salvaged")
    learner.rebuild(tmp_path / "rebuilt", Setup(hidden=4))
    for name in ("restored", "salvaged", "rebuilt"):
        with Learner.open(tmp_path / name) as copy:
            assert (copy.regions(), copy.summary().squares, copy.inbox()) == (learner.regions(), {"1": RIGHT}, [])
    assert b"doubtful" not in (tmp_path / "saved").read_bytes()


def test_the_inbox_is_bounded_expires_and_is_no_change_to_the_store(make, monkeypatch):
    monkeypatch.setattr("pelm.limits.INBOX_FRAMES", 3)
    learner = make("a")
    revision, frames = learner.summary().revision, [doubt(learner, bytes([i])) for i in range(5)]
    assert learner.inbox() == frames[:1:-1] and learner.inbox_picture(frames[3].id[:12]) == b"\3"
    with pytest.raises(InputError, match="no frame"):
        learner.dismiss(frames[4].id, frames[0].id)
    assert learner.dismiss(frames[4].id) == 1
    assert (learner.summary().inbox, learner.summary().revision) == (2, revision)
    later = time.time() + 15 * 86_400
    monkeypatch.setattr("time.time", lambda: later)
    assert learner.inbox() == [] and doubt(make("b", keep_pictures=False)) is None


@pytest.mark.parametrize("way", ["forget", "remove", "sync", "config"])
def test_any_removal_empties_the_inbox(make, photos, way):
    learner, other = make("a"), make("b")
    learner.enroll("red", photos / "red")
    learner.sync(other)
    other.forget("red")
    doubt(learner)
    {
        "forget": lambda: learner.forget("red"),
        "remove": lambda: learner.remove(learner.history(samples=True)[0].samples[0].id),
        "sync": lambda: learner.sync(other),
        "config": lambda: learner.config(keep_pictures=False),
    }[way]()
    assert learner.inbox() == []


def test_an_undo_leaves_the_inbox_alone(make, photos):
    learner = make("a")
    learner.enroll("red", photos / "red")
    frame = doubt(learner)
    assert learner.undo().removed and learner.inbox() == [frame]
