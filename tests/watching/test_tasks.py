"""Whole watches on inspect and find stores."""

import json
import shutil

import numpy as np
import pytest
from PIL import ImageDraw

from pelm import Event, InputError, Learner
from pelm.cameras import Camera, CameraError
from pelm.watching import Watcher, WatchOptions
from pelm_export import backbone_file
from tests import scenes
from tests.bridge.rig import served
from tests.host.running import run
from tests.watching.broker import payloads
from tests.watching.rig import Recorder, Stream, running, wait_for, write_clip


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PELM_CACHE", str(folder / "cache"))
        inspect, find = (
            Learner.create(folder / task, backbone_file("random-cnn", task), task=task, hidden=128, threads=1)
            for task in ("inspect", "find")
        )
    with inspect, find:
        for label, draw in (("plate", scenes.part), ("bench", scenes.empty)):
            clip = write_clip(folder / "taught.avi", [np.asarray(draw(seed)) for seed in range(12)])
            inspect.enroll(label, list(Camera(str(clip)).frames(12)), background=label == "bench")
        find.learn([scenes.tray(seed) for seed in range(10)])
        for learner in (inspect, find):
            learner.solve()
    return folder


def opened(store, source):
    return Learner.open(store, threads=1, cameras={0: Camera(str(source))})


def stays(*pictures):
    return [np.asarray(picture) for picture in pictures for _ in range(8)]


def test_a_defective_part_sets_its_pin_though_it_takes_a_good_ones_place(stores, board, tmp_path):
    good, bad = scenes.part(50), scenes.part(50, defect=(0.5, 0.3))
    clip = write_clip(tmp_path / "a.avi", stays(scenes.empty(50), good, bad, scenes.empty(51)))
    with opened(stores / "inspect", clip) as learner:
        Watcher(learner, WatchOptions(pins=["GPIO1=known", "GPIO2=defective"]), outputs=[seen := Recorder()]).run()
    assert seen.got == ["empty", "plate", "defective", "empty"] and board.levels(1) == board.levels(2) == "010."


def test_parts_that_pass_on_a_belt_are_inspected_where_they_are_in_the_middle(stores, tmp_path):
    bench, frames = np.asarray(scenes.empty(50)), stays(scenes.empty(50))
    for defect in (None, (0.5, 0.3), None):
        wide = np.hstack([bench, np.asarray(scenes.part(50, defect)), bench])
        frames += [wide[:, left : left + 320] for left in range(0, 640, 20)]
    with opened(stores / "inspect", write_clip(tmp_path / "a.avi", frames, 20)) as learner:
        assert [e.label or e.state for e in learner.watch() if e.state != "empty"] == ["plate", "defective", "plate"]


def test_a_button_teaches_a_false_alarm(stores, board, tmp_path):
    store, options = shutil.copytree(stores / "inspect", tmp_path / "store"), WatchOptions(buttons=["GPIO7=plate"])
    with (
        Stream(np.asarray(scenes.part(50, defect=(0.5, 0.3)))) as stream,
        opened(store, stream.url) as learner,
        running(Watcher(learner, options, outputs=[seen := Recorder()])),
    ):
        wait_for(lambda: seen.got == ["defective"])
        board.press(7)
        wait_for(lambda: seen.got == ["defective", "plate"])
    with Learner.open(stores / "find") as learner, pytest.raises(InputError, match="cannot mark"):
        Watcher(learner, options)


def test_counts_reach_the_broker_and_a_pin_when_they_change(stores, board, broker, tmp_path):
    trays = [scenes.tray(seed, count=count)[0] for seed, count in ((50, 0), (51, 3), (52, 3), (53, 4))]
    flags = [f"--camera=0={write_clip(tmp_path / 'a.avi', stays(*trays))}", "--pin=GPIO1,count:2=bolt"]
    broker.start()
    with broker.listener() as messages:
        mqtt = [f"--mqtt={broker.options.mqtt}", "--mqtt-name=tray"]
        printed = run("watch", stores / "find", "camera:0", *flags, *mqtt).stdout
        wait_for(lambda: len(payloads(messages, "pelm/tray/event")) == 3)
    assert [line.split("  ")[1] for line in printed.splitlines()] == ["empty", "1 bolt, 2 nut", "2 bolt, 2 nut"]
    assert json.loads(payloads(messages, "pelm/tray/state")[-1])["counts"] == {"bolt": 2, "nut": 2}
    assert payloads(messages, "homeassistant/sensor/pelm_tray_count-nut/config") and board.levels(1) == "010."


def belt(way, labels):
    picture = scenes.empty(way)
    for index, label in enumerate(labels):
        place = way - 70 * index, 50 + 70 * (index % 3), 16
        ImageDraw.Draw(picture).regular_polygon(place, 24 if label == "nut" else 4, 0, scenes.COLOURS[label])
    return np.asarray(picture)


def test_each_thing_that_crosses_a_line_is_counted_once_here_and_on_a_port(stores, tmp_path):
    labels = ["nut", "bolt", "bolt", "nut", "nut"]
    camera = f"0={write_clip(tmp_path / 'a.avi', [belt(way, labels) for way in range(40, 520, 12)], 15)}"
    watch = ["camera:0", "--line=0.5,0,0.5,1", "--json"]
    printed = run("watch", stores / "find", *watch, f"--camera={camera}").stdout
    events = [json.loads(line) for line in printed.splitlines()]
    assert [(event["label"], event["direction"]) for event in events] == [(label, "right") for label in labels]
    assert events[-1]["counts"] == {"bolt": 2, "nut": 3}
    with served(stores / "find", cameras=[camera]) as port:
        assert run("watch", port, *watch).stdout == printed


def test_the_totals_go_on_after_a_stream_has_dropped(stores):
    with opened(stores / "find", "0") as learner:
        takes = iter([["nut", "bolt"], ["nut"]])

        def watch(*_, progress, **__):
            progress(1, None)
            for label in (labels := next(takes)):
                yield Event(0, "known", label, 1, counts={"bolt": 0, "nut": 0, label: 1}, direction="left")
            if len(labels) > 1:
                raise CameraError("It has stopped.")

        learner.watch, seen = watch, Recorder()
        seen.send = lambda event: seen.got.append(event.counts)
        Watcher(learner, WatchOptions(line="0.5,0,0.5,1"), outputs=[seen]).run()
    assert seen.got[-2:] == ["paused", {"bolt": 1, "nut": 2}]
