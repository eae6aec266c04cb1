import numpy as np
import pytest

from pelm import InputError, StoreError
from tests.edge.stores import reference_digest, reference_rows, small
from tests.helpers import clusters, pairs


@pytest.mark.parametrize("every", [5, 1000])
def test_undo_steps_back_one_enrolment_at_a_time(tmp_path, every, monkeypatch):
    monkeypatch.setattr("pelm.limits.BATCH_ROWS", 7)
    first, extra = pairs(30), clusters(4, seed=1)[0]
    with small(tmp_path, every=every) as learner:
        learner.learn(first)
        learner.enroll("new", extra)
        learner.enroll("new", extra)
        assert learner.undo().removed == {"new": 4}
        assert learner.info().digest == reference_digest(first)
        assert learner.undo().removed == {"c0": 10, "c1": 10, "c2": 10}
        assert learner.info().digest == reference_digest([])
        with pytest.raises(StoreError, match="no enrolment to undo"):
            learner.undo()
        assert learner.enroll("new", extra).added == 4


def test_undo_past_the_kept_embeddings_is_refused_whole(tmp_path):
    with small(tmp_path, keep=10) as learner:
        learner.learn(pairs(30))
        with pytest.raises(StoreError, match="only 10 of its 30"):
            learner.undo()
        assert learner.info().digest == reference_digest(pairs(30))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_forget_equals_never_having_learned(tmp_path, dtype):
    samples, probe = pairs(90), clusters(12, seed=2)[0]
    with small(tmp_path / "a", dtype=dtype) as forgetful, small(tmp_path / "b", dtype=dtype) as innocent:
        forgetful.learn(samples)
        innocent.learn([pair for pair in samples if pair[1] != "c1"])
        assert forgetful.forget("c1").residue == 0
        if dtype == "int8":
            assert forgetful.info().digest == innocent.info().digest
        for a, b in zip(forgetful.predict(probe), innocent.predict(probe), strict=True):
            assert (a.best, a.score) == (b.best, pytest.approx(b.score, abs=1e-4))
        with pytest.raises(StoreError, match="no enrolment"):
            forgetful.undo()


@pytest.mark.parametrize("dim", [24, 300, 1408, 5000])
def test_no_trace_of_a_forgotten_class_stays_in_the_files(tmp_path, dim):
    def traces():
        files = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        return sum(row[:24].tobytes() in files or row[-24:].tobytes() in files for row in secrets)

    x, y = clusters(600 if dim < 1000 else 60, dim=dim, noise=1)
    secrets = reference_rows(x[1::3], 0).astype(np.int8)
    with small(tmp_path, dim=dim, hidden=4, every=10**4, direct_link=False) as learner:
        for start in range(0, len(x), 30):
            learner.learn(list(zip(x[start : start + 30], y[start : start + 30], strict=True)))
        learner.forget("c0")
        learner.solve()
        assert traces() == len(secrets)
        learner.forget("c1")
        assert traces() == 0


@pytest.mark.parametrize("keep", [0, 15])
def test_a_class_whose_embeddings_are_gone_is_never_predicted_again(tmp_path, keep):
    x, y = clusters(90)
    with small(tmp_path, keep=keep) as learner:
        learner.learn(pairs(90))
        assert learner.forget("c1").residue == learner.info().residue == 30 - keep // 3
        answers = [answer.best for answer in learner.predict(x)]
        assert "c1" not in answers and answers[::3] == y[::3] and answers[2::3] == y[2::3]
        learner.enroll("c1", x[1:9:3])
        assert learner.classes() == {"c0": 30, "c1": 3, "c2": 30}
        assert learner.predict(x[10])[0].best == "c1" and learner.check().ok


def test_keep_0_is_a_store_of_constant_size(tmp_path):
    sizes = []
    with small(tmp_path, keep=0, every=100) as learner:
        for seed in range(30):
            learner.learn(pairs(100, seed=seed))
            sizes.append(learner.info().flash_bytes)
    assert sizes[-1] == sizes[2]


def test_rename_changes_only_the_label(tmp_path):
    with small(tmp_path) as learner:
        learner.learn(pairs(30))
        assert "only by case" in learner.rename("c1", " C2 ")[0]
        assert learner.info().digest == reference_digest([(x, "C2" if y == "c1" else y) for x, y in pairs(30)])
        with pytest.raises(InputError, match="already"):
            learner.rename("c0", "c2")
        with pytest.raises(InputError, match="did you mean 'c0'"):
            learner.forget("c00")
        assert learner.undo().moved == {"c1": 10} and learner.info().digest == reference_digest(pairs(30))


def test_the_limit_on_classes_refuses_the_whole_call(tmp_path, monkeypatch):
    monkeypatch.setattr("pelm.limits.MAX_CLASSES", 2)
    with small(tmp_path) as learner:
        with pytest.raises(InputError, match="at most 2 classes"):
            learner.learn(pairs(9))
        assert learner.classes() == {}
