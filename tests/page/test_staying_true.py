"""Other tabs, reloads, commands and failures, in Chromium."""

import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from pelm import InputError, Learner
from pelm_export import DEFAULT_BACKBONE, preset
from tests.helpers import need
from tests.host.running import run
from tests.page.rig import Tab, summary, teach


def test_a_store_is_made_from_the_page_after_a_failed_download(visit, tmp_path, tiny_backbone, monkeypatch):
    downloaded, asked = threading.Event(), []

    def download(name, task):
        asked.append(name)
        if len(asked) == 1:
            raise InputError("Cannot download it; check the network.")
        downloaded.wait(60)
        return tiny_backbone

    monkeypatch.setattr("pelm_export.backbone_file", download)
    tab = visit(tmp_path / "new", camera=False)
    tab.button("Make the store").click()
    expect(tab.page.get_by_role("alert")).to_contain_text("check the network")
    tab.page.get_by_role("radio", name="Fast").check()
    tab.button("Make the store").dblclick()
    expect(tab.page.locator("#waiting")).to_contain_text("this downloads")
    downloaded.set()
    expect(tab.page.locator("#keeping")).to_contain_text("keeps a small copy of each picture")
    assert summary(tmp_path / "new").keeps_pictures
    assert asked == [DEFAULT_BACKBONE, preset("fast").backbone]
    expect(tab.notices).to_be_empty()


def test_two_tabs_a_reload_in_mid_teaching_and_commands_leave_the_page_true(visit, store, tmp_path, tiny_backbone):
    one = visit(store)
    other = Tab(one.page.context, one.page.url)
    one.add_class("red")
    one.look_at("red")
    one.press("red")
    expect(other.page.locator("#busy")).to_contain_text("Teaching “red”")
    one.page.reload()
    one.page.mouse.up()
    expect(other.page.locator("#busy")).to_be_hidden()
    expect(one.card("red")).to_contain_text("Not taught yet")
    assert summary(store).classes == {}

    one.hold("red")
    expect(other.card("red")).to_contain_text(f"{summary(store).classes['red']} pictures")
    opened = other.open_class("red")
    run("rename", store, "red", "crimson")
    expect(opened).to_be_hidden()
    for tab in (one, other):
        tab.expect_classes("crimson")
    expect(one.answer).to_have_text("crimson")

    Learner.create(tmp_path / "another", tiny_backbone, hidden=8).close()
    teach(tmp_path / "another", "blue")
    shutil.rmtree(store)
    expect(other.button("Make the store")).to_be_visible()
    (tmp_path / "another").rename(store)
    for tab in (one, other):
        tab.expect_classes("blue")


@pytest.fixture
def command(store):
    """`pelm teach` in a process of its own."""
    line = [sys.executable, "-m", "pelm_host", "teach", store, "--no-browser", "--listen", "127.0.0.1:0"]
    with ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        yield process


def test_a_full_disk_and_a_stopped_command_say_what_happened_and_lose_no_frame(command, visit, store):
    need(sys.platform == "linux", "needs prlimit")
    import resource

    tab = visit(command.stdout.readline().strip())
    tab.add_class("red")
    tab.look_at("red")
    tab.press("red")
    tab.wait_for_frames("red")
    # From here on, no file of that process can be written past its first byte.
    limits = resource.prlimit(command.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(command.pid, resource.RLIMIT_FSIZE, (1, limits[1]))
    tab.page.mouse.up()
    expect(tab.notices.get_by_role("alert")).to_contain_text("“red” was not taught.")
    expect(tab.notices).not_to_contain_text("bug in pelm")
    assert summary(store).classes == {}

    resource.prlimit(command.pid, resource.RLIMIT_FSIZE, limits)
    tab.look_at("empty")
    tab.button("Try again", tab.notices).click()
    tab.expect_learned("red")
    assert summary(store).classes["red"] >= 4

    command.terminate()
    expect(tab.page.locator("#trouble")).to_contain_text("pelm does not answer.")
    assert "Traceback" not in command.communicate()[1]
