"""The find task, on drawn trays of parts."""

import json
from collections import Counter
from dataclasses import astuple, replace

import pytest
from PIL import Image

from pelm import EmptyStoreError, InputError, Learner, Mark, Setup, Thing
from pelm.tasks.find.scorecard import match
from pelm_host.doctor.speed import check_speed
from tests import scenes
from tests.helpers import pelm, pelm_json


def trays(pictures, start=0, **options):
    return [scenes.tray(seed, **options) for seed in range(start, start + pictures)]


def only(pairs, *labels):
    return [(picture, [mark for mark in marks if mark.label in labels]) for picture, marks in pairs]


def picture_ids(learner):
    return [one.id for record in learner.history(samples=True) for one in record.samples if one.picture]


@pytest.fixture(scope="module")
def counter(create, tmp_path_factory):
    """A store that knows nuts and bolts from 8 trays. Do not change it."""
    with create(tmp_path_factory.mktemp("counter") / "store", "find") as learner:
        result = learner.learn(trays(8))
        assert (result.added, result.classes, result.warnings) == (8, {"nut": 24, "bolt": 16}, ())
        yield learner


def test_each_thing_is_found_once_with_its_place_and_size(counter):
    for picture, marks in trays(4, start=100, count=9):
        (answer,) = counter.predict(picture)
        assert (answer.state, answer.counts) == ("known", {"bolt": 4, "nut": 5})
        for mark in marks:
            thing = min(answer.things, key=lambda one, mark=mark: abs(one.x - mark.x) + abs(one.y - mark.y))
            assert thing.label == mark.label and 0.5 <= thing.score <= 1
            assert astuple(thing)[2:] == pytest.approx(astuple(mark)[1:], abs=0.025)


def test_nothing_is_found_on_an_empty_bench(counter):
    (answer,) = counter.predict(scenes.empty(0))
    assert (answer.state, answer.label, answer.things, answer.counts) == ("empty", None, (), {"bolt": 0, "nut": 0})


def test_one_marked_picture_is_enough_to_propose_the_next_ones_marks(create, tmp_path):
    with create(tmp_path / "store", "find") as learner:
        learner.mark(*scenes.tray(0, count=6))
        assert learner.predict(scenes.tray(1)[0])[0].counts == {"bolt": 2, "nut": 3}


def test_sizes_follow_the_things(create, tmp_path):
    with create(tmp_path / "store", "find") as learner:
        learner.learn(trays(5, labels=["nut"], radius=12) + trays(5, start=5, labels=["nut"], radius=26))
        for radius in (12, 26):
            things = learner.predict(scenes.tray(50, ["nut"], radius=radius)[0])[0].things
            assert [one.w * scenes.SIZE[0] for one in things] == pytest.approx([2 * radius] * 5, rel=0.3)


def test_marks_added_class_by_class_give_the_digest_of_all_at_once(counter, create, tmp_path):
    with create(tmp_path / "store", "find") as learner:
        learner.learn(only(trays(8), "bolt")[::-1])
        result = learner.learn(only(trays(8), "nut"))
        assert (result.added, result.classes, result.warnings) == (0, {"nut": 24}, ())
        assert learner.info().digest == counter.info().digest
        assert learner.info().samples == 8


def test_marks_are_corrected_by_picture_or_by_id_as_if_they_had_always_been_right(counter, create, tmp_path):
    (first, marks), (second, more), *rest = trays(8)
    wrong = [replace(marks[0], label="clip"), replace(marks[1], x=0.5), *marks[3:]]
    with create(tmp_path / "store", "find") as learner:
        learner.learn(rest)
        learner.mark(first, wrong)
        learner.mark(first, marks)
        learner.mark(second, more[:1])
        (id,) = picture_ids(learner)[:1]
        assert [astuple(one)[1:] for one in learner.marks(id)] == [pytest.approx(astuple(more[0])[1:], abs=1e-4)]
        learner.mark(id, more)
        assert learner.mark(id, learner.marks(id)).classes == {}
        assert learner.info().digest == counter.info().digest


def test_review_proposes_marks_for_a_new_class_in_older_pictures(create, tmp_path):
    everything = "nut", "bolt", "clip"
    older = trays(6, labels=everything, count=6)
    with create(tmp_path / "store", "find") as learner:
        learner.learn(only(older, "nut", "bolt"))
        assert learner.review() == []
        assert "pelm review" in learner.learn(trays(3, start=20, labels=everything, count=6)).warnings[0]
        suspects = learner.review()
        assert [Counter(mark.label for mark in one.marks) for one in suspects] == [{"clip": 2}] * 6
        for one in suspects:
            learner.mark(one.id, [*learner.marks(one.id), *one.marks])
        assert learner.review() == []
        assert learner.evaluate(trays(3, start=40, labels=everything)).f1 == 1


@pytest.mark.parametrize(("radius", "side"), [(5.5, 896), (16, 448), (70, 320)])
def test_the_first_marks_fix_the_scale(create, tmp_path, radius, side):
    with create(tmp_path / "store", "find") as learner:
        learner.learn(trays(1, count=1, radius=radius))
        learner.learn(trays(1, start=1))
        assert learner.settings().recipe.grid.side == side
        assert learner.info().input_size == (side, side)


