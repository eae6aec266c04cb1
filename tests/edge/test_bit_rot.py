"""A flipped bit is repaired, reported or harmless. It never silently changes an answer."""

import random
import shutil
import sqlite3
from collections import Counter

import pytest

from pelm import Learner, PelmError, StoreDamagedError
from tests.edge.stores import digest, reference_digest, reference_rows, small
from tests.helpers import clusters, pairs

PROBE = clusters(6, seed=9)[0]


def enrol_tail(learner):
    return learner.enroll("tail", clusters(3, seed=1)[0], request_id=b"request")


def build(folder, keep=None):
    with small(folder, keep=keep) as learner:
        learner.learn(pairs(20))
        enrol_tail(learner)
        learner.solve()
    return folder


def flip(path, offset, bit=0):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1 << bit
    path.write_bytes(data)


def sql(folder, statement):
    connection = sqlite3.connect(folder / "store.db", isolation_level=None)
    connection.execute(statement)
    connection.close()


def answers(folder):
    with Learner.open(folder) as learner:
        predictions = [(answer.label, answer.best, round(answer.score, 6)) for answer in learner.predict(PROBE)]
        return predictions, learner.info().digest, learner.classes(), learner.config()


def changes(folder):
    """What later changes would make of it, since ids, enrolments and requests affect only those."""
    with Learner.open(folder) as learner:
        repeat = learner.learn(pairs(20)).added, enrol_tail(learner).added
        return repeat, learner.undo(), learner.forget("c1"), learner.info().digest


def attempt(action, folder):
    try:
        return action(folder)
    except PelmError:
        return None


@pytest.mark.parametrize(
    ("pattern", "trials"),
    [
        ("store.db", 40),
        pytest.param("store.db", 400, marks=pytest.mark.slow),
        ("checkpoint-*", 15),
        ("solution.bin", 15),
    ],
)
def test_flips_anywhere(tmp_path, pattern, trials):
    original = build(tmp_path / "original")
    right, right_changes = answers(original), changes(shutil.copytree(original, tmp_path / "changed"))
    (file,), rng, outcomes = original.glob(pattern), random.Random(0), Counter()
    data = file.read_bytes()
    # Most of a small database is padding, so aim at the bytes in use, and at the headers of its pages.
    places = [i for i, byte in enumerate(data) if byte or i % 4096 < 12 or i < 100]
    for offset in rng.sample(places, trials):
        folder = shutil.copytree(original, tmp_path / "trial")
        flip(folder / file.name, offset, rng.randrange(8))
        before = attempt(Learner.examine, folder)
        assert attempt(answers, folder) in (right, None), offset
        after = attempt(lambda folder: Learner.examine(folder, repair=True), folder)
        outcome = "reported" if not (after and after.ok) else "harmless" if before.ok else "repaired"
        if outcome != "reported":
            assert answers(folder) == right, offset
            assert Learner.examine(folder).ok, offset
        if outcome == "harmless":
            assert changes(folder) == right_changes, offset
        outcomes[outcome] += 1
        shutil.rmtree(folder)
    print(pattern, outcomes)
    assert outcomes["repaired"] and (pattern == "store.db" or not outcomes["reported"])


def test_a_flip_that_makes_sqlite_refuse_changes_is_reported_and_salvaged(tmp_path):
    right = answers(folder := build(tmp_path / "store"))
    flip(folder / "store.db", 18, 6)
    assert "--salvage" in Learner.examine(folder, repair=True).problems[0]
    assert Learner.salvage(folder, tmp_path / "new") == {} and answers(tmp_path / "new") == right


def test_a_flip_in_an_embedding_is_put_right(tmp_path):
    right, row = answers(build(tmp_path)), reference_rows(clusters(3, seed=1)[0], 0)[1].astype("i1").tobytes()
    flip(tmp_path / "store.db", (tmp_path / "store.db").read_bytes().index(row) + 5, 6)
    with pytest.raises(StoreDamagedError, match="check --repair"):
        digest(tmp_path)
    assert "flipped" in Learner.examine(tmp_path, repair=True).repaired[0]
    assert answers(tmp_path) == right


def test_a_checkpoint_that_the_log_cannot_rebuild_is_reported_and_left_alone(tmp_path):
    folder = build(tmp_path / "store", keep=6)
    (checkpoint,) = folder.glob("checkpoint-*")
    flip(checkpoint, 700)
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    report = Learner.examine(folder, repair=True)
    assert not report.ok and report.lost == {"c0": 5, "c1": 5, "c2": 4}
    assert Learner.salvage(folder, tmp_path / "new") == report.lost
    assert files == {path.name: path.read_bytes() for path in folder.iterdir()}
    with Learner.open(tmp_path / "new") as learner:
        assert learner.check().ok and learner.learn(pairs(20)).added == 14
        assert learner.info().digest == reference_digest(pairs(20) + [(x, "tail") for x in clusters(3, seed=1)[0]])


def test_a_row_lost_from_the_log_s_tail_is_named_and_can_be_taught_again(tmp_path):
    right = digest(folder := build(tmp_path / "store"))
    sql(folder, "DELETE FROM log WHERE slot = 23")
    with pytest.raises(StoreDamagedError):
        digest(folder)
    assert Learner.examine(folder, repair=True).lost == Learner.salvage(folder, tmp_path / "new") == {"tail": 1}
    with Learner.open(tmp_path / "new") as learner:
        assert learner.enroll("tail", clusters(3, seed=1)[0]).added == 1
        assert learner.info().digest == right


def test_a_row_spoilt_behind_the_checkpoint_costs_nothing_learned(tmp_path):
    right = answers(build(tmp_path))
    sql(tmp_path, "UPDATE log SET content = zeroblob(272) WHERE slot = 2")
    assert "stay learned" in Learner.examine(tmp_path, repair=True).repaired[0]
    assert Learner.examine(tmp_path).ok and answers(tmp_path) == right


def test_a_damaged_backbone_is_refused_and_can_be_replaced(tmp_path, tiny_backbone, photos):
    with Learner.create(tmp_path, tiny_backbone, hidden=4) as learner:
        learner.learn(photos)
        right = learner.predict(photos)
    flip(next(tmp_path.glob("backbone-*")), 5000)
    with Learner.open(tmp_path) as learner, pytest.raises(StoreDamagedError, match="backbone"):
        learner.predict(photos)
    assert "--backbone" in Learner.examine(tmp_path, repair=True).problems[0]
    assert Learner.examine(tmp_path, repair=True, backbone=tiny_backbone).ok
    with Learner.open(tmp_path) as learner:
        assert learner.predict(photos) == right


def test_an_emptied_database_is_not_taken_for_an_empty_folder(tmp_path):
    (build(tmp_path) / "store.db").write_bytes(b"")
    assert "missing or empty" in Learner.examine(tmp_path).problems[0]
    with pytest.raises(PelmError, match="other files"):
        small(tmp_path)
    assert any(tmp_path.glob("checkpoint-*"))
