import math
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pelm import EmptyStoreError, InputError, Learner, StoreError
from pelm.head import blas
from pelm.head.score import EmbeddingSolution
from tests.edge.stores import DIM, checkpoint_every, digest, reference_digest, small
from tests.helpers import clusters, pairs, wait_until


@pytest.fixture
def solves(monkeypatch):
    """Gains "solve" for each solve, and "factor" for each Cholesky factorisation."""
    calls = []
    for module, name, word in ((EmbeddingSolution, "fit", "solve"), (blas, "cholesky", "factor")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, real=real, word=word: calls.append(word) or real(*a))
    return calls


@settings(max_examples=12)
@given(st.randoms(use_true_random=False), st.integers(5, 60), st.sampled_from([7, 1000]), st.sampled_from([0, 9, None]))
def test_order_batches_restarts_and_checkpoints_leave_the_digest_alone(tmp_path_factory, rng, size, every, keep):
    folder, samples = tmp_path_factory.mktemp("store"), pairs(60)
    small(folder, every=every, keep=keep).close()
    shuffled = rng.sample(samples, len(samples))
    for start in range(0, 60, size):
        with Learner.open(folder) as learner:
            learner.learn(shuffled[start : start + size])
    assert digest(folder) == reference_digest(samples)


def test_one_class_at_a_time_equals_all_at_once(tmp_path):
    x, y = clusters(1500)
    with small(tmp_path / "a", every=400) as one, Learner.create(tmp_path / "b", dim=DIM, hidden=16) as other:
        for label in ("c2", "c0", "c1"):
            one.enroll(label, x[np.array(y) == label])
        other.learn(zip(x, y, strict=True))
        assert one.info().digest == other.info().digest == reference_digest(pairs(1500))
        for a, b in zip(one.predict(x[:50]), other.predict(x[:50]), strict=True):
            assert (a.label, a.score) == (b.label, pytest.approx(b.score))


def test_enrolling_never_solves_and_a_restart_does_not_solve_again(tmp_path, solves):
    x, _ = clusters(9, seed=1)
    with small(tmp_path) as learner:
        learner.learn(pairs(500))
        learner.enroll("c0", x[:1], feedback=True)
        assert not learner.info().solved
        assert solves == []
        before = learner.predict(x)
        learner.predict(x)
        assert solves == ["factor", "solve"]
    with Learner.open(tmp_path) as learner:
        assert learner.predict(x) == before
        learner.rename("c1", "a")
        learner.config(strictness=0.4)
        assert not learner.solve().solved
        assert learner.predict(x[1])[0].label == "a"
    assert solves == ["factor", "solve"]


def test_a_running_learner_reuses_its_factor_and_sees_another_s_changes(tmp_path, solves):
    with small(tmp_path) as running, Learner.open(tmp_path) as other:
        running.learn(pairs(600))
        running.solve()
        new = clusters(12, classes=4)[0][3::4]
        other.enroll("new", new)
        updated = running.predict(new)
        assert solves == ["factor", "solve", "solve"]
        for a, b in zip(updated, other.predict(new), strict=True):
            assert (a.label, a.score) == ("new", pytest.approx(b.score))
        other.undo()
        assert running.predict(new)[0].best != "new"


def test_the_solution_is_written_on_solve_when_idle_and_on_close_but_not_after_each_enrolment(tmp_path, monkeypatch):
    def is_kept():
        with Learner.open(tmp_path) as other:
            return other.info().solved

    def teach_and_ask(seed):
        learner.learn(pairs(6, seed=seed))
        learner.predict(clusters(1)[0])

    with small(tmp_path) as learner:
        teach_and_ask(0)
        assert not is_kept() and learner.solve().kept and is_kept()
        monkeypatch.setattr("pelm.engine.solutions.IDLE_S", 0.01)
        teach_and_ask(1)
        wait_until(is_kept)
        monkeypatch.undo()
        teach_and_ask(2)
        assert not is_kept()
    assert is_kept()


def test_threads_share_one_learner(tmp_path):
    def work(number):
        for step in range(8):
            learner.enroll(f"w{number}", clusters(30, seed=10 * number + step)[0])
            assert learner.predict(clusters(1)[0])[0].best and learner.info().samples % 30 == 0

    with small(tmp_path, every=100) as learner, ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
        assert learner.classes() == {"w0": 240, "w1": 240, "w2": 240} and learner.check().ok


def test_each_few_views_give_one_answer_and_a_bad_one_spoils_no_other(tmp_path):
    x, _ = clusters(9, seed=1)
    views, bad = [*x[0::3], *x[1::3], *x[2::3]], []
    with small(tmp_path) as learner:
        learner.learn(pairs(30))
        views[1] = np.zeros(DIM)
        answers = learner.predict_each(views, views=3, on_error=lambda name, error: bad.append(name))
        assert ([answer.best for answer in answers], bad) == (["c0", "c1", "c2"], ["item 1"])
        with pytest.raises(InputError, match="multiple of 2"):
            learner.predict(x, views=2)


