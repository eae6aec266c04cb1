"""A block of the database is lost. Whatever is whole on the other blocks is saved."""

import shutil

import pytest

from pelm import Learner, StoreDamagedError
from tests.edge.stores import digest, reference_digest, small
from tests.helpers import ROOT, clusters, pairs


def without_each_block(folder, trial, blocks=None):
    """Yields after making `trial` a copy of the store with one block zeroed, and last with its end cut off."""
    data = (folder / "store.db").read_bytes()
    starts = range(0, len(data), 4096)
    for start in [*(blocks(starts) if blocks else starts), None]:
        shutil.rmtree(trial, ignore_errors=True)
        shutil.copytree(folder, trial / "store")
        spoilt = data[:-4096] if start is None else data[:start] + bytes(4096) + data[start + 4096 :]
        (trial / "store" / "store.db").write_bytes(spoilt)
        yield start


def salvaged(trial, samples):
    """Returns how many were lost, which must be those that `salvage` counted and that can be taught again."""
    lost = Learner.salvage(trial / "store", trial / "new")
    with Learner.open(trial / "new") as learner:
        assert learner.check().ok and learner.learn(samples).classes == lost
        assert learner.info().digest == reference_digest(samples, len(samples[0][0]))
    return sum(lost.values())


def some(starts):
    return [*starts[:20], *starts[20::25]]


@pytest.mark.parametrize(
    ("count", "dim", "every", "blocks"),
    [
        (100, 24, 60, None),
        (20, 5000, 1000, some),
        pytest.param(1000, 24, 5000, None, marks=pytest.mark.slow),
        pytest.param(1000, 300, 5000, some, marks=pytest.mark.slow),
    ],
)
def test_any_zeroed_block_costs_at_most_the_rows_on_it(tmp_path, count, dim, every, blocks):
    samples = pairs(count, dim=dim, classes=5)
    with small(tmp_path / "store", every=every, dim=dim, direct_link=dim < 5000) as learner:
        for start in range(0, count, 20):
            learner.learn(samples[start : start + 20])
    losses = []
    for _ in without_each_block(tmp_path / "store", trial := tmp_path / "trial", blocks):
        if dim < 5000:
            losses.append(salvaged(trial, samples))
        else:
            losses.append(sum(Learner.salvage(trial / "store", trial / "new").values()))
    assert 0 < max(losses) <= 14 and losses[0] == 0


def test_a_lost_page_that_held_nothing_learned_is_repaired_in_place(tmp_path):
    with small(tmp_path / "store") as learner:
        learner.learn(pairs(30))
        learner.enroll("last", clusters(2, seed=1)[0])
    right, repaired = digest(tmp_path / "store"), 0
    for start in without_each_block(tmp_path / "store", trial := tmp_path / "trial"):
        before = Learner.examine(trial / "store")
        report = Learner.examine(trial / "store", repair=True)
        assert not before.ok and report.ok == ("--repair" in before.problems[0]), start
        if report.ok:
            assert digest(trial / "store") == right and Learner.examine(trial / "store").ok
            repaired += 1
        else:
            assert "--salvage" in report.problems[0]
    assert repaired >= 8


def test_format_1_is_salvaged_but_for_the_page_of_its_settings(tmp_path):
    outcomes = []
    for _ in without_each_block(ROOT / "tests/formats/v1-cases/plain", trial := tmp_path / "trial"):
        try:
            Learner.salvage(trial / "store", trial / "new")
        except StoreDamagedError as error:
            assert "restore a backup" in str(error)
            outcomes.append(0)
            continue
        with Learner.open(trial / "new") as learner:
            assert learner.check().ok
            outcomes.append(learner.info().samples)
    assert outcomes.count(0) == 1 and sorted(outcomes)[1] >= 130 and outcomes.count(200) >= 7
