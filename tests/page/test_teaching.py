"""Teaching and answering on a folder, in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from pelm import Learner
from tests.helpers import wait_until
from tests.host.running import run
from tests.page import scenes
from tests.page.rig import PHONE, summary, teach, upload


def test_two_things_and_the_empty_scene_are_taught_by_pointer_and_key_and_told_apart(visit, store):
    tab = visit(store)
    expect(tab.answer).to_have_text("Nothing taught yet")
    tab.add_class("red")
    tab.look_at("red")
    tab.hold("red")

    tab.look_at("green")
    tab.add_class("green")
    tab.button("Hold to teach green").focus()
    tab.page.keyboard.down("Space")
    tab.wait_for_frames("green")
    tab.page.keyboard.up("Space")
    expect(tab.answer).to_have_text("green")

    tab.look_at("empty")
    tab.page.keyboard.down("0")
    tab.wait_for_frames("empty scene")
    tab.page.keyboard.up("0")
    expect(tab.answer).to_have_text("Nothing there")

    tab.look_at("red")
    expect(tab.answer).to_have_text("red")
    red, green = (tab.card(label).get_by_role("meter") for label in ("red", "green"))
    expect(red).to_have_attribute("aria-valuenow", re.compile(r"1\.00|0\.[5-9]"))
    expect(green).to_have_attribute("aria-valuenow", re.compile(r"0\.[0-4]"))
    expect(tab.card("red").locator(".advice")).to_contain_text("100% distinct")
    expect(tab.card("red").locator(".thumbnail img").first).to_be_visible()

    with Learner.open(store) as learner:
        assert list(learner.summary().background) == ["empty scene"]
        assert [learner.predict(scenes.jpeg(name, 5))[0].best for name in ("red", "green")] == ["red", "green"]
        assert len(learner.history()) == 3


def test_blurred_and_repeated_frames_are_passed_over_visibly(visit, store):
    tab = visit(store)
    tab.add_class("thing")
    tab.look_at("blurred")
    tab.press("thing")
    expect(tab.card("thing").locator(".tally")).to_have_text(re.compile(r"0 frames kept; \d+ blurred passed over"))
    tab.page.mouse.up()
    expect(tab.notices).to_contain_text("No frame was sharp enough")
    assert summary(store).classes == {}

    tab.look_at("still")
    tab.press("thing")
    expect(tab.card("thing").locator(".tally")).to_have_text(re.compile(r"1 frame kept; \d+ repeats passed over"))
    expect(tab.card("thing").locator(".frame.repeat").first).to_be_visible()
    tab.page.mouse.up()
    expect(tab.card("thing").locator(".advice")).to_contain_text("Show it from more sides")
    assert summary(store).classes == {"thing": 1}


def test_on_a_phone_a_finger_and_a_countdown_teach_and_nothing_is_wider_than_the_screen(visit, store):
    long_label = "a very long name " * 10 + "ends"
    teach(store, long_label, "blue")
    tab = visit(store, color_scheme="dark", **PHONE)
    tab.add_class("red")
    tab.look_at("red")
    hold = tab.button("Hold to teach red")
    hold.scroll_into_view_if_needed()
    box = hold.bounding_box()
    tab.touch("touchStart", {"x": box["x"] + 20, "y": box["y"] + 20})
    tab.wait_for_frames("red")
    expect(tab.square).to_be_in_viewport(ratio=0.9)
    tab.touch("touchEnd")
    tab.expect_learned("red")

    tab.add_class("green")
    tab.look_at("green")
    # As a screen reader activates a button: a click with no press.
    tab.button("Hold to teach green").evaluate("button => button.click()")
    tab.expect_learned("green")
    assert set(summary(store).classes) == {long_label, "red", "green"}

    for name in ("Regions", "Review", "Strictness", "Export", "Teach"):
        tab.open_tab(name)
        assert tab.page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_square_is_moved_and_sized_by_keys_and_belongs_to_the_store(visit, taught):
    tab = visit(taught)
    for key in ["ArrowRight"] * 14 + ["ArrowUp"] * 10 + ["-"]:
        tab.square.press(key)
    expect(tab.answer).to_have_text("blue")
    # The view is a mirror's, so its right is the frame's left.
    wait_until(lambda: summary(taught).squares["browser"][2] < scenes.SQUARE[2])
    x, y, *_ = summary(taught).squares["browser"]
    assert x < 0.05 and y == 0

    elsewhere = visit(taught)
    expect(elsewhere.answer).to_have_text("blue")
    assert elsewhere.square.bounding_box() == pytest.approx(tab.square.bounding_box(), abs=1)


def test_a_camera_of_the_stores_own_machine_is_shown_and_taught_from(visit, store, camera):
    teach(store, "red")
    tab = visit(store, camera=False, cameras=camera.flags)
    expect(tab.page.get_by_role("img", name="The camera’s view")).to_be_visible()
    tab.page.get_by_label("Pass over blurred").uncheck()
    tab.add_class("blue")
    tab.hold("blue")
    expect(tab.answer).to_have_text("blue")


def test_with_the_camera_refused_files_still_teach_and_each_bad_one_is_named(visit, store, tmp_path):
    tab = visit(store, camera=False, viewport={"width": 390, "height": 700})
    expect(tab.page.locator("#stage")).to_contain_text("The camera was refused")
    tab.add_class("red")
    good = [upload(f"{step}.jpg", scenes.jpeg("red", step)) for step in range(3)]
    tab.choose("Add files to red", [*good, *(upload(f"<b>notes {number}.jpg", b"no picture") for number in range(40))])
    expect(tab.notices).to_contain_text("Learned 3 pictures of “red”. 40 files could not be used.")
    expect(tab.notices.get_by_text("Cannot use <b>notes")).to_have_count(40)
    expect(tab.notices.get_by_role("alert")).to_be_in_viewport(ratio=0.99)
    tab.button("Dismiss").click()

    (tmp_path / "one.jpg").write_bytes(scenes.jpeg("red", 9))
    with open(tmp_path / "huge.jpg", "wb") as huge:
        huge.truncate(65 * 2**20)
    tab.drop(tab.card("red"), tmp_path / "one.jpg", tmp_path / "huge.jpg")
    expect(tab.notices).to_contain_text("huge.jpg is over the page’s limit of 32 MiB")
    assert summary(store).classes == {"red": 4}

    tab.choose("Try a picture", upload("new.jpg", scenes.jpeg("red", 1)))
    expect(tab.answer).to_have_text("red")
    run("rename", store, "red", "crimson")
    expect(tab.answer).to_have_text("crimson")


def test_class_folders_are_dropped_chosen_or_zipped(visit, store, photos, tmp_path):
    shutil.copytree(photos, tmp_path / "set" / "train", ignore=shutil.ignore_patterns("blue"))
    shutil.copytree(photos / "blue", tmp_path / "set" / "test" / "blue")
    (tmp_path / "set" / "train" / "red" / "._0.jpg").write_bytes(b"a Mac's clutter")
    tab = visit(store, camera=False)
    tab.drop(tab.page.locator("#first-steps"), tmp_path / "set")
    expect(tab.page.get_by_role("dialog")).to_contain_text("Teach 2 classes?")
    tab.agree("Teach")
    expect(tab.notices).to_contain_text("Learned 12 pictures of “green” and “red”.")

    tab.choose("Choose a folder", photos / "blue")
    tab.agree("Teach")
    tab.expect_learned("blue")
    assert summary(store).classes == {"red": 6, "green": 6, "blue": 6}

    (tmp_path / "more" / "yellow").mkdir(parents=True)
    (tmp_path / "more" / "yellow" / "0.jpg").write_bytes(scenes.jpeg("still", 0))
    shutil.copytree(photos / "red", tmp_path / "more" / "red")
    tab.choose("Choose an archive", shutil.make_archive(tmp_path / "more", "zip", tmp_path / "more"))
    tab.agree("Teach")
    expect(tab.notices).to_contain_text("Learned 1 picture of “yellow”. It knew 6 pictures already.")


def test_all_that_is_dropped_on_a_class_teaches_it_and_special_names_teach_their_cards(visit, store, tmp_path):
    for step, path in enumerate(["mug/monday/0", "mug/tuesday/1", "loose/2", "set/Empty scene/3", "set/not this/4"]):
        (file := tmp_path / f"{path}.jpg").parent.mkdir(parents=True)
        file.write_bytes(scenes.jpeg("red", step))
    tab = visit(store, camera=False)
    tab.add_class("mug")
    tab.drop(tab.card("mug"), tmp_path / "mug")
    expect(tab.card("mug")).to_contain_text("2 pictures")
    tab.drop(tab.card("mug"), shutil.make_archive(tmp_path / "loose", "zip", tmp_path / "loose"))
    expect(tab.card("mug")).to_contain_text("3 pictures")
    tab.drop(tab.page.locator("#add-class"), tmp_path / "set")
    tab.agree("Teach")
    expect(tab.page.locator("#others header")).to_contain_text(["1 picture"] * 2)

    mug = tab.open_class("mug")
    assert sorted(mug.locator(".tile").nth(place).get_attribute("title") for place in range(3)) == [
        "loose.zip/2.jpg",
        "mug/monday/0.jpg",
        "mug/tuesday/1.jpg",
    ]
    mug.get_by_label("2.jpg").check()
    tab.button("Move to…", mug).click()
    tab.agree("Move", "empty scene")
    expect(mug.locator(".tile")).to_have_count(2)
    found = summary(store)
    assert (found.classes, list(found.background.values()), found.not_this) == ({"mug": 2}, [2], {"not this": 1})
