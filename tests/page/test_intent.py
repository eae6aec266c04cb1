"""Only frames that the person saw, while they meant to teach, are learned; and the page says what was kept."""

from playwright.sync_api import expect

from pelm import Learner
from pelm.inputs.samples import Sample
from tests.host.running import run
from tests.page import scenes
from tests.page.rig import PHONE, Tab, kept_scenes, summary, teach

LONGER_THAN_A_HOLD_MS = 1200


def test_typing_a_tap_and_keys_on_other_tabs_teach_nothing_and_keys_keep_their_classes(visit, store):
    tab = visit(store)
    tab.look_at("red")
    tab.page.get_by_label("Name of a new class").focus()
    tab.page.keyboard.type("pen\nred cup 1\n", delay=30)
    tab.expect_classes("pen", "red cup 1")
    tab.button("Hold to teach pen").click()
    expect(tab.notices).to_contain_text("Keep it held down")
    tab.open_tab("Review")
    tab.page.keyboard.press("1", delay=LONGER_THAN_A_HOLD_MS)
    tab.open_tab("Teach")
    tab.hold("red cup 1")
    assert list(summary(store).classes) == ["red cup 1"]

    another = Tab(tab.page.context, tab.page.url)
    expect(another.button("Hold to teach red cup 1")).to_have_attribute("aria-keyshortcuts", "2")


def test_a_swipe_escape_and_a_class_that_goes_meanwhile_teach_nothing(visit, store):
    teach(store, "green")
    tab = visit(store, **PHONE)
    tab.add_class("red")
    tab.look_at("red")
    tab.button("Hold to teach red").scroll_into_view_if_needed()
    box = tab.button("Hold to teach red").bounding_box()
    tab.touch("touchStart", {"x": box["x"] + 20, "y": box["y"] + 20})
    for step in range(1, 7):
        tab.touch("touchMove", {"x": box["x"] + 20, "y": box["y"] + 20 - 25 * step})
        tab.page.wait_for_timeout(LONGER_THAN_A_HOLD_MS / 6)
    tab.touch("touchEnd")

    tab.button("Count down, then teach red").click()
    expect(tab.card("red").locator(".frame").first).to_be_visible()
    tab.page.keyboard.press("Escape")
    expect(tab.notices).to_contain_text("Stopped. “red” was not taught.")

    tab.button("Count down, then teach red").click()
    tab.button("Remove red").click()
    expect(tab.page.locator("#countdown")).to_be_empty()

    tab.press("green")
    tab.wait_for_frames("green")
    run("rename", store, "green", "lime")
    tab.page.mouse.up()
    expect(tab.notices).to_contain_text("Stopped. “green” was not taught.")
    assert summary(store).classes == {"lime": 12}


def test_a_recent_answer_follows_the_view_and_teaches_the_picture_that_it_shows(visit, store, camera):
    teach(store, "red")
    teach(store, "green")
    run("config", store, "strictness=1")
    tab = visit(store, camera=False, cameras=camera.flags)
    tab.add_class("yellow")
    expect(tab.page.locator("#recent li")).to_contain_text(["Unknown"])
    camera.show("still")
    tab.expect_recent_picture("still")
    tab.page.get_by_role("button", name="It was yellow").first.click()
    expect(tab.page.locator("#recent")).to_contain_text("Taught as “yellow”")
    assert kept_scenes(store, "yellow") == ["still"]

    tab.button("Undo the last change").click()
    tab.agree("Undo")
    expect(tab.page.locator("#recent")).not_to_contain_text("Taught as")


def test_a_drop_that_is_cancelled_or_reloaded_says_what_stayed(visit, store, photos, monkeypatch):
    def learn_in_two_parts(learner, samples, cancel, progress):
        """As a large drop is learned: in several commits."""
        learner.enroll("red", [Sample(f"{step}", scenes.jpeg("red", next(steps))) for step in range(2)])
        cancel.wait(60)
        return learn(learner, samples, cancel=cancel)

    learn, steps = Learner.learn, iter(range(scenes.FRAMES))
    monkeypatch.setattr(Learner, "learn", learn_in_two_parts)
    tab = visit(store, camera=False)
    for count, interrupt in ((2, tab.button("Cancel", tab.page.locator("#busy")).click), (4, tab.page.reload)):
        tab.drop(tab.page.locator("#add-class"), photos)
        tab.agree("Teach")
        expect(tab.card("red")).to_contain_text(f"{count} pictures")
        interrupt()
        expect(tab.notices.get_by_role("alert")).to_contain_text("Learned 2 pictures of “red”.")
    assert summary(store).classes == {"red": 4}


def test_forget_and_undo_take_only_what_they_showed(visit, taught):
    tab = visit(taught, camera=False)
    tab.button("Forget", tab.open_class("red")).click()
    question = tab.page.get_by_role("dialog", name="Forget “red”?")
    expect(question).to_contain_text("12 pictures")
    run("rename", taught, "green", "red", "--join")
    tab.agree("Forget")
    expect(question).to_contain_text("That has changed since you were asked. The class goes, with its 24 pictures.")
    tab.agree("Cancel")
    tab.button("Close").click()

    tab.button("Undo the last change").click()
    question = tab.page.get_by_role("dialog")
    expect(question).to_contain_text("moves 12 pictures back to “green”")
    expect(question.locator("img")).to_have_count(12)
    tab.agree("Undo")
    expect(tab.card("green")).to_contain_text("12 pictures")
    assert summary(taught).classes == {"red": 12, "green": 12, "blue": 12}
