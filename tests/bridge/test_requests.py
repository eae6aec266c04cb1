"""The request handlers, as a peer that follows docs/protocol.md meets them, and as one that does not."""

import hashlib
import io
import random
import re
import threading
import zlib

import cbor2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from pelm import Learner
from pelm.head.classifier import solution_type
from pelm_bridge.server import batch, service
from pelm_bridge.wire.framing import Decoder, encode
from pelm_bridge.wire.messages import Message
from pelm_bridge.wire.numbers import MAX_UPLOAD_BYTES, Rc
from tests.bridge.rig import C, LiveCamera, error, peer_of, wait_for
from tests.helpers import ROOT, clusters

X = [row.tobytes() for row in clusters(40)[0]]
PAGE = (ROOT / "docs" / "protocol.md").read_text(encoding="utf-8")


@pytest.fixture
def peer(vector_store):
    with peer_of(vector_store) as peer:
        yield peer


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def test_the_pages_numbers_are_the_codes():
    rows = set(re.findall(r"^\| (\d+) \| `([a-z_]+)`", PAGE, re.MULTILINE))
    assert rows == {(str(member.value), member.name.lower()) for member in (*C, *Rc)}


def test_the_pages_worked_bytes_are_what_the_server_says(tmp_path):
    Learner.create(tmp_path / "s", dim=2, hidden=0).close()
    lines = re.findall(r"^([<>]) ((?:[0-9a-f]{2}\s+)+)", PAGE, re.MULTILINE)
    assert [sign for sign, _ in lines] == [">", "<"] * 5
    with peer_of(tmp_path / "s") as peer:
        for (_, sent), (_, answered) in zip(lines[::2], lines[1::2], strict=True):
            ((request, kind),) = Decoder().feed(bytes.fromhex(sent))
            wait_for(lambda request=request: b"cjob" not in peer.dispatcher.answer(request).body)
            assert encode(peer.dispatcher.answer(request), kind) == bytes.fromhex(answered)


def test_smps_other_groups_give_no_files_shell_or_reset(peer):
    for group, command in [(8, 0), (9, 0), (1, 1), (3, 0), (0, 5)]:
        assert peer.raw(command, cbor2.dumps({"name": "store.db", "argv": ["ls"]}), group) == {"rc": 8}
    assert peer.ask(200) == error(Rc.UNKNOWN_COMMAND)
    assert peer.raw(C.HELLO, b"", version=2) == {"rc": 13}
    assert peer.raw(C.UNDO, b"", version=0) == {"rc": 3}
    assert peer.dispatcher.answer(Message(3, 1, 77, 0, C.HELLO, b"")) is None


def test_a_peer_names_neither_files_nor_other_cameras(picture_store, photos, videos):
    with peer_of(picture_store, cameras=videos[:1]) as peer:
        assert peer.change(C.ENROLL, label="a", image=str(photos / "red/0.jpg")) == error(Rc.MALFORMED)
        assert peer.change(C.ENROLL, label="a", camera=videos[1][2:]) == error(Rc.MALFORMED)
        assert peer.change(C.ENROLL, label="a", camera=1) == error(Rc.NO_CAMERA)
        assert peer.finish(C.SNAPSHOT, camera=0) == error(Rc.NOT_PERMITTED)
        assert peer.change(C.ENROLL, label="a", camera=0, count=2) == {"added": 2, "skipped": 0}
        assert peer.ask(C.HELLO)["abilities"] == ["vector", "image", "camera", "change", "events"]


def test_read_only_refuses_every_change(vector_store):
    with Learner.open(vector_store) as learner:
        learner.enroll("a", clusters(2)[0])
    before = (vector_store / "store.db").read_bytes()
    with peer_of(vector_store, read_only=True) as peer:
        for command, fields in [
            (C.ENROLL, {"label": "b", "vector": X[5]}),
            (C.STAGE, {"batch": b"b", "part": 0, "label": "b", "vector": X[5]}),
            (C.UNDO, {}),
            (C.FORGET, {"label": "a"}),
            (C.RENAME, {"old": "a", "new": "b"}),
            (C.CONFIG, {"set": {"strictness": 0}}),
            (C.CHECK, {"repair": True}),
        ]:
            assert peer.change(command, **fields) == error(Rc.READ_ONLY)
        assert peer.finish(C.PREDICT, vector=X[0])["best"] == "a"
        assert peer.finish(C.CONFIG)["settings"]["keep"] != 0
    assert (vector_store / "store.db").read_bytes() == before


