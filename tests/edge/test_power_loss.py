"""Whatever was acknowledged is kept, and whatever was not is wholly there or wholly absent."""

import os
import random
import shutil
import tempfile

import pytest

from pelm import Learner, Setup, StoreError, disk
from tests.edge import busy_writer
from tests.edge.failing_disk import FATES, FailingDisk
from tests.edge.stores import small
from tests.helpers import ROOT, clusters, need, pairs


def change(method, *arguments, **options):
    def operation(root, backbone):
        with Learner.open(root / "store") as learner:
            getattr(learner, method)(
                *(argument(root) if callable(argument) else argument for argument in arguments), **options
            )

    return operation


def oldest_sample(root):
    with Learner.open(root / "store") as learner:
        return learner.history(samples=True)[-1].samples[0].id


OPERATIONS = {
    "init": lambda root, backbone: Learner.create(root / "new" / "store", backbone, hidden=4).close(),
    "enrol": change("enroll", "new", clusters(2, seed=5)[0]),
    "checkpoint": change("enroll", "new", clusters(20, seed=5)[0]),
    "solve": change("solve"),
    "undo": change("undo"),
    "forget": change("forget", "c1"),
    "rename": change("rename", "c1", "z"),
    "join": change("rename", "c1", "c0", join=True),
    "remove": change("remove", oldest_sample),
    "relabel": change("relabel", "z", oldest_sample),
    "sync": change("sync", lambda root: Learner.restore(tempfile.mkdtemp(dir=root.parent), root / "other.pelm").name),
    "rebuild": change("rebuild", lambda root: root / "new" / "store", Setup(hidden=3)),
    "migrate v1": change("forget", "café"),
    "migrate v2": change("forget", "café"),
    "merge": change("merge", lambda root: root / "other.pelm"),
    "backup": change("backup", lambda root: root / "other.pelm", force=True),
    "restore": lambda root, backbone: Learner.restore(root / "store", root / "other.pelm", force=True).close(),
    "restore afresh": lambda root, backbone: Learner.restore(root / "new" / "store", root / "other.pelm").close(),
    "repair": lambda root, backbone: Learner.examine(root / "store", repair=True),
    "repair a page": lambda root, backbone: Learner.examine(root / "store", repair=True),
}


def prepare(root, name):
    if name.startswith("migrate"):
        shutil.copytree(ROOT / "tests" / "formats" / name.split()[1] / "int8", root)
        return
    with small(root.parent / f"{root.name}-other") as other, small(root / "store") as learner:
        other.learn(pairs(20, seed=1))
        other.backup(root / "other.pelm")
        learner.learn(pairs(6, seed=2))
        learner.solve()
        learner.learn(pairs(20))
    if name == "repair":
        (checkpoint,) = (root / "store").glob("checkpoint-*")
        checkpoint.write_bytes(checkpoint.read_bytes()[:-1])
    if name == "repair a page":
        (root / "store" / "store.db").write_bytes(bytes(4096) + (root / "store" / "store.db").read_bytes()[4096:])


def observe(root, name):
    """All that a user could notice of the operation's subject."""
    folder = root / "new" / "store" if name in ("init", "restore afresh", "rebuild") else root / "store"
    try:
        if name == "backup":
            Learner.restore(folder := root / "restored", root / "other.pelm").close()
        with Learner.open(folder) as learner:
            info = learner.info()
            return info.digest, learner.check().ok, name == "solve" and info.solved, info.format_version
    except StoreError as error:
        return "no store" if "no store at" in str(error) else type(error).__name__


def violations(tmp_path, name, backbone, monkeypatch, skip=None):
    """Run an operation on a failing disk. Returns the cuts that break the promise, and its steps."""
    root = tmp_path / f"root-{skip}"
    prepare(root, name)
    old = observe(shutil.copytree(root, tmp_path / f"old-{skip}"), name)
    with monkeypatch.context() as patch:
        patch.setattr(disk, "DISK", failing := FailingDisk(root, tmp_path / f"images-{skip}", skip))
        OPERATIONS[name](root, backbone)
        acknowledged = failing.cut()
    new = observe(root, name)
    assert new != old and new[1] is True
    broken = [cut for cut in acknowledged if observe(cut, name) != new]
    # Cuts before a skipped step are the same as without it.
    for cut in failing.cuts[len(FATES) * (skip or 0) :]:
        if (seen := observe(cut, name)) not in (old, new):
            broken.append(cut)
        elif seen == old and skip is None:
            OPERATIONS[name](cut, backbone)
            shutil.rmtree(cut / "restored", ignore_errors=True)
            assert observe(cut, name) == new, "it must work when it is run again"
    return broken, failing.steps


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_cut_at_any_step_leaves_the_old_state_or_the_new(tmp_path, name, tiny_backbone, monkeypatch):
    broken, steps = violations(tmp_path, name, tiny_backbone, monkeypatch)
    assert broken == []
    assert "sync" in steps or name in ("enrol", "rename", "rebuild"), "only those leave all the writing to SQLite"


@pytest.mark.parametrize("name", ["init", "checkpoint", "solve", "forget", "merge", "backup", "restore"])
def test_that_test_fails_if_a_sync_is_removed(tmp_path, name, tiny_backbone, monkeypatch):
    _, steps = violations(tmp_path, name, tiny_backbone, monkeypatch, skip=99)
    # Those after a removal only make sure that a file no longer needed stays away.
    syncs = [i for i, step in enumerate(steps) if "sync" in step and steps[i - 1] != "remove"]
    needed = [i for i in syncs if violations(tmp_path, name, tiny_backbone, monkeypatch, skip=i)[0]]
    # Restoring makes sure of a folder that here was durable already.
    assert needed == syncs[name == "restore" :] and len(needed) >= 2


@pytest.fixture
def writer():
    need(hasattr(os, "fork"), "needs fork")
    writer = busy_writer.Writer()
    yield writer
    writer.close()


@pytest.mark.slow
def test_200_kills_lose_nothing(tmp_path, writer):
    rng, total = random.Random(0), 0
    for store in range(10):
        small(folder := tmp_path / str(store), every=7).close()
        done = 0
        for _ in range(20):
            done = busy_writer.steps_done(folder, writer.run_and_kill(folder, done, rng))
        total += done
    assert total > 50
