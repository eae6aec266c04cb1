"""The inspect task, on drawn parts."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.metrics import roc_auc_score

from pelm import InputError, Learner
from pelm.head.cells import Payload, hidden_rows
from pelm.inputs.samples import Sample, Samples
from pelm.tasks.inspect.fit import novelty, whitening
from tests import scenes
from tests.helpers import pelm, pelm_json

PLACES = [(0.35, 0.3), (0.5, 0.5), (0.68, 0.7)]


def good(count, start=0, **options):
    return [scenes.part(seed, **options) for seed in range(start, start + count)]


@pytest.fixture(scope="module")
def bench(create, tmp_path_factory):
    """A store that knows 20 good plates and the empty bench. Do not change it."""
    with create(tmp_path_factory.mktemp("bench") / "store", "inspect") as learner:
        learner.enroll("plate", good(20))
        learner.enroll("bench", [scenes.empty(seed) for seed in range(2)], background=True)
        yield learner


@pytest.fixture(scope="module")
def mvtec(tmp_path_factory):
    root = tmp_path_factory.mktemp("mvtec")
    for folder in ("train/good", "test/good", "test/stain", "ground_truth/stain"):
        (root / folder).mkdir(parents=True)
    for seed in range(16):
        scenes.part(seed).save(root / ("train" if seed < 12 else "test") / "good" / f"{seed:03}.png")
    for number, (x, y) in enumerate(PLACES):
        scenes.part(50 + number, (x, y)).save(root / "test" / "stain" / f"{number:03}.png")
        mask, (x, y) = Image.new("L", scenes.SIZE), (x * scenes.SIZE[0], y * scenes.SIZE[1])
        ImageDraw.Draw(mask).ellipse((x - 16, y - 16, x + 16, y + 16), 255)
        mask.save(root / "ground_truth" / "stain" / f"{number:03}_mask.png")
    return root


def test_novelty_is_the_quadratic_form_of_the_design(create, tmp_path):
    with create(tmp_path / "store", "inspect", hidden=400) as learner:
        learner.enroll("plate", good(2))
        with learner.engine.store.read() as store:
            recipe, sums = store.recipe, store.parts().add_up()
            cells = [Payload.from_bytes(recipe, store.payload(one)).cells.joined() for one in store.kept_samples()]
    h = hidden_rows(recipe, np.vstack(cells)).astype(np.float64)
    m = h.T @ h
    expected = np.einsum("ij,ji->i", h, np.linalg.solve(m + 0.003 * m.diagonal().mean() * np.eye(len(m)), h.T))
    np.testing.assert_allclose(novelty(whitening(recipe, sums.m), h.astype(np.float32)), expected, rtol=2e-3)


def test_good_parts_pass_and_a_defect_is_shown_where_it_is(bench):
    answers = bench.predict(good(10, start=100))
    assert sum(answer.label == "plate" and answer.spots == () for answer in answers) >= 8
    for x, y in PLACES:
        (answer,) = bench.predict(scenes.part(200, (x, y)), heat=True)
        assert (answer.state, answer.label, answer.best) == ("defective", None, "plate")
        assert answer.score < 0.5 < answer.spots[0].score
        assert (answer.spots[0].x, answer.spots[0].y) == pytest.approx((x, y), abs=0.04)
        heat = np.frombuffer(answer.heat.values, np.uint8).reshape(answer.heat.rows, answer.heat.columns)
        assert heat[int(y * len(heat)), int(x * heat.shape[1])] > 128 > np.median(heat)


def test_an_empty_bench_is_empty_if_it_was_taught_and_never_a_good_part(bench, create, tmp_path):
    assert bench.predict(scenes.empty(9))[0].state == "empty"
    with create(tmp_path / "store", "inspect") as learner:
        learner.enroll("plate", good(10))
        assert learner.predict(scenes.empty(9))[0].state == "defective"


def test_several_labels_are_several_good_products(create, tmp_path):
    with create(tmp_path / "store", "inspect") as learner:
        learner.learn([(one, "steel") for one in good(10)] + [(one, "blue") for one in good(10, colour=(60, 90, 200))])
        asked = [scenes.part(0), scenes.part(0, colour=(60, 90, 200)), scenes.part(99, (0.5, 0.5), (60, 90, 200))]
        assert [(one.best, one.state) for one in learner.predict(asked)] == [
            ("steel", "known"),
            ("blue", "known"),
            ("blue", "defective"),
        ]


@pytest.mark.parametrize("how", ["four pictures", "four bursts", "mirrored"])
def test_with_too_few_separate_pictures_it_says_so_and_passes_nothing(create, tmp_path, how):
    with create(tmp_path / "store", "inspect") as learner:
        if how == "four bursts":
            frames = [Sample(f"{i}", one, "plate", burst=f"take {i % 4}") for i, one in enumerate(good(12))]
            result = learner.learn(Samples(frames.__iter__, len(frames)))
        else:
            result = learner.enroll("plate", good(4), mirror=how == "mirrored")
        assert "4 of the 5 separate pictures" in result.warnings[-1]
        learner.config(strictness=0)
        assert [(one.state, one.label) for one in learner.predict(good(2))] == [("unknown", None)] * 2
        with pytest.raises(InputError, match="5 separate pictures"):
            learner.tune()
        assert learner.enroll("plate", good(1, start=50)).warnings == ()
        assert learner.predict(good(1))[0].state == "known"


def test_frames_of_one_burst_do_not_vouch_for_each_other(create, tmp_path):
    def mean_score(name, are_takes):
        frames = [
            Sample(f"{seed} {frame}", one, "plate", id=bytes([frame, seed] * 8), burst=str(seed) if are_takes else None)
            for seed, one in enumerate(good(5))
            for frame in range(4)
        ]
        with create(tmp_path / name, "inspect", hidden=400) as learner:
            learner.learn(Samples(frames.__iter__, len(frames)))
            return np.mean([answer.score for answer in learner.predict(good(12, start=100))])

    # Copies that pass for separate pictures set a limit which new parts cannot meet.
    assert mean_score("takes", True) > 0.6 > 0.5 > mean_score("files", False)


def test_a_false_alarm_is_taught_in_one_step_however_much_was_taught_before(create, tmp_path):
    odd = scenes.part(300, (0.5, 0.3))
    with create(tmp_path / "store", "inspect") as learner:
        learner.enroll("plate", good(40))
        assert learner.predict(odd)[0].state == "defective"
        learner.enroll("plate", odd)
        assert learner.predict(odd)[0].state == "known"
        (suspect,) = learner.review()[:1]
        assert suspect.id == learner.history(samples=True)[0].samples[0].id
        learner.remove(suspect.id)
        assert learner.predict(odd)[0].state == "defective"


def test_tune_sets_a_rate_of_false_alarms(create, tmp_path):
    with create(tmp_path / "store", "inspect") as learner:
        learner.enroll("plate", good(30))
    tuning = pelm_json("tune", tmp_path / "store", "--false-alarms", "40%")
    assert tuning["strictness"] > 0.5 and tuning["known_accepted"] == pytest.approx(0.6, abs=0.05)
    with Learner.open(tmp_path / "store") as learner:
        assert 3 <= sum(answer.state == "defective" for answer in learner.predict(good(30, start=100))) <= 20


def test_what_would_make_defects_pass_is_refused(create, tmp_path):
    with create(tmp_path / "store", "inspect") as learner:
        with pytest.raises(InputError, match="good parts only"):
            learner.learn([(scenes.part(0), "good"), (scenes.part(1, (0.5, 0.5)), "Bad")])
        with pytest.raises(InputError, match="counter-examples"):
            learner.enroll("stained", good(1), not_this=True)
        assert learner.classes() == {}
        learner.enroll("plate", good(1))
        with pytest.raises(InputError, match="good parts only"):
            learner.relabel("bad", learner.history()[0].id)
        with pytest.raises(InputError, match="good parts only"):
            learner.rename("plate", "defective")
    with pytest.raises(InputError, match="does not apply to the inspect task"):
        create(tmp_path / "other", "inspect", depth=2)


def test_the_commands_learn_evaluate_and_draw_mvtecs_layout(create, mvtec, tmp_path):
    create(store := tmp_path / "store", "inspect").close()
    assert pelm_json("learn", store, mvtec)["added"] == 12
    result = pelm_json("evaluate", store, mvtec, "--report", tmp_path / "report.html")
    lines = pelm("predict", store, mvtec / "test", "--json", "--draw", tmp_path / "drawn").stdout.splitlines()
    answers = [json.loads(line) for line in lines]
    is_good = ["stain" not in answer["image"] for answer in answers]
    assert result["auroc"] == roc_auc_score(is_good, [answer["score"] for answer in answers]) == 1
    assert (result["known"], result["unknown"], result["unknown_rejected"]) == (4, 3, 1)
    assert (result["masks"], result["spot_on_mask"]) == (3, 1) and result["pixel_auroc"] > 0.95
    assert "heat" not in answers[-1] and set(answers[-1]["spots"][0]) == {"score", "x", "y", "w", "h"}
    assert (tmp_path / "report.html").read_text().count("<img") >= 3
    drawn = [Image.open(path).size for path in (tmp_path / "drawn").rglob("*.jpg")]
    assert drawn == [scenes.SIZE] * 7


def test_spots_are_in_fractions_of_the_whole_picture_under_a_crop(create, tmp_path):
    crop = 0.1, 0.1, 0.8, 0.85
    with create(tmp_path / "store", "inspect") as learner:
        learner.enroll("plate", good(8), crop=crop)
        (answer,) = learner.predict(scenes.part(70, PLACES[2]), crop=crop)
    assert (answer.spots[0].x, answer.spots[0].y) == pytest.approx(PLACES[2], abs=0.04)


@pytest.mark.slow
def test_accuracy_on_real_parts(shared_data, default_backbone, tmp_path):
    with Learner.create(tmp_path / "store", default_backbone, task="inspect") as learner:
        learner.learn(shared_data / "inspection" / "bottle")
        result = learner.evaluate(shared_data / "inspection" / "bottle")
    assert result.auroc > 0.98 and result.unknown_rejected > 0.95 and result.known_accepted >= 0.9
    assert result.spot_on_mask >= 0.9
