"""One client shared by threads, and enrolments that are steered while they run."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pelm
from pelm_bridge import DeviceCamera, LineError
from tests.bridge.rig import LiveCamera, Meter, connected, wait_for
from tests.helpers import clusters


def test_each_thread_gets_its_own_answers_and_errors(connect, vector_store):
    def work(number):
        vectors = clusters(300, seed=number)[0]
        assert client.enroll(f"class {number}", vectors).added == 300
        for _ in range(5):
            with pytest.raises(pelm.PelmError, match=f"absent {number}"):
                client.forget(f"absent {number}")
            assert client.summary().classes[f"class {number}"] == 300
        assert len(client.predict(vectors[: 100 + number])) == 100 + number

    with connect(vector_store) as client, ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_previews_and_summaries_come_while_the_device_films(connect, picture_store):
    enough, camera, steps = threading.Event(), LiveCamera(), []
    with connect(picture_store, cameras={0: camera}, snapshots=True) as client, ThreadPoolExecutor(1) as pool:
        shot = DeviceCamera(0, 6, 100, until=enough)
        enrolment = pool.submit(client.enroll, "red", shot, progress=lambda *step: steps.append(step))
        try:
            wait_for(lambda: (1, 6) in steps)
            assert client.preview().startswith(b"\xff\xd8") and client.summary().classes == {}
        finally:
            enough.set()
        assert enrolment.result().added in (1, 2) and steps == sorted(steps)
        assert client.summary().classes == {"red": enrolment.result().added}


def test_frames_taken_after_the_end_of_a_hold_are_not_taught(picture_store):
    cut, released, camera, confirmed = threading.Event(), threading.Event(), LiveCamera(), []

    def release_unheard(done, total):
        if done >= 2 and not confirmed:
            confirmed.append(done)
            cut.set()
            released.set()
            wait_for(lambda: camera.taken > done + 3)
            cut.clear()

    with connected(picture_store, lambda _, data: b"" if cut.is_set() else data, cameras={0: camera}) as client:
        held = client.enroll("red", DeviceCamera(0, 500, 0.1, until=released), progress=release_unheard)
        assert [held.added] == confirmed
        taken = camera.taken
        with pytest.raises(pelm.CancelledError, match="nothing was taught"):
            client.enroll("late", DeviceCamera(0, 500, 0.1, until=released))
        assert camera.taken == taken and client.classes() == {"red": held.added}


def test_cancelling_stops_the_filming_and_teaches_nothing(connect, picture_store, photos):
    cancel = threading.Event()
    with connect(picture_store, cameras={0: LiveCamera()}) as client:
        for images in (DeviceCamera(0, 6, 100), photos / "red"):
            cancel.clear()
            with pytest.raises(pelm.CancelledError):
                client.enroll("red", images, progress=lambda *_: cancel.set(), cancel=cancel)
        assert client.classes() == {}


def test_closing_ends_another_threads_wait_for_a_silent_device(vector_store):
    cut, asked = threading.Event(), threading.Event()

    def carry(end, data):
        if cut.is_set():
            asked.set()
        return b"" if cut.is_set() else data

    with connected(vector_store, carry) as client, ThreadPoolExecutor(1) as pool:
        cut.set()
        waiting = pool.submit(client.classes)
        assert asked.wait(60)
        client.close()
        with pytest.raises(LineError, match="is closed"):
            waiting.result()


def test_an_unchanged_summary_is_not_sent_again(vector_store):
    with connected(vector_store, meter := Meter()) as client:
        client.learn(list(zip(*clusters(200, classes=200), strict=True)))
        first = client.summary()
        meter.count = 0
        assert client.summary() == first and meter.count < 400
        client.forget("c0")
        assert len(client.summary().classes) == 199
