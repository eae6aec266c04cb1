from contextlib import ExitStack

import pytest

from pelm import Learner, Setup
from tests.helpers import need
from tests.page import scenes
from tests.page.browser import CHROMIUM, chromium, write_webcam
from tests.page.rig import Tab, page_server, teach
from tests.watching.rig import Stream, scene


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    need(CHROMIUM, "needs chromium on PATH")
    with chromium(write_webcam(tmp_path_factory.mktemp("webcam") / "scenes.y4m", list(scenes.frames()), 6)) as browser:
        yield browser


@pytest.fixture
def store(tmp_path, tiny_backbone):
    Learner.create(tmp_path / "shelf", tiny_backbone, setup=Setup(hidden=32, keep_pictures=True)).close()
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
def visit(browser, stack):
    """Opens a tab at a URL, or on a server for a store. The test fails on a console error or an outside request."""
    tabs = []

    def visit(where, camera=True, **options):
        url = where if str(where).startswith("http") else stack.enter_context(page_server(where))
        options = {"viewport": {"width": 1100, "height": 900}, "reduced_motion": "reduce", **options}
        tabs.append(Tab(browser.new_context(permissions=["camera"] if camera else [], **options), url))
        return tabs[-1]

    yield visit
    for tab in tabs:
        tab.page.context.close()
    assert [fault for tab in tabs for fault in tab.faults] == []


@pytest.fixture
def blue_camera(stack):
    """Live, since a video would give all the frames of a take before a hold could be seen."""
    return [f"0={stack.enter_context(Stream(scene('blue'))).url}"]
