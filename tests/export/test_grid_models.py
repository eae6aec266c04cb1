"""Exported models of inspect and find stores, run by the stock runtimes alone, against the stores' own answers."""

import re

import numpy as np
import pytest

from pelm import Learner
from pelm_export import backbone_file, export_backbone, export_model
from pelm_export.head import STATES
from tests import scenes
from tests.export.networks import run_stock
from tests.helpers import ROOT

FORMS = pytest.mark.parametrize(("name", "dtype"), [("random-cnn", "float32"), ("preset:fast", "int8")])


def outputs(store, file, shown):
    made = export_model(store, file)
    assert made.input_size == shown.shape[2:0:-1]
    return made, lambda number: run_stock(file, shown[:, None], number)


@FORMS
def test_an_inspect_model_gives_the_score_the_state_and_the_heat(default_backbone, tmp_path, name, dtype):
    store, blue = tmp_path / "s", (60, 80, 200)
    with Learner.create(store, backbone_file(name, "inspect"), task="inspect", hidden=256, dtype=dtype) as learner:
        learner.enroll("plate", [scenes.part(seed) for seed in range(12)])
        learner.enroll("blue, too few", scenes.part(0, colour=blue))
        learner.enroll("bench", [scenes.empty(seed) for seed in range(2)], background=True)
        asked = [scenes.part(1), scenes.part(2, defect=(0.7, 0.3)), scenes.empty(9), scenes.part(3, colour=blue)]
        shown = np.array([learner.snapshot(picture) for picture in asked])
        answers = learner.predict(shown, heat=True)
    assert [answer.state for answer in answers] == ["known", "defective", "empty", "unknown"]
    for format in ("onnx", "tflite"):
        made, output = outputs(store, tmp_path / f"m.{format}", shown)
        assert made.labels == ["blue, too few", "plate"]
        np.testing.assert_allclose(output(0), [[0, answer.score] for answer in answers], atol=0.01)
        assert [STATES[number] for number in output(1)] == [answer.state for answer in answers]
        for heat, theirs in zip(output(2), (answer.heat for answer in answers), strict=True):
            values = np.frombuffer(theirs.values, np.uint8).reshape(theirs.rows, theirs.columns)
            np.testing.assert_allclose(heat, values[::2, ::2] / 256, atol=0.02)


@FORMS
def test_the_manuals_recipe_finds_the_things_of_a_find_model(default_backbone, tmp_path, name, dtype):
    recipe, page = {}, (ROOT / "docs" / "export.md").read_text("utf-8")
    exec(re.search(r"^from scipy.*?\n\n\ndef things_in.*?\n\n\n", page, re.M | re.S)[0], recipe)
    backbone = export_backbone(name, tmp_path / "b.tflite", task="find").file
    with Learner.create(store := tmp_path / "s", backbone, task="find", hidden=64, dtype=dtype) as learner:
        learner.learn([scenes.tray(seed) for seed in range(8)])
        shown = np.array([learner.snapshot(picture) for picture in (scenes.tray(20)[0], scenes.empty(0))])
        answers = learner.predict(shown)
    assert [len(answer.things) for answer in answers] == [5, 0]
    for format in ("onnx", "tflite"):
        made, output = outputs(store, tmp_path / f"m.{format}", shown)
        np.testing.assert_allclose(output(0).max(axis=1), [answer.score for answer in answers], atol=0.01)
        assert [STATES[number] for number in output(1)] == ["known", "empty"]
        found = recipe["things_in"](*(output(number)[0] for number in (2, 3, 4)), made.strictness)
        found = sorted(found, key=lambda thing: -thing[1])
        assert [made.labels[thing[0]] for thing in found] == [thing.label for thing in answers[0].things]
        for ours, theirs in zip(found, answers[0].things, strict=True):
            np.testing.assert_allclose(ours[1:], [theirs.score, theirs.x, theirs.y, theirs.w, theirs.h], atol=0.04)
