"""Counts and crossings, from made finds that waver and are sometimes missed, as a find store's are."""

import numpy as np
import pytest

from pelm import Prediction
from pelm.results import Thing
from pelm.watching.counts import CountWatch, LineCounter
from tests.host.running import run
from tests.watching.rig import scene

SIZE = 0.08


def found(things):
    counts = {label: sum(thing.label == label for thing in things) for label in ("bolt", "nut")}
    return Prediction("", None, "", 0.0, (), "unknown", things=tuple(things), counts=counts)


def crossings(paths, line=(0.5, 0, 0.5, 1), seed=0):
    """`paths` holds, for each frame, the (label, x, y) of each thing in view."""
    rng = np.random.default_rng(seed)

    def seen(label, x, y):
        label = label if rng.random() > 0.1 else "nut" if label == "bolt" else "bolt"
        return Thing(label, rng.uniform(0.5, 1), *(rng.uniform(-SIZE / 4, SIZE / 4, 2) + np.array([x, y])), SIZE, SIZE)

    frames = [[seen(*thing) for thing in things if rng.random() > 0.1] for things in paths]
    counter, reports = LineCounter(lambda _: found(frames[index]), line, ["bolt", "nut"]), []
    for index in range(len(frames)):
        reports += counter.see(index / 15, scene("red", 30 * (index % 2)))
    return [report.verdict for report in reports]


@pytest.mark.parametrize("step", [0.008, 0.03, 0.06])
def test_each_thing_on_a_belt_is_counted_once(step):
    rng = np.random.default_rng(1)
    things = list(zip(rng.choice(["bolt", "nut"], 60).tolist(), -np.cumsum(rng.uniform(0.13, 0.3, 60)), strict=True))
    lanes = rng.uniform(0.1, 0.9, 60)
    paths = [
        [(label, x + way, y) for (label, x), y in zip(things, lanes, strict=True) if 0 < x + way < 1]
        for way in np.arange(0, 1 - things[-1][1], step)
    ]
    verdicts = crossings(paths)
    assert [verdict.label for verdict in verdicts] == [label for label, _ in things]
    assert sum(verdicts[-1].counts.values()) == 60 and {verdict.direction for verdict in verdicts} == {"right"}


def test_a_thing_that_lingers_on_the_line_or_comes_back_counts_once():
    ys = [*np.linspace(0.9, 0.5, 20), *[0.5] * 60, *np.linspace(0.5, 0.2, 15), *np.linspace(0.2, 0.9, 30)]
    assert [verdict.direction for verdict in crossings([[("nut", 0.4, y)] for y in ys], (0, 0.5, 1, 0.5))] == ["up"]


def test_a_thing_that_passes_beyond_the_lines_end_is_not_counted():
    paths = [[("nut", x, 0.2), ("bolt", x, 0.8)] for x in np.linspace(0.95, 0.05, 40)]
    assert [(each.label, each.direction) for each in crossings(paths, (0.5, 0.5, 0.5, 1))] == [("bolt", "left")]


def test_counts_are_reported_when_they_change_and_one_frames_miss_is_no_change():
    nut, bolt = Thing("nut", 0.9, 0.2, 0.2, SIZE, SIZE), Thing("bolt", 0.7, 0.6, 0.6, SIZE, SIZE)
    stays = [(None, []), ("red", [nut, nut]), ("blue", [nut, nut]), ("lime", [bolt]), (None, [])]
    asked = []

    def find(_):
        asked.append(1)
        return found(things[len(asked) % 3 == 0 :])

    watch, reports = CountWatch(find, 0.4, 3), []
    for index, (colour, things) in enumerate(stay for stay in stays for _ in range(10)):  # noqa: B007
        reports += watch.see(index / 10, scene(colour))
    shown = [(report.verdict.state, *report.verdict.counts.values()) for report in reports]
    assert shown == [("empty", 0, 0), ("known", 0, 2), ("known", 1, 0), ("empty", 0, 0)]


def test_a_line_needs_two_points_and_a_store_that_finds(store, clip):
    watch = ["watch", store, "camera:0", f"--camera=0={clip}"]
    assert "init --task find" in run(*watch, "--line=0.5,0,0.5,1", status=1).stderr
    for line in ("320,0,320,480", "0.5,0.5,0.5,0.5", "0.5"):
        assert "two points" in run(*watch, f"--line={line}", status=2).stderr
