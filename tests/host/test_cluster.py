"""Learning on Dask, with real processes on loopback, against `learn` in a single process."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, nullcontext, suppress

import numpy as np
import psutil
import pytest

from pelm import InputError, Learner, PelmError
from pelm.engine.frontend import TeachOptions
from pelm.engine.learn import learn
from pelm_host.cluster import connection, sink
from pelm_host.cluster.connection import open_cluster
from pelm_host.research.split import Share, solve_split
from tests.helpers import clusters, pairs, pelm, pelm_json

NODE = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Dask:
    """`dask scheduler` and `dask worker`, as a user starts them. Nothing restarts a dead worker."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.workers = folder, stack, {}
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *map(str, arguments), *NODE]
        process = self.stack.enter_context(subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL))
        self.stack.callback(process.kill)
        return process

    @contextmanager
    def staffed(self, count):
        for _ in range(count - len(self.workers)):
            worker = self._start("worker", self.address, "--no-nanny", "--nthreads", 1, "--local-directory", ".")
            self.workers[worker.pid] = worker
        with open_cluster(None, self.address) as cluster:
            wait_until(lambda: cluster.slots() == count)
            yield cluster


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with ExitStack() as stack:
        yield Dask(tmp_path_factory.mktemp("dask"), stack)


@pytest.fixture
def cluster(dask, monkeypatch):
    """With shards so small, and commits so frequent, that a little data makes many of both."""
    monkeypatch.setattr(sink, "SHARD_VECTORS", 25)
    monkeypatch.setattr(sink, "COMMIT_S", 0)
    with dask.staffed(2) as cluster:
        yield cluster


@pytest.fixture
def twins(tmp_path):
    """Two empty stores: one to teach alone, and one for the cluster."""
    with ExitStack() as stack:

        def make(backbone=None, **options):
            options = {"hidden": 32, "dim": None if backbone else 24, **options}
            return [stack.enter_context(Learner.create(tmp_path / name, backbone, **options)) for name in "ab"]

        yield make


def teach(cluster, tmp_path, data, crop=None, **options):
    with Learner.open(tmp_path / "b") as store:
        options = TeachOptions(**{"strict": False, **options})
        return learn(lambda given: nullcontext(sink.ClusterSink(cluster, store, given)), store, data, options, crop)


def test_the_command_on_a_scheduler_gives_a_single_process_digest(
    dask, cluster, twins, tiny_backbone, photos, tmp_path
):
    alone, shared = twins(tiny_backbone)
    data = shutil.copytree(photos, tmp_path / "data")
    shutil.copy(data / "blue/0.jpg", data / "blue/again.jpg")
    shutil.copy(data / "blue/0.jpg", data / "red/blue.jpg")
    for name in ("cut.jpg", "cut again.jpg"):
        (data / "green" / name).write_bytes((data / "green/0.jpg").read_bytes()[:300])
    for learner in (alone, shared):
        learner.enroll("red", data / "red/3.jpg")
    expected = alone.learn(data)
    result = pelm_json("learn", tmp_path / "b", data, "--scheduler", dask.address)
    assert (result["added"], result["skipped"], len(result["failed"])) == (18, 2, 2)
    assert (expected.added, expected.skipped, len(expected.failed)) == (18, 2, 2)
    assert shared.info().digest == alone.info().digest
    assert shared.check().ok

    assert teach(cluster, tmp_path, data, crop="0,0,0.5,0.5").added == alone.learn(data, crop="0,0,0.5,0.5").added
    assert shared.info().digest == alone.info().digest
    with pytest.raises(InputError, match="cut"):
        teach(cluster, tmp_path, data, crop="0,0,0.9,0.9", strict=True)
    assert shared.info().digest == alone.info().digest


def test_undo_forget_merge_and_a_rerun_work_afterwards(cluster, twins, tmp_path):
    alone, shared = twins()
    data = pairs(300) + pairs(40)
    for learner in (alone, shared):
        learner.learn(pairs(10, seed=1))
    before = alone.info().digest
    assert teach(cluster, tmp_path, data) == alone.learn(data)
    assert shared.info().digest == alone.info().digest != before
    assert teach(cluster, tmp_path, data).skipped == 340
    assert alone.merge(tmp_path / "b").added == 0
    assert sum(shared.undo().removed.values()) == 300
    assert shared.info().digest == before
    assert teach(cluster, tmp_path, data).added == 300
    assert shared.forget("c1") == alone.forget("c1")
    assert shared.info().digest == alone.info().digest


@pytest.mark.parametrize("keep", [0, 30])
def test_a_store_that_keeps_little_still_counts_a_sample_once(cluster, twins, tmp_path, keep):
    alone, shared = twins(keep=keep)
    data = pairs(400) + pairs(20)
    assert teach(cluster, tmp_path, data) == alone.learn(data)
    assert (shared.info().digest, shared.info().embeddings_kept) == (alone.info().digest, keep)
    assert shared.check().ok


def test_a_float32_store_gives_the_same_scores_within_rounding(cluster, twins, tmp_path):
    alone, shared = twins(dtype="float32")
    assert teach(cluster, tmp_path, pairs(1100)) == alone.learn(pairs(1100))
    x, _ = clusters(30, seed=9)
    np.testing.assert_allclose(*([p.score for p in learner.predict(x)] for learner in (alone, shared)), atol=1e-4)


def test_one_bad_vector_means_that_none_is_learned(cluster, twins, tmp_path):
    _, shared = twins()
    with pytest.raises(InputError, match=r"item 300.*NaN"):
        teach(cluster, tmp_path, [*pairs(300), (np.full(24, np.nan), "c0")])
    assert shared.classes() == {}


