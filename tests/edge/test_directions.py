"""Vectors that a store of directions would answer wrongly are refused, with the command that works."""

import numpy as np
import pytest

from pelm import InputError, Learner, Setup
from tests.helpers import clusters
from tests.host.running import run, run_json

LABELS = np.repeat(["low", "mid", "high"], 40)
LEVELS = np.repeat([0, 1, 2], 40)


def loudnesses(rng):
    return (1 + np.sin(np.arange(32)) ** 2) * np.array([1, 3, 9])[LEVELS, None] * rng.normal(1, 0.03, (120, 32))


def temperatures(rng):
    return np.array([5, 20, 90])[LEVELS, None] + rng.normal(0, 0.5, (120, 1))


def few_live_bins(rng):
    x = np.zeros((120, 1024))
    x[:, [10, 200, 700]] = (1 + 0.8 * np.eye(3))[LEVELS] + rng.normal(0, 0.03, (120, 3))
    return x


def beside_a_pressure(rng):
    return np.column_stack([rng.normal(1013, 1, 120), rng.normal(1 + LEVELS, 0.1), rng.normal(2, 0.1, 120)])


CASES = [loudnesses, temperatures, few_live_bins, beside_a_pressure]


@pytest.mark.parametrize("make", CASES)
def test_learn_refuses_them_and_the_command_that_it_names_works(tmp_path, make):
    x, data, asked = make(np.random.default_rng(0)), tmp_path / "data.npz", tmp_path / "asked.npz"
    np.savez(data, x=x, y=LABELS)
    np.savez(asked, x=make(np.random.default_rng(1)), y=LABELS)
    run("init", tmp_path / "plain", "--backbone", "none", "--dim", x.shape[1], "--hidden", 64)
    assert "init STORE --scale-from DATA" in run("learn", tmp_path / "plain", data, status=1).stderr
    assert run_json("info", tmp_path / "plain")["samples"] == 0
    run("init", tmp_path / "scaled", "--scale-from", data, "--hidden", 64)
    run("learn", tmp_path / "scaled", data)
    assert run_json("evaluate", tmp_path / "scaled", asked)["accuracy"] > 0.95


@pytest.mark.parametrize("make", CASES)
def test_enroll_refuses_the_class_that_would_be_taken_for_another(tmp_path, make):
    x = make(np.random.default_rng(0))
    with Learner.create(tmp_path, dim=x.shape[1], hidden=16) as learner:
        learner.enroll("low", x[:40])
        with pytest.raises(InputError, match="cannot tell 'mid' from 'low'"):
            learner.enroll("mid", x[40:80])
        assert learner.classes() == {"low": 40}


def test_it_is_refused_after_an_undo_and_after_a_rebuild_too(tmp_path):
    x = loudnesses(np.random.default_rng(0))
    with Learner.create(tmp_path / "old", dim=x.shape[1], hidden=16) as old:
        old.enroll("mid", x[40:80])
        old.undo()
        old.enroll("low", x[:40])
        old.rebuild(tmp_path / "new", Setup(hidden=8))
    for name in ("old", "new"):
        with Learner.open(tmp_path / name) as learner, pytest.raises(InputError, match="cannot tell 'mid' from 'low'"):
            learner.enroll("mid", x[40:80])


@pytest.mark.parametrize(
    "x", [clusters(120)[0].reshape(40, 3, -1).swapaxes(0, 1).reshape(120, -1), np.eye(400)[LEVELS]]
)
def test_classes_whose_directions_differ_are_learned_whatever_their_lengths(tmp_path, x):
    x = x * np.array([1, 30, 900])[LEVELS, None] * np.linspace(1, 1.1, 120)[:, None]
    with Learner.create(tmp_path / "a", dim=x.shape[1]) as a, Learner.create(tmp_path / "b", dim=x.shape[1]) as b:
        a.learn(zip(x, LABELS, strict=True))
        for label in ("low", "mid", "high"):
            b.enroll(label, x[label == LABELS])
        assert a.info().digest == b.info().digest and [answer.label for answer in a.predict(x)] == list(LABELS)


@pytest.mark.parametrize("windows", [False, True])
def test_learn_says_when_a_raw_signal_cannot_be_told_apart(tmp_path, windows):
    rng = np.random.default_rng(0)
    x = np.array([0, 0, 9.8]) + rng.normal(size=(3, 3000, 3)) * np.array([1, 1.5, 2.2])[:, None, None]
    x = x.reshape(3, -1, 50, 3).std(axis=2) if windows else x[:, :300]
    np.savez(data := tmp_path / "log.npz", x=x.reshape(-1, 3), y=np.repeat(["idle", "walk", "run"], x.shape[1]))
    run("init", tmp_path / "store", "--scale-from", data)
    assert ("can hardly be told apart" in run("learn", tmp_path / "store", data).stderr) != windows
