"""What a strictness costs, with data and from the kept embeddings."""

import numpy as np
import pytest
from scipy import stats

from pelm import InputError, Learner
from pelm.quality import held_out
from pelm.quality.tune import Scores, interval
from tests.helpers import clusters
from tests.host.running import run, run_json

DIM = 32


def pairs(count, classes, seed, noise=1.2):
    x, y = clusters(count * 60, 60, DIM, seed, noise)
    return [(row, label) for row, label in zip(x, y, strict=True) if int(label[1:]) in classes]


def accepted(learner, data):
    return np.mean([answer.label is not None for answer in learner.predict(np.array([row for row, _ in data]))])


@pytest.fixture
def learner(tmp_path):
    with Learner.create(tmp_path / "store", dim=DIM, hidden=32) as learner:
        yield learner


def test_the_curve_is_what_the_store_does_at_each_strictness(learner):
    learner.learn(pairs(8, range(5), 0))
    known, strangers = pairs(10, range(5), 1), pairs(2, range(5, 60), 1)
    tuned = learner.tune(known + strangers)
    assert (tuned.strictness, tuned.known, tuned.strangers, len(tuned.curve)) == (0.5, 50, 110, 21)
    for point in tuned.curve[::5]:
        learner.config(strictness=point.strictness)
        right = [answer.label == label for row, label in known for answer in learner.predict(row)]
        assert point.known_accepted == accepted(learner, known) and point.accepted_and_right == np.mean(right)
        assert point.unknown_rejected == pytest.approx(1 - accepted(learner, strangers))


@pytest.mark.parametrize("classes", [4, 20])
@pytest.mark.parametrize("only_strangers", [True, False])
def test_the_share_that_was_asked_for_holds_for_other_strangers(learner, classes, only_strangers):
    learner.learn(pairs(30, range(classes), 0))
    tuned = learner.tune(pairs(10, range(classes * only_strangers, 40), 1), strangers=0.1)
    assert learner.config()["strictness"] == tuned.strictness != 0.5 and 0.9 <= tuned.unknown_rejected < 0.92
    assert accepted(learner, pairs(30, range(40, 60), 2)) == pytest.approx(0.1, abs=0.05)
    assert accepted(learner, pairs(30, range(classes), 2)) == pytest.approx(tuned.known_accepted, abs=0.2)


def test_without_real_strangers_no_share_of_them_is_stated_or_set(learner):
    learner.learn(pairs(30, range(2), 0))
    tuned = learner.tune()
    assert (tuned.known, tuned.strangers, tuned.unknown_rejected) == (60, 0, None)
    assert {point.unknown_rejected for point in tuned.curve} == {None}
    for data in (None, pairs(5, range(2), 1)):
        with pytest.raises(InputError, match="Only real strangers"):
            learner.tune(data, strangers=0.05)
    assert learner.config()["strictness"] == 0.5


@pytest.mark.parametrize("share", [0.7, 0.95])
def test_the_strictness_can_be_set_by_its_cost_in_known_things(learner, share):
    learner.learn(pairs(60, range(4), 0))
    tuned = learner.tune(known=share)
    assert learner.config()["strictness"] == tuned.strictness and share <= tuned.known_accepted < share + 0.02
    assert accepted(learner, pairs(100, range(4), 2)) == pytest.approx(share, abs=0.08)


def test_a_new_stranger_passes_no_more_often_than_asked_however_few_were_seen():
    rng = np.random.default_rng(0)
    for count in (9, 19, 200):
        passing = [1 - Scores(strangers=list(rng.random(count))).strictness_for(0.1) for _ in range(300)]
        assert np.mean(passing) == pytest.approx(0.1, abs=0.015)


