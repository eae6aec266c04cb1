import math
import shlex

import numpy as np
import pytest

from pelm import Learner, PelmError
from pelm.head.recipe import make_recipe
from pelm_host.sizing.data import split
from pelm_host.sizing.exact import exact_answers
from pelm_host.sizing.slope import search, slope_quality, tangent
from pelm_host.sizing.trials import Goal, Shape, Trial
from tests.helpers import clusters
from tests.host.running import run, run_json


def size(*arguments, status=0):
    return run_json("size", *arguments, status=status)


def quadrants(count):
    """No straight line tells these classes apart, so hidden units matter."""
    x = np.random.default_rng(0).normal(size=(count, 6)).astype(np.float32)
    return x, [f"c{n}" for n in (x[:, 0] * x[:, 1] > 0) + 2 * (x[:, 2] * x[:, 3] > 0)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    file, (x, y) = tmp_path_factory.mktemp("data") / "quadrants.npz", quadrants(1500)
    np.savez(file, x=x, y=y)
    return file


def store_answers(learner, parts):
    with learner:
        learner.learn([(x, parts.labels[y]) for x, y in zip(parts.train_x, parts.train_y, strict=True)])
        return [parts.labels.index(answer.best) for answer in learner.predict(parts.validation_x)]


@pytest.mark.parametrize(
    ("count", "head"),
    [
        (1500, {}),
        (300, {}),
        (1500, {"dtype": "float32", "activation": "tanh"}),
        (700, {"activation": "sigmoid", "readout": "ridge", "direct_link": False}),
        (700, {"raw": True, "weights": "uniform", "readout": "ridge", "c": 10.0, "seed": 3}),
    ],
)
def test_the_exact_curve_gives_each_stores_own_answers(tmp_path, count, head):
    parts, widths = split(*quadrants(count), 0.2), [*([0] if head.get("direct_link", True) else []), 5, 33, 150]
    answers = exact_answers([make_recipe(6, hidden=hidden, **head) for hidden in widths], parts)
    for hidden, ours in zip(widths, answers, strict=True):
        assert ours.tolist() == store_answers(
            Learner.create(tmp_path / str(hidden), dim=6, hidden=hidden, **head), parts
        )
    assert not np.array_equal(answers[0], answers[-1])


def test_the_split_holds_out_the_end_of_each_class_and_no_repeat():
    x = np.array([1, 2, 3, 4, 1, 5, 6, 7, 8], np.float32)[:, None]
    parts = split(x, list("aaaaabbbc"), 0.25)
    assert parts.train_x.ravel().tolist() == [1, 2, 3, 5, 6, 8] and parts.train_y.tolist() == [0, 0, 0, 1, 1, 2]
    assert parts.validation_x.ravel().tolist() == [4, 7] and parts.validation_y.tolist() == [0, 1]


@pytest.mark.parametrize(("labels", "cause"), [("aaa", "one class"), ("abc", "two different samples")])
def test_data_that_cannot_be_split(labels, cause):
    with pytest.raises(PelmError, match=cause):
        split(np.eye(3, dtype=np.float32), list(labels), 0.2)


@pytest.mark.parametrize(
    "flags",
    [
        "--max-hidden 512",
        "--widths 16,200 --raw --divide-by 2 --no-direct-link --readout ridge -C 100 --seed 5 --keep all",
        "--method slope --step 64 --max-hidden 256",
        "--method slope --widths 40,80 --depth 2 --activation tanh",
    ],
)
def test_the_printed_init_line_makes_a_store_that_scores_as_promised(tmp_path, monkeypatch, data, flags):
    monkeypatch.chdir(tmp_path)
    figures = size(data, *flags.split())
    run(*shlex.split(figures["init"])[1:])
    parts = split(*quadrants(1500), 0.2)
    real = np.mean(store_answers(Learner.open("STORE"), parts) == parts.validation_y)
    assert real == figures["recommended"]["store_accuracy"]
    enough = max(point["accuracy"] for point in figures["curve"]) - 0.01 - 1e-9
    assert figures["recommended"]["hidden"] == min(p["hidden"] for p in figures["curve"] if p["accuracy"] >= enough)


def test_a_target(data):
    figures = size(data, "--target", "60%", "--max-hidden", 512)
    first = next(point for point in figures["curve"] if point["accuracy"] >= 0.6)
    assert 0 < figures["recommended"]["hidden"] == first["hidden"] < 512
    assert "No head reaches 99.9%" in run("size", data, "--target", 0.999, "--max-hidden", 64, status=1).stdout


@pytest.mark.parametrize("method", ["exact", "slope"])
def test_it_keeps_to_the_budget(data, method):
    curve = size(data, "--method", method, "--flash", "2M", "--target", 1, status=1)["curve"]
    widest = max(point["hidden"] for point in curve)
    flags = "--backbone", "none", "--dim", 6, "--classes", 4, "--samples", 1500, "--flash", "2M"
    run("budget", *flags, "--hidden", widest)
    run("budget", *flags, "--hidden", widest + 1, status=1)


def test_pictures_with_a_bad_one_and_a_plot(tmp_path, photos, tiny_backbone):
    rows = [f"{file},{file.parent.name}" for file in sorted(photos.glob("*/*.jpg"))]
    (tmp_path / "bad.jpg").write_text("no picture")
    (tmp_path / "list.csv").write_text("\n".join([*rows, "bad.jpg,red"]))
    done = run(
        "size", tmp_path / "list.csv", "--backbone", tiny_backbone, "--widths", "0,8", "--plot", tmp_path / "p.png"
    )
    assert "bad.jpg" in done.stderr and "trained on 15 samples, scored on 3" in done.stdout
    assert "--hidden" not in done.stdout and "none is recommended" in done.stdout
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert "cannot rank heads" in done.stderr


def test_a_perfect_score_is_not_certain_and_a_hard_hold_out_needs_no_warning(tmp_path, data):
    x, y = clusters(600)
    np.savez(tmp_path / "easy.npz", x=x, y=y)
    easy = size(tmp_path / "easy.npz", "--widths", "0,8")
    assert size(tmp_path / "easy.npz", "--widths", "0,8", "--validation", 0.05)["recommended"] is None
    assert easy["recommended"]["accuracy"] == 1 and easy["standard_error"] > 0.01 and "too easy" in easy["warnings"][0]
    assert size(data, "--widths", "0,64")["warnings"] == []


def test_a_lead_of_one_sample_does_not_decide(data, monkeypatch):
    from pelm_host.sizing import advice

    trials = [Trial(Shape(0, 1, "relu"), 50 / 75), Trial(Shape(32, 1, "relu"), 51 / 75)]
    monkeypatch.setattr(advice, "exact_trials", lambda *_: trials)
    figures = size(data, "--validation", 0.05, "--widths", "0,32")
    assert figures["validation_samples"] == 75 and figures["recommended"]["hidden"] == 0


def test_separate_test_samples_replace_the_hold_out(tmp_path, data):
    x, y = quadrants(1700)
    np.savez(tmp_path / "test.npz", x=x[1500:], y=["stranger", *y[1501:]])
    figures = size(data, "--test", tmp_path / "test.npz", "--widths", 64)
    with Learner.create(tmp_path / "store", dim=6, hidden=64) as learner:
        learner.learn(data)
        right = [answer.best == label for answer, label in zip(learner.predict(x[1501:]), y[1501:], strict=True)]
    assert (figures["train_samples"], figures["validation_samples"]) == (1500, 199)
    assert figures["recommended"]["accuracy"] == np.mean(right)


def test_the_slope_is_the_curves_derivative_at_epoch_5():
    slope, foretold = tangent([0.5 + 0.02 * e - 0.0005 * e**2 for e in range(1, 21)], 4)
    assert (slope, foretold) == pytest.approx((0.015, 0.5875 + 15 * 0.015))


@pytest.mark.parametrize(("start", "sign"), [(lambda rise: 0.5, 1), (lambda rise: 0.8 - 5 * rise, -1)])
def test_the_report_tells_a_good_slope_from_a_misleading_one(start, sign):
    curves = [tuple(start(rise) + rise * math.log(e) for e in range(1, 21)) for rise in (0.01, 0.02, 0.05)]
    quality = slope_quality([Trial(Shape(1, 1, "relu"), curve[-1], curve) for curve in curves], 6)
    assert quality["slope_correlation"] == pytest.approx(sign)
    assert (quality["steepest_shortfall"] > 0) == (sign < 0)


def test_the_search_stops_growing_and_finds_the_best_kind_of_layer():
    def train(shape):
        bonus = 0.05 * (shape.activation == "tanh") + 0.03 * min(shape.depth, 2)
        return (0.5 + 0.001 * min(shape.hidden, 300) + bonus,)

    goal = Goal(None, 0.01)
    trials = search(train, range(100, 2000, 100), ["relu", "tanh", "sigmoid"], range(1, 9), goal)
    assert goal.pick(trials).shape == Shape(300, 2, "tanh")
    assert max(t.shape.hidden for t in trials) == 600 and max(t.shape.depth for t in trials) == 3


@pytest.mark.parametrize(
    "line",
    [
        "--target 0", "--target -1", "--target 101", "--target nan", "--target high", "--tolerance -1",
        "--validation 0", "--validation 1", "--validation nan", "--widths 1,x", "--widths -5", "--widths 99999",
        "--widths 0 --no-direct-link", "--widths 8 --step 4", "--step 0", "--step 1", "--max-hidden 0",
        "--max-hidden 99999999", "--depth 2", "--depth 0", "--depth 99 --method slope", "--epochs 30",
        "--epochs 3 --method slope", "--order 9 --method slope", "--rate 0 --method slope", "--dim 7", "--ram 0",
        "--ram 32M", "--board pi9", "--samples 2", "--classes 0", "--plot x.doc", "--keep x", "--seed -1",
        "--backbone nothing", "--threads 5000", "--validation 0.1 --test x",
    ],
)  # fmt: skip
def test_bad_input_names_the_flag(data, line):
    assert line.split()[0] in run("size", data, *line.split(), status=1).stderr


def test_a_table_is_scaled_and_its_init_line_says_how(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = clusters(300, dim=2, noise=0.1)
    rows = [f"{101_325 + n % 7},{a:.3f},{b:.3f},{label}" for n, ((a, b), label) in enumerate(zip(x, y, strict=True))]
    (tmp_path / "log.csv").write_text("\n".join(["Pa,a,b,state", *rows]))
    flags = "log.csv", "--label-column", "state", "--widths", 0
    figures = size(*flags)
    assert figures["recommended"]["accuracy"] == 1
    assert figures["init"] == "pelm init STORE --scale-from log.csv --label-column state --hidden 0"
    run(*shlex.split(figures["init"])[1:])
    assert "'Pa'" in run("size", *flags, "--raw").stderr


def test_an_export_is_scored_on_its_test_part(tmp_path, photos, tiny_backbone):
    for file in photos.glob("*/*.jpg"):
        folder = tmp_path / ("train" if file.stem < "4" else "test") / file.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / file.name).write_bytes(file.read_bytes())
    figures = size(tmp_path, "--backbone", tiny_backbone, "--widths", 0)
    assert (figures["classes"], figures["train_samples"], figures["validation_samples"]) == (3, 12, 6)