def test_an_empty_store_says_so(tmp_path):
    with small(tmp_path) as learner:
        with pytest.raises(EmptyStoreError, match="Nothing has been taught"):
            learner.predict(np.ones(DIM))
        assert learner.info().classes == {}


@pytest.mark.parametrize(
    "options", [{}, {"dtype": "float32"}, {"readout": "ridge"}, {"raw": True}, {"direct_link": False}, {"hidden": 0}]
)
@pytest.mark.parametrize("keep", [0, None])
@pytest.mark.parametrize("case", ["one picture", "one class", "twins", "twins and another", "identical frames"])
def test_degenerate_stores_give_finite_answers(tmp_path, options, keep, case):
    x = clusters(12)[0]
    lessons = {
        "one picture": {"a": x[:1]},
        "one class": {"a": x[::3]},
        "twins": {"b": x[::3], "a": x[::3]},
        "twins and another": {"b": x[::3], "a": x[::3], "c": x[1::3]},
        "identical frames": {"a": x[0] * np.float32(1 + 1e-6 * np.arange(5))[:, None]},
    }[case]
    with small(tmp_path, every=1, keep=keep, **{"hidden": 64, **options}) as learner:
        for label, vectors in lessons.items():
            learner.enroll(label, vectors, feedback=True)
        answers = learner.predict(x, top=3)
    assert all(math.isfinite(score) and 0 <= score <= 1 for answer in answers for _, score in answer.top)
    assert answers[0].label == "a"


def test_three_samples_of_a_new_class_are_predicted_beside_hundreds(tmp_path):
    x, y = clusters(1200, classes=4, noise=0.8)
    with small(tmp_path, every=1000, hidden=100) as learner:
        learner.learn([(v, label) for v, label in zip(x, y, strict=True) if label != "c3"])
        learner.enroll("c3", x[3:12:4])
        assert np.mean([answer.best == "c3" for answer in learner.predict(x[15::4])]) > 0.9


def test_a_sample_counts_once_within_its_class(tmp_path):
    x, _ = clusters(4)
    with small(tmp_path, every=2, keep=1) as learner:
        first, again = learner.enroll("a", [*x, x[0]]), learner.enroll("a", x.astype(np.float64))
        assert (first.added, first.skipped, again.added, again.skipped) == (4, 1, 0, 4)
        assert learner.enroll("b", x).added == 4


def test_a_request_acts_once_even_across_a_restart(tmp_path):
    x, _ = clusters(4)
    with small(tmp_path) as learner:
        learner.enroll("a", x[:2])
        enrolled = learner.enroll("a", x[2:], request_id=b"one")
        undone = learner.undo(request_id=b"two")
    with Learner.open(tmp_path) as learner:
        assert (learner.undo(request_id=b"two"), learner.enroll("a", x[2:], request_id=b"one")) == (undone, enrolled)
        assert learner.classes() == {"a": 2}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (np.full(DIM, np.nan), "NaN"),
        (np.full(DIM, 1e300), "infinity"),
        (np.zeros(DIM), "zeros"),
        (np.ones(5), "5 values"),
    ],
)
def test_a_bad_vector_is_refused_by_row_and_nothing_is_learned(tmp_path, bad, cause):
    vectors = [*clusters(1100)[0], bad]
    with small(tmp_path) as learner:
        with pytest.raises(InputError, match=f"item 1100.*{cause}"):
            learner.enroll("a", vectors)
        with pytest.raises(InputError, match=f"item 1100.*{cause}"):
            learner.learn((vector, "a") for vector in vectors)
        assert learner.classes() == {}


def test_only_direction_counts_unless_raw(tmp_path):
    x = np.abs(clusters(20, classes=2)[0])
    with small(tmp_path / "unit") as unit, small(tmp_path / "raw", raw=True) as raw:
        unit.enroll("faint", x[::2])
        unit.enroll("other", 4 * x[1::2])
        assert unit.predict(x[0])[0].score == unit.predict(4 * x[0])[0].score
        raw.enroll("faint", x)
        raw.enroll("strong", 4 * x)
        assert raw.predict(x[0])[0].best != raw.predict(4 * x[0])[0].best


def test_sparse_vectors_get_a_warning_that_names_float32(tmp_path):
    with small(tmp_path, dim=400) as learner:
        assert learner.enroll("dense", clusters(3, dim=400)[0]).warnings == ()
        assert "--dtype float32" in learner.enroll("sparse", np.eye(400)[:3]).warnings[0]


