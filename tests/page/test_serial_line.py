"""The page on a device at the end of a line that carries 115200 baud, with a camera whose scene changes."""

import os
import shlex
import threading
import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

from pelm import Learner
from pelm_bridge.client import backups
from pelm_bridge.wire.blocks import unpack
from pelm_host.commands import teach as teach_command
from tests import scenes as parts
from tests.helpers import wait_until
from tests.host.running import run
from tests.page import scenes
from tests.page.rig import Device, kept_scenes, summary, teach


@pytest.fixture
def plug_in(stack, store, camera):
    teach(store, "red", steps=range(4))
    teach(store, "green", steps=range(4))
    return lambda **policy: stack.enter_context(Device(store, **{"cameras": camera.flags, **policy}))


def test_a_device_is_taught_from_the_webcam_and_answers(visit, plug_in, store):
    tab = visit(plug_in(cameras=()).port)
    tab.add_class("blue")
    tab.look_at("blue")
    tab.hold("blue")
    expect(tab.answer).to_have_text("blue")
    assert set(kept_scenes(store, "blue")) == {"blue"}
    expect(tab.page.locator("#status")).to_have_text("Connected")
    expect(tab.page.get_by_role("tab", name="Export")).to_be_hidden()


def test_a_recent_answer_holds_the_picture_that_was_answered(visit, plug_in, camera):
    camera.show("red")
    tab = visit(plug_in(snapshots=True).port, camera=False)
    rows = tab.page.locator("#recent li")
    for name in ("red", "green", "red"):
        camera.show(name)
        expect(rows.first.locator("p bdi")).to_have_text(name)
        tab.expect_recent_picture(name)
    tab.page.get_by_role("combobox", name="Camera").select_option("off")
    assert [scenes.name_of(row.locator("img").screenshot()) for row in rows.all()] == ["red", "green", "red"]


def test_a_false_alarm_is_taught_from_the_devices_own_frames(visit, stack, create, tmp_path, camera):
    with create(store := tmp_path / "bench", "inspect") as learner:
        learner.enroll("good", [parts.part(seed) for seed in range(8)])
    camera.pixels = np.asarray(parts.part(30, defect=(0.5, 0.5)))
    tab = visit(stack.enter_context(Device(store, cameras=camera.flags)).port, camera=False)
    tab.button("It is good").click()
    expect(tab.notices).to_contain_text("of “good”.")
    assert summary(store).classes["good"] > 8


def test_nothing_is_filmed_after_the_release_though_the_device_restarts(visit, plug_in, store, camera):
    device = plug_in()
    tab = visit(device.port, camera=False)
    expect(tab.page.locator("#stage")).to_contain_text("--snapshots")
    tab.add_class("blue")
    tab.press("blue")
    tab.wait_for_frames("blue")
    device.is_plugged = False
    device.stop()
    tab.page.mouse.up()
    camera.show("still")
    device.is_plugged = True
    device.start()
    expect(tab.notices).to_contain_text("“blue” was not taught.")
    assert "blue" not in summary(store).classes

    camera.show("blue")
    tab.press("blue")
    tab.wait_for_frames("blue")
    # The device goes on filming until word of the release gets through.
    device.is_plugged = False
    tab.page.mouse.up()
    camera.show("still")
    tab.page.wait_for_timeout(1500)
    device.is_plugged = True
    tab.expect_learned("blue")
    assert set(kept_scenes(store, "blue")) == {"blue"}


def test_a_lost_reply_is_settled_and_the_page_recovers_once_the_device_is_back(visit, plug_in, store, monkeypatch):
    monkeypatch.setattr(teach_command, "SILENCE_S", 4)
    device = plug_in(snapshots=True, share=True)
    tab = visit(device.port, camera=False)
    green = tab.open_class("green")
    green.get_by_label("green-1.jpg").check()
    tab.button("Move to…", green).click()
    device.unplug_when = lambda: summary(store).classes["red"] == 5
    tab.agree("Move", "red")
    expect(tab.notices).to_contain_text("What came of this shows once it is back.")
    tab.button("Close").click()
    expect(tab.page.locator("#trouble")).to_contain_text("No connection to the device.")
    expect(tab.page.locator("body")).not_to_contain_text("is closed")
    tab.open_tab("Review")

    device.unplug_when, device.is_plugged = lambda: False, True
    expect(tab.notices).to_contain_text("Moved 1 picture of “green” to “red”.")
    expect(tab.page.locator("#suspects")).to_contain_text("like “green”")
    expect(tab.page.locator("#trouble")).to_be_hidden()
    expect(tab.page.get_by_role("img", name="The camera’s view")).to_be_visible()


def test_the_store_is_copied_once_for_every_export_and_a_hold_meanwhile_films_nothing_late(
    visit, plug_in, store, camera, tiny_backbone, tmp_path, monkeypatch
):
    # The backbone is in this machine's cache, so only the rest travels.
    monkeypatch.setenv("PELM_CACHE", str(tiny_backbone.parent))
    # The copy stalls at its first block, until it may go on.
    may_go_on = threading.Event()
    monkeypatch.setattr(backups, "unpack", lambda block: may_go_on.wait(120) and unpack(block))
    device = plug_in(share=True)
    tab = visit(device.port, camera=False)
    tab.add_class("blue")
    tab.open_tab("Export")
    tab.button("Copy the store and check").click()
    busy = tab.page.locator("#busy")
    expect(busy).to_contain_text("Copying the store")
    tab.open_tab("Teach")
    tab.press("blue")
    expect(tab.card("blue").locator(".tally")).to_contain_text("0 frames")
    tab.page.mouse.up()
    expect(tab.notices).to_contain_text("“blue” was not taught.")
    with tab.page.expect_response("**/page/cancel"):
        tab.button("Cancel", busy).click()
    may_go_on.set()
    tab.open_tab("Export")
    expect(tab.page.locator("#boards-note")).to_contain_text("cancelled")

    tab.button("Copy the store and check").click()
    expect(tab.page.locator("#deploy-line")).to_contain_text("--board pi-4")
    copied = device.bytes_sent
    with zipfile.ZipFile(tab.download("ONNX", tmp_path / "model.zip")) as archive:
        assert sorted(archive.read("model.onnx.labels.txt").split()) == [b"green", b"red"]
    assert device.bytes_sent - copied < copied / 3
    _, _, copy, *_ = shlex.split(tab.page.locator("#deploy-line").text_content())
    with Learner.open(copy) as here, Learner.open(store) as there:
        assert here.info().digest == there.info().digest
    assert "blue" not in summary(store).classes

    run("forget", store, "green", "--yes")
    wait_until(lambda: not os.path.exists(copy))
