import threading

import pytest

from pelm.batches import map_ahead


def test_an_abandoned_map_does_not_wait_for_its_threads():
    """The garbage collector closes it, on any thread and under any lock, even the one that joining a thread takes."""
    begun, let_go, ended = threading.Event(), threading.Event(), []

    def work(item):
        if item:
            begun.set()
            ended.append(let_go.wait(5))
        return item

    results = map_ahead(work, range(10), 2)
    assert next(results) == 0 and begun.wait(60)
    results.close()
    assert ended == []
    let_go.set()


def test_a_map_that_fails_leaves_no_thread_at_work():
    workers = set()

    def work(item):
        workers.add(threading.current_thread())
        return 1 / item

    with pytest.raises(ZeroDivisionError):
        list(map_ahead(work, range(10), 2))
    assert workers and not any(worker.is_alive() for worker in workers)
