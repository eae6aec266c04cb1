"""The score and the classifier, from arrays."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from pelm.head.classifier import Classifier, solution_type
from pelm.head.hidden import column_scale, hidden_layers, to_rows
from pelm.head.readout import solve_readout
from pelm.head.recipe import make_recipe
from pelm.head.scale import Scale
from pelm.head.score import EmbeddingSolution
from pelm.head.solver import Solver
from pelm.head.sums import Sums
from tests.helpers import clusters

DIM = 48
RECIPES = [
    {},
    {"dtype": "float32"},
    {"readout": "ridge"},
    {"raw": True},
    {"direct_link": False},
    {"scale": Scale((0.0,) * DIM, (1.0,) * DIM)},
    {"scale": Scale((0.0,) * DIM, (1.0,) * DIM), "readout": "ridge", "direct_link": False},
]


def hidden_rows(recipe, x):
    return hidden_layers(recipe)(to_rows(recipe, x))


def factored(recipe, x, y):
    sums = Sums(recipe.width)
    sums.add(hidden_rows(recipe, x), y)
    return Solver.from_sums(recipe, sums)


def classifier(x, y, kinds=None, strictness=0.5, **options):
    recipe = make_recipe(x.shape[1], **{"hidden": 32, **options})
    numbers = np.unique(y).tolist()
    solution = solution_type(recipe).fit(factored(recipe, x, y), numbers)
    return Classifier(recipe, [f"c{n}" for n in numbers], kinds or ["thing"] * len(numbers), solution, strictness)


def answers(classifier, x, **options):
    return classifier.predict(x, [f"row {n}" for n in range(len(x))], **options)


def samples(count, classes, **options):
    return clusters(count, classes, **{"dim": DIM, **options})[0], np.arange(count) % classes


@pytest.mark.parametrize("options", RECIPES)
@pytest.mark.parametrize("classes", [1, 4, 520])
def test_a_solution_stores_loads_and_sizes_its_terms(options, classes):
    recipe = make_recipe(DIM, hidden=16, **options)
    x, y = samples(classes + 9, classes)
    solution = solution_type(recipe).fit(factored(recipe, x, y), list(range(classes)))
    arrays = solution.arrays()
    loaded = solution_type(recipe).load(arrays)
    hidden = hidden_rows(recipe, samples(5, classes + 1, seed=1)[0])
    confidence = solution.confidence(hidden, solution.readout(hidden))
    np.testing.assert_array_equal(loaded.confidence(hidden, loaded.readout(hidden)), confidence)
    assert np.isfinite(confidence).all() and loaded.falloff == solution.falloff
    assert sum(array.nbytes for array in arrays.values()) == solution_type(recipe).stored_bytes(recipe, classes)


@pytest.mark.parametrize("count", [30, 500])
def test_the_small_class_correction_is_its_closed_form(count):
    recipe = make_recipe(DIM, hidden=32, dtype="float32")
    x, y = samples(count, 4, noise=1.5)
    x, y = x[(y > 0) | (np.arange(count) < 9)], y[(y > 0) | (np.arange(count) < 9)]
    solver = factored(recipe, x, y)
    h = hidden_rows(recipe, x) * column_scale(recipe)
    means = np.array([h[y == c].mean(axis=0) for c in range(4)])
    inverse = np.linalg.inv((h - means[y]).T @ (h - means[y]) + solver.strength * np.eye(recipe.width))
    apart = means - means.mean(axis=0)
    v = (recipe.width - solver.strength * inverse.trace()) / (len(y) - 4)
    share = np.maximum(0.5, 1 - v / ((1 - v) * np.bincount(y) * np.diag(apart @ inverse @ apart.T)))
    assert share[0] < 0.9
    asked = hidden_rows(recipe, x[:5])
    plain, corrected = (fit(solver, [0, 1, 2, 3])(asked) for fit in (solve_readout, EmbeddingSolution.fit_readout))
    np.testing.assert_allclose(corrected, plain / np.sqrt(share), rtol=1e-3, atol=1e-4)


def test_updated_and_dual_solves_give_the_scores_of_a_fresh_one():
    recipe = make_recipe(DIM, hidden=200, dtype="float32")
    x, y = samples(130, 4, noise=1.5)
    y[-3:] = 4
    hidden = hidden_rows(recipe, x)
    updated = factored(recipe, x[:120], y[:120])
    before = updated.fitted_directions()
    assert updated.extend(hidden[120:125], y[120:125]) and updated.extend(hidden[125:], y[125:])
    assert updated.fitted_directions() > before + 1
    fresh, *others = (
        EmbeddingSolution.fit(solver, list(range(5)))
        for solver in (factored(recipe, x, y), updated, Solver.from_rows(recipe, hidden, y))
    )
    assert fresh.shrinkage.min() < 0.9
    for other in others:
        np.testing.assert_allclose(other.shrinkage, fresh.shrinkage, rtol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", RECIPES)
@pytest.mark.parametrize("repeats", [1, 3])
def test_one_sample_a_class_or_only_repeats_of_it(options, repeats):
    x, y = samples(4, 4)
    taught = classifier(np.tile(x, (repeats, 1)), np.tile(y, repeats), **options)
    assert [answer.label for answer in answers(taught, x)] == ["c0", "c1", "c2", "c3"]
    alike = classifier(np.tile(x[0], (4, 1)), y, **options)
    assert all(0 < answer.score <= 1 for answer in answers(alike, x))


def test_the_correction_helps_small_classes_beside_large_ones():
    x, y = samples(1600, 8, dim=200, noise=3)
    taught = (y % 2 == 0) | (np.arange(1600) < 32)
    asked, truth = samples(1600, 8, dim=200, noise=3, seed=1)
    recipe = make_recipe(200, hidden=32)
    solver, hidden = factored(recipe, x[taught], y[taught]), hidden_rows(recipe, asked)
    plain, corrected = (
        np.mean(fit(solver, list(range(8)))(hidden).argmax(axis=1) == truth)
        for fit in (solve_readout, EmbeddingSolution.fit_readout)
    )
    assert corrected > plain + 0.02


@pytest.mark.parametrize("count", [1, 10])
def test_a_score_means_the_same_however_much_all_embeddings_have_in_common(count):
    """A constant part, such as an early layer gives, shrinks every distance of a unit embedding alike."""
    x, y = samples(40 * count, 40, noise=0.9)
    known = samples(300, 40, noise=0.9, seed=1)[0]

    def usual_score(common):
        taught, asked = (np.column_stack([rows, np.full(len(rows), common)]) for rows in (x, known))
        return np.median([answer.score for answer in answers(classifier(taught, y, dtype="float32"), asked)])

    assert np.ptp([usual_score(common) for common in (0, 10, 20)]) < 0.1


def test_one_class_is_as_wide_as_its_backbone_says():
    """With one sample there is nothing to measure, so twice the spread allows twice the squared distance."""
    taught, away = np.eye(DIM)[:2]
    scores = []
    for spread in (0.14, 0.28):
        recipe = replace(make_recipe(DIM, hidden=0, dtype="float32"), spread=spread)
        solution = EmbeddingSolution.fit(factored(recipe, taught[None], np.zeros(1, int)), [0])
        cosine = 1 - spread
        asked = cosine * taught + np.sqrt(1 - cosine**2) * away
        scores.append(answers(Classifier(recipe, ["c"], ["thing"], solution, 0.5), asked[None])[0].score)
    # Both lie exactly where a second sample is expected, so only the bias is left.
    assert scores == pytest.approx([1 / (1 + np.exp(-0.75))] * 2, abs=1e-4)


def test_a_raw_vector_far_beyond_its_class_is_unknown():
    x, y = samples(90, 3)
    assert {answer.label for answer in answers(classifier(x, y, raw=True), 1000 * x)} == {None}


def test_states_tell_an_empty_scene_from_a_stranger_and_a_look_alike():
    x, y = samples(100, 5)
    taught = classifier(x[y < 3], y[y < 3], ["thing", "background", "not_this"])
    asked = samples(50, 5, seed=1)[0]
    seen = [{(answer.state, answer.label, answer.best) for answer in answers(taught, asked[c::5])} for c in range(5)]
    unknown = {("unknown", None, "c0")}
    assert seen == [{("known", "c0", "c0")}, {("empty", None, "c0")}, unknown, unknown, unknown]
    strict = classifier(x[y < 3], y[y < 3], taught.kinds, strictness=1)
    assert {answer.state for answer in answers(strict, asked[1::5])} == {"empty"}


def test_views_are_ranked_by_their_mean_direction_and_repeats_of_one_add_nothing():
    taught = classifier(*samples(60, 3))
    views = samples(18, 3, seed=1, noise=2)[0][::3]
    mean = (views / np.linalg.norm(views, axis=1, keepdims=True)).reshape(2, 3, DIM).mean(axis=1)
    together = answers(taught, views * np.array([1, 64, 1, 1, 1, 8])[:, None], views=3, top=3)
    assert [answer.image for answer in together] == ["row 0", "row 3"]
    for ours, of_mean in zip(together, answers(taught, mean, top=3), strict=True):
        assert [score / ours.score for _, score in ours.top] == pytest.approx(
            [s / of_mean.score for _, s in of_mean.top]
        )
    repeated = answers(taught, np.repeat(views, 4, axis=0), views=4)
    assert [answer.score for answer in repeated] == pytest.approx([answer.score for answer in answers(taught, views)])


def test_views_accept_more_known_things_and_hardly_more_strangers():
    x, y = samples(400, 40, noise=1.5)
    taught = classifier(x[y < 8], y[y < 8])
    asked = samples(1200, 40, noise=1.5, seed=1)[0].reshape(30, 40, DIM).swapaxes(0, 1)

    def accepted(things, views):
        return np.mean([a.label is not None for a in answers(taught, things.reshape(-1, DIM), views=views)])

    assert accepted(asked[:8], 3) > accepted(asked[:8], 1) + 0.05
    assert accepted(asked[8:], 3) < accepted(asked[8:], 1) + 0.05


def test_many_classes_are_answered_alike_in_any_batch():
    x, y = samples(1200, 1200)
    taught = classifier(x, y)
    together = answers(taught, x[:500], top=2)
    assert [answer.best for answer in together] == [f"c{c}" for c in range(500)]
    assert answers(taught, x[499:500], top=2)[0].top == together[499].top


def test_a_kept_solution_answers_without_scipy(tmp_path):
    x, y = samples(30, 3)
    np.savez(tmp_path / "kept.npz", asked=np.tile(x, (10, 1)), **classifier(x, y).solution.arrays())
    program = f"""
import sys, numpy
from pelm.head import classifier, recipe, score
kept = numpy.load(sys.argv[1])
head = recipe.make_recipe({DIM}, hidden=32), "abc", ["thing"] * 3, score.EmbeddingSolution.load(kept), 0.5
print(classifier.Classifier(*head).predict(kept["asked"], [""] * 300)[1].label, "scipy" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "kept.npz"], capture_output=True, text=True)
    assert done.stdout == "b False\n", done.stderr
