"""Saying "unknown", and feedback on an enrolment."""

import numpy as np
import pytest

from pelm import EmptyStoreError, InputError, Learner
from tests.edge.stores import small
from tests.helpers import clusters

DIM = 64


def things(number, count, seed=0):
    return clusters(8 * count, classes=8, dim=DIM, seed=seed)[0][number::8]


def accepted(learner, number):
    return np.mean([answer.label is not None for answer in learner.predict(things(number, 40, seed=9))])


@pytest.mark.parametrize("classes", [1, 2, 5])
@pytest.mark.parametrize("count", [1, 10])
@pytest.mark.parametrize("options", [{}, {"keep": 0}, {"readout": "ridge"}, {"raw": True}, {"direct_link": False}])
def test_strangers_are_unknown_from_the_first_class_on(tmp_path, classes, count, options):
    with small(tmp_path, dim=DIM, hidden=128, every=4, **options) as learner:
        for number in range(classes):
            learner.enroll(str(number), things(number, count))
        assert accepted(learner, 0) > 0.9 and accepted(learner, 7) < 0.1


def test_rejection_follows_merge_undo_and_forget(tmp_path):
    with small(tmp_path / "a", dim=DIM, keep=0) as a, small(tmp_path / "b", dim=DIM, keep=0) as b:
        a.enroll("0", things(0, 20))
        b.enroll("1", things(1, 20))
        a.merge(tmp_path / "b")
        a.enroll("2", things(2, 5))
        assert [round(accepted(a, number)) for number in range(4)] == [1, 1, 1, 0]
        a.undo()
        a.forget("0")
        assert [round(accepted(a, number)) for number in range(4)] == [0, 1, 0, 0]


def test_the_score_falls_as_a_sample_drifts_and_strictness_moves_the_line(tmp_path):
    drift = np.linspace(0, 1, 9)[:, None]
    path = (1 - drift) * things(0, 1, seed=5) + drift * things(7, 1)
    with small(tmp_path, dim=DIM) as learner:
        for number in range(3):
            learner.enroll(str(number), things(number, 10))
        scores = [answer.score for answer in learner.predict(path)]
        assert scores[1:7] == sorted(scores[1:7], reverse=True)
        for strictness in (0, 0.2, 0.8, 1):
            learner.config(strictness=strictness)
            assert [a.label is not None for a in learner.predict(path)] == [s >= strictness for s in scores]
        for wrong in ({"strictness": 2}, {"strictness": "nan"}, {"seed": 1}):
            with pytest.raises(InputError, match=next(iter(wrong))):
                learner.config(**wrong)
    with Learner.open(tmp_path) as learner:
        assert learner.config()["strictness"] == 1


def test_background_is_answered_as_unknown_and_is_never_best(tmp_path):
    shelf = things(0, 30) + 0.4 * things(1, 30)
    with small(tmp_path, dim=DIM) as learner:
        learner.enroll("empty", shelf[:1], background=True)
        with pytest.raises(EmptyStoreError):
            learner.predict(shelf)
        learner.undo()
        learner.enroll("mug", things(0, 15) + 0.2 * things(1, 15))
        assert learner.predict(shelf[20])[0].label == "mug"
        learner.enroll("empty", shelf[:20], background=True)
        assert {(a.label, a.best, len(a.top)) for a in learner.predict(shelf[20:], top=2)} == {(None, "mug", 1)}
        assert accepted(learner, 0) > 0.9
        assert (learner.info().classes, learner.info().background) == ({"mug": 15}, {"empty": 20})
        with pytest.raises(InputError, match="ordinary class"):
            learner.enroll("mug", shelf[25], background=True)


@pytest.mark.parametrize("options", [{}, {"direct_link": False, "hidden": 512}])
def test_feedback_names_the_rival_and_the_odd_pictures(tmp_path, options):
    with small(tmp_path, dim=DIM, **options) as learner:
        alone = learner.enroll("mug", things(0, 20), feedback=True).feedback
        assert (alone.separation, alone.confused_with, alone.suspects) == (None, None, ())
        clean = learner.enroll("cup", things(1, 10), feedback=True).feedback
        assert (clean.separation, clean.confused_with, clean.suspects) == (1, None, ())
        mixed = learner.enroll("jug", [*things(2, 10), *things(0, 1, 3), *things(6, 1)], feedback=True).feedback
        assert mixed.suspects == (("item 10", "looks like 'mug'"), ("item 11", "is unlike the others"))
        twin = learner.enroll("beaker", things(1, 10, seed=4), feedback=True).feedback
        assert twin.confused_with == "cup" and twin.separation < 0.8
