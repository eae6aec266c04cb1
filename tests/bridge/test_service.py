"""The server as a service: waiting for its port, telling systemd how it is, its log, and watching while it serves."""

import logging
import os
import re
import shutil
import socket
import threading
import time
from contextlib import suppress

import pytest
import serial

from pelm import Learner
from pelm.watching import WatchOptions
from pelm_bridge import Client, DeviceCamera, LineError
from pelm_bridge.server import line as server
from pelm_bridge.server import watchdog
from pelm_bridge.wire.numbers import Rc
from tests.bridge.rig import (
    FAST,
    C,
    LiveCamera,
    ServerProcess,
    connected,
    error,
    open_service,
    peer_of,
    running,
    served,
    virtual_cable,
    wait_for,
)
from tests.helpers import clusters
from tests.watching.rig import Stream, noisy, scene, write_clip

X = clusters(9)[0]


class Systemd:
    """The far end of sd_notify."""

    def __init__(self, listener):
        self.listener, self.told = listener, []

    def news(self):
        with suppress(BlockingIOError):
            while True:
                self.told.append(self.listener.recv(4096).decode())
        return self.told

    def await_pings(self, count=3):
        before = self.news().count("WATCHDOG=1")
        wait_for(lambda: self.news().count("WATCHDOG=1") >= before + count)

    def falls_silent(self):
        before = len(self.news())
        time.sleep(0.8)
        return len(self.news()) == before


@pytest.fixture
def systemd(monkeypatch):
    name = f"pelm-test-{os.urandom(8).hex()}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    monkeypatch.setenv("WATCHDOG_USEC", "100000")
    monkeypatch.setattr(server, "_REOPEN_S", 0.05)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{name}")
        listener.setblocking(False)
        yield Systemd(listener)


def test_a_port_is_waited_for_and_each_reason_is_logged_once(vector_store, tmp_path, systemd, caplog):
    name = tmp_path / "ttyUSB0"
    with virtual_cable() as (device, host), open_service(vector_store) as service, running(service, str(name)):
        systemd.await_pings()
        assert "READY=1" in systemd.told and caplog.text.count("There is no port") == 1
        with serial.Serial(device, exclusive=True):
            name.symlink_to(device)
            wait_for(lambda: "in use by" in caplog.text)
            systemd.await_pings()
        with Client(host, FAST, connect_timeout_s=60) as client:
            assert client.classes() == {}
    assert caplog.text.count("Waiting for") == 2
    statuses = [told for told in systemd.news() if told.startswith("STATUS=")]
    assert [status.split()[0] for status in statuses] == ["STATUS=Waiting", "STATUS=Waiting", "STATUS=Serving"]


@pytest.mark.parametrize("hangs", [False, True])
def test_the_watchdog_tells_a_hung_job_from_a_long_one(vector_store, systemd, monkeypatch, hangs):
    monkeypatch.setattr(watchdog, "STALL_S", 0.3 if hangs else 1.0)
    begun, ended, solve = threading.Event(), threading.Event(), Learner.solve

    def slow(learner):
        begun.set()
        while not ended.wait(None if hangs else 0.01):
            pass
        return solve(learner)

    with connected(vector_store) as client:
        client.enroll("a", X)
        monkeypatch.setattr(Learner, "info", slow)
        # Unanswered, it leaves the line's loop free to ping.
        client._calls.link.exchange(lambda: (C.INFO, {"wait_ms": 0}), 60)
        try:
            assert begun.wait(60)
            if hangs:
                wait_for(systemd.falls_silent)
            else:
                systemd.await_pings(10)
        finally:
            ended.set()
        systemd.await_pings()


def test_a_host_that_dies_while_the_device_films_teaches_nothing(picture_store):
    cut = threading.Event()

    def die(done, total):
        client._calls.timeout_s = 0.3
        cut.set()

    with connected(
        picture_store, lambda _, data: b"" if cut.is_set() else data, cameras={0: (eye := LiveCamera())}
    ) as client:
        with pytest.raises(LineError):
            client.enroll("red", DeviceCamera(0, 3, 0.3), progress=die)
        wait_for(lambda: eye.taken == 3)
        cut.clear()
        client._calls.timeout_s = 60
        assert client.classes() == {}


