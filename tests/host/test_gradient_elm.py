import numpy as np
import pytest

from pelm import InputError
from pelm.head.recipe import make_recipe
from pelm_host import solvers
from pelm_host.solvers import GradientElm
from tests.helpers import clusters


def numbered(count, **options):
    x, labels = clusters(count, **options)
    return x, np.array([int(label[1:]) for label in labels])


def test_it_converges_to_least_squares():
    x, y = numbered(200, dim=6, noise=1.5)
    model = GradientElm(make_recipe(6, hidden=4, dtype="float32"), 3, rate=1, batch=200).fit(x, y, 1500)
    design = np.column_stack([model.hidden(x), np.ones(len(x))])
    best = design @ np.linalg.lstsq(design, np.eye(3)[y], rcond=None)[0]
    assert model.scores(x) == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
def test_the_highest_rate_is_stable_at_any_scale(scale, activation):
    x, y = numbered(300)
    recipe = make_recipe(24, hidden=64, depth=2, activation=activation, raw=True)
    model = GradientElm(recipe, 3, rate=1.99).fit(scale * (x + 3), y)
    assert np.mean(model.predict(scale * (numbered(300, seed=1)[0] + 3)) == y) > 0.98


def test_data_too_large_to_hold_gives_the_same_weights(monkeypatch):
    x, y = numbered(300)
    held = GradientElm(make_recipe(24, hidden=32), 3).fit(x, y, 3)
    monkeypatch.setattr(solvers, "_HELD_BYTES", 0)
    assert np.array_equal(GradientElm(make_recipe(24, hidden=32), 3).fit(x, y, 3).beta, held.beta)


def test_a_first_call_of_one_sample_does_not_stop_it_learning():
    x, y = numbered(90)
    model = GradientElm(make_recipe(24, hidden=32), 3).fit(x[:1], y[:1]).fit(x, y)
    assert np.array_equal(model.predict(x), y)


@pytest.mark.parametrize("rate", [0, -1, 2, float("nan")])
def test_a_rate_that_cannot_converge_is_refused(rate):
    with pytest.raises(InputError, match="`rate` must"):
        GradientElm(make_recipe(4), 2, rate=rate)


@pytest.mark.slow
def test_it_reaches_the_papers_accuracy_on_mnist(shared_data):
    train, test = (np.load(shared_data / "mnist" / f"{part}.npz") for part in ("train", "test"))
    x, test_x = (part["x"].reshape(-1, 784) / np.float32(127.5) - 1 for part in (train, test))
    model = GradientElm(make_recipe(784, hidden=1024, direct_link=False, raw=True), 10).fit(x, train["y"])
    assert np.mean(model.predict(test_x) == test["y"]) >= 0.934
