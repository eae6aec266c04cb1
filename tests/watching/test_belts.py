"""Things that never stop, are small, or follow each other closely."""

import numpy as np
import pytest
from PIL import Image

from pelm import Learner
from pelm.cameras import Camera
from pelm.watching.close_ups import views_of
from pelm.watching.tracks import Bounds
from tests.watching.rig import HOSTILE_LABEL, noisy, scene, write_clip

WIDTH, HEIGHT, PART = 256, 144, 24
LABELS = {"red": "red", "blue": HOSTILE_LABEL, "lime": "unknown"}


def belt(parts=(), way=0, slats=0):
    """A grey belt that has run `way` pixels, with small parts, each (colour, left, top), on it."""
    pixels = np.full((HEIGHT, WIDTH, 3), 120, np.uint8)
    pixels[:, (np.arange(WIDTH) - way) % 32 < 4] -= slats
    for colour, left, top in parts:
        pixels[top : top + PART, max(left, 0) : max(left + PART, 0)] = Image.new("RGB", (1, 1), colour).getpixel((0, 0))
    return pixels


def running(colours, step, gap, slats=0, lead=150):
    parts = [(colour, -lead - index * (PART + gap), 10 + 37 * index % 100) for index, colour in enumerate(colours)]
    ways = range(0, WIDTH - parts[-1][1] + 20 * step, step)
    return [belt([(colour, left + way, top) for colour, left, top in parts], way, slats) for way in ways]


@pytest.fixture(scope="module")
def parts(tiny_backbone, tmp_path_factory):
    """It knows the empty belt, and the parts only from close-ups."""
    with Learner.create(tmp_path_factory.mktemp("belt") / "store", tiny_backbone, hidden=0, threads=1) as learner:
        for colour in ("red", "blue"):
            close_ups = [belt([(colour, 8, 8)])[8 - m : 32 + m, 8 - m : 32 + m] for m in (0, 1, 2, 4, 6)]
            learner.enroll(LABELS[colour], [view for each in close_ups for view in noisy(each, 2)])
        empties = [view for slats in (0, 30) for way in (0, 9, 20) for view in noisy(belt((), way, slats), 2, way)]
        learner.enroll("belt", empties, background=True)
        return learner.name


def watched(store, frames, folder, rate=20, light=0.2):
    noise = np.random.default_rng(0).normal(0, 3, (7, *frames[0].shape)).astype(np.float32)
    gains = 1 + light * np.sin(np.arange(len(frames), dtype=np.float32) / 100)
    filmed = [(frame * gains[at] + noise[at % 7]).clip(0, 255).astype(np.uint8) for at, frame in enumerate(frames)]
    camera = Camera(str(write_clip(folder / "clip.avi", filmed, rate)))
    with Learner.open(store, threads=1, cameras={0: camera}) as learner:
        return [event.label or event.state for event in learner.watch()]


def things(seen):
    return [word for word in seen if word != "empty"]


@pytest.mark.parametrize(("step", "gap", "slats"), [(4, 12, 0), (10, 60, 30), (28, 300, 30)])
def test_each_part_on_a_running_belt_gives_one_event(parts, tmp_path, step, gap, slats):
    colours = ["red", "red", "blue", "lime", "lime", "red", "blue", "blue", "red"]
    seen = watched(parts, running(colours, step, gap, slats), tmp_path)
    assert things(seen) == [LABELS[colour] for colour in colours] and seen[0] == seen[-1] == "empty"


def test_a_belt_that_is_never_empty_is_watched_from_its_first_frame(parts, tmp_path):
    seen = watched(parts, running(["red", "blue"] * 5, 8, 50, 30, lead=-100), tmp_path)
    assert things(seen) == ["red", HOSTILE_LABEL] * 5


def test_parts_on_a_crawling_belt_do_not_seem_to_rest(parts, tmp_path):
    seen = watched(parts, running(["red", "red", "blue"], 3, 20, lead=30), tmp_path, rate=5)
    assert things(seen) == ["red", "red", HOSTILE_LABEL]


def test_a_belt_that_stops_and_starts_gives_no_event_of_its_own(parts, tmp_path):
    frames = running(["red", "blue"], 6, 400, 30)
    stops = [frames[0]] * 40 + frames[:45] + [frames[45]] * 120 + frames[45:]
    assert things(watched(parts, stops, tmp_path)) == ["red", HOSTILE_LABEL]


def test_a_small_part_off_centre_has_its_label_and_a_stranger_is_never_empty(parts, tmp_path):
    places = [("red", 8, 8), ("blue", 220, 110), ("lime", 200, 20), ("red", 30, 100)]
    frames = [frame for place in places for frame in [belt()] * 20 + [belt([place])] * 20]
    seen = watched(parts, frames, tmp_path)
    assert seen == [word for colour, *_ in places for word in ("empty", LABELS[colour])]


def test_a_small_thing_is_also_shown_as_if_it_lay_in_the_middle():
    place = Bounds(8 / WIDTH, 100 / HEIGHT, 32 / WIDTH, 124 / HEIGHT)
    closest, *_, centred = (view(belt([("red", 8, 100)]), place) for view in views_of(place))
    assert (closest == (255, 0, 0)).all() and (centred == belt([("red", 116, 60)])).all()


@pytest.mark.parametrize("colour", ["red", "lime"])
def test_a_part_that_lay_there_from_the_start_leaves_no_trace(parts, tmp_path, colour):
    frames = [belt([(colour, 30, 20)])] * 30 + [belt()] * 30 + [belt([("blue", 30, 20)])] * 20
    seen = watched(parts, frames, tmp_path)
    assert seen[-2:] == ["empty", HOSTILE_LABEL] and (colour == "lime" or seen[0] == "red")


@pytest.mark.parametrize("lead", [10, 0], ids=["after the empty tray", "from the first frame"])
def test_five_like_things_with_short_gaps_are_five(store, tmp_path, lead):
    frames = [scene()] * lead + ([scene("red")] * 10 + [scene()] * 3) * 5
    assert things(watched(store, frames, tmp_path, rate=10, light=0)) == ["red"] * 5


def test_parts_that_pass_are_taught_from_the_inbox_and_then_known(tiny_backbone, tmp_path):
    with Learner.create(tmp_path / "new", tiny_backbone, hidden=0, keep_pictures=True) as learner:
        learner.enroll("belt", noisy(belt(), 6), background=True)
        assert watched(learner.name, running(["red", "red", "blue"], 12, 60), tmp_path).count("unknown") >= 3
        frames = [frame.id for frame in learner.inbox()]
        assert 2 <= len(frames) <= 3
        learner.teach_inbox("blue", frames[0])
        learner.teach_inbox("red", *frames[1:])
        assert things(watched(learner.name, running(["blue", "red"], 12, 60), tmp_path)) == ["blue", "red"]


def test_parts_are_seen_though_the_store_does_not_know_the_empty_belt(parts, tmp_path):
    frames = [
        frame + np.uint8((frame == 120).all(axis=2, keepdims=True) * np.array([0, 90, 60]))
        for frame in running(["red", "blue"], 12, 60)
    ]
    assert watched(parts, frames, tmp_path) == ["unknown", "red", HOSTILE_LABEL, "unknown"]


def test_an_arm_that_sweeps_through_is_no_event(parts, tmp_path):
    frames = [belt() for _ in range(70)]
    for index, frame in enumerate(frames[20:50]):
        frame[50:, max(10 * index - 40, 0) : 10 * index] = (205, 170, 125)
    assert watched(parts, frames, tmp_path) == ["empty"]