def test_a_long_filming_that_nobody_asks_after_is_dropped(picture_store):
    with peer_of(picture_store, cameras={0: LiveCamera()}) as peer:
        filming = {"label": "a", "camera": 0, "count": 2, "interval_ms": 500_000}
        job = peer.ask(C.STAGE, batch=b"b", part=0, lease_ms=50, wait_ms=0, **filming)["job"]
        assert peer.finish(C.CLASSES)["classes"] == []
        assert peer.ask(C.JOB, job=job) == error(Rc.NO_BATCH)


def test_each_change_is_logged_with_ids_and_counts_and_no_label(vector_store, caplog):
    caplog.set_level(logging.INFO, "pelm.serve")
    with connected(vector_store) as client:
        client.enroll("mug", X[:4])
        client.enroll("bowl", X[4:])
        first, second, *_ = (sample.id for sample in client.history(label="mug", samples=True)[0].samples)
        client.relabel("bowl", first)
        client.remove(second)
        client.rename("mug", "cup")
        client.config(strictness=0.25)
        client.forget("cup")
        client.enroll("plate", X[:3])
        client.undo()
    assert not re.search("mug|bowl|cup|plate", caplog.text)
    expected = [
        "Enrolled 4 new",
        "Enrolled 5 new",
        f"relabel: {first}, 1 moved",
        f"remove: {second}, 1 removed",
        "rename",
    ]
    expected += ["config: strictness=0.25", "forget: 2 removed", "Enrolled 3 new", "undo: 3 removed"]
    assert all(words in message for words, message in zip(expected, caplog.messages, strict=True)), caplog.messages


def test_a_store_that_is_swapped_under_the_server_is_seen_by_the_next_call(vector_store, tmp_path):
    def swap(label, dim):
        with Learner.create(tmp_path / label, dim=dim, hidden=0) as other:
            other.enroll(label, clusters(3, dim=dim)[0])
        shutil.rmtree(vector_store)
        (tmp_path / label).rename(vector_store)

    with served(vector_store) as port:
        with Client(port, FAST, connect_timeout_s=60) as client:
            client.enroll("first", X)
            assert client.predict(X[0])[0].best == "first"
            swap("second", 24)
            assert client.predict(X[0])[0].best == "second"
            swap("narrow", 5)
            assert client.classes() == {"narrow": 3}
        with Client(port, FAST, connect_timeout_s=60) as client:
            assert client.predict(clusters(1, dim=5)[0])[0].best == "narrow"


def test_a_class_that_is_enrolled_during_a_watch_is_in_the_next_event(picture_store):
    def last_is(state, label):
        return [(event.state, event.label) for event in client.events()][-1:] == [(state, label)]

    with (
        Stream(scene()) as stream,
        connected(picture_store, cameras=[f"0={stream.url}"], watch=WatchOptions(0)) as client,
    ):
        client.config(strictness=0.2)
        client.enroll("tray", DeviceCamera(0, 2), background=True)
        client.enroll("blue", noisy(scene("blue"), 4))
        client.enroll("red", noisy(scene("red"), 4))
        stream.pixels = scene("red")
        wait_for(lambda: last_is("known", "red"))
        seen = client.events()[-1].number
        stream.pixels = scene("blue")
        wait_for(lambda: last_is("known", "blue"))
        assert client.events(seen)[0].number == seen + 1


def test_it_watches_with_no_port_at_all(picture_store, tmp_path):
    clip = write_clip(tmp_path / "still.avi", [scene("red")] * 20)
    flags = ["--camera", f"0={clip}", "--watch", "camera:0", "--log", tmp_path / "events.log"]
    with ServerProcess(picture_store, None, *flags) as process:
        wait_for(lambda: "Event 1" in process.said())
        process.process.terminate()
        assert process.process.wait(60) == 0
    assert '"unknown"' in (tmp_path / "events.log").read_text()
