"""Looking through, correcting, tuning and exporting a folder, in Chromium."""

import re
import shlex
import zipfile

import numpy as np
from playwright.sync_api import expect

from pelm import Learner
from pelm.backbone.onnx_session import import_onnxruntime
from tests.helpers import clusters, pairs
from tests.page import scenes
from tests.page.rig import summary, teach, upload


def test_suspects_and_a_class_s_pictures_are_moved_and_removed(visit, taught):
    teach(taught, "red", "green", steps=[1, 3])
    tab = visit(taught, camera=False)
    expect(tab.card("red").locator(".advice")).to_contain_text("Confused with “green”")
    tab.open_tab("Review")
    review = tab.page.get_by_role("tabpanel")
    expect(review.locator(".remark")).to_have_text(["In “red”, but like “green”"] * 2)
    expect(review.locator("img")).to_have_count(2)
    review.get_by_label("Select all").check()
    tab.button("Move to…", review).click()
    tab.agree("Move")
    expect(review).to_contain_text("Nothing looks wrong")
    assert summary(taught).classes == {"red": 12, "green": 14, "blue": 12}

    tab.open_tab("Teach")
    blue = tab.open_class("blue")
    expect(blue.locator("img")).to_have_count(12)
    going = set(blue.locator(".caption").all_text_contents()[:3])
    blue.locator(".tile input").nth(0).click()
    blue.locator(".tile input").nth(2).click(modifiers=["Shift"])
    tab.button("Remove", blue).click()
    tab.agree("Remove")
    expect(blue.locator(".tile")).to_have_count(9)
    with Learner.open(taught) as learner:
        left = {
            sample.name for enrolment in learner.history(label="blue", samples=True) for sample in enrolment.samples
        }
    assert left == {f"blue-{step}.jpg" for step in range(0, 24, 2)} - going


def test_classes_are_renamed_joined_forgotten_and_undone_and_labels_stay_text(visit, taught):
    markup = '<img src="x" onerror="alert(1)"> & ../`pelm x`'
    teach(taught, "__proto__", "still", steps=[0])
    tab = visit(taught, camera=False)
    tab.button("Undo the last change").click()
    expect(tab.page.get_by_role("dialog")).to_contain_text("That removes 1 picture of “__proto__”")
    tab.agree("Undo")
    expect(tab.card("__proto__")).to_have_count(0)
    order = tab.page.locator("#things h3").all_text_contents()

    tab.button("Rename or join", tab.open_class("red")).click()
    tab.agree("Rename", markup)
    tab.expect_classes(*(markup if label == "red" else label for label in order))
    expect(tab.card(markup).locator(":focus")).to_have_count(1)

    tab.button("Rename or join", tab.open_class("green")).click()
    tab.agree("Rename", markup)
    tab.agree("Join")
    expect(tab.card(markup)).to_contain_text("24 pictures")

    tab.button("Forget", tab.open_class("blue")).click()
    tab.page.get_by_role("dialog", name="Forget “blue”?").press("Escape")
    expect(tab.button("Forget")).not_to_have_attribute("aria-busy", "true")
    assert "blue" in summary(taught).classes
    tab.button("Forget").click()
    tab.agree("Forget")
    tab.expect_classes(markup)
    expect(tab.page.get_by_label("Name of a new class")).to_be_focused()
    assert summary(taught).classes == {markup: 24}

    tab.page.get_by_label("Name of a new class").fill("x" * 300)
    tab.page.keyboard.press("Enter")
    expect(tab.notices).to_contain_text("is over 255 bytes")


