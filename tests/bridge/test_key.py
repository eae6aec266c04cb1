"""Without the key, with a wrong one, or by replaying a recording, nothing changes and nothing is shared."""

import hashlib
import hmac
import shutil

import cbor2
import numpy as np
import pytest
import serial

import pelm
from pelm import Learner
from pelm_bridge import Client, DeviceCamera
from pelm_bridge.policy import read_key
from pelm_bridge.wire import signing
from pelm_bridge.wire.framing import Decoder, Framing, encode
from pelm_bridge.wire.messages import Message
from pelm_bridge.wire.numbers import Rc
from tests.bridge.rig import FAST, KEY, BadLine, C, LiveCamera, connected, error, peer_of, served
from tests.helpers import clusters

X = clusters(200)[0]
OPEN_TO_ALL = {"key": KEY, "share": True, "snapshots": True}


def revision(store):
    with Learner.open(store) as learner:
        return learner.summary().revision


def signed(nonce, counter, command, key=KEY, **fields):
    """As docs/protocol.md says, without pelm's own signer."""
    body = cbor2.dumps({**fields, "auth": counter.to_bytes(4, "big") + bytes(16)})[:-16]
    return command, body + hmac.new(key, nonce + bytes([command]) + body, hashlib.sha256).digest()[:16]


@pytest.mark.parametrize(("key", "cause"), [(None, "without its key"), (b"another key, just as long", "another key")])
def test_a_stranger_may_only_ask(picture_store, photos, tmp_path, key, cause):
    with Learner.open(picture_store) as learner:
        learner.config(keep_pictures=True)
        learner.learn(photos)
        sample = learner.history(samples=True)[0].samples[0].id
        learner.backup(tmp_path / "old.pelm")
    other = shutil.copytree(picture_store, tmp_path / "other")
    (wrong := tmp_path / "wrong.key").write_bytes(key or b"")
    before = revision(picture_store)
    with connected(picture_store, key_file=key and wrong, cameras={0: LiveCamera()}, **OPEN_TO_ALL) as client:
        for forbidden in [
            lambda: client.enroll("a", "camera:0"),
            lambda: client.learn(photos),
            lambda: client.undo(),
            lambda: client.forget("red"),
            lambda: client.remove(sample),
            lambda: client.relabel("blue", sample),
            lambda: client.rename("red", "pink"),
            lambda: client.config(strictness=0.1),
            lambda: client.tune(known=0.9),
            lambda: client.check(repair=True),
            lambda: client.restore(tmp_path / "old.pelm"),
            lambda: client.merge(other),
            lambda: client.sync(other),
            lambda: client.backup(tmp_path / "new.pelm"),
            lambda: client.picture(sample),
            lambda: client.snapshot("camera:0"),
            lambda: client.preview(),
            lambda: client.history(samples=True),
            lambda: client.review(),
            lambda: client.undo(dry_run=True),
        ]:
            with pytest.raises(pelm.StoreError, match=cause):
                forbidden()
        assert client.predict(photos / "red/0.jpg")[0].best == "red"
        assert len(client.history()) == 1
    assert revision(picture_store) == before and not list(tmp_path.glob("new.pelm*"))


def test_a_recording_is_useless_then_and_after_a_restart(picture_store, key_file, tmp_path):
    decoder, recording = Decoder(), []

    def record(end, data):
        recording.extend(message for message, _ in (decoder.feed(data) if end == 1 else ()))
        return data

    def replay(peer, messages):
        replies = [(message.command, peer.raw(message.command, message.body)) for message in messages]
        return {reply.get("err", {}).get("rc") for command, reply in replies if command not in harmless}

    harmless = (C.HELLO, C.CHALLENGE, C.UPLOAD)
    with served(picture_store, record, cameras={0: LiveCamera()}, **OPEN_TO_ALL) as port:
        with Client(port, FAST, key_file=key_file, connect_timeout_s=60) as client:
            client.enroll("noise", np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8))
            client.enroll("filmed", DeviceCamera(0, 3))
            client.backup(tmp_path / "copy.pelm", backbone=False)
            client.undo()
        before = revision(picture_store)
        assert {C.UPLOAD, C.ENROLL, C.BACKUP, C.JOB, C.UNDO} <= {message.command for message in recording}
        # The live server still has the nonce, the upload and the jobs, so the challenges are left out at first.
        taped = list(recording)
        with Eavesdropper(port) as peer:
            unchallenged = [message for message in taped if message.command != C.CHALLENGE]
            assert replay(peer, unchallenged) == replay(peer, taped) == {Rc.BAD_KEY}
    with peer_of(picture_store, cameras={0: LiveCamera()}, **OPEN_TO_ALL) as peer:
        assert replay(peer, taped) == {Rc.BAD_KEY, Rc.NO_JOB}
    assert revision(picture_store) == before


