"""Finding wrong samples, and each class's standing."""

from contextlib import ExitStack

import numpy as np
import pytest

from pelm import Learner
from pelm.head.scale import Scale
from tests.helpers import clusters
from tests.host.running import run, run_json


@pytest.fixture
def taught(tmp_path_factory):
    def teach(x, y, **options):
        learner = stack.enter_context(
            Learner.create(tmp_path_factory.mktemp("s"), dim=x.shape[1], hidden=256, **options)
        )
        learner.learn(zip(x, (f"c{number}" for number in y), strict=True))
        return learner

    with ExitStack() as stack:
        yield teach


def suspects(learner):
    return [(int(each.name.split()[1]), each.label, each.looks_like) for each in learner.review()]


@pytest.mark.parametrize("options", [{}, {"raw": True}, {"direct_link": False}])
@pytest.mark.parametrize("count", [12, 300])
def test_a_wrong_label_is_named_and_sound_ones_are_not(taught, count, options):
    x, y = clusters(count, dim=64)[0], np.arange(count) % 3
    assert suspects(taught(x, y, **options)) == []
    y[4] = 0
    assert suspects(taught(x, y, **options)) == [(4, "c0", "c1")]


def test_a_sample_of_no_class_comes_after_those_of_another(taught):
    x, y = clusters(60, dim=64)[0], np.arange(60) % 3
    x[2] = np.random.default_rng(0).normal(size=64)
    y[9] = 1
    assert suspects(taught(x, y)) == [(9, "c1", "c0"), (2, "c2", None)]


def test_standings_tell_twins_repeats_and_single_samples(taught):
    x = clusters(120, dim=64)[0]
    burst = x[2] + 0.01 * np.random.default_rng(0).normal(size=(10, 64))
    y = np.repeat(np.arange(5), [20, 20, 40, 10, 1])
    twin, _, apart, repeats, single = taught(np.vstack([x[0::3], x[1::3], burst, -x[:1]]), y).standings()
    assert twin.confused_with == "c1" and twin.separation < 0.8
    assert (apart.label, apart.count, apart.separation, apart.confused_with) == ("c2", 40, 1, None)
    assert repeats.variety < 0.01 and apart.variety > 0.3
    assert (single.count, single.separation, single.variety) == (1, None, None)


@pytest.mark.filterwarnings("error")
def test_one_class_identical_samples_and_no_rows_at_all(taught):
    same = taught(np.outer(np.arange(1, 7), np.ones(8)), np.zeros(6, int))
    assert same.review() == [] and same.standings()[0].separation is None
    same.forget("c0")
    assert same.review() == [] == same.standings()


@pytest.mark.parametrize("thing", ["taught", "untaught"])
@pytest.mark.parametrize("form", ["five", "burst"])
def test_a_wrong_enrolment_is_named_as_a_whole_and_cannot_vouch_for_itself(tmp_path, form, thing):
    x = clusters(120, classes=6, dim=64, noise=0.6)[0]
    wrong = clusters(30, classes=6, dim=64, noise=0.6, seed=1)[0][1 if thing == "taught" else 5 :: 6]
    wrong = wrong if form == "five" else wrong[0] + np.random.default_rng(0).normal(0, 0.05, (34, 64))
    with Learner.create(tmp_path, dim=64, hidden=16) as learner:
        for number in range(5):
            for part in np.split(x[number::6], 2):
                assert not learner.enroll(f"c{number}", part, feedback=True).warnings
        assert learner.review() == []
        result = learner.enroll("c0", wrong, feedback=True)
        assert result.feedback.whole and "unlike what 'c0' was taught before" in result.warnings[0]
        found, planted = learner.review(), learner.history()[0].id
    looks_like = "c1" if thing == "taught" else None
    assert [(one.enrolment, one.whole, one.looks_like) for one in found] == [(planted, True, looks_like)] * len(wrong)
    assert len(run_json("review", tmp_path)["suspects"]) == len(wrong)
    assert f"a whole enrolment of {len(wrong)} samples" in run("review", tmp_path).stdout.splitlines()[1]


@pytest.mark.parametrize("wrong", ["first", "second"])
def test_of_two_enrolments_the_wrong_one_is_named_although_the_class_resembles_another(tmp_path, wrong):
    rng = np.random.default_rng(0)
    cup, handle, stapler = rng.normal(size=(3, 64))
    mug = cup + 0.6 * handle
    takes = [(cup, 5), (mug, 12)] if wrong == "first" else [(mug, 12), (stapler, 34)]
    with Learner.create(tmp_path, dim=64, hidden=16) as learner:
        for label, (thing, count) in zip(("cup", "mug", "mug"), [(cup, 12), *takes], strict=True):
            learner.enroll(label, thing + rng.normal(0, 0.2, (count, 64)))
        assert {one.enrolment for one in learner.review()} == {learner.history()[wrong == "first"].id}


@pytest.mark.parametrize(("dim", "size"), [(1, 40), (3, 40), (3, 5), (200, 5)])
def test_at_most_two_in_a_hundred_clean_samples_are_named(tmp_path, dim, size):
    rng, named = np.random.default_rng(0), 0
    with Learner.create(tmp_path, hidden=16, scale=Scale((0.0,) * dim, (1.0,) * dim)) as learner:
        for number in range(600 // size):
            x = 5 * np.cos(np.arange(1, dim + 1) * (number % 3)) + rng.normal(size=(size, dim))
            named += len(learner.enroll(f"c{number % 3}", x, feedback=True).feedback.suspects)
        assert max(named, len(learner.review())) <= 12
