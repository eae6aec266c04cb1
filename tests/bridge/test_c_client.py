"""The C client, built with sanitizers and run against the real server."""

import random
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from pelm import Learner
from pelm.cameras import Camera
from pelm_bridge.wire.framing import Decoder, encode
from tests import scenes
from tests.bridge.rig import BOOT_TEXT, served
from tests.helpers import ROOT, need
from tests.watching.rig import HOSTILE_LABEL, Stream, scene, write_clip

FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Werror", "-fsanitize=address,undefined"]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    need(shutil.which("cc"), "needs a C compiler")
    program = tmp_path_factory.mktemp("c") / "example"
    sources = sorted((ROOT / "firmware_bridge/c").glob("*.c"))
    subprocess.run(["cc", *FLAGS, "-fno-sanitize-recover=all", "-o", program, *sources], check=True)

    def run(*arguments):
        done = subprocess.run(
            [program, *arguments], capture_output=True, encoding="utf-8", errors="replace", timeout=90
        )
        assert done.returncode in (0, 1) and "Sanitizer" not in done.stderr and "runtime error" not in done.stderr
        return done

    return run


def test_it_enrols_predicts_and_lists(example, picture_store, photos, videos):
    longest = "é" * 127 + "x"
    with served(picture_store, cameras=videos) as port:
        assert "error 13: Nothing has been taught yet" in example(port, "predict").stderr
        # Every other frame of the six, twice over.
        assert example(port, "enroll", longest, "6").stdout == "added 3, skipped 3\n"
        assert "error 12: The label is empty" in example(port, "enroll", " ", "1").stderr
        assert "error -3" in example(port, "enroll", longest + "x", "1").stderr
        with Learner.open(picture_store) as learner, Camera(videos[0][2:]) as camera:
            learner.enroll("green", photos / "green")
            (expected,) = learner.predict(camera.frame())
            known, best, score = example(port, "predict").stdout.split("\t")
            assert (known, best, float(score)) == ("known", longest, pytest.approx(expected.score, abs=1e-5))
            learner.config(strictness=1)
            assert example(port, "predict").stdout.startswith("unknown\t")
            vectors = np.random.default_rng(0).random((150, learner.info().dim))
            learner.learn([(vector, f"class {i}") for i, vector in enumerate(vectors)])
            assert example(port, "classes").stdout == "".join(f"{a}\t{n}\n" for a, n in learner.classes().items())


def test_backgrounds_undo_and_forget(example, picture_store, photos):
    longest = "é" * 127 + "x"
    with Stream(scene()) as stream, served(picture_store, cameras=[f"0={stream.url}"]) as port:
        done = example(port, "background", longest, "4")
        assert done.stdout == "added 4, skipped 0\n" and " of 4" in done.stderr
        with Learner.open(picture_store) as learner:
            learner.learn(photos)
            assert example(port, "predict").stdout.startswith("empty\t")
            vectors = np.random.default_rng(0).random((100, learner.info().dim))
            learner.learn([(vector, f"class {i}") for i, vector in enumerate(vectors)])
            assert [example(port, "undo").stdout for _ in range(2)] == ["removed many\n", "removed 18\n"]
            assert example(port, "forget", longest).stdout == "removed 4\n"
            assert not learner.classes() and not learner.summary().background
        assert "error 12" in example(port, "forget", "mug").stderr


def test_it_follows_events_as_python_does(example, picture_store, photos, tmp_path):
    frames = [
        np.asarray(Image.open(photos / colour / "0.jpg")) for colour in ("red", "green", "blue") for _ in range(6)
    ]
    clip = write_clip(tmp_path / "clip.avi", frames)
    with Learner.open(picture_store, cameras={0: Camera(str(clip))}) as learner:
        learner.enroll("é" * 127, photos / "red")
        learner.enroll("green", photos / "green", background=True)
        learner.enroll(HOSTILE_LABEL, photos / "blue")
        expected = [(event.state, event.label or "", pytest.approx(event.score, abs=1e-5)) for event in learner.watch()]
    with served(picture_store, cameras=[f"0={clip}"]) as port:
        lines = [line.split("\t") for line in example(port, "watch").stdout.splitlines()]
    assert [(state, label, float(score)) for state, label, score in lines] == expected
    assert [label for _, label, _ in lines] == ["é" * 127, "", HOSTILE_LABEL]