class Eavesdropper(serial.Serial):
    def raw(self, command, body):
        self.write(encode(Message(2, 1, 77, 0, command, body), Framing.COBS))
        decoder = Decoder()
        while not (found := decoder.feed(self.read(self.in_waiting or 1))):
            pass
        return cbor2.loads(found[0][0].body)


def test_every_byte_of_a_request_is_signed(vector_store):
    with peer_of(vector_store, key=KEY) as peer:
        nonce = peer.ask(C.CHALLENGE)["nonce"]
        request = {"rid": b"1234", "label": "a", "vector": X[0].tobytes()}
        command, body = signed(nonce, 1, C.ENROLL, **request)
        for at in range(len(body)):
            assert "err" in peer.raw(command, body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :])
        assert peer.raw(C.UNDO, signed(nonce, 1, C.CLASSES, rid=b"1234")[1]) == error(Rc.BAD_KEY)
        # An upload's chunks are covered through their SHA-256.
        whole = cbor2.dumps(request)
        last = {"off": 50, "data": whole[50:], "sha": hashlib.sha256(whole).digest()}
        peer.ask(C.UPLOAD, data=whole[:50].replace(b"\x61a", b"\x61b"))
        assert peer.raw(*signed(nonce, 1, C.ENROLL, **last)) == error(Rc.BAD_UPLOAD)
        assert peer.finish(C.CLASSES)["classes"] == []


def test_a_signed_retry_acts_once_even_after_a_restart(vector_store):
    with Learner.open(vector_store) as learner:
        learner.enroll("a", X[0])
        learner.enroll("b", X[1])
    for _ in range(2):
        with peer_of(vector_store, key=KEY) as peer:
            nonce, counters = peer.ask(C.CHALLENGE)["nonce"], iter(range(1, 1000))
            for _ in range(2):
                while "job" in (reply := peer.raw(*signed(nonce, next(counters), C.UNDO, rid=b"1234"))):
                    pass
                assert "removed" in reply
            assert peer.finish(C.CLASSES)["classes"] == [["a", 1]]


def test_a_stranger_cannot_cancel_an_enrolment(picture_store):
    with peer_of(picture_store, key=KEY, cameras={0: LiveCamera()}) as peer:
        nonce = peer.ask(C.CHALLENGE)["nonce"]
        slow = {"rid": b"1234", "label": "a", "camera": 0, "count": 2, "interval_ms": 500_000, "wait_ms": 0}
        job = peer.raw(*signed(nonce, 1, C.ENROLL, **slow))["job"]
        assert peer.ask(C.CANCEL) == peer.ask(C.CANCEL, job=job) == peer.ask(C.JOB, job=job) == error(Rc.NEEDS_KEY)
        assert peer.raw(*signed(nonce, 2, C.CANCEL, job=job)) == {}


def test_a_message_that_was_held_back_goes_stale():
    verifier = signing.Verifier(KEY)
    nonce = verifier.challenge(100.0)
    command, body = signed(nonce, 1, C.UNDO)
    message = Message(2, 1, 77, 0, command, body)
    assert verifier.verify(message, body[-20:], 161.0) is signing.Signature.BAD
    assert verifier.verify(message, body[-20:], 159.0) is signing.Signature.GOOD


def test_the_key_works_through_noise_and_is_ignored_where_there_is_none(vector_store, key_file):
    with connected(vector_store, BadLine(), key=KEY, key_file=key_file) as client:
        assert client.enroll("a", X).added == 200
        for vector in -X[:20]:
            client.enroll("mistake", vector)
            assert client.undo().removed == {"mistake": 1}
    with connected(vector_store, key_file=key_file) as client:
        assert client.forget("a").removed == {"a": 200}


def test_a_key_file_as_editors_save_it(tmp_path):
    file = tmp_path / "key"
    for content in (KEY, KEY + b"\n", KEY + b"\r\n\r\n", b"\xef\xbb\xbf" + KEY + b" \r\n"):
        file.write_bytes(content)
        assert read_key(file) == KEY
    for content in (b"", b"secret\n", b"x" * 5000):
        file.write_bytes(content)
        with pytest.raises(pelm.InputError, match="16 to 1,024 bytes"):
            read_key(file)
    with pytest.raises(pelm.InputError, match="Cannot read"):
        read_key(tmp_path)
