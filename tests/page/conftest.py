from contextlib import ExitStack

import numpy as np
import pytest

from pelm import Learner, Setup
from pelm_host.commands import teach as teach_command
from tests.helpers import need
from tests.page import scenes
from tests.page.browser import CHROMIUM, chromium, write_webcam
from tests.page.rig import Tab, page_server, teach
from tests.tasks.conftest import create
from tests.watching.rig import Stream

__all__ = ["create"]


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    need(CHROMIUM, "needs chromium on PATH")
    with chromium(write_webcam(tmp_path_factory.mktemp("webcam") / "scenes.y4m", list(scenes.frames()), 6)) as browser:
        yield browser


@pytest.fixture
def store(tmp_path, tiny_backbone):
    with Learner.create(tmp_path / "shelf", tiny_backbone, setup=Setup(hidden=32, keep_pictures=True)) as learner:
        learner.set_square("browser", scenes.SQUARE)
    return tmp_path / "shelf"


@pytest.fixture
def taught(store):
    """Twelve pictures each of red, green and blue."""
    for label in ("red", "green", "blue"):
        teach(store, label)
    return store


@pytest.fixture
def stack():
    """What is entered here outlives every tab."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def visit(browser, stack, monkeypatch, tmp_path):
    """Opens a tab at a URL, or on a server for a store. The test fails on a console error or an outside request."""
    monkeypatch.setattr(teach_command, "SILENCE_S", 60)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    tabs = []

    def visit(where, camera=True, cameras=(), **options):
        url = where if str(where).startswith("http") else stack.enter_context(page_server(where, cameras))
        options = {"viewport": {"width": 1100, "height": 900}, "reduced_motion": "reduce", **options}
        tabs.append(Tab(browser.new_context(permissions=["camera"] if camera else [], **options), url))
        return tabs[-1]

    yield visit
    for tab in tabs:
        tab.page.context.close()
    assert [fault for tab in tabs for fault in tab.faults] == []


@pytest.fixture
def camera(stack):
    """A device's live camera, which shows blue until it is told to `show` another scene."""
    stream = stack.enter_context(Stream(np.asarray(scenes.scene("blue", 0))))
    stream.flags = [f"0={stream.url}"]
    stream.show = lambda name: setattr(stream, "pixels", np.asarray(scenes.scene(name, 0)))
    return stream
