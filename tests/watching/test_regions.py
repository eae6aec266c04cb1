"""Regions and several cameras in one watch, and the inbox."""

import json
import stat
import threading

import numpy as np
import pytest

from pelm import InputError, Learner
from pelm.cameras import Camera
from pelm.watching import Watcher, WatchOptions, watcher
from pelm.watching.doubts import RepeatFilter
from tests.bridge.rig import connected, served
from tests.host.running import run
from tests.watching.rig import Recorder, Stream, free_port, noisy, running, scene, wait_for, write_clip


def pair(left, right):
    return np.hstack([scene(left), scene(right)])


@pytest.fixture
def lamps(tmp_path, tiny_backbone):
    """Two regions of one kind, side by side, which know red and blue."""
    with Learner.create(tmp_path / "lamps", tiny_backbone, hidden=0, keep_pictures=True) as learner:
        learner.set_region("left", "0,0,0.5,1", kind="lamp")
        learner.set_region("right", "0.5,0,0.5,1", kind="lamp")
        for colour in ("red", "blue"):
            learner.enroll(colour, noisy(pair(colour, None), 6), region="left")
    return tmp_path / "lamps"


def video(path, *scenes):
    return write_clip(path, [frame for each in scenes for frame in noisy(each, 10)])


def said(events):
    return [f"{event.view} {event.label or event.state}" for event in events]


