"""All that a store can do, for both tasks whose samples have many rows."""

import shutil

import pytest

from pelm import InputError, Learner, PelmError, Setup, disk
from pelm.tasks import kept
from pelm_host.deploy.device import rehearsal
from pelm_host.deploy.device.paths import InstallPaths
from tests import scenes
from tests.bridge.rig import connected, connected_by_http
from tests.edge.failing_disk import FailingDisk
from tests.edge.stores import checkpoint_every


@pytest.fixture(params=["inspect", "find"])
def task(request):
    return request.param


@pytest.fixture
def data(task):
    return [(scenes.part(seed), "plate") if task == "inspect" else scenes.tray(seed) for seed in range(8)]


@pytest.fixture
def taught(create, tmp_path, task):
    """Makes a store, and teaches it each list of pairs in turn."""
    learners = []

    def taught(name, *lessons, **options):
        learners.append(learner := create(tmp_path / name, task, **{"hidden": 32, **options}))
        for lesson in lessons:
            learner.learn(lesson)
        return learner

    yield taught
    for learner in learners:
        learner.close()


def state(learner):
    """The digest, and the answers to a stained plate and to a tray."""
    return learner.info().digest, learner.predict([scenes.part(99, (0.5, 0.5)), scenes.tray(99)[0]], heat=True)


def test_any_order_gives_one_digest_and_the_same_answers(taught, data):
    assert state(taught("at once", data)) == state(taught("in parts", data[:4:-1], data[::-1]))


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_undo_and_remove_leave_a_store_that_never_knew(taught, data, tmp_path, is_checkpointed):
    learner = taught("store")
    checkpoint_every(tmp_path / "store", 1 if is_checkpointed else 10_000)
    for lesson in (data[:5], data[5:6], data[6:]):
        learner.learn(lesson)
    assert bool(list((tmp_path / "store").glob("checkpoint-*"))) == is_checkpointed
    learner.undo()
    assert state(learner) == state(taught("six", data[:6]))
    learner.remove(learner.history(samples=True)[0].samples[0].id)
    assert state(learner) == state(taught("five", data[:5])) and learner.check().ok


def test_float32_sums_answer_as_int8_ones_do(taught, data, task):
    asked = scenes.part(99, (0.5, 0.5)) if task == "inspect" else scenes.tray(99)[0]
    exact, rounded = (taught(dtype, data, dtype=dtype, hidden=128).predict(asked)[0] for dtype in ("int8", "float32"))
    assert (exact.state, exact.counts) == (rounded.state, rounded.counts)
    first, second = ((answer.spots or answer.things) for answer in (exact, rounded))
    assert sorted(one.x for one in first) == pytest.approx(sorted(one.x for one in second), abs=0.02)


def test_sync_merge_backup_and_rebuild_carry_everything(taught, data, task, tmp_path):
    whole = state(taught("whole", data))
    one, other, empty = taught("one", data[:5]), taught("other", data[3:]), taught("empty")
    one.sync(other)
    empty.merge(other)
    one.backup(tmp_path / "backup.pelm")
    one.rebuild(tmp_path / "rebuilt", Setup(task=task, hidden=32))
    with Learner.restore(tmp_path / "restored", tmp_path / "backup.pelm") as restored:
        assert state(one) == state(other) == state(empty) == state(restored) == whole
    with Learner.open(tmp_path / "rebuilt") as rebuilt:
        assert state(rebuilt) == whole


def test_stores_of_two_scales_do_not_sync(create, tmp_path):
    with create(tmp_path / "one", "find") as one, create(tmp_path / "other", "find") as other:
        one.learn([scenes.tray(0)])
        other.learn([scenes.tray(1, radius=5)])
        with pytest.raises(PelmError, match=r"scale.*make a new store"):
            one.sync(other)
        assert one.info().samples == other.info().samples == 1
        with create(tmp_path / "new", "find") as new:
            new.sync(other)
            new.learn([scenes.tray(0)])
            new.sync(other)
        assert other.info().samples == 2


def test_a_power_cut_while_teaching_leaves_the_old_state_or_the_new(taught, data, tmp_path, monkeypatch):
    learner = taught("root/store", data[:2])
    old = learner.info().digest
    checkpoint_every(tmp_path / "root" / "store", 1)
    with monkeypatch.context() as patch:
        patch.setattr(disk, "DISK", failing := FailingDisk(tmp_path / "root", tmp_path / "images"))
        learner.learn(data[2:3])
        acknowledged = failing.cut()
    new, seen = learner.info().digest, {}
    for cut in {*failing.cuts[::3], *acknowledged}:
        with Learner.open(cut / "store") as survivor:
            seen[cut] = survivor.info().digest
            assert survivor.check().ok
    shutil.rmtree(tmp_path / "images")
    assert set(seen.values()) == {old, new} and {seen[cut] for cut in acknowledged} == {new}


def test_a_removal_during_a_solve_makes_it_begin_again(taught, data, monkeypatch):
    learner, bursts = taught("store", data[:6], data[6:]), kept.Kept.bursts

    def remove_first(self, pictures):
        monkeypatch.setattr(kept.Kept, "bursts", bursts)
        learner.undo()
        return bursts(self, pictures)

    monkeypatch.setattr(kept.Kept, "bursts", remove_first)
    learner.solve()
    assert state(learner) == state(taught("six", data[:6]))


@pytest.mark.parametrize("connect", [connected, connected_by_http])
def test_a_device_learns_and_answers_as_a_store_does(taught, data, task, tmp_path, connect):
    local = taught("local", data[:5], hidden=128)
    taught("device", hidden=128).close()
    with connect(tmp_path / "device") as client:
        assert client.learn(data[:5]).classes == local.classes()
        asked = scenes.part(99, (0.5, 0.5)) if task == "inspect" else scenes.tray(99)[0]
        (here,), (there,) = local.predict(asked, heat=True), client.predict(asked, heat=True)
        assert (there.state, there.counts, there.heat.rows) == (here.state, here.counts, here.heat.rows)
        assert (there.spots or there.things) and client.summary().task == task
        if task == "find":
            client.mark(data[0][0], data[0][1][:2])
            assert client.info().samples == 5 and sum(client.classes().values()) == 22
            assert sum(len(one.marks) for one in client.review()) == 3


@pytest.mark.parametrize("count", [0, 1])
def test_an_install_rehearses_with_the_store(taught, data, tmp_path, count):
    taught("store", *[data[:1]] * count).backup(tmp_path / "bundled")
    rehearsal.try_store(InstallPaths(tmp_path / "root"), tmp_path / "bundled", tmp_path / "copy", own=False)


def test_limits_on_kept_samples_and_several_views_are_refused(taught, data):
    learner = taught("store", data[:1])
    with pytest.raises(InputError, match="keep"):
        learner.config(keep=10)
    with pytest.raises(InputError, match="views"):
        learner.predict([data[0][0]] * 2, views=2)
