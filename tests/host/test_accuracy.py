"""Floors on real photos. docs/accuracy.md has the figures themselves."""

from functools import partial

import numpy as np
import pytest

from benchmarks.accuracy import balanced_accuracies, halves, with_pelm
from benchmarks.splits import few_classes
from pelm import Learner
from pelm_export import backbone_file, preset

pytestmark = pytest.mark.slow


def test_the_default_on_grocery(shared_data, default_backbone, tmp_path):
    (x, y), test = halves(default_backbone, shared_data, tmp_path, "grocery")
    pelm = partial(with_pelm, backbone=default_backbone)
    int8, float32 = (balanced_accuracies(partial(pelm, dtype=dtype), (x, y), test) for dtype in ("int8", "float32"))
    assert np.all(np.greater(int8, [84, 76.5, 81])) and np.allclose(int8, float32, atol=1)
    known = np.isin(y, np.unique(y)[::2])
    half = pelm((x[known], y[known]), test)
    assert half["auroc"] >= 0.8 and half["known_accepted"] >= 0.79 and half["unknown_rejected"] >= 0.64
    for classes in (1, 3):
        results = []
        for draw, chosen in enumerate(few_classes(y, classes, 40)):
            shown = np.isin(test[1], y[chosen]) | (np.arange(len(test[1])) % 20 == draw % 20)
            results.append(pelm((x[chosen], y[chosen]), (test[0][shown], test[1][shown])))
        assert np.mean([result["known_accepted"] for result in results]) >= 0.8
        assert np.mean([result["unknown_rejected"] for result in results]) >= 0.65


def test_best_carries_over_from_shop_pictures_to_a_webcam(shared_data, default_backbone, tmp_path):
    asked = sorted(shared_data.glob("office/test/*/*"))[::5]
    accuracies = []
    for name, file, hidden in (
        ("default", default_backbone, None),
        ("best", backbone_file("preset:best"), preset("best").hidden),
    ):
        with Learner.create(tmp_path / name, file, hidden=hidden) as learner:
            learner.learn(shared_data / "office" / "catalogue")
            answers = learner.predict(asked)
        accuracies.append(
            np.mean([answer.best == photo.parent.name for answer, photo in zip(answers, asked, strict=True)])
        )
    assert accuracies[1] > accuracies[0] + 0.05