def test_a_store_that_keeps_no_pictures_and_one_of_vectors_are_reviewed_and_corrected(visit, tmp_path, tiny_backbone):
    Learner.create(tmp_path / "bare", tiny_backbone, hidden=32).close()
    teach(tmp_path / "bare", "red")
    tab = visit(tmp_path / "bare", camera=False)
    expect(tab.page.locator("#keeping")).to_contain_text("keeps no pictures")
    red = tab.open_class("red")
    red.get_by_label("red-4.jpg").check()
    tab.button("Remove", red).click()
    tab.agree("Remove")
    expect(red.locator(".tile")).to_have_count(11)
    tab.button("Close").click()
    tab.button("Keep them from now on").click()
    expect(tab.page.locator("#keeping")).to_contain_text("keeps a small copy")
    assert summary(tmp_path / "bare").keeps_pictures

    with Learner.create(tmp_path / "vectors", dim=24, hidden=16) as learner:
        learner.learn(pairs(30))
        learner.enroll("c0", clusters(45, seed=1)[0][1::3])
    tab = visit(tmp_path / "vectors")
    expect(tab.page.locator("#stage")).to_contain_text("This store takes vectors")
    tab.expect_classes("c0", "c1", "c2")
    tab.open_tab("Review")
    review = tab.page.get_by_role("tabpanel")
    expect(review.locator("h3").first).to_have_text("A whole enrolment of 15 samples. In “c0”, but like “c1”")
    tab.button("Select these", review).first.click()
    tab.button("Remove", review).click()
    tab.agree("Remove")
    expect(tab.notices).to_contain_text("Removed 15 samples of “c0”.")


def test_the_strictness_is_moved_and_strangers_are_counted_only_once_some_are_shown(visit, taught):
    tab = visit(taught)
    tab.page.get_by_role("tab", name="Teach").press("End")
    tab.page.keyboard.press("ArrowLeft")
    slider = tab.page.get_by_role("slider", name="Strictness")
    with Learner.open(taught) as learner:
        curve = learner.tune().curve
    for key, point in (("Home", curve[0]), ("End", curve[-1])):
        with tab.page.expect_response("**/api/v1/config"):
            slider.press(key)
        expect(tab.page.locator("#known-accepted")).to_have_text(f"{point.known_accepted:.0%}")
        expect(tab.page.locator("#unknown-rejected")).to_have_text("–")
        assert summary(taught).strictness == {"Home": 0, "End": 1}[key]

    expect(tab.button("20%")).to_be_hidden()
    tab.choose("Add files", [upload(f"{step}.jpg", scenes.jpeg("still", step)) for step in range(10)])
    tab.look_at("empty")
    tab.button("Hold to show a stranger").hover()
    tab.page.mouse.down()
    expect(tab.page.locator("#stranger-count")).to_have_text(re.compile(r"1[2-9] pictures"))
    tab.page.mouse.up()
    expect(tab.page.locator("#costs-note")).to_contain_text(re.compile(r"and (1[2-9]|20) strangers"))
    expect(tab.page.locator("#unknown-rejected")).to_have_text("100%")
    tab.button("20%").click()
    expect(tab.notices).to_contain_text("The strictness is now")
    assert summary(taught).strictness < 1 and set(summary(taught).classes) == {"red", "green", "blue"}
    expect(tab.page.locator("#strictness-value")).to_have_text(f"{summary(taught).strictness:.2f}")


def test_a_backup_and_a_model_are_downloaded_and_the_deploy_line_is_given(visit, taught, tmp_path):
    tab = visit(taught, camera=False)
    tab.open_tab("Export")
    tab.page.get_by_role("radio", name=re.compile("Raspberry Pi 5.*Fits")).check()
    line = shlex.split(tab.page.locator("#deploy-line").text_content())
    assert line == ["pelm", "deploy", str(taught), "--board", "pi-5", "--ssh", "USER@HOST"]

    backup = tab.download("Download a backup", tmp_path / "backup.pelm")
    with Learner.restore(tmp_path / "restored", backup) as restored, Learner.open(taught) as learner:
        assert restored.info().digest == learner.info().digest
        pixels = learner.snapshot(scenes.jpeg("green", 1))

    with zipfile.ZipFile(tab.download("ONNX", tmp_path / "model.zip")) as archive:
        session = import_onnxruntime().InferenceSession(archive.read("model.onnx"))
        labels = archive.read("model.onnx.labels.txt").decode().split()
    assert labels[np.argmax(session.run(None, {session.get_inputs()[0].name: pixels[None]})[0])] == "green"
