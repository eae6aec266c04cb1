"""Finding wrong samples, and each class's standing, from arrays."""

import numpy as np
import pytest

from pelm.head.feedback import Review
from pelm.head.hidden import hidden_layers, to_rows
from pelm.head.recipe import make_recipe
from tests.helpers import clusters


def reviewed(x, y, block=1000, **options):
    recipe = make_recipe(x.shape[1], hidden=256, **options)
    rows = to_rows(recipe, x)
    spanned = rows if recipe.linked else hidden_layers(recipe)(rows)
    counts = np.bincount(y)
    means = np.array([spanned[y == number].mean(axis=0) for number in range(len(counts))])
    review = Review(recipe, [f"c{number}" for number in range(len(counts))], means, counts)
    for start in range(0, len(x), block):
        review.add(rows[start : start + block], y[start : start + block], range(len(x))[start : start + block])
    return review


@pytest.mark.parametrize("options", [{}, {"raw": True}, {"direct_link": False}])
@pytest.mark.parametrize("count", [12, 300])
def test_a_wrong_label_is_named_and_sound_ones_are_not(count, options):
    x, y = clusters(count, dim=64)[0], np.arange(count) % 3
    assert reviewed(x, y, **options).suspects() == []
    y[4] = 0
    assert reviewed(x, y, block=7, **options).suspects() == [(4, "c0", "c1")]


def test_a_sample_of_no_class_comes_after_those_of_another():
    x, y = clusters(60, dim=64)[0], np.arange(60) % 3
    x[2] = np.random.default_rng(0).normal(size=64)
    y[9] = 1
    assert reviewed(x, y).suspects() == [(9, "c1", "c0"), (2, "c2", None)]


def test_standings_tell_twins_repeats_and_single_samples():
    x = clusters(120, dim=64)[0]
    burst = x[2] + 0.01 * np.random.default_rng(0).normal(size=(10, 64))
    y = np.repeat(np.arange(5), [20, 20, 40, 10, 1])
    twin, _, apart, repeats, single = reviewed(np.vstack([x[0::3], x[1::3], burst, -x[:1]]), y).standings()
    assert twin.confused_with == "c1" and twin.separation < 0.8
    assert (apart.label, apart.count, apart.separation, apart.confused_with) == ("c2", 40, 1, None)
    assert repeats.variety < 0.01 and apart.variety > 0.3
    assert (single.count, single.separation, single.variety) == (1, None, None)


@pytest.mark.filterwarnings("error")
def test_one_class_identical_samples_and_no_rows_at_all():
    same = reviewed(np.ones((6, 8)), np.zeros(6, int))
    assert same.suspects() == [] and same.standings()[0].separation is None
    empty = Review(make_recipe(8), ["a"], np.ones((1, 8)), np.array([5]))
    assert empty.suspects() == [] and empty.standings()[0].count == 5
