"""Noise, late replies and a server that is killed must leave what a clean run leaves."""

import os
import shutil
import signal
import threading

import cbor2
import pytest

from pelm import Enrolment, Learner, Removal
from pelm_bridge import Client, DeviceCamera, LineError
from pelm_bridge.wire.framing import Decoder, Framing, encode
from tests.bridge.rig import (
    FAST,
    BadLine,
    C,
    Killer,
    ServerProcess,
    connected,
    open_service,
    running,
    virtual_cable,
    wait_for,
)
from tests.helpers import clusters


def teach(target, count=1000, dim=24):
    """Samples count once whatever happens, so it is the `undo`s and the counts that would show a request done twice."""
    x, labels = clusters(count, classes=10, dim=dim)
    # The label must outlive each undo, or the result that is kept for a retry would be wiped of it.
    target.enroll("mistake", -x[1])
    for i, (vector, label) in enumerate(zip(x, labels, strict=True)):
        assert target.enroll(label, vector) == Enrolment(1, 0)
        if i % 50 == 0:
            assert target.enroll("mistake", -vector) == Enrolment(1, 0)
            assert target.undo() == Removal({"mistake": 1}, 0)
    assert target.enroll("long", clusters(600, dim=dim, seed=1)[0]) == Enrolment(600, 0)
    return target.info().digest


@pytest.fixture(scope="module")
def clean_digest(tmp_path_factory):
    with Learner.create(tmp_path_factory.mktemp("clean"), dim=24, hidden=16) as learner:
        return teach(learner)


@pytest.mark.slow
def test_a_thousand_enrolments_through_noise(vector_store, clean_digest):
    with connected(vector_store, line := BadLine()) as client:
        assert teach(client) == clean_digest
    assert min(line.faults.values()) >= 5, line.faults


@pytest.mark.slow
def test_a_thousand_enrolments_through_kills(vector_store, clean_digest):
    killer = Killer([(C.ENROLL, 300), (C.UNDO, 12), (C.UPLOAD, 1), (C.STAGE, 2)])
    with (
        virtual_cable(killer) as (device, host),
        ServerProcess(vector_store, device) as killer.server,
        Client(host, FAST) as client,
    ):
        assert teach(client) == clean_digest
    assert not killer.moments


def test_a_late_reply_with_the_right_sequence_is_discarded(vector_store):
    decoder = Decoder()

    def stale_first(end, data):
        if end == 1:
            return data
        replies = [reply for reply, _ in decoder.feed(data)]
        tags = [cbor2.loads(reply.body)["tag"] for reply in replies]
        stale = [type(r)(3, 1, 77, r.sequence, r.command, cbor2.dumps({"classes": [["old", 1]], "tag": t ^ 2**20}))
                 for r, t in zip(replies, tags, strict=True)]  # fmt: skip
        return b"".join(encode(reply, Framing.COBS) for reply in stale + replies)

    with connected(vector_store, stale_first) as client:
        assert client.classes() == {}


def test_chunks_shrink_on_a_line_that_loses_long_messages(tmp_path):
    Learner.create(tmp_path / "s", dim=1408, hidden=0).close()
    with connected(tmp_path / "s", lambda end, data: data[:1500] if end else data) as client:
        assert client.enroll("a", clusters(1, dim=1408)[0]).added == 1


def test_a_device_that_falls_silent_is_reported_and_then_used_again(vector_store):
    cut = threading.Event()
    with connected(vector_store, lambda end, data: b"" if cut.is_set() else data) as client:
        cut.set()
        client._calls.timeout_s = 0.5
        with pytest.raises(LineError, match="stopped answering"):
            client.classes()
        cut.clear()
        client._calls.timeout_s = 30
        assert client.classes() == {}


def test_both_ends_reopen_ports_that_vanished(vector_store, tmp_path, caplog):
    names = tmp_path / "device", tmp_path / "host"

    def plug(cable):
        for name, port in zip(names, cable.__enter__(), strict=True):
            name.symlink_to(port)
        return cable

    cable = plug(virtual_cable())
    with open_service(vector_store) as service, running(service, str(names[0])), Client(names[1], FAST) as client:
        client.enroll("a", clusters(1)[0])
        for name in names:
            name.unlink()
        cable.__exit__(None, None, None)
        wait_for(lambda: "Waiting for" in caplog.text)
        cable = plug(virtual_cable())
        assert client.classes() == {"a": 1}
    cable.__exit__(None, None, None)


def test_sigterm_stops_cleanly_and_the_enrolment_goes_on_after_a_restart(picture_store, videos):
    with virtual_cable() as (device, host), ServerProcess(picture_store, device, "--camera", videos[0]) as server:
        statuses = []

        def stop_once(done, total):
            if done and not statuses:
                os.kill(server.process.pid, signal.SIGTERM)
                statuses.append((server.process.wait(30), server.said().splitlines()[-1]))
                with Learner.open(shutil.copytree(picture_store, picture_store.with_name("copy"))) as copy:
                    assert copy.classes() == {}
                server.kill()
                server.start()

        with Client(host, FAST) as client:
            assert client.enroll("red", DeviceCamera(0, 4, 0.7), progress=stop_once) == Enrolment(4, 0)
    assert statuses == [(0, "Stopped.")]