def test_a_retry_acts_once_even_after_a_restart(picture_store, videos):
    requests = [
        (C.ENROLL, {"label": "a", "camera": 0, "count": 2}),
        (C.ENROLL, {"label": "a", "camera": 0, "count": 3}),
        (C.UNDO, {}),
        (C.RENAME, {"old": "a", "new": "b"}),
    ]
    replies = []
    for _ in range(2):
        with peer_of(picture_store, cameras=videos) as peer:
            # All share one id, as from firmware with a poor generator. Only an equal request is a retry.
            replies.append([peer.finish(command, rid=b"same", **f) for command, f in requests for _ in range(2)])
            assert peer.finish(C.CLASSES)["classes"] == [["b", 2]]
    # The store keeps no name that it has lost, so a later retry of the removal gives no label.
    assert replies[1] == [{**reply, "removed": {}} if "removed" in reply else reply for reply in replies[0]]
    assert replies[0][4] == replies[0][5] == {"removed": {"a": 3}, "residue": 0}


def test_an_upload_must_match_its_sha(peer):
    body = cbor2.dumps({"rid": b"1234", "label": "a", "vector": X[0]})
    last = {"off": 50, "data": body[50:], "sha": hashlib.sha256(body).digest()}
    assert peer.ask(C.ENROLL, **last) == error(Rc.BAD_UPLOAD)
    assert peer.ask(C.UPLOAD, data=body[:49] + b"!") == {"off": 50}
    assert peer.ask(C.ENROLL, **last) == error(Rc.BAD_UPLOAD)
    assert peer.finish(C.CLASSES)["classes"] == []
    for _ in range(2):
        assert peer.ask(C.UPLOAD, data=body[:50]) == {"off": 50}
    assert peer.finish(C.ENROLL, **last) == peer.finish(C.ENROLL, **last) == {"added": 1, "skipped": 0}


def test_a_batch_is_whole_or_nothing(peer):
    stage = {"batch": b"b", "label": "a"}
    assert peer.finish(C.STAGE, part=0, vector=X[0], **stage) == {"staged": 1}
    assert peer.finish(C.STAGE, part=0, vector=X[0], **stage) == {"staged": 1}
    assert peer.finish(C.STAGE, part=1, samples=[{"vector": X[1]}, {"vector": bytes(96)}], **stage) == error(12)
    assert "sample 1: it is all zeros" in peer.ask(C.ERROR)["text"]
    assert peer.change(C.ENROLL, part=2, **stage) == error(Rc.NO_BATCH)
    assert peer.finish(C.CLASSES)["classes"] == []
    assert peer.change(C.ENROLL, part=1, vector=X[2], **stage) == {"added": 2, "skipped": 0}
    peer.finish(C.STAGE, part=0, vector=X[3], **stage)
    peer.dispatcher.batches.drop_stale(0)
    assert peer.change(C.ENROLL, part=1, **stage) == error(Rc.NO_BATCH)


