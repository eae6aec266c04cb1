"""A picture and its marks are separate samples. Through syncs, merges, damage and removal they stay together."""

import shutil
from contextlib import ExitStack

import numpy as np
import pytest

from pelm import InputError, Learner, StoreError
from pelm.head.cells import Cells, Payload
from pelm.store import Store, ingest
from pelm.store.rows import PICTURES, Entry
from tests import scenes
from tests.bridge.rig import connected

TRAYS = [scenes.tray(seed) for seed in range(3)]


@pytest.fixture(scope="module")
def original(create, tmp_path_factory):
    """It knows the nuts of three trays, whose bolts are not marked."""
    with create(folder := tmp_path_factory.mktemp("original") / "store", "find") as learner:
        learner.learn([(picture, [mark for mark in marks if mark.label == "nut"]) for picture, marks in TRAYS])
    return folder


@pytest.fixture
def twins(original, tmp_path):
    with ExitStack() as stack:
        yield [stack.enter_context(Learner.open(shutil.copytree(original, tmp_path / name))) for name in "ab"]


def pictures(learner):
    return [one.id for one in learner.history(samples=True)[-1].samples if one.picture]


def test_marks_added_to_a_picture_that_was_removed_elsewhere_go_with_it_but_only_with_consent(twins):
    a, b = twins
    first = pictures(a)[0]
    a.remove(first)
    b.set_marks(first, TRAYS[0][1])
    with pytest.raises(StoreError, match="2 samples of 'bolt'"):
        a.sync(b)
    right = a.info().digest
    assert {target.digest for target in a.sync(b, confirm=lambda plan: True).targets} == {right}
    assert b.classes() == {"nut": 6} and b.info().samples == 2 and b.check().ok


def test_a_merge_leaves_out_the_marks_of_a_removed_picture_and_revives_them_with_it(twins):
    a, b = twins
    first = pictures(a)[0]
    a.remove(first)
    b.set_marks(first, TRAYS[0][1])
    assert a.merge(b).classes == {} and a.classes() == {"nut": 6}
    revived = a.merge(b, revive=True)
    assert (revived.added, revived.classes, a.info().digest) == (1, {"nut": 3, "bolt": 2}, b.info().digest)


def test_corrections_act_on_marks_and_leave_their_pictures(twins):
    a, _ = twins
    before = a.info().digest
    assert a.relabel("washer", a.history()[0].id).moved == {"nut": 9}
    a.undo()
    assert a.info().digest == before
    for refused in (lambda: a.relabel("nut", pictures(a)[0]), lambda: a.rename("nut", PICTURES, join=True)):
        with pytest.raises(InputError, match="not a class"):
            refused()
    with pytest.raises(InputError, match="no counter-examples"):
        a.rename("nut", "Not this")
    assert a.forget("nut").removed == {"nut": 9} and a.info().samples == 3 and a.check().ok


def test_a_damaged_checkpoint_is_repaired_and_a_lost_picture_takes_only_its_own_marks(twins, tmp_path):
    a, b = twins
    folder, right = tmp_path / "a", a.info().digest
    with Store(folder) as store, store.write() as change:
        change.write_checkpoint(change.sums())
        payload = change.payload(next(change.all_samples()))
    next(folder.glob("checkpoint-*")).write_bytes(b"rot")
    assert a.check(repair=True).repaired and a.info().digest == right
    data = (folder / "store.db").read_bytes()
    start = data.index(payload[5000:5064])
    (folder / "store.db").write_bytes(data[:start] + bytes(64) + data[start + 64 :])
    assert Learner.salvage(folder, tmp_path / "new") == {PICTURES: 1, "nut": 3}
    assert {target.digest for target in b.sync(tmp_path / "new").targets} == {right}


@pytest.mark.slow
def test_a_payload_of_megabytes_crosses_the_line_and_is_wiped_when_it_goes(create, tmp_path):
    with create(tmp_path / "host", "find", hidden=16) as host, create(tmp_path / "device", "find", hidden=16):
        host.fix_scale(1024)
        recipe, rng = host.settings().recipe, np.random.default_rng(0)
        side = 2 * int((2.5 * 2**20 / (recipe.dim - 0.75 * recipe.grid.coarse)) ** 0.5 / 2)
        shapes = (side, side, recipe.dim - recipe.grid.coarse), (side // 2, side // 2, recipe.grid.coarse)
        cells = Cells(*(rng.integers(-99, 99, shape, np.int8) for shape in shapes))
        x = Payload(cells, np.eye(side), np.zeros((side, side))).to_bytes()
        with Store(tmp_path / "host") as store, store.write() as change:
            ingest.enrol(change, [Entry(PICTURES, bytes(16), x, "", b"")], kind="thing", group=None, last=True)
        with connected(tmp_path / "device", share=True) as client:
            assert len({target.digest for target in client.sync(host).targets}) == 1 and len(x) > 2 * 2**20
            client.backup(tmp_path / "saved", backbone=False)
            assert x[100:132] in (tmp_path / "saved").read_bytes()
            host.undo()
            client.sync(host)
    for name in ("host", "device"):
        files = b"".join(path.read_bytes() for path in (tmp_path / name).iterdir())
        assert x[100:132] not in files and (tmp_path / name / "store.db").stat().st_size < 200_000


@pytest.mark.parametrize("task", ["inspect", "find"])
def test_a_saved_solution_of_either_task_serves_the_next_process(create, tmp_path, task):
    with create(tmp_path / "store", task, hidden=32) as learner:
        learner.learn(TRAYS if task == "find" else [(scenes.part(seed), "plate") for seed in range(5)])
        learner.solve()
    with Learner.open(tmp_path / "store") as learner:
        assert not learner.solve().solved and learner.check().ok