def as_json(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def test_the_command_sets_moves_lists_and_removes_regions(store):
    assert "has no region" in run("region", store).stderr
    run("region", store, "door", "0,0,0.5,1")
    run("region", store, "bay 1", "0.5,0,0.25,0.5", "--kind=bay", "--on=camera:2")
    run("region", store, "bay 1", "0.5,0.5,0.25,0.5")
    bay = {"name": "bay 1", "kind": "bay", "camera": 2, "box": [0.5, 0.5, 0.25, 0.5]}
    assert as_json("region", store, "bay 1") == {"regions": [bay]} and len(as_json("region", store)["regions"]) == 2
    assert run("region", store, "door", "--kind=gate").stdout.split()[4:] == ["door", "gate", "camera:0", "0,0,0.5,1"]
    with served(store) as port:
        assert as_json("region", port, "door", "--remove") == {"regions": [bay]}
        assert "no region 'door'" in run("region", port, "door", status=1).stderr
    for wrong in (["--remove"], ["a", "0,0,1,1", "--remove"], ["a", "0,0,1,1", "--on=0"]):
        run("region", store, *wrong, status=2)
    assert "X,Y,W,H" in run("region", store, "a", "10,10,200,200", status=1).stderr


def test_each_region_has_its_own_events_and_only_one_that_changed_is_asked_about(lamps, tmp_path):
    clip = video(tmp_path / "a.avi", pair("red", "red"), pair("red", "blue"), pair("blue", "blue"), pair("blue", "red"))
    with Learner.open(lamps, threads=1, cameras={0: Camera(str(clip))}) as learner:
        asked, predict = [], learner.predict
        learner.predict = lambda *given, **options: asked.extend(options["region"]) or predict(*given, **options)
        events = said(learner.watch())
    assert events == ["left red", "right red", "right blue", "left blue", "right red"]
    assert asked == [event.split()[0] for event in events]
    local = run("watch", lamps, "camera:0", f"--camera=0={clip}", "--json").stdout
    assert json.loads(local.splitlines()[2])["region"] == "right"
    with served(lamps, cameras=[f"0={clip}"]) as port:
        assert run("watch", port, "camera:0", "--json").stdout == local


def test_one_watch_takes_several_cameras(lamps, tmp_path):
    run("region", lamps, "right", "--on=camera:1")
    clips = [video(tmp_path / f"{n}.avi", pair("red", "red"), pair("blue", "blue")) for n in range(2)]
    flags = [f"--camera={number}={clip}" for number, clip in enumerate(clips)]
    events = map(json.loads, run("watch", lamps, "camera:0", "camera:1", *flags, "--json").stdout.splitlines())
    seen = sorted((event["camera"], event["time"], event["region"], event["label"]) for event in events)
    assert seen == [
        (0, 0.4, "left", "red"),
        (0, 1.4, "left", "blue"),
        (1, 0.4, "right", "red"),
        (1, 1.4, "right", "blue"),
    ]


class Lamp(Recorder):
    def restore(self, events):
        self.got.append(said(events))


def test_a_camera_that_fails_or_a_region_that_is_removed_leaves_the_rest_standing(lamps, monkeypatch):
    monkeypatch.setattr(watcher, "_REGIONS_S", 0.1)
    with Stream(pair("red", "blue")) as first, Stream(scene("red")) as second:
        cameras = {0: Camera(first.url), 1: Camera(second.url)}
        with Learner.open(lamps, threads=1, cameras=cameras) as learner:
            learner.set_region("far", "0,0,1,1", kind="lamp", camera=1)
            with running(Watcher(learner, WatchOptions((0, 1)), outputs=[lamp := Lamp()])):
                wait_for(lambda: len(lamp.got) == 3)
                second.hang_up()
                wait_for(lambda: len(lamp.got) == 5)
                learner.remove_region("left")
                wait_for(lambda: len(lamp.got) == 6)
    both = ["left red", "right blue"]
    assert lamp.got[3:] == [both, [*both, "far red"], ["right blue", "far red"]]


def test_a_newcomer_to_a_device_gets_each_regions_state_and_none_of_the_past(lamps):
    with Stream(pair("red", "red")) as stream:
        cameras = [f"0={stream.url}", f"1=http://127.0.0.1:{free_port()}/"]
        with connected(lamps, cameras=cameras, watch=WatchOptions((0, 1))) as client:
            cancel = threading.Event()
            first = client.watch(cancel=cancel)
            assert said([next(first), next(first)]) == ["left red", "right red"]
            for colour in ("blue", "red"):
                stream.pixels = pair("red", colour)
                assert said([next(first)]) == [f"right {colour}"]
            late = client.watch(cancel=cancel)
            assert said([next(late), next(late)]) == ["left red", "right red"]
            stream.pixels = pair("blue", "red")
            assert next(late) == next(first)


def test_doubtful_frames_reach_the_inbox_once_and_are_taught_or_dismissed_by_id(lamps, tmp_path):
    scenes = [pair("lime", "red"), pair("red", "red"), pair("lime", "red"), pair("lime", "cyan")]
    watch = ["watch", lamps, "camera:0", f"--camera=0={video(tmp_path / 'a.avi', *scenes)}"]
    run(*watch)
    run(*watch)
    cyan, lime = frames = as_json("inbox", lamps)["frames"]
    assert [(frame["region"], frame["state"]) for frame in frames] == [("right", "unknown"), ("left", "unknown")]
    assert lime["id"] in run("inbox", lamps).stdout
    run("inbox", lamps, "--save", tmp_path / "seen")
    assert stat.S_IMODE((tmp_path / "seen" / f"{lime['id']}.jpg").stat().st_mode) == 0o600
    run("inbox", lamps, "--dismiss", status=2)
    assert "no frame" in run("inbox", lamps, lime["id"], "zzz", "--teach=green", status=1).stderr
    with served(lamps) as port:
        assert as_json("inbox", port, lime["id"][:8], "--teach=green") == {"frames": [cyan], "added": 1}
        assert "share" in run("inbox", port, "--save", tmp_path / "seen", status=1).stderr
    assert "left  known: green" in run(*watch).stdout
    assert as_json("inbox", lamps, "--all", "--dismiss")["frames"] == []


def test_frames_of_two_kinds_are_not_taught_under_one_label(lamps, tmp_path):
    with Learner.open(lamps, cameras={0: Camera(str(video(tmp_path / "a.avi", pair("lime", "lime"))))}) as learner:
        learner.set_region("right", "0.5,0,0.5,1", kind="gate")
        list(learner.watch())
        with pytest.raises(InputError, match="one kind of region"):
            learner.teach_inbox("green", *(frame.id for frame in learner.inbox()))
        assert len(learner.inbox()) == 2


def test_a_store_that_keeps_no_pictures_has_no_inbox(store, tmp_path):
    run("watch", store, "camera:0", f"--camera=0={video(tmp_path / 'a.avi', scene('lime'))}")
    assert as_json("inbox", store) == {"frames": []} and "keep_pictures" in run("inbox", store).stderr


def test_only_noise_and_a_little_light_make_a_repeat_and_a_flood_is_thinned():
    repeats, picture = RepeatFilter(), scene("lime")
    views = [picture, *noisy(picture * 0.9, 2), (picture * 0.6).astype(np.uint8), scene("lime", 32), scene("red")]
    assert [repeats.admits(0, "a", view) for view in views] == [True, False, False, True, True, True]
    assert repeats.admits(0, "b", picture)
    flood = np.random.default_rng(0).integers(0, 256, (600, 8, 8, 3), np.uint8)
    assert 55 < sum(repeats.admits(second, "a", view) for second, view in enumerate(flood)) < 70
