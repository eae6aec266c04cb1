"""Floors on real photos. docs/benchmarks.md has the figures themselves."""

import numpy as np
import pytest

from benchmarks.accuracy import embedded, with_pelm
from benchmarks.splits import few_classes, training_sets


@pytest.mark.slow
def test_grocery(shared_data, default_backbone, tmp_path):
    (x, y), test = (
        embedded(default_backbone, shared_data / "grocery" / half, tmp_path / f"{half}.npz")
        for half in ("train", "test")
    )
    for (name, chosen), floor in zip(training_sets(y).items(), (0.75, 0.64, 0.71), strict=True):
        int8, float32 = (
            with_pelm((x[chosen], y[chosen]), test, dtype=d)["balanced_accuracy"] for d in ("int8", "float32")
        )
        assert int8 >= floor and abs(int8 - float32) <= 0.01, name
    known = np.isin(y, np.unique(y)[::2])
    assert with_pelm((x[known], y[known]), test)["auroc"] >= 0.78
    for classes in (1, 3):
        results = []
        for draw, chosen in enumerate(few_classes(y, classes, 40)):
            shown = np.isin(test[1], y[chosen]) | (np.arange(len(test[1])) % 20 == draw % 20)
            results.append(with_pelm((x[chosen], y[chosen]), (test[0][shown], test[1][shown])))
        assert np.mean([result["known_accepted"] for result in results]) >= 0.8
        assert np.mean([result["unknown_rejected"] for result in results]) >= 0.65
