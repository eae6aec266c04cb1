"""The page that a device serves itself, on a phone, and `teach` on a device's URL."""

import zipfile

from playwright.sync_api import expect

from pelm import Learner
from tests.bridge.rig import KEY, on_the_network
from tests.page.rig import PHONE, kept_scenes, page_server, summary


def test_a_phone_signs_in_teaches_from_the_devices_camera_and_downloads_a_backup(
    visit, stack, taught, camera, tmp_path
):
    camera.show("still")
    site = stack.enter_context(on_the_network(taught, cameras=camera.flags, snapshots=True, share=True))
    tab = visit(site.link(), camera=False, **PHONE)
    tab.add_class("yellow")
    assert "ticket" not in tab.page.url
    tab.page.get_by_label("Pass over blurred").uncheck()
    tab.hold("yellow")
    tab.page.reload()
    expect(tab.answer).to_have_text("yellow")
    assert set(kept_scenes(taught, "yellow")) == {"still"}

    tab.open_tab("Export")
    expect(tab.button("ONNX")).to_be_hidden()
    with Learner.open(tab.download("Download a backup", tmp_path / "backup.pelm")) as backup:
        assert backup.classes() == summary(taught).classes


def test_a_device_that_shares_nothing_is_still_taught_and_sends_no_picture(visit, stack, taught, camera):
    camera.show("still")
    tab = visit(stack.enter_context(on_the_network(taught, cameras=camera.flags)).link(), camera=False)
    pictures = []
    tab.page.on("response", lambda reply: reply.headers.get("content-type") == "image/jpeg" and pictures.append(reply))
    tab.add_class("yellow")
    tab.hold("yellow")
    expect(tab.answer).to_have_text("yellow")
    expect(tab.page.get_by_role("tab", name="Export")).to_be_hidden()
    expect(tab.open_class("red")).to_contain_text("--share")
    assert not pictures and set(kept_scenes(taught, "yellow")) == {"still"}


def test_a_read_only_device_answers_and_offers_no_change(visit, stack, taught, camera):
    site = stack.enter_context(on_the_network(taught, cameras=camera.flags, snapshots=True, read_only=True))
    tab = visit(site.link(), camera=False)
    expect(tab.answer).to_have_text("blue")
    expect(tab.page.locator("#status")).to_have_text("Read-only")
    names = tab.page.get_by_role("button").evaluate_all("all => all.map((one) => one.ariaLabel ?? one.textContent)")
    assert [name for name in names if not name.startswith("Open ")] == ["Try a picture"]


def test_teach_takes_a_devices_url(visit, stack, taught, camera, tmp_path):
    (key_file := tmp_path / "pelm.key").write_bytes(KEY)
    site = stack.enter_context(on_the_network(taught, cameras=camera.flags, snapshots=True, share=True))
    tab = visit(stack.enter_context(page_server(site.listener.url, key_file=key_file)), camera=False)
    expect(tab.answer).to_have_text("blue")
    tab.open_tab("Export")
    with zipfile.ZipFile(tab.download("ONNX", tmp_path / "model.zip")) as archive:
        assert sorted(archive.read("model.onnx.labels.txt").split()) == [b"blue", b"green", b"red"]
