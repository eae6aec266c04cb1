"""The scoring rules and the classifier, from arrays."""

import subprocess
import sys

import numpy as np
import pytest

from pelm.head.classifier import Classifier
from pelm.head.hidden import column_scale, hidden_layers, to_rows
from pelm.head.recipe import make_recipe
from pelm.head.scale import Scale
from pelm.head.scoring import RULES
from pelm.head.scoring.spread import Scatter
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


def classifier(rule, x, y, kinds=None, strictness=0.5, **options):
    recipe = make_recipe(x.shape[1], **{"hidden": 32, **options})
    numbers = np.unique(y).tolist()
    solution = RULES[rule].fit(factored(recipe, x, y), numbers)
    return Classifier(recipe, [f"c{n}" for n in numbers], kinds or ["thing"] * len(numbers), solution, strictness)


def answers(classifier, x, **options):
    return classifier.predict(x, [f"row {n}" for n in range(len(x))], **options)


def samples(count, classes, **options):
    return clusters(count, classes, **{"dim": DIM, **options})[0], np.arange(count) % classes


@pytest.mark.parametrize("rule", RULES.values())
@pytest.mark.parametrize("options", RECIPES)
@pytest.mark.parametrize("classes", [1, 4, 520])
def test_a_rule_stores_loads_and_sizes_its_terms(rule, options, classes):
    recipe = make_recipe(DIM, hidden=16, **options)
    x, y = samples(classes + 9, classes)
    solution = rule.fit(factored(recipe, x, y), list(range(classes)))
    arrays = solution.arrays()
    loaded = rule.load(arrays)
    hidden = hidden_rows(recipe, samples(5, classes + 1, seed=1)[0])
    confidence = solution.confidence(hidden, solution.readout(hidden))
    np.testing.assert_array_equal(loaded.confidence(hidden, loaded.readout(hidden)), confidence)
    assert np.isfinite(confidence).all() and (loaded.falloff, loaded.METHOD) == (solution.falloff, rule.METHOD)
    assert sum(array.nbytes for array in arrays.values()) == rule.stored_bytes(recipe, classes)


def test_no_two_rules_share_a_kept_solution():
    assert len({rule.METHOD for rule in RULES.values()}) == len(RULES)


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
    plain, corrected = (RULES[rule].fit_readout(solver, [0, 1, 2, 3])(asked) for rule in (1, 2))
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
        RULES[2].fit(solver, list(range(5)))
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
    taught = classifier(2, np.tile(x, (repeats, 1)), np.tile(y, repeats), **options)
    assert [answer.label for answer in answers(taught, x)] == ["c0", "c1", "c2", "c3"]
    alike = classifier(2, np.tile(x[0], (4, 1)), y, **options)
    assert all(0 < answer.score <= 1 for answer in answers(alike, x))


def test_the_correction_helps_small_classes_beside_large_ones():
    x, y = samples(1600, 8, dim=200, noise=3)
    taught = (y % 2 == 0) | (np.arange(1600) < 32)
    asked, truth = samples(1600, 8, dim=200, noise=3, seed=1)
    plain, corrected = (
        np.mean([a.best == f"c{c}" for a, c in zip(answers(classifier(rule, x[taught], y[taught]), asked), truth)])  # noqa: B905
        for rule in (1, 2)
    )
    assert corrected > plain + 0.02


@pytest.mark.parametrize("count", [1, 10])
def test_a_score_means_the_same_however_much_all_embeddings_have_in_common(count):
    """A constant part, such as an early layer gives, shrinks every distance of a unit embedding alike."""
    x, y = samples(40 * count, 40, noise=0.9)
    known = samples(300, 40, noise=0.9, seed=1)[0]

    def usual_score(rule, common):
        taught, asked = (np.column_stack([rows, np.full(len(rows), common)]) for rows in (x, known))
        return np.median([answer.score for answer in answers(classifier(rule, taught, y, dtype="float32"), asked)])

    first, second = (np.ptp([usual_score(rule, common) for common in (0, 10, 20)]) for rule in (1, 2))
    assert second < 0.1 and second < first / 2


def test_a_raw_vector_far_beyond_its_class_is_unknown():
    x, y = samples(90, 3)
    assert {answer.label for answer in answers(classifier(2, x, y, raw=True), 1000 * x)} == {None}


@pytest.mark.parametrize("rule", RULES)
def test_states_tell_an_empty_scene_from_a_stranger_and_a_look_alike(rule):
    x, y = samples(100, 5)
    taught = classifier(rule, x[y < 3], y[y < 3], ["thing", "background", "not_this"])
    asked = samples(50, 5, seed=1)[0]
    seen = [{(answer.state, answer.label, answer.best) for answer in answers(taught, asked[c::5])} for c in range(5)]
    unknown = {("unknown", None, "c0")}
    assert seen == [{("known", "c0", "c0")}, {("empty", None, "c0")}, unknown, unknown, unknown]
    strict = classifier(rule, x[y < 3], y[y < 3], taught.kinds, strictness=1)
    assert {answer.state for answer in answers(strict, asked[1::5])} == {"empty"}


def test_views_are_ranked_by_their_mean_direction_and_repeats_of_one_add_nothing():
    taught = classifier(2, *samples(60, 3))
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
    taught = classifier(2, x[y < 8], y[y < 8])
    asked = samples(1200, 40, noise=1.5, seed=1)[0].reshape(30, 40, DIM).swapaxes(0, 1)

    def accepted(things, views):
        return np.mean([a.label is not None for a in answers(taught, things.reshape(-1, DIM), views=views)])

    assert accepted(asked[:8], 3) > accepted(asked[:8], 1) + 0.05
    assert accepted(asked[8:], 3) < accepted(asked[8:], 1) + 0.05


@pytest.mark.parametrize("rule", RULES)
def test_many_classes_are_answered_alike_in_any_batch(rule):
    x, y = samples(1200, 1200)
    taught = classifier(rule, x, y)
    together = answers(taught, x[:500], top=2)
    assert [answer.best for answer in together] == [f"c{c}" for c in range(500)]
    assert answers(taught, x[499:500], top=2)[0].top == together[499].top


def test_a_kept_solution_answers_without_scipy(tmp_path):
    x, y = samples(30, 3)
    np.savez(tmp_path / "kept.npz", asked=np.tile(x, (10, 1)), **classifier(2, x, y).solution.arrays())
    program = f"""
import sys, numpy
from pelm.head import classifier, recipe, scoring
kept = numpy.load(sys.argv[1])
head = recipe.make_recipe({DIM}, hidden=32), "abc", ["thing"] * 3, scoring.RULES[2].load(kept), 0.5
print(classifier.Classifier(*head).predict(kept["asked"], [""] * 300)[1].label, "scipy" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "kept.npz"], capture_output=True, text=True)
    assert done.stdout == "b False\n", done.stderr


def test_sharp_classes_are_held_to_a_closer_alignment_but_bursts_are_not():
    def typical_misalignment(noise):
        solver = factored(make_recipe(DIM, hidden=0), *samples(400, 20, noise=noise))
        return RULES[2].choose(solver, list(range(20)), Scatter.of(solver)).typical_misalignment

    blurred, sharp, bursts = map(typical_misalignment, (2, 0.6, 0.05))
    assert blurred == bursts == 0.15 and sharp < 0.1
