"""Measurements in their own units."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pelm import InputError, Learner, Setup
from pelm.head.hidden import from_rows, to_rows
from pelm.head.recipe import Recipe, make_recipe
from pelm.head.scale import Scale, swamping_warning
from tests.helpers import clusters


def taught(folder, x, y):
    learner = Learner.create(folder, setup=Setup(scale=Scale.fit(x)))
    learner.learn(list(zip(x, map(str, y), strict=True)))
    return learner


def accuracy(learner, x, y):
    return np.mean([answer.best == str(label) for answer, label in zip(learner.predict(x), y, strict=True)])


def with_pressure(count, pascals, seed=0):
    x, y = clusters(count, dim=5, seed=seed, noise=0.2)
    return np.column_stack([pascals + np.random.default_rng(seed).normal(size=count), x]), y


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_digits, datasets.load_wine])
def test_real_tables_score_as_a_standardised_linear_model_does(tmp_path, load):
    x, asked, y, truth = train_test_split(*load(return_X_y=True), test_size=0.4, random_state=0)
    linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(x, y).score(asked, truth)
    with taught(tmp_path, x, y) as learner:
        assert accuracy(learner, asked, truth) > linear - 0.02
        assert np.mean([answer.label is not None for answer in learner.predict(asked)]) > 0.9


def test_levels_of_one_feature_are_told_apart(tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(600) % 5
    x = rng.normal([20, 1013, 0], [0.5, 5, 1], (600, 3)) + np.outer(y, [3, 0, 0])
    with taught(tmp_path, x[:300], y[:300]) as learner:
        assert accuracy(learner, x[300:], y[300:]) > 0.95


@pytest.mark.parametrize("pascals", [1013, 101_325])
def test_an_offset_does_no_harm_and_a_reading_far_outside_is_unknown(tmp_path, pascals):
    asked, truth = with_pressure(60, pascals, seed=1)
    with taught(tmp_path, *with_pressure(90, pascals)) as learner:
        assert [answer.label for answer in learner.predict(asked)] == truth
        for step in (-1e6, -15, 15, 1e6):
            assert {answer.state for answer in learner.predict(asked[:6] + step * np.eye(6))} == {"unknown"}


def test_a_glitch_among_the_readings_spoils_neither_the_scale_nor_the_store(tmp_path):
    x, y = with_pressure(300, 1013)
    clean = Scale.fit(x)
    x[7, 1:] = 65535
    assert Scale.fit(x).spread == pytest.approx(clean.spread, rel=0.3)
    with taught(tmp_path, x, y) as learner:
        assert accuracy(learner, *with_pressure(90, 1013, seed=1)) > 0.95


def test_plain_constant_and_rare_features():
    x = np.column_stack([np.random.default_rng(0).normal(5, 2, 1000), np.zeros(1000), np.full(1000, 200.0)])
    x = np.column_stack([x, np.arange(1000) == 3])
    scale = Scale.fit(x)
    assert scale.centre == pytest.approx(x.mean(axis=0), rel=1e-6)
    assert scale.spread == pytest.approx([x[:, 0].std(), 1, 10, 1 / 3], rel=1e-6)
    assert Scale.fit(x[::-1].astype(np.float32)) == scale


@given(st.lists(st.floats(-1e8, 1e8), min_size=2, max_size=2))
def test_a_logged_row_gives_its_reading_back(reading):
    recipe = make_recipe(2, scale=Scale((1013.0, 0.0), (5.0, 0.01)))
    np.testing.assert_allclose(from_rows(recipe, to_rows(recipe, np.array([reading])))[0], reading, 1e-5, 1e-3)


def test_the_scale_is_in_the_recipe_and_the_fingerprint_only_where_there_is_one():
    scales = [None, Scale((1.5, 2.0), (1.0, 0.1)), Scale((1.5, 2.0), (1.0, 0.2))]
    settings = [Setup(dim=2, raw=True, scale=scale).settings(None) for scale in scales]
    assert len({each.fingerprint for each in settings}) == 3
    assert ["scale" in each.recipe.to_json() for each in settings] == [False, True, True]
    assert all(Recipe.from_json(json.loads(json.dumps(each.recipe.to_json()))) == each.recipe for each in settings)


def test_headings_are_stored_but_are_no_part_of_the_fingerprint():
    plain, headed = (Setup(scale=Scale.fit(np.eye(2), names)).settings(None) for names in ((), ("°C", "hPa")))
    assert plain.fingerprint == headed.fingerprint
    assert Recipe.from_json(json.loads(json.dumps(headed.recipe.to_json()))).scale.features == ("°C", "hPa")


@pytest.mark.parametrize(
    "scale",
    [None, 3, {"centre": [0, 0]}, {"centre": [0], "spread": [1]}, {"centre": [0, 0], "spread": [1, 0]}]
    + [{"centre": [0, value], "spread": [1, 1]} for value in ("x", None, float("nan"), 10**400)],
)
def test_a_stored_scale_that_is_not_one_is_refused(scale):
    with pytest.raises(InputError):
        Recipe.from_json({**make_recipe(2, raw=True).to_json(), "scale": scale})


@pytest.mark.parametrize("x", [np.ones((5, 3)), np.ones((1, 3)), np.empty((0, 3)), [[1, np.nan], [2, 3]], [1, 2]])
def test_readings_that_give_no_scale_are_refused(x):
    with pytest.raises(InputError):
        Scale.fit(x)


@pytest.mark.parametrize(("options", "named"), [({"dtype": "int8"}, "dtype"), ({"divide_by": 2}, "divide_by")])
def test_options_that_a_scale_rules_out_are_named(options, named):
    with pytest.raises(InputError, match=named):
        make_recipe(1, scale=Scale((0.0,), (1.0,)), **options)


def test_numpy_scalars_make_the_same_recipe():
    recipe = make_recipe(np.int64(8), hidden=np.uint8(4), c=np.float32(1), raw=np.True_, seed=np.int32(3))
    assert json.dumps(recipe.to_json()) == json.dumps(make_recipe(8, hidden=4, c=1.0, raw=True, seed=3).to_json())


def test_the_warning_names_the_feature_that_swamps_the_rest():
    x = with_pressure(30, 1013)[0][:, ::-1]
    assert "Feature 6 of 6" in swamping_warning(x) and "--scale-from" in swamping_warning(x[:1])
    assert "'hPa'" in swamping_warning(x, [*"abcde", "hPa"])
    for sound in (x[:, :5], np.eye(4), x[:, 5:], np.zeros((3, 3)), x[:0], datasets.load_digits().data):
        assert swamping_warning(sound) is None
