import shutil
import sys
from contextlib import closing

import pytest

from pelm import Learner
from pelm.watching import gpio
from tests.helpers import need
from tests.watching.broker import MOSQUITTO, Broker
from tests.watching.rig import HOSTILE_LABEL, noisy, scene, write_clip


@pytest.fixture(scope="session")
def _taught(tiny_backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("watching") / "store"
    with Learner.create(folder, tiny_backbone, hidden=0, threads=1) as learner:
        for label, colour in (("red", "red"), (HOSTILE_LABEL, "blue"), ("tray", None)):
            views = [frame for left in (12, 16, 20) for frame in noisy(scene(colour, left), 2, left)]
            learner.enroll(label, views, background=colour is None)
    return folder


@pytest.fixture
def board(tmp_path, monkeypatch):
    need(sys.platform == "linux", "needs gpiod")
    from tests.watching.gpio_chip import Board

    monkeypatch.setattr(gpio, "_RETRY_S", 0.02)
    return Board(tmp_path).install(monkeypatch)


@pytest.fixture
def broker(tmp_path):
    need(MOSQUITTO, "needs mosquitto")
    with closing(Broker(tmp_path)) as broker:
        yield broker


@pytest.fixture
def store(_taught, tmp_path):
    """It knows the empty tray, a red square as "red", and a blue one under a hostile label."""
    return shutil.copytree(_taught, tmp_path / "store")


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """At 10 frames a second: the tray, red slid in, the tray, red again, blue in its place, and the tray."""
    sliding = [scene("red", left) for left in (64, 52, 40, 28)]
    stays = [noisy(scene(colour), 10) for colour in ("red", None, "red", "blue", None)]
    frames = [*noisy(scene(), 10), *sliding, *(frame for stay in stays for frame in stay)]
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.avi", frames)