def test_every_form_of_a_picture_gets_the_same_answer(tmp_path, tiny_backbone, photos):
    path = photos / "green" / "0.jpg"
    pixels = np.asarray(Image.open(path))
    with Learner.create(tmp_path, tiny_backbone, hidden=32) as learner, Image.open(path) as image:
        assert learner.learn(photos).added == 18
        answers = learner.predict([path, str(path), path.read_bytes(), image, pixels, *learner.embed(path)])
        answers += learner.predict(pixels[..., ::-1], bgr=True) + learner.predict(pixels[None] / 255)
    assert {(answer.label, answer.score) for answer in answers} == {("green", answers[0].score)}


def test_answers_do_not_depend_on_batch_size_or_threads(tmp_path, default_backbone, photos):
    files = sorted(photos.glob("*/*"))
    with Learner.create(tmp_path, default_backbone, threads=2) as learner:
        learner.learn([(file, file.parent.name) for file in files[::2]])
        together = learner.predict(files * 2, top=3)[:18]
    with Learner.open(tmp_path, threads=1) as learner:
        assert [learner.predict(file, top=3)[0] for file in files] == together


def test_one_bad_picture_fails_enroll_and_strict_but_not_learn(tmp_path, tiny_backbone, photos):
    data = shutil.copytree(photos, tmp_path / "data")
    (data / "red" / "3.jpg").write_bytes((photos / "red" / "3.jpg").read_bytes()[:1500])
    with Learner.create(tmp_path / "store", tiny_backbone, hidden=32) as learner:
        with pytest.raises(InputError, match=r"3\.jpg.*cut short"):
            learner.enroll("red", data / "red")
        with pytest.raises(InputError, match=r"3\.jpg"):
            learner.learn(data, strict=True)
        assert learner.classes() == {}
        result = learner.learn(data)
    assert (result.added, len(result.failed)) == (17, 1) and "3.jpg" in result.failed[0]


@pytest.mark.parametrize("keep", [0, 3, None])
def test_an_interrupted_learn_keeps_its_batches_and_a_rerun_completes_it(
    tmp_path, tiny_backbone, photos, monkeypatch, keep
):
    def interrupt(done, total):
        if done == 11:
            raise KeyboardInterrupt

    monkeypatch.setattr("pelm.limits.BATCH_ROWS", 4)
    options = {"hidden": 8, "keep": "all" if keep is None else keep}
    with Learner.create(tmp_path / "cut", tiny_backbone, **options) as learner:
        checkpoint_every(tmp_path / "cut", 4)
        with pytest.raises(KeyboardInterrupt):
            learner.learn(photos, progress=interrupt)
        assert learner.info().samples == 8
        rerun = learner.learn(photos)
    with Learner.create(tmp_path / "whole", tiny_backbone, **options) as learner:
        learner.learn(photos)
    assert (rerun.added, rerun.skipped, digest(tmp_path / "cut")) == (10, 8, digest(tmp_path / "whole"))


def test_samples_never_go_to_a_store_that_took_the_place_of_theirs(tmp_path, tiny_backbone, photos, monkeypatch):
    def replace_it(done, total):
        if done == 6:
            shutil.rmtree(tmp_path / "store")
            Learner.create(tmp_path / "store", tiny_backbone, hidden=0, fit="pad").close()

    monkeypatch.setattr("pelm.limits.BATCH_ROWS", 4)
    with Learner.create(tmp_path / "store", tiny_backbone, hidden=0) as learner:
        with pytest.raises(StoreError, match="replaced"):
            learner.learn(photos, progress=replace_it)
        assert learner.classes() == {}


def test_a_reused_camera_buffer_is_learned_frame_by_frame(tmp_path, tiny_backbone):
    def frames():
        rng, buffer = random.Random(0), np.empty((20, 20, 3), np.uint8)
        for _ in range(40):
            buffer[:] = [rng.randrange(256) for _ in range(3)]
            yield buffer

    with Learner.create(tmp_path, tiny_backbone, hidden=0) as learner:
        assert learner.enroll("a", frames()).added == 40


def test_create_and_open_explain_a_wrong_folder(tmp_path):
    with pytest.raises(StoreError, match="no store at"):
        Learner.open(tmp_path)
    with pytest.raises(InputError, match="needs `dim`"):
        Learner.create(tmp_path / "new")
    small(tmp_path / "a b#?%20é").close()
    for name, cause in (("a b#?%20é", "a store already"), ("", "other files"), ("a b#?%20é/store.db", "is a file")):
        with pytest.raises(StoreError, match=cause):
            small(tmp_path / name)
    assert not (tmp_path / "new").exists()
