"""The C client, built with sanitizers and run against the real server."""

import random
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from pelm import Learner
from pelm.cameras import Camera
from pelm_bridge.wire.framing import Decoder, encode
from tests.bridge.rig import BOOT_TEXT, served
from tests.helpers import ROOT, need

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
        done = example(port, "enroll", longest, "6")
        assert done.stdout == "added 6, skipped 0\n" and " of 6" in done.stderr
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
        statuses = {example(port, command).returncode for command in ("predict", "classes") * 20}
    assert statuses == {0, 1}
