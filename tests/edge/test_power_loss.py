"""Whatever was acknowledged is kept, and whatever was not is wholly there or wholly absent."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from pelm import Learner, StoreError
from pelm.store import disk
from pelm.store.check import inspect
from tests.edge import busy_writer
from tests.edge.failing_disk import FATES, FailingDisk
from tests.edge.stores import small
from tests.helpers import ROOT, clusters, need, pairs


def change(method, *arguments):
    def operation(root, backbone):
        with Learner.open(root / "store") as learner:
            getattr(learner, method)(*(argument(root) if callable(argument) else argument for argument in arguments))

    return operation


OPERATIONS = {
    "init": lambda root, backbone: Learner.create(root / "new" / "store", backbone, hidden=4).close(),
    "enrol": change("enroll", "new", clusters(2, seed=5)[0]),
    "checkpoint": change("enroll", "new", clusters(20, seed=5)[0]),
    "solve": change("solve"),
    "undo": change("undo"),
    "forget": change("forget", "c1"),
    "rename": change("rename", "c1", "z"),
    "merge": change("merge", lambda root: root / "other.pelm"),
    "backup": change("backup", lambda root: root / "other.pelm"),
    "restore": lambda root, backbone: Learner.restore(root / "store", root / "other.pelm").close(),
    "restore afresh": lambda root, backbone: Learner.restore(root / "new" / "store", root / "other.pelm").close(),
    "repair": lambda root, backbone: inspect(root / "store", repair=True),
}


def prepare(root, name):
    with small(root.parent / f"{root.name}-other") as other, small(root / "store") as learner:
        other.learn(pairs(20, seed=1))
        other.backup(root / "other.pelm")
        learner.learn(pairs(6, seed=2))
        learner.solve()
        learner.learn(pairs(20))
    if name == "repair":
        (checkpoint,) = (root / "store").glob("checkpoint-*")
        checkpoint.write_bytes(checkpoint.read_bytes()[:-1])


def observe(root, name):
    """All that a user could notice of the operation's subject."""
    folder = root / "new" / "store" if name in ("init", "restore afresh") else root / "store"
    try:
        if name == "backup":
            Learner.restore(folder := root / "restored", root / "other.pelm").close()
        with Learner.open(folder) as learner:
            info = learner.info()
            return info.digest, learner.check().ok, name == "solve" and info.solved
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
    assert "sync" in steps or name in ("enrol", "rename"), "only those two leave all the writing to SQLite"


@pytest.mark.parametrize("name", ["init", "checkpoint", "solve", "forget", "merge", "backup", "restore"])
def test_that_test_fails_if_a_sync_is_removed(tmp_path, name, tiny_backbone, monkeypatch):
    _, steps = violations(tmp_path, name, tiny_backbone, monkeypatch, skip=99)
    # Those after a removal only make sure that a file no longer needed stays away.
    syncs = [i for i, step in enumerate(steps) if "sync" in step and steps[i - 1] != "remove"]
    needed = [i for i in syncs if violations(tmp_path, name, tiny_backbone, monkeypatch, skip=i)[0]]
    # Restoring makes sure of a folder that here was durable already.
    assert needed == syncs[name == "restore" :] and len(needed) >= 2


class Writer:
    """A process that changes a store as fast as it can, and reports each step that was acknowledged."""

    def __init__(self):
        command = [sys.executable, "-m", "tests.edge.busy_writer"]
        self.launcher = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run_and_kill(self, folder, first, rng):
        """Returns the number of steps that are known to be done."""
        print(first, folder, file=self.launcher.stdin, flush=True)
        pid = int(self.launcher.stdout.readline())
        for _ in range(rng.randrange(3)):
            first = int(self.launcher.stdout.readline()) + 1
        time.sleep(rng.uniform(0, 0.02))
        os.kill(pid, signal.SIGKILL)
        while (line := self.launcher.stdout.readline().strip()) != "ended":
            first = int(line) + 1
        return first


@pytest.fixture
def writer():
    need(hasattr(os, "fork"), "needs fork")
    writer = Writer()
    yield writer
    writer.launcher.communicate("")


def steps_done(folder, at_least):
    """The step in flight may or may not have landed. Anything else fails."""
    with Learner.open(folder) as learner:
        assert learner.check().problems == ()
        found = learner.info().digest
    matches = [count for count in (at_least, at_least + 1) if busy_writer.digest_after(count) == found]
    assert matches, f"neither the state after {at_least} steps nor the next"
    return matches[0]


@pytest.mark.slow
def test_200_kills_lose_nothing(tmp_path, writer):
    rng, total = random.Random(0), 0
    for store in range(10):
        small(folder := tmp_path / str(store), every=7).close()
        done = 0
        for _ in range(20):
            done = steps_done(folder, writer.run_and_kill(folder, done, rng))
        total += done
    assert total > 50


@contextmanager
def mounted(image, folder):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-o", "loop", image, folder], check=True)
    try:
        yield folder / "store"
    finally:
        subprocess.run(["umount", folder], check=True)


@pytest.mark.slow
def test_50_real_cuts_on_ext4_lose_nothing(tmp_path, writer):
    """A copy of a mounted image holds what was synced, and lacks what was only in the page cache."""
    need(sys.platform == "linux" and os.geteuid() == 0 and shutil.which("mkfs.ext4"), "needs root and mkfs.ext4")
    need(subprocess.run(["losetup", "-f"], capture_output=True).returncode == 0, "needs loop devices")
    image, copy, rng, done = tmp_path / "card.img", tmp_path / "cut.img", random.Random(1), 0
    subprocess.run(["mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0", image, "16M"], check=True)
    with mounted(image, tmp_path / "card") as store:
        small(store, every=7).close()
        shutil.copyfile(image, copy)
    for _ in range(50):
        copy.replace(image)
        with mounted(image, tmp_path / "card") as store:
            assert not (store.parent / "unsynced").exists() or (store.parent / "unsynced").read_text() == ""
            done = writer.run_and_kill(store, steps_done(store, done), rng)
            (store.parent / "unsynced").write_text("this shows that the cut is real")
            shutil.copyfile(image, copy)
    with mounted(copy, tmp_path / "card") as store:
        assert steps_done(store, done) > 20