def test_it_teaches_asks_and_watches_a_region(example, picture_store, photos, tmp_path):
    red, blue = (np.asarray(Image.open(photos / colour / "0.jpg")) for colour in ("red", "blue"))
    clip = write_clip(tmp_path / "clip.avi", [np.hstack([red, blue])] * 12)
    with Learner.open(picture_store) as learner:
        learner.set_region("left", "0,0,0.5,1", kind="bay")
        learner.set_region("right", "0.5,0,0.5,1", kind="bay")
    with served(picture_store, cameras=[f"0={clip}"]) as port:
        for region, label in (("left", "red"), ("right", "blue")):
            assert example(port, "enroll", label, "1", region).stdout == "added 1, skipped 0\n"
        assert example(port, "classes").stdout == "bay/blue\t1\nbay/red\t1\n"
        assert example(port, "predict", "right").stdout.startswith("known\tblue\t")
        (event,) = example(port, "watch", "right").stdout.splitlines()
        assert event.startswith("known\tblue\t")
        assert "error 12: The store has no region 'top'" in example(port, "predict", "top").stderr


def test_it_tells_a_defective_part(example, grid_store, tmp_path):
    store = grid_store("inspect", [(scenes.part(seed), "plate") for seed in range(12)])
    clip = write_clip(tmp_path / "clip.avi", [np.asarray(scenes.part(99, (0.5, 0.5)))] * 8)
    with served(store, cameras=[f"0={clip}"]) as port:
        assert example(port, "predict").stdout.startswith("defective\tplate\t")
        assert example(port, "watch").stdout.startswith("defective\t")


def test_it_counts_things(example, grid_store, tmp_path):
    store = grid_store("find", [scenes.tray(seed) for seed in range(8)])
    clip = write_clip(tmp_path / "clip.avi", [np.asarray(scenes.tray(100, count=9)[0])] * 8)
    with served(store, cameras=[f"0={clip}"]) as port:
        assert example(port, "count").stdout == "bolt\t4\nnut\t5\n"
        assert example(port, "watch").stdout.endswith("\t9\n")


def test_a_device_with_a_key_answers_but_is_not_changed(example, picture_store, photos, videos):
    with Learner.open(picture_store) as learner:
        learner.learn(photos)
    with served(picture_store, cameras=videos, key=bytes(range(65, 97))) as port:
        assert "error 21" in example(port, "undo").stderr and "\tred\t" in example(port, "predict").stdout


def test_it_acts_once_when_the_reply_is_lost(example, picture_store, videos):
    decoder, lost = Decoder(), []

    def lose_the_first_answer(end, data):
        if end == 1:
            return data
        replies = [encode(reply, kind) for reply, kind in decoder.feed(data)]
        if not lost and any(b"added" in reply for reply in replies):
            lost.extend(replies)
            return replies[0][:-9]
        return b"".join(BOOT_TEXT * 20 + reply * 2 for reply in replies)

    with served(picture_store, lose_the_first_answer, cameras=videos) as port:
        assert example(port, "enroll", "red", "2").stdout == "added 2, skipped 0\n"
        assert lost and example(port, "classes").stdout == "red\t2\n"


def test_it_survives_fuzzed_replies(example, picture_store, photos, videos):
    decoder, rng = Decoder(), random.Random(0)

    def fuzzed(reply):
        body = bytearray(reply.body)
        body[rng.randrange(len(body))] = rng.choice([rng.randrange(256), 0x7A, 0x9A, 0xBB, 0xFB])
        return replace(reply, body=bytes(body))

    def carry(end, data):
        if end == 1:
            return data
        return b"".join(encode(m, kind) for r, kind in decoder.feed(data) for m in [*map(fuzzed, [r] * 20), r])

    with Learner.open(picture_store) as learner:
        learner.learn(photos)
    with served(picture_store, carry, cameras=videos) as port:
        statuses = {example(port, command).returncode for command in ("predict", "classes", "watch", "undo") * 8}
    assert statuses == {0, 1}
