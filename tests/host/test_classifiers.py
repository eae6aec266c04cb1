"""The scikit-learn classifiers, against scikit-learn's own checks, hpelm, closed forms and a store."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

from pelm import Learner
from pelm_host.classifiers import ELMClassifier, GradientELMClassifier, OSELMClassifier, PELMClassifier

DIGITS, LABELS = load_digits(return_X_y=True)
X, Y, TEST_X, TEST_Y = DIGITS[:600] / 16, LABELS[:600], DIGITS[600:] / 16, LABELS[600:]
T = np.eye(10)[Y]
ACTIVATIONS = {"sigmoid": lambda z: 1 / (1 + np.exp(-z)), "tanh": np.tanh, "relu": lambda z: np.maximum(z, 0)}


def feed(model, size, x=X, y=Y):
    for start in range(0, len(y), size):
        model.partial_fit(x[start : start + size], y[start : start + size])
    return model


def every_form(hidden, **options):
    by_class = np.argsort(-Y, kind="stable")
    return {
        "primal": ELMClassifier(hidden, solver="primal", **options).fit(X, Y),
        "dual": ELMClassifier(hidden, solver="dual", **options).fit(X, Y),
        "OS-ELM": feed(OSELMClassifier(hidden, **options), 7),
        "OS-ELM at once": OSELMClassifier(hidden, **options).fit(X, Y),
        "OS-ELM by class": feed(OSELMClassifier(hidden, **options), 50, X[by_class], Y[by_class]),
        "P-ELM": feed(PELMClassifier(hidden, solve_every=1, **options), 150),
        "P-ELM* by class": feed(PELMClassifier(hidden, **options), 13, X[by_class], Y[by_class]),
    }


def apart(beta, reference):
    return np.abs(beta - reference).max() / np.abs(reference).max()


@pytest.mark.parametrize(
    "model",
    [
        ELMClassifier(30, solver="primal"),
        ELMClassifier(30, solver="dual", activation="relu"),
        ELMClassifier(30, solver="pinv", activation="tanh", depth=2),
        OSELMClassifier(30),
        PELMClassifier(30),
        PELMClassifier(30, solve_every=2, weights="sign", random_state=None),
        GradientELMClassifier(30),
    ],
    ids=repr,
)
def test_scikit_learns_checks_pass(model):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = check_estimator(model, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(r["status"] == "passed" for r in results) > 45


@pytest.mark.parametrize(("activation", "hidden", "depth"), [("sigmoid", 80, 1), ("tanh", 700, 1), ("relu", 60, 3)])
def test_every_form_gives_the_beta_of_ridge_regression(activation, hidden, depth):
    models = every_form(hidden, C=0.5, activation=activation, depth=depth)
    h, layers = X, models["primal"].hidden_weights()
    for weights, biases in layers:
        h = ACTIVATIONS[activation](h @ weights + biases)
    assert len(layers) == depth
    np.testing.assert_allclose(models["primal"].hidden_rows(X), h, atol=1e-9)
    reference = Ridge(alpha=2, fit_intercept=False, solver="svd").fit(h, T).coef_.T
    for name, model in models.items():
        assert apart(model.beta_, reference) < 1e-7, name


@pytest.mark.parametrize(("activation", "theirs", "sign"), [("sigmoid", "sigm", -1), ("tanh", "tanh", 1)])
def test_every_form_matches_hpelm(activation, theirs, sign):
    import hpelm

    models = every_form(120, C=10.0, activation=activation)
    ((weights, biases),) = models["primal"].hidden_weights()
    reference = hpelm.ELM(64, 10, norm=0.1)
    # hpelm's sigmoid is 1 / (1 + exp(z)), the mirror image of the usual one.
    reference.add_neurons(120, theirs, W=sign * weights, B=sign * biases)
    reference.train(X, T)
    for name, model in models.items():
        assert apart(model.beta_, reference.nnet.get_B()) < 1e-8, name
        assert (model.predict(TEST_X) == reference.predict(TEST_X).argmax(axis=1)).all()


@pytest.mark.parametrize("hidden", [80, 900])
def test_the_pseudo_inverse_is_the_limit_of_ridge(hidden):
    model = ELMClassifier(hidden, solver="pinv").fit(X, Y)
    assert apart(model.beta_, np.linalg.pinv(model.hidden_rows(X)) @ T) < 1e-9
    assert apart(ELMClassifier(hidden, C=1e10).fit(X, Y).beta_, model.beta_) < 1e-5


@pytest.mark.parametrize("c", [1.0, 1e8])
def test_os_elm_takes_a_first_batch_smaller_than_its_width(c):
    model = OSELMClassifier(100, C=c).partial_fit(X[:1], Y[:1]).partial_fit(X[1:20], Y[1:20])
    assert apart(model.beta_, ELMClassifier(100, C=c).fit(X[:20], Y[:20]).beta_) < 1e-6
    assert apart(feed(model, 40, X[20:], Y[20:]).beta_, ELMClassifier(100, C=c).fit(X, Y).beta_) < 1e-4


def test_os_elm_says_when_it_has_lost_its_precision():
    model = OSELMClassifier(50, C=1e25, activation="relu")
    with pytest.raises(ValueError, match="lower C"):
        feed(model, 100)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("solver", ["primal", "dual"])
def test_repeated_samples_and_no_regularisation_still_solve(solver):
    x, y = np.tile(X[:10], (8, 1)), np.tile(Y[:10], 8)
    assert ELMClassifier(80, C=1e25, solver=solver).fit(x, y).score(x, y) == 1


def test_p_elm_solves_when_it_is_told_to():
    each, third, lazy = (feed(PELMClassifier(40, solve_every=k), 60) for k in (1, 3, None))
    assert (each.n_solves_, third.n_solves_, lazy.n_solves_) == (10, 3, 0)
    assert apart(third.beta_, ELMClassifier(40).fit(X[:540], Y[:540]).beta_) < 1e-9
    assert (lazy.predict(TEST_X) == each.predict(TEST_X)).all()
    assert apart(third.solve().solve().beta_, each.beta_) < 1e-12
    assert (third.n_solves_, lazy.n_solves_) == (4, 1)


@pytest.mark.parametrize(
    "model", [PELMClassifier(60), PELMClassifier(60, solve_every=3), OSELMClassifier(60)], ids=repr
)
def test_text_classes_arrive_in_any_batch_and_survive_pickling(model):
    names = np.array(["zero", "one", "two", "a much longer three"])
    for digit in range(4):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[digit == Y], [names[digit].item()] * sum(digit == Y))))
        assert model.classes_.tolist() == sorted(names[: digit + 1])
        assert set(model.predict(TEST_X)) <= set(names[: digit + 1])
    joint = ELMClassifier(60).fit(X[Y < 4], names[Y[Y < 4]])
    assert (model.predict(TEST_X) == joint.predict(TEST_X)).all()
    with pytest.raises(ValueError, match="Mix of label"):
        model.partial_fit(X[:2], [1, 2])
    assert (model.predict(TEST_X) == joint.predict(TEST_X)).all()


def test_gradient_descent_comes_near_the_exact_solution():
    model = GradientELMClassifier(200, epochs=30).fit(X, Y)
    assert model.score(TEST_X, TEST_Y) > ELMClassifier(200).fit(X, Y).score(TEST_X, TEST_Y) - 0.04 > 0.85
    streamed = GradientELMClassifier(200).partial_fit(X[:5], Y[:5], classes=range(10))
    assert feed(streamed, 100).score(TEST_X, TEST_Y) > 0.6
    with pytest.raises(ValueError, match="new class"):
        streamed.partial_fit(X[:1], [10])


def test_a_store_with_the_thesis_head_gives_the_same_answers(tmp_path):
    head = {"hidden": 150, "activation": "sigmoid", "weights": "uniform"}
    with Learner.create(
        tmp_path / "s", dim=64, raw=True, direct_link=False, readout="ridge", c=1.0, seed=5, **head
    ) as store:
        store.learn(list(zip(X, Y, strict=True)))
        answers = [int(answer.best) for answer in store.predict(TEST_X)]
    assert ELMClassifier(random_state=5, dtype="float32", **head).fit(X, Y).predict(TEST_X).tolist() == answers


def test_grid_search_takes_numpy_parameters():
    grid = {"hidden": np.array([5, 150]), "C": np.logspace(0, 1, 2)}
    assert GridSearchCV(PELMClassifier(), grid, cv=2, error_score="raise").fit(X, Y).best_params_["hidden"] == 150


@pytest.mark.parametrize(
    "model",
    [
        ELMClassifier(hidden=0), ELMClassifier(hidden=10**6), ELMClassifier(C=0), ELMClassifier(solver="qr"),
        ELMClassifier(activation="sine"), OSELMClassifier(depth=1.5), OSELMClassifier(dtype="int8"),
        PELMClassifier(solve_every=0), PELMClassifier(random_state=-1), GradientELMClassifier(rate=2.5),
    ],
    ids=repr,
)  # fmt: skip
def test_a_bad_parameter_is_named(model):
    name = repr(model).partition("(")[2].partition("=")[0]
    with pytest.raises(ValueError, match=name):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_without_scikit_learn_the_install_command_is_given():
    code = "import sys; sys.modules['sklearn'] = None; import pelm_host.classifiers"
    assert (
        'pip install ".[sklearn]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