def test_samples_that_another_process_teaches_meanwhile_count_once(cluster, twins, tmp_path):
    alone, shared = twins()
    data = pairs(200)
    alone.learn(data)
    result = teach(cluster, tmp_path, data, progress=lambda done, total: shared.learn(data[:10]))
    assert (result.added, result.skipped) == (190, 10)
    assert shared.info().digest == alone.info().digest


def test_split_units_give_the_beta_of_the_whole_layer(cluster):
    from pelm_host.classifiers import ELMClassifier

    x, labels = clusters(60)
    whole = ELMClassifier(200, activation="relu", solver="primal", random_state=3).fit(x, labels)
    shares = [Share(0, 70, 3), Share(70, 71, 3), Share(71, 200, 3)]
    beta = solve_split(cluster, shares, x, np.eye(3)[np.arange(60) % 3], 1.0)
    np.testing.assert_allclose(beta, whole.beta_, atol=1e-9)


def test_the_split_study(dask, cluster, tmp_path):
    x, y = clusters(200)
    np.savez(tmp_path / "d.npz", x=x, y=y)
    result = pelm_json("study", "split", tmp_path / "d.npz", "--hidden", 400, "--scheduler", dask.address)
    assert (result["parts"], 2 * result["hidden_bytes_each"]) == (2, result["single_hidden_bytes"])
    assert result["beta_difference"] < 1e-9 and result["test_accuracy"] == result["single_test_accuracy"] > 0.9
    assert "--limit" in pelm("study", "split", tmp_path / "d.npz", "--hidden", 100, status=1).stderr


def test_a_worker_with_another_pelm_is_refused(dask, cluster, twins, tmp_path, monkeypatch):
    twins()
    monkeypatch.setattr(sink.pelm, "__version__", "0.0.0")
    with pytest.raises(PelmError, match=r"install 0\.0\.0 on every worker"):
        teach(cluster, tmp_path, pairs(10))
    with pytest.raises(PelmError, match=r"The worker at tcp://127.* has pelm \d"), open_cluster(None, dask.address):
        pass


def test_a_worker_killed_midway_changes_nothing(dask, cluster, twins, tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(sink, "SHARD_PICTURES", 4)
    alone, shared = twins(tiny_backbone)
    data = list(zip(np.random.default_rng(0).integers(0, 256, (80, 8, 8, 3), np.uint8), "abcd" * 20, strict=True))
    alone.learn(data)
    pids, lost = cluster.client.run(os.getpid), []
    victim = dask.workers.pop(pids[address := min(pids)])

    def tasks_on_victim():
        held = [*cluster.client.processing()[address], *cluster.client.has_what()[address]]
        return [key for key in held if key.startswith("sum_shard")]

    def kill_once(done, total):
        if 16 <= done < 60 and not lost and (tasks := tasks_on_victim()):
            victim.kill()
            lost.extend(tasks)

    result = teach(cluster, tmp_path, data, progress=kill_once)
    assert lost and victim.wait(10) == -signal.SIGKILL and cluster.slots() == 1
    assert (result.added, result.skipped) == (80, 0)
    assert shared.info().digest == alone.info().digest
    assert shared.check().ok


@pytest.mark.slow
def test_losing_every_worker_or_the_scheduler_is_an_error_and_a_rerun_completes(
    twins, tiny_backbone, photos, tmp_path, monkeypatch
):
    monkeypatch.setattr(sink, "SHARD_PICTURES", 2)
    monkeypatch.setattr(sink, "COMMIT_S", 0)
    monkeypatch.setattr(connection, "WORKER_TIMEOUT_S", 0.5)
    alone, shared = twins(tiny_backbone)
    with ExitStack() as stack:
        dask = Dask(tmp_path, stack)
        with pytest.raises(PelmError, match="no worker"), dask.staffed(1) as cluster:
            (worker,) = dask.workers.values()
            teach(cluster, tmp_path, photos, progress=lambda done, total: worker.kill())
        with pytest.raises(PelmError, match="went away"), open_cluster(None, dask.address) as cluster:
            dask.scheduler.kill()
            teach(cluster, tmp_path, photos)
    assert 0 < shared.learn(photos).skipped < alone.learn(photos).added
    assert shared.info().digest == alone.info().digest


def test_a_local_cluster_listens_on_loopback_only_and_leaves_nothing_running(twins, tmp_path):
    alone, shared = twins()
    x, y = clusters(500)
    np.savez(tmp_path / "d.npz", x=x, y=y)
    alone.learn(tmp_path / "d.npz")
    command = [sys.executable, "-m", "pelm_host", "learn", tmp_path / "b", tmp_path / "d.npz", "--workers", "2"]
    family, listening = set(), set()
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family |= {process, *process.children(recursive=True)}
                for member in family:
                    listening |= {(member.pid, c.laddr.ip) for c in member.net_connections() if c.status == "LISTEN"}
            time.sleep(0.1)
        assert (process.returncode, process.stderr.read()) == (0, "")
    assert len(listening) == 3 and {ip for _, ip in listening} == {"127.0.0.1"}
    assert shared.info().digest == alone.info().digest
    assert not any(psutil.pid_exists(pid) for pid, _ in listening)


def test_a_scheduler_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_S", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{ours.getsockname()[1]}", "nonsense://", ""):
            with pytest.raises(InputError, match="Cannot reach a Dask scheduler"), open_cluster(None, address):
                pass


def test_wrong_usage_and_a_missing_dask(monkeypatch):
    assert "only one" in pelm("learn", "s", "d", "--workers", 2, "--scheduler", "x", status=2).stderr
    assert "not a port" in pelm("learn", "COM3", "d", "--workers", 2, status=2).stderr
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(PelmError, match=r"\.\[cluster\]"), open_cluster(2, None):
        pass