def test_nothing_that_a_peer_sends_piles_up(peer, monkeypatch):
    assert peer.ask(C.PREDICT, vector=bytes(20_000)) == error(Rc.TOO_LARGE)
    assert peer.ask(C.PREDICT, samples=[{"vector": b""}] * 257) == error(Rc.TOO_LARGE)
    assert peer.ask(C.PREDICT, samples=[{"vector": b""}] * 200, top=10**6) == error(Rc.TOO_LARGE)
    replies = [peer.ask(C.UPLOAD, off=16_000 * i, data=bytes(16_000)) for i in range(MAX_UPLOAD_BYTES // 16_000 + 1)]
    assert replies[-2:] == [{"off": MAX_UPLOAD_BYTES // 16_000 * 16_000}, error(Rc.TOO_LARGE)]
    monkeypatch.setattr(batch, "_MAX_BYTES", 24 * 5)
    replies = [peer.finish(C.STAGE, batch=b"b", part=i, label="a", vector=X[i]) for i in range(6)]
    assert replies[-2:] == [{"staged": 5}, error(Rc.TOO_LARGE)]
    first = peer.ask(C.INFO, page=128)["job"]
    for _ in range(20):
        peer.finish(C.CLASSES)
    assert peer.ask(C.JOB, job=first) == error(Rc.NO_JOB)


def test_small_files_that_would_fill_memory_are_not_decoded(picture_store):
    notes, small = PngImagePlugin.PngInfo(), Image.new("RGB", (8, 8), "red")
    for i in range(8):
        notes.add_text(f"k{i}", "a" * 10**6, zip=True)
    jpeg = saved(small, "JPEG")
    at = jpeg.index(b"\xff\xc0") + 5
    with peer_of(picture_store) as peer:
        for image, cause in [
            (saved(Image.new("1", (8000, 8000)), "PNG"), "8000 × 8000"),
            (saved(Image.new("1", (1, 10**6)), "PNG"), "1 × 1000000"),
            (jpeg[:at] + b"\x3f\xff\x3f\xff" + jpeg[at + 4 :], "16383 × 16383"),
            (saved(small, "PNG", pnginfo=notes), "too many notes"),
            (saved(small, "TIFF"), "JPEG or PNG"),
        ]:
            assert peer.change(C.ENROLL, label="a", image=image) == error(Rc.BAD_INPUT)
            assert cause in peer.ask(C.ERROR)["text"]
        assert peer.change(C.ENROLL, label="a", image=jpeg)["added"] == 1


def test_long_replies_come_in_pages_of_the_size_asked(peer):
    labels = [f"{i:02}" + "x" * (i % 7) for i in range(40)]
    peer.change(C.ENROLL, samples=[{"label": a, "vector": x} for a, x in zip(labels, X, strict=True)])
    for page in range(128, 300, 3):
        listed, start = [], 0
        while start is not None:
            reply = peer.finish(C.CLASSES, start=start, page=page, tag=2**32 - 1)
            assert len(bytes(peer.last)) <= page
            listed, start = listed + reply["classes"], reply["next"]
        assert listed == [[label, 1] for label in labels]
    held, data = peer.finish(C.CLASSES, page=128), b""
    while len(data) < held["size"]:
        data += peer.ask(C.JOB, job=held["job"], off=len(data), page=128, tag=2**32 - 1)["data"]
        assert len(bytes(peer.last)) <= 128
    assert hashlib.sha256(data).digest() == held["sha"] and cbor2.loads(data)["classes"] == listed
    peer.change(C.FORGET, label="é" * 120)
    assert peer.ask(C.ERROR, page=128, tag=2**32 - 1)["text"].startswith("There is no class 'éé")
    assert len(bytes(peer.last)) <= 128


def test_slow_work_is_a_job_with_progress_that_can_be_cancelled(picture_store):
    with peer_of(picture_store, cameras={0: LiveCamera()}) as peer:
        job = peer.ask(C.ENROLL, rid=b"1234", label="a", camera=0, count=5, interval_ms=100_000, wait_ms=0)["job"]
        wait_for(lambda: peer.ask(C.JOB, job=job, wait_ms=10) == {"job": job, "done": 1, "total": 5})
        assert peer.raw(0, cbor2.dumps({"d": "still here"}), group=0) == {"r": "still here"}
        assert [peer.ask(C.CLASSES, wait_ms=0) for _ in range(4)][-1] == error(Rc.BUSY)
        assert peer.ask(C.CANCEL, job=job) == {}
        assert peer.finish(C.JOB, job=job) == error(Rc.CANCELLED)
        wait_for(lambda: peer.finish(C.CLASSES) == {"classes": [], "next": None})


def test_the_server_solves_when_idle_and_enrols_meanwhile(peer, monkeypatch):
    begun, go_on, stop = threading.Event(), threading.Event(), threading.Event()
    rule = solution_type(peer.service.learner.settings().recipe)
    fit = rule.fit
    monkeypatch.setattr(rule, "fit", lambda *given: (begun.set(), go_on.wait(60), fit(*given))[2])
    monkeypatch.setattr(service, "IDLE_S", 0)
    peer.change(C.ENROLL, label="a", vector=X[0])
    thread = threading.Thread(target=peer.service.run_chores, args=(lambda: False, stop))
    thread.start()
    try:
        assert begun.wait(60)
        assert peer.change(C.ENROLL, label="b", vector=X[1]) == {"added": 1, "skipped": 0}
        assert peer.finish(C.CLASSES)["classes"] == [["a", 1], ["b", 1]]
        go_on.set()
        with Learner.open(peer.service.learner.name) as other:
            wait_for(lambda: other.info().solved)
        assert peer.finish(C.PREDICT, vector=X[1])["best"] == "b"
    finally:
        go_on.set()
        stop.set()
        thread.join()


@pytest.mark.parametrize("store", ["vector_store", "picture_store"])
def test_fuzzed_requests_get_a_numbered_answer_and_harm_nothing(store, request, videos):
    store, rng = request.getfixturevalue(store), random.Random(0)
    outcomes = fuzz(store, videos, rng, 2000)
    assert (
        Rc.FAILED not in outcomes
        and outcomes.count(0) > 150
        and {Rc.MALFORMED, Rc.BAD_INPUT, Rc.NO_BATCH} < set(outcomes)
    )
    with Learner.open(store) as learner:
        assert learner.check().ok


def fuzz(store, cameras, rng, count):
    """Sound requests with a few values, keys or bytes changed. Returns the error numbers, with 0 for success."""
    picture = Image.effect_noise((24, 16), 60).convert("RGB")
    jpeg, png = saved(picture, "JPEG", progressive=True), saved(picture, "PNG")
    odd = [
        None, True, 0, 1, 2, -1, 2**32, 2**64 - 1, 0.5, float("nan"), float("inf"), "", "a", "b", "\0", "../x",
        b"", b"b", bytes(16), bytes(32), X[0], b"\xff" * 96, jpeg, [], [[]], [0, 0, 1e-300, 1], [1, 1, 1e-12, 1e-12],
        [0, 0, 5e-324, 5e-324], [0.5] * 4, {}, {1: 2}, [{}], [{1: 2}], {"self": 1}, {"request_id": "a"}, {"keep": -1},
        [["a", b"x"]], "é" * 200,
    ]  # fmt: skip
    with peer_of(store, cameras=cameras, snapshots=True, share=True) as peer:
        vector = np.ones(peer.service.learner.settings().recipe.dim, "<f4").tobytes()
        samples = [{"vector": vector}, {"image": jpeg, "id": bytes(16)}, {"image": png, "crop": [0, 0, 0.5, 1]}]
        samples += [{"camera": 0, "crop": [0, 0, 1, 1]}, {"samples": [{"vector": vector}]}]
        sound = [
            *((C.ENROLL, {**s, "label": "a", "feedback": True, "background": False}) for s in samples),
            *((C.STAGE, {**s, "label": "b", "batch": b"b", "part": 0}) for s in samples),
            *((C.PREDICT, {**s, "top": 2}) for s in samples),
            (C.ENROLL, {"batch": b"b", "part": 1, "group": bytes(8), "more": True, "warnings": True}),
            (C.RENAME, {"old": "a", "new": "c"}), (C.FORGET, {"label": "c"}), (C.CONFIG, {"set": {"strictness": 0.4}}),
            (C.KNOWN, {"ids": [["a", bytes(16)]]}), (C.CLASSES, {"start": 0, "page": 128}), (C.SNAPSHOT, samples[3]),
            (C.UPLOAD, {"off": 0, "data": b"\xa0"}), (C.INFO, {"sha": hashlib.sha256(b"\xa0").digest(), "off": 1}),
            (C.PREDICT, {"samples": [samples[0], samples[3]], "views": 2, "state": True}),
            (C.ENROLL, {**samples[1], "label": "n", "name": "n", "not_this": True, "mirror": True, "classes": True}),
            (C.HISTORY, {"label": "a", "samples": True}), (C.PICTURE, {"id": "a"}), (C.TUNE, {"known": 0.9}),
            (C.REMOVE, {"ids": ["a"], "dry_run": False}), (C.RELABEL, {"label": "b", "ids": ["b"]}),
            (C.SUMMARY, {"unless": "a"}), (C.PREVIEW, {"camera": 0, "side": 16}), (C.EXCHANGE, {"request": b"b"}),
            (C.BACKUP, {"file": bytes(32), "at": 0, "have": bytes(16)}), (C.BACKUP, {"backbone": True}),
            (C.RESTORE, {"file": bytes(32), "length": 9, "at": 0, "block": zlib.compress(b"b")}),
            (C.RESTORE, {"file": bytes(32), "commit": True}), (C.HELLO, {"features": True}), (C.ERROR, {"parts": True}),
            (C.SET_REGION, {"name": "r", "box": [0, 0, 0.5, 1]}), (C.SET_SQUARE, {"camera": 0, "box": "0,0,1,1"}),
            (C.PREDICT, {**samples[3], "regions": ["r"], "whole": True, "heat": True}), (C.DISMISS, {"ids": ["a"]}),
            (C.ENROLL, {**samples[1], "label": "a", "region": "r", "burst": "b", "first": 0, "once": b"1234"}),
            (C.ENROLL, {**samples[1], "marks": [["a", 0.5, 0.5, 0.1, 0.1]]}), (C.SET_MARKS, {"id": "a", "marks": []}),
            (C.JOB, {"job": 1, "off": 0}), (C.CHECK, {"repair": True}),
            *((command, {"tag": 1}) for command in (C.HELLO, C.ERROR, C.CANCEL, C.SOLVE, C.UNDO, C.INFO, C.REVIEW)),
        ]  # fmt: skip
        keys, outcomes = sorted({key for _, fields in sound for key in fields} | {"count", "rid"}), []
        for _ in range(count):
            command, fields = rng.choice(sound)
            fields = {**fields, "rid": rng.randbytes(8)}
            for _ in range(rng.choice([0, 1, 1, 1, 2])):
                fields[rng.choice(keys if rng.random() < 0.2 else list(fields))] = rng.choice(odd)
            body = bytearray(cbor2.dumps(fields))
            for _ in range(rng.choice([0, 0, 1, 3])):
                body[rng.randrange(len(body))] = rng.randrange(256)
            reply = peer.raw(command if rng.random() < 0.95 else rng.randrange(56), bytes(body))
            while "done" in reply:
                reply = peer.ask(C.JOB, job=reply["job"])
            outcomes.append(reply["err"]["rc"] if "err" in reply else 0)
    return outcomes
