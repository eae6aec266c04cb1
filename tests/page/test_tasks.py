"""Regions, the inbox, inspecting and finding, in Chromium."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from pelm import Learner
from tests import scenes as parts
from tests.helpers import wait_until
from tests.page import scenes
from tests.page.rig import kept_scenes, summary, teach


def side_by_side(*names):
    return np.hstack([scenes.scene(name, 0) for name in names])


def test_regions_are_drawn_named_taught_from_one_frame_and_answered(visit, store, camera):
    camera.pixels = side_by_side("red", "green")
    tab = visit(store, camera=False, cameras=camera.flags)
    tab.wait_for_camera()
    tab.open_tab("Regions")
    rows = tab.page.locator("#region-list li")
    for count, (name, left) in enumerate([("left", 0.05), ("right", 0.55)], 1):
        tab.drag(tab.page.locator("#view"), (left, 0.1, 0.4, 0.8))
        tab.page.get_by_label("Name", exact=True).fill(name)
        tab.page.get_by_label("Kind").fill("lamp")
        tab.agree("Add")
        expect(rows).to_have_count(count)
    assert [(region.name, region.kind, region.camera) for region in summary(store).regions] == [
        ("left", "lamp", 0),
        ("right", "lamp", 0),
    ]
    assert summary(store).regions[1].box == pytest.approx((0.55, 0.1, 0.4, 0.8), abs=0.01)

    tab.open_tab("Teach")
    tab.button("Freeze a frame and teach it").click()
    tab.page.get_by_role("textbox", name="left").fill("stop")
    tab.page.get_by_role("textbox", name="right").fill("go")
    camera.pixels = side_by_side("green", "red")
    tab.agree("Teach")
    expect(tab.page.locator("#regions .box")).to_have_text(["left: go", "right: stop"])
    assert (kept_scenes(store, "lamp/stop"), kept_scenes(store, "lamp/go")) == (["red"], ["green"])

    tab.open_tab("Regions")
    tab.button("Remove left").click()
    tab.agree("Remove")
    expect(rows).to_have_text([re.compile("right lamp.*stop")])


def test_the_inbox_is_taught_and_dismissed_in_bulk(visit, store):
    teach(store, "red")
    tab = visit(store, camera=False)
    tab.expect_classes("red")
    with Learner.open(store) as learner:
        for name, step in [("blue", 0), ("blue", 5), ("green", 0), ("green", 5), ("green", 9)]:
            learner.add_to_inbox(scenes.jpeg(name, step), camera=0, region=None, state="unknown", best="red", score=0.3)
    tab.open_tab("Inbox")
    inbox = tab.page.get_by_role("tabpanel")
    expect(inbox.locator("img")).to_have_count(5)
    inbox.locator(".tile input").nth(0).click()
    inbox.locator(".tile input").nth(2).click(modifiers=["Shift"])
    tab.button("Teach as…").click()
    tab.agree("Teach", "green")
    expect(inbox.locator(".tile")).to_have_count(2)
    inbox.get_by_label("Select all").check()
    tab.button("Dismiss", inbox).click()
    expect(inbox).to_contain_text("The inbox is empty.")
    assert kept_scenes(store, "green") == ["green"] * 3 and summary(store).inbox == 0


def test_a_part_is_inspected_live_and_a_false_alarm_is_taught_in_one_step(visit, create, tmp_path, camera):
    create(store := tmp_path / "bench", "inspect").close()
    camera.pixels = np.asarray(parts.part(0))
    tab = visit(store, camera=False, cameras=camera.flags)
    tab.press("good")
    expect(tab.card("good").locator(".tally")).to_contain_text("1 frame kept")
    tab.page.mouse.up()
    expect(tab.page.locator("#answer-detail")).to_contain_text("Teach it more good parts")

    with Learner.open(store, threads=1) as learner:
        learner.enroll("good", [parts.part(seed) for seed in range(1, 20)])
    camera.pixels = np.asarray(parts.part(30, defect=(0.68, 0.7)))
    expect(tab.page.locator("#heat")).to_be_visible()
    view, spot = tab.page.locator("#view").bounding_box(), tab.page.locator("#found .box").first
    wait_until(lambda: holds(spot.bounding_box(), view["x"] + 0.68 * view["width"], view["y"] + 0.7 * view["height"]))
    expect(tab.answer).to_have_text("Defective")
    tab.button("It is good").click()
    expect(tab.card("good")).to_contain_text("21 pictures")


def holds(box, x, y):
    return box and 0 <= x - box["x"] <= box["width"] and 0 <= y - box["y"] <= box["height"]


def test_things_are_marked_proposed_corrected_and_counted(visit, create, tmp_path, camera):
    create(store := tmp_path / "tray", "find").close()
    picture, marks = parts.tray(0, count=4)
    camera.pixels = np.asarray(picture)
    tab = visit(store, camera=False, cameras=camera.flags)
    tab.wait_for_camera()
    tab.button("Freeze a frame and teach it").click()
    editor = tab.page.get_by_role("dialog", name="Mark every thing")
    boxes, nuts = editor.locator(".box"), [mark for mark in marks if mark.label == "nut"]
    for count, mark in enumerate(nuts, 1):
        tab.drag(editor.locator(".still"), (mark.x - mark.w / 2, mark.y - mark.h / 2, mark.w, mark.h))
        if count == 1:
            tab.agree("Use this name", "nut")
        expect(boxes).to_have_text(["nut"] * count)
    tab.agree("Teach")
    expect(tab.answer).to_have_text("2 nut")

    picture, marks = parts.tray(1, labels=["nut"], count=3)
    camera.pixels = np.asarray(picture)
    expect(tab.page.locator("#found .box")).to_have_text(["nut"] * 3)
    tab.button("Freeze a frame and teach it").click()
    expect(editor.locator('.box[data-tone="proposed"]')).to_have_count(3)
    tab.drag(editor.locator(".still"), (0.005, 0.005, 0.04, 0.04))
    boxes.nth(3).press("Enter")
    tab.button("Remove mark").click()
    tab.agree("Teach")
    expect(tab.card("nut")).to_contain_text("5 marks")

    # The first picture's bolts have no marks.
    with Learner.open(store, threads=1) as learner:
        learner.learn([parts.tray(seed) for seed in range(2, 8)])
    before = summary(store).classes["bolt"]
    tab.open_tab("Review")
    review = tab.page.get_by_role("tabpanel")
    review.get_by_label("2 things may be unmarked, such as “bolt”").check()
    tab.button("Edit marks", review).click()
    expect(boxes).to_have_text(["nut", "nut", "bolt", "bolt"])
    tab.agree("Teach")
    expect(tab.notices).to_contain_text("Learned 2 marks of “bolt”.")
    assert summary(store).classes["bolt"] == before + 2
