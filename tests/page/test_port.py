"""The page on a device at the end of a virtual cable, in Chromium."""

import re
import threading
import zipfile

import pytest
from playwright.sync_api import expect

from tests.bridge.rig import FAST, served
from tests.page.rig import page_server, summary, teach


class Cable:
    def __init__(self):
        self.plugged = threading.Event()
        self.plugged.set()

    def __call__(self, end, data):
        return data if self.plugged.is_set() else b""


@pytest.fixture
def visit_device(visit, stack):
    def visit_device(store, *carry, camera=True, timeout_s=60, **policy):
        port = stack.enter_context(served(store, *carry, **policy))
        return visit(stack.enter_context(page_server(port, baud=FAST, timeout_s=timeout_s)), camera=camera)

    return visit_device


def test_a_device_is_taught_from_the_webcam_answers_and_is_corrected(visit_device, store, tmp_path):
    teach(store, "green")
    tab = visit_device(store, share=True)
    tab.add_class("red")
    tab.look_at("red")
    tab.hold("red")
    expect(tab.answer).to_have_text("red")
    taught = summary(store).classes["red"]

    tab.page.locator("#recent li").first.get_by_role("button", name="It was green").wait_for()
    tab.page.get_by_role("combobox", name="Camera").select_option("off")
    tab.page.get_by_role("button", name="It was green").first.click()
    expect(tab.card("green")).to_contain_text("13 pictures")

    green = tab.open_class("green")
    expect(green.locator("img")).to_have_count(13)
    green.get_by_label("correction").check()
    tab.button("Move to…").click()
    tab.agree("Move", "red")
    expect(green.locator(".tile")).to_have_count(12)
    assert summary(store).classes == {"green": 12, "red": taught + 1}

    tab.button("Close").click()
    tab.open_tab("Export")
    tab.button("Copy the store and check").click()
    expect(tab.page.locator("#deploy-line")).to_contain_text("pelm deploy device-store --board pi-4")
    with zipfile.ZipFile(tab.download("ONNX", tmp_path / "model.zip")) as archive:
        assert sorted(archive.read("model.onnx.labels.txt").split()) == [b"green", b"red"]


@pytest.mark.parametrize("snapshots", [True, False])
def test_the_devices_own_camera_teaches_with_or_without_a_preview(visit_device, store, blue_camera, snapshots):
    teach(store, "red")
    tab = visit_device(store, camera=False, cameras=blue_camera, snapshots=snapshots)
    if snapshots:
        expect(tab.page.get_by_role("img", name="The camera’s view")).to_be_visible()
    else:
        expect(tab.page.locator("#stage")).to_contain_text("--snapshots")
    tab.add_class("blue")
    tab.hold("blue")
    expect(tab.answer).to_have_text("blue")
    expect(tab.open_class("red")).to_contain_text("--share")


def test_a_pulled_cable_is_named_and_the_page_carries_on_when_it_is_back(visit_device, taught):
    cable = Cable()
    tab = visit_device(taught, cable, timeout_s=2)
    tab.look_at("red")
    expect(tab.answer).to_have_text("red")
    cable.plugged.clear()
    expect(tab.page.locator("#trouble")).to_be_visible()
    expect(tab.page.locator("#trouble")).to_contain_text("No connection to the device.")
    expect(tab.page.locator("#trouble")).to_contain_text(re.compile("check its cable|wired"))
    expect(tab.answer).to_have_text("No answer")
    teach(taught, "yellow", "still")
    cable.plugged.set()
    expect(tab.card("yellow")).to_be_visible()
    expect(tab.page.locator("#trouble")).to_be_hidden()
    expect(tab.answer).to_have_text("red")
