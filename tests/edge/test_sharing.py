"""Several processes on one store."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from pelm import Learner, StoreBusyError
from pelm.store import Store
from tests.edge.stores import digest, reference_digest, small
from tests.helpers import clusters, pairs

ROUNDS, BATCH = 25, 4


def write(folder, number):
    with Learner.open(folder) as learner:
        for i in range(ROUNDS):
            learner.enroll(f"w{number}", clusters(BATCH, seed=100 * number + i)[0])


def test_writers_queue_while_readers_and_backups_see_whole_states(tmp_path):
    def whole(counts):
        samples = pairs(3)
        for number in range(1, 4):
            for i in range(counts.get(f"w{number}", 0) // BATCH):
                samples += [(x, f"w{number}") for x in clusters(BATCH, seed=100 * number + i)[0]]
        return reference_digest(samples)

    folder = tmp_path / "store"
    with small(folder, every=6) as reader, ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
        reader.learn(pairs(3))
        writers = [pool.submit(write, folder, number) for number in range(1, 4)]
        while not all(writer.done() for writer in writers):
            reader.predict(clusters(1)[0])
            reader.backup(tmp_path / "saved")
            with Learner.restore(tmp_path / "copy", tmp_path / "saved") as copy:
                for info in (reader.info(), copy.info()):
                    assert info.digest == whole(info.classes)
        for writer in writers:
            writer.result()
    assert digest(folder) == whole({f"w{number}": ROUNDS * BATCH for number in range(1, 4)})


def test_a_writer_is_told_that_the_store_is_busy_while_readers_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr("pelm.store.db.database.BUSY_TIMEOUT_S", 0.05)
    with small(tmp_path) as learner, Store(tmp_path) as other:
        learner.learn(pairs(9))
        with other.write():
            with pytest.raises(StoreBusyError, match="busy"):
                learner.forget("c0")
            assert learner.predict(clusters(1)[0])[0].label == "c0"
        assert learner.forget("c0").removed == {"c0": 3}
