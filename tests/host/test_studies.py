"""The scenarios, the rival methods and the `study` commands."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.svm import SVC

from pelm import Learner
from pelm.inputs.datasets.benchmarks import CORE50_SESSIONS
from pelm_host.research.baselines import Imprinting, NearestNeighbour, StreamingLDA, unit_rows
from pelm_host.research.continual import forgetting
from pelm_host.research.data import find_halves, raw_values
from pelm_host.research.methods import METHODS, Setting
from pelm_host.research.scenarios import core50_batches, make_batches
from tests.helpers import clusters
from tests.host.running import run, run_json

DIGITS, LABELS = load_digits(return_X_y=True)
UNIT = unit_rows(DIGITS).astype(np.float32)
X, Y, TEST_X, TEST_Y = UNIT[:900], LABELS[:900], UNIT[900:], LABELS[900:]
THESIS_HEAD = (
    "--backbone none --dim 784 --raw --divide-by 255 --weights uniform --no-direct-link --activation sigmoid "
    "--readout ridge --c 1e8"
)


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder, pixels = tmp_path_factory.mktemp("$digits$"), (15 * DIGITS).astype(np.uint8).reshape(-1, 8, 8)
    np.savez(folder / "train.npz", x=pixels[:900], y=Y)
    np.savez(folder / "test.npz", x=pixels[900:], y=TEST_Y)
    return folder


def by_class(method):
    for number in (3, 1, 4, 0, 5, 9, 2, 6, 8, 7):
        for rows in np.array_split(np.flatnonzero(number == Y), 2):
            method.learn(X[rows], Y[rows])
    return method


@given(
    st.sampled_from(["ni", "nc", "nic"]),
    st.lists(st.integers(1, 30), min_size=2, max_size=25),
    st.none() | st.integers(1, 40),
    st.integers(0, 9),
)
def test_a_scenario_holds_each_sample_once_and_keeps_its_rule(scenario, sizes, count, seed):
    y = np.repeat(np.arange(len(sizes)), sizes)
    batches = make_batches(scenario, y, count, seed)
    assert sorted(np.concatenate(batches)) == list(range(len(y))) and len(batches) <= (count or 20)
    classes = [set(y[rows]) for rows in batches]
    assert all(classes)
    if scenario == "ni":
        assert len(classes[0]) == len(sizes)
    if scenario == "nc":
        assert sum(map(len, classes)) == len(sizes)


def test_the_default_scenarios_have_core50s_shape():
    y = np.repeat(np.arange(50), 16)
    assert [len(set(y[rows])) for rows in make_batches("nc", y, None, 0)] == [10] + [5] * 8
    first, second, *_ = mixed = [set(y[rows]) for rows in make_batches("nic", y, None, 0)]
    assert len(mixed) == 20 and len(first) == 10 and second - first and first & set().union(*mixed[1:])
    assert not np.array_equal(make_batches("nc", y, None, 0)[0], make_batches("nc", y, None, 1)[0])


def test_core50s_frames_follow_the_official_order():
    frames = [f"/s9/o9/s{s}/o{o}/C_{s:02}_{o:02}_000.png" for s in CORE50_SESSIONS["train"] for o in range(1, 51)]
    batches = core50_batches("nc", frames, 1)
    assert {row % 50 + 1 for row in batches[1]} == {27, 32, 37, 42, 47} and len(batches[1]) == 40


def test_forgetting_is_the_fall_from_each_class_best():
    recalls = np.array([[0.9, 0.0, 0.0], [0.7, 0.8, 0.0], [0.5, 0.9, 1.0]])
    assert forgetting(recalls, recalls > 0) == pytest.approx((0.4 - 0.1) / 2)
    assert forgetting(recalls[:1], recalls[:1] > 0) == 0


def test_the_baselines_match_scikit_learn():
    lda = LinearDiscriminantAnalysis(solver="lsqr").fit(X, Y)
    lda_scores = TEST_X @ np.linalg.solve(0.999 * lda.covariance_ + 1e-3 * np.eye(64), lda.means_.T)
    offsets = by_class(StreamingLDA(1e-3)).scores(TEST_X) - lda_scores
    at_means = np.diag(lda.means_ @ np.linalg.solve(0.999 * lda.covariance_ + 1e-3 * np.eye(64), lda.means_.T))
    np.testing.assert_allclose(offsets, np.broadcast_to(-at_means / 2, offsets.shape), atol=1e-2)
    nearest = KNeighborsClassifier(1, metric="cosine").fit(X, Y)
    assert (by_class(NearestNeighbour()).predict(TEST_X) == nearest.predict(TEST_X)).all()
    means = unit_rows(NearestCentroid().fit(X + 1e-9 * np.arange(900)[:, None], Y).centroids_)
    assert (by_class(Imprinting()).predict(3 * TEST_X) == (TEST_X @ means.T).argmax(axis=1)).all()


def test_the_softmax_rivals_are_trained_as_well_as_logistic_regression():
    ours = METHODS["cumulative"](Setting(64, 10, 0, 0.5))
    ours.learn(X, Y)
    theirs = LogisticRegression(C=100, max_iter=500).fit(X, Y).score(TEST_X, TEST_Y)
    assert (ours.predict(TEST_X) == TEST_Y).mean() > theirs - 0.015


def test_the_studys_p_elm_answers_as_a_store_does(tmp_path):
    with Learner.create(tmp_path / "s", dim=64, hidden=100) as store:
        store.learn(list(zip(X, Y, strict=True)))
        answers = [int(answer.best) for answer in store.predict(TEST_X)]
    assert by_class(METHODS["p-elm"](Setting(64, 10, 100, 0.5))).predict(TEST_X).tolist() == answers


@pytest.mark.parametrize("name", ["backprop-output", "backprop-hidden"])
def test_backprop_adds_to_the_elms_share_and_with_none_is_ridge(name, monkeypatch):
    def trained(name, share):
        method = METHODS[name](Setting(64, 10, 100, share))
        method.learn(X, Y)
        return method.predict(TEST_X)

    assert (trained(name, 1.0) == trained("p-elm-ridge", 1.0)).mean() > 0.998
    with_backprop = (trained(name, 0.001) == TEST_Y).mean()
    monkeypatch.setattr(METHODS[name], "_backprop", lambda *_: None)
    assert with_backprop > (trained(name, 0.001) == TEST_Y).mean() + 0.02


def test_study_continual(digits, tmp_path):
    result = run_json("study", "continual", digits, "--hidden", 100, "--batches", 4, "--plot", tmp_path / "p.png")
    assert (result["train"], result["test"], result["backbone"]) == (900, 897, "none")
    assert (result["ar1"]["storage_elements"], result["ar1"]["p_elm_storage_elements"]) == (124_654_288, 79_565_160)
    scenarios = {name: scenario["methods"] for name, scenario in result["scenarios"].items()}
    assert list(scenarios) == ["ni", "nc", "nic"] and result["scenarios"]["nc"]["classes_seen"] == [4, 6, 8, 10]
    assert len({methods["p-elm"]["accuracy"][-1] for methods in scenarios.values()}) == 1
    new = scenarios["nc"]
    last = {name: trace["accuracy"][-1] for name, trace in new.items()}
    assert len(last) == 8 and last["p-elm"] > 0.9 and last["cumulative"] > last["cwr"] > last["naive"]
    assert new["naive"]["forgetting"] > 0.3 > 0.06 > new["p-elm"]["forgetting"]
    assert new["p-elm"]["accuracy"][0] < 0.45 < 0.9 < new["p-elm"]["seen_accuracy"][0]
    assert new["p-elm"]["storage_bytes"][-1] == 4 * (164 * 165 // 2) + 5 * 164 * 10
    assert new["cumulative"]["storage_bytes"][-1] > 900 * 64 * 4
    assert Image.open(tmp_path / "p.png").width > 1000


def test_study_continual_on_pictures_as_a_table(photos, tiny_backbone):
    done = run("study", "continual", photos, "--backbone", tiny_backbone, "--hidden", 16, "--methods", "all")
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("p-elm ")]
    assert len(rows) == 3 and all(row[-5] == "100.0" for row in rows) and "124,654,288" in done.stdout
    assert "quarter" in done.stderr


def test_study_continual_on_core50(shared_data, tiny_backbone):
    arguments = "study", "continual", shared_data / "core50", "--backbone", tiny_backbone, "--hidden", 16
    scenarios = run_json(*arguments, "--run", 3, "--methods", "p-elm")["scenarios"]
    assert scenarios["ni"]["batch_samples"] == [10] * 7 and len(scenarios["nc"]["batch_samples"]) == 9
    assert "runs 0 to 9" in run(*arguments, "--run", 10, status=1).stderr


def test_study_thesis(digits, tmp_path):
    small = "--hidden", 200, "--widths", "20,200", "--filters", "2/2,8/8", "--batch-sizes", "900,9", "--epochs", 2
    result = run_json("study", "thesis", digits, *small, "--plot", tmp_path / "p.svg")
    rows = {name: table["rows"] for name, table in result["experiments"].items()}
    accuracy = {name: [row["test_accuracy"] for row in table] for name, table in rows.items()}
    assert accuracy["width"][0] + 0.1 < accuracy["width"][1] > 0.88
    assert [row["inputs"] for row in rows["filters"]] == [64, 50, 200] and accuracy["filters"][2] > 0.8
    assert rows["batch-size"][1]["beta_difference"] < 1e-2
    for name in ("batch-size", "sequential"):
        assert np.ptp(accuracy[name]) < 0.003 and min(accuracy[name]) > 0.88
    assert accuracy["one-class"][0] < 0.11 and accuracy["one-class"][-2] == pytest.approx(
        accuracy["one-class"][-1], abs=0.002
    )
    assert accuracy["backprop"][1] < accuracy["backprop"][2] < accuracy["backprop"][0]
    assert "$digits$" in (tmp_path / "p.svg").read_text()


def test_study_sizing_chooses_without_the_test_set_and_scores_as_scikit_learn_does(digits, tmp_path):
    arguments = "study", "sizing", digits, "--widths", "8,128", "--limit", 300
    result = run_json(*arguments)
    methods = {row["method"]: row for row in result["methods"]}
    assert list(methods) == ["gradient ELM", "basic ELM", "ridge ELM", "linear SVM", "rbf SVM"]
    assert all(row["test_accuracy"] > 0.7 for row in methods.values())
    assert "128" in methods["gradient ELM"]["chosen"] and methods["gradient ELM"]["learned_values"] == 128 * 10
    data = raw_values(find_halves(str(digits), limit=300))
    svm = SVC(C=float(methods["rbf SVM"]["chosen"].split()[-1])).fit(2 * data.x - 1, data.y)
    assert methods["rbf SVM"]["test_accuracy"] == svm.score(2 * data.test_x - 1, data.test_y)

    np.savez(tmp_path / "nonsense.npz", x=np.load(digits / "test.npz")["x"], y=np.roll(TEST_Y, 1))
    shown = run(*arguments, "--test", tmp_path / "nonsense.npz").stdout
    assert all(re.search(f"{name} +{re.escape(row['chosen'])} ", shown) for name, row in methods.items())


def test_study_thesis_on_vectors_as_tables(tmp_path):
    x, y = clusters(40)
    np.savez(tmp_path / "d.npz", x=x, y=y)
    done = run("study", "thesis", tmp_path / "d.npz", "--hidden", 20, "--widths", 10, "--centre")
    assert "random filters are left out" in done.stderr and "100.00%" in done.stdout and "OS-ELM" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("continual", "--methods", "ewc"), 2, "'ewc' is not one of"),
        (("continual", "--plot", "plot.txt"), 1, "--plot must name"),
        (("continual", "--test", "nowhere"), 1, "no folder or file nowhere"),
        (("thesis", "--widths", "10,x"), 2, "--widths"),
    ],
)
def test_bad_options_are_named(digits, arguments, status, message):
    assert message in run("study", *arguments, digits, status=status).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("hidden", "least"), [(100, 0.80), (2000, 0.95)])
def test_a_store_with_the_thesis_head_reaches_its_mnist_figures(shared_data, tmp_path, hidden, least):
    run("init", tmp_path / "s", *THESIS_HEAD.split(), "--hidden", hidden)
    run("learn", tmp_path / "s", shared_data / "mnist/train.npz")
    assert run_json("evaluate", tmp_path / "s", shared_data / "mnist/test.npz")["accuracy"] > least


@pytest.mark.slow
def test_mnist_one_class_at_a_time_ends_at_the_joint_accuracy(shared_data):
    result = run_json("study", "thesis", shared_data / "mnist", "--only", "one-class", "--hidden", 300)
    *steps, joint = (row["test_accuracy"] for row in result["experiments"]["one-class"]["rows"])
    assert steps[0] == 0.098 and steps == sorted(steps) and steps[-1] == pytest.approx(joint, abs=3e-4) and joint > 0.88