def test_a_store_with_no_marks_can_be_rebuilt(create, tmp_path):
    with create(tmp_path / "store", "find") as learner:
        learner.rebuild(tmp_path / "empty", Setup(task="find", hidden=64))
        learner.learn(trays(1, labels=["nut"]))
        learner.forget("nut")
        learner.rebuild(tmp_path / "new", Setup(task="find", hidden=64))
    with Learner.open(tmp_path / "new") as rebuilt:
        assert rebuilt.info().samples == 1


def test_marks_too_small_for_the_scale_call_for_a_rebuild_which_chooses_another(create, tmp_path):
    with create(tmp_path / "store", "find") as learner:
        learner.learn(trays(1, labels=["bolt"]))
        assert "pelm rebuild" in learner.learn(trays(3, start=1, labels=["nut"], radius=3.5)).warnings[0]
        assert learner.rebuild(tmp_path / "new", Setup(task="find", hidden=64)).carried == {"bolt": 5, "nut": 15}
    with Learner.open(tmp_path / "new") as rebuilt:
        assert rebuilt.settings().recipe.grid.side == 1152
        assert rebuilt.predict(scenes.tray(9, ["nut"], radius=3.5)[0])[0].counts == {"bolt": 0, "nut": 5}


def test_doctor_times_a_find_store(create, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    create(tmp_path / "store", "find").close()
    assert [finding.status for finding in check_speed(tmp_path / "store")[0]] == ["ok"] * 3


def test_a_find_store_takes_marks_or_backgrounds_and_no_plain_labels(create, tmp_path):
    with create(tmp_path / "store", "find") as learner:
        with pytest.raises(InputError, match="learns from marks"):
            learner.enroll("nut", scenes.empty(0))
        with pytest.raises(InputError, match="has some"):
            learner.learn([(scenes.empty(0), [])])
        learner.learn(trays(1))
        with pytest.raises(InputError, match="learns from marks"):
            learner.enroll("nut", scenes.empty(0))
        assert learner.enroll("bench", scenes.empty(0), background=True).added == 1
        for label in ("nut", "bolt"):
            learner.forget(label)
        with pytest.raises(EmptyStoreError):
            learner.predict(scenes.empty(0))


def test_a_thing_takes_the_nearest_free_mark_of_its_class_that_holds_it():
    marks = [Mark("a", 0.3, 0.5, 0.4, 0.4), Mark("a", 0.5, 0.5, 0.4, 0.4), Mark("b", 0.9, 0.9, 0.1, 0.1)]
    places = [("a", 0.45, 0.5), ("a", 0.45, 0.5), ("a", 0.45, 0.5), ("a", 0.9, 0.9), ("b", 0.9, 0.955)]
    things = [Thing(label, 1, x, y, 0.1, 0.1) for label, x, y in places]
    assert match(things, marks, (0.01, 0.01)) == [1, 0, None, None, 2]
    assert match(things, marks, (0, 0))[-1] is None


def test_a_merge_that_brings_only_marks_says_so(create, tmp_path):
    for name, labels in (("ours", ["nut"]), ("theirs", ["nut", "bolt"])):
        with create(tmp_path / name, "find") as learner:
            learner.learn(only(trays(1), *labels))
    assert "2 new marks" in pelm("merge", tmp_path / "ours", tmp_path / "theirs", "--dry-run").stdout


def test_evaluate_counts_misses_and_false_finds(counter):
    (first, marks), (second, more) = trays(2, start=100)
    result = counter.evaluate([(first, marks[1:]), (second, [*more, Mark("bolt", 0.02, 0.02, 0.03, 0.03)])])
    nut, bolt = result.per_class["nut"], result.per_class["bolt"]
    assert (nut.precision, nut.recall, bolt.precision, bolt.recall) == (5 / 6, 1, 1, 4 / 5)
    assert (result.f1, result.count_error) == (pytest.approx((10 / 11 + 8 / 9) / 2), 0.5)


def test_the_commands_learn_evaluate_and_draw_a_yolo_export(create, tmp_path):
    create(store := tmp_path / "store", "find").close()
    test = scenes.save_yolo(tmp_path / "asked", [(picture, marks[1:]) for picture, marks in trays(2, start=100)])
    assert pelm_json("learn", store, scenes.save_yolo(tmp_path / "taught", trays(6)))["added"] == 6
    result = pelm_json("evaluate", store, test, "--report", tmp_path / "report.html")
    assert (result["recall"], result["per_class"]["nut"]["found"]) == (1, 6)
    assert (tmp_path / "report.html").read_text().count("0 missed, 1 found wrongly") == 2
    answer = json.loads(
        pelm("predict", store, test / "images" / "0.png", "--json", "--draw", tmp_path / "drawn").stdout
    )
    assert answer["counts"] == {"bolt": 2, "nut": 3} and set(answer["things"][0]) == {"label", "score", *"xywh"}
    assert Image.open(tmp_path / "drawn" / "0.jpg").size == scenes.SIZE
    assert pelm_json("tune", store)["known_accepted"] == 1


@pytest.mark.slow
def test_accuracy_on_real_blocks(shared_data, default_backbone, tmp_path):
    with Learner.create(tmp_path / "store", default_backbone, task="find") as learner:
        learner.learn(shared_data / "finding" / "blocks")
        assert learner.evaluate(shared_data / "finding" / "blocks").f1 > 0.94