def test_a_burst_is_left_out_whole(tmp_path):
    rng = np.random.default_rng(0)
    bursts = [(label, view + 0.01 * rng.normal(size=(8, DIM))) for view, label in pairs(3, range(4), 0, noise=3)]
    figures = []
    for name, pieces in (("whole", 1), ("singly", 8)):
        with Learner.create(tmp_path / name, dim=DIM, hidden=32) as learner:
            for label, frames in bursts:
                for piece in np.split(frames, pieces):
                    learner.enroll(label, piece)
            figures.append(learner.tune().curve[0].accepted_and_right)
    assert figures[0] < 0.8 and figures[1] == 1


def test_few_samples_are_not_trusted(learner):
    learner.learn(pairs(3, range(2), 0))
    warnings = " ".join(learner.tune(pairs(3, [2, 3], 1), strangers=0.01).warnings)
    for doubt in ("rests on only 6", "too few to find a share of 1%", "only 2 classes", "taught in one go"):
        assert doubt in warnings
    assert learner.tune(pairs(200, range(8), 1)).warnings == ()


@pytest.mark.parametrize(("right", "count"), [(0, 3), (15, 15), (40, 100)])
def test_the_interval_is_wilsons(right, count):
    wilson = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert interval(right / count, count) == pytest.approx((wilson.low, wilson.high), abs=1e-4)


def test_what_cannot_be_measured_is_said_and_changes_nothing(learner):
    learner.learn(pairs(1, [0], 0))
    with pytest.raises(InputError, match="no known samples"):
        learner.tune(known=0.9)
    learner.learn(pairs(1, [1, 2], 0))
    assert learner.tune().known_accepted is None
    assert learner.tune(pairs(2, [0, 1], 1)).unknown_rejected is None
    with pytest.raises(InputError, match="only one"):
        learner.tune(strangers=0.05, known=0.9)
    for share in (5, -0.1, 1, float("nan"), "5%"):
        with pytest.raises(InputError, match="strangers"):
            learner.tune(strangers=share)
    assert learner.config()["strictness"] == 0.5


def test_a_background_is_neither_known_nor_a_stranger_and_never_gets_a_label(learner):
    learner.learn(pairs(10, range(3), 0, noise=0.1))
    empty = np.array([row for row, _ in pairs(10, [3], 0, noise=0.1)])
    learner.enroll("empty", empty, background=True)
    tuned = learner.tune(pairs(10, [4], 0), strangers=0.99)
    assert (tuned.known, tuned.strangers) == (30, 10)
    assert {answer.state for answer in learner.predict(empty)} == {"empty"}


def test_a_large_store_is_thinned_in_its_largest_classes():
    classes = np.repeat([0, 1, 2], [50_000, 7, 9000])
    assert np.bincount(classes[held_out.choose(classes)]).tolist() == [1496, 7, 1496]
    assert len(held_out.choose(np.arange(10_000))) == 300 and len(held_out.choose(np.empty(0, int))) == 0


def test_the_command(learner, tmp_path):
    store = tmp_path / "store"
    learner.learn(pairs(10, range(5), 0))
    x, y = zip(*pairs(20, range(12), 1), strict=True)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    shown = run("tune", store, "--plot", tmp_path / "trade.png").stdout
    assert "50 known samples and 0 strangers" in shown and "rejected" not in shown and "The strictness is 0.5." in shown
    assert (tmp_path / "trade.png").read_bytes().startswith(b"\x89PNG")
    results = [run_json("tune", store, tmp_path / "data.npz", "--strangers", s) for s in ("5%", "5,0 %", "0.05", "5")]
    assert all(result == results[0] for result in results) and 0.95 <= results[0]["unknown_rejected"] < 0.97
    evaluated = run_json("evaluate", store, tmp_path / "data.npz")
    assert all(evaluated[key] == pytest.approx(results[0][key]) for key in ("known_accepted", "unknown_rejected"))
    assert "--known" in run("tune", store, "--strangers", "5%", status=1).stderr
    assert run_json("tune", store, "--false-alarms", "10%") == run_json("tune", store, "--known", "90%")
    for wrong in ("100%", "-1", "nan", "few"):
        assert "such as 5%" in run("tune", store, "--strangers", wrong, status=2).stderr
