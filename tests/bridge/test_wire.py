"""The wire format, against the `smp` library's and under fuzzing."""

import random
import tracemalloc

import cbor2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from smp import packet
from smp.os_management import EchoWriteRequest
from smpclient.transport.serial.framing.cobs import Cobs

from pelm_bridge.wire.framing import Decoder, Framing, encode
from pelm_bridge.wire.messages import Message, decode_map
from pelm_bridge.wire.numbers import Rc, Refusal
from tests.bridge.rig import BOOT_TEXT

ECHO = Message(2, 1, 0, 7, 0, cbor2.dumps({"d": "hello " * 60}))
messages = st.builds(
    Message, st.integers(0, 3), st.integers(0, 1), st.integers(0, 65535), st.integers(0, 255), st.integers(0, 255),
    st.binary(max_size=600),
).filter(lambda message: any(bytes(message)))  # fmt: skip
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**64), 2**64 - 1) | st.floats(allow_nan=False) | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
    max_leaves=6,
)


def decoded(data):
    """The same, whether the bytes come at once or one by one."""
    decoder, whole = Decoder(), Decoder().feed(data)
    assert [found for byte in data for found in decoder.feed(bytes([byte]))] == whole
    return whole


def test_our_bytes_are_the_smp_librarys():
    theirs = EchoWriteRequest(d="hello " * 60, sequence=7).BYTES
    assert bytes(ECHO) == theirs
    assert encode(ECHO, Framing.COBS) == b"\0" + b"".join(Cobs().encode(theirs))
    assert encode(ECHO, Framing.CONSOLE) == b"".join(packet.encode(theirs, line_length=128))
    for line_length in (8, 127, 8192):
        assert decoded(b"".join(packet.encode(theirs, line_length))) == [(ECHO, Framing.CONSOLE)]


@given(st.lists(st.tuples(messages, st.sampled_from(Framing), st.sampled_from([b"", BOOT_TEXT, b"x"])), max_size=4))
def test_both_framings_mix_with_noise(sent):
    assert decoded(b"".join(noise + encode(m, kind) for m, kind, noise in sent)) == [(m, kind) for m, kind, _ in sent]


@pytest.mark.parametrize("before", [b"", b"AT\r", b"\x02\x0a\x01 half a frame", encode(ECHO, Framing.CONSOLE)])
def test_the_leading_zero_is_not_required(before):
    assert decoded(before + encode(ECHO, Framing.COBS)[1:])[-1] == (ECHO, Framing.COBS)


def test_console_lines_may_end_in_crlf_and_have_log_lines_between():
    data = encode(ECHO, Framing.CONSOLE).replace(b"\n", b"\r\n[1.0] log\r\n")
    assert decoded(data) == [(ECHO, Framing.CONSOLE)]


@pytest.mark.parametrize("kind", Framing)
def test_a_damaged_frame_is_never_misread_and_the_next_is_read(kind):
    frame = encode(ECHO, kind)
    for at in range(len(frame)):
        for damaged in (frame[:at] + frame[at + 1 :], frame[:at] + bytes([frame[at] ^ 0x10]) + frame[at + 1 :]):
            found = Decoder().feed(damaged + frame)
            assert found and set(found) == {(ECHO, kind)}


def test_a_console_frame_inside_a_picture_stays_data():
    undo = encode(Message(2, 1, 77, 0, 11, cbor2.dumps({"rid": b"12345678"})), Framing.CONSOLE)
    carrier = Message(2, 1, 77, 1, 7, cbor2.dumps({"image": b"\xff\xd8\n" + undo + b"\xff\xd9"}))
    assert decoded(encode(carrier, Framing.COBS)) == [(carrier, Framing.COBS)]


def test_after_a_pause_half_a_cobs_frame_does_not_hide_a_console_frame():
    decoder = Decoder()
    decoder.feed(encode(ECHO, Framing.COBS)[:40])
    decoder.pause()
    assert decoder.feed(encode(ECHO, Framing.CONSOLE)) == [(ECHO, Framing.CONSOLE)]


@pytest.mark.parametrize("filler", [b"A", b"\x01", b"\x04\x14AAAA\n"])
def test_an_endless_frame_takes_bounded_memory(filler):
    decoder, piece = Decoder(), filler * (4096 // len(filler))
    tracemalloc.start()
    found = decoder.feed(b"\x06\x09//8A\n")
    for _ in range(200):
        found += decoder.feed(piece)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000
    assert found + decoder.feed(encode(ECHO, Framing.COBS)) == [(ECHO, Framing.COBS)]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        new = rng.choice([rng.randbytes(rng.randrange(4)), b"\0", b"\n", b"\x06\x09", b"\xff", b"\x9f", b"\xbf"])
        data[at : at + rng.randrange(3)] = new
    return bytes(data)


def test_fuzzed_frames_yield_only_what_was_sent():
    rng, decoder = random.Random(0), Decoder()
    for _ in range(5000):
        for message, _ in decoder.feed(mutate(encode(ECHO, rng.choice(list(Framing))), rng)):
            assert message == ECHO
    assert decoder.feed(encode(ECHO, Framing.COBS))[-1] == (ECHO, Framing.COBS)


@settings(max_examples=100)
@given(st.dictionaries(st.text(max_size=5), values, max_size=4))
def test_maps_decode_as_cbor2_wrote_them(fields):
    assert decode_map(cbor2.dumps(fields)) == fields


def test_fuzzed_cbor_is_refused_or_read_as_cbor2_reads_it():
    rng, read = random.Random(1), 0
    seed = cbor2.dumps({"a": [1, -2, 3.5, None, {"b": b"xyz"}], "label": "mug", "n": 70000})
    for _ in range(20_000):
        body = mutate(seed, rng)
        try:
            fields = decode_map(body)
        except Refusal as refusal:
            assert refusal.rc in (Rc.MALFORMED, Rc.TOO_LARGE)
        else:
            assert repr(fields) == repr(cbor2.loads(body))
            read += 1
    assert read > 100


def test_maps_of_indefinite_length_are_read_as_zephyr_writes_them():
    assert decode_map(bytes.fromhex("bf6161 9f0102ff 6162 5f41014102ff ff")) == {"a": [1, 2], "b": b"\1\2"}


@pytest.mark.parametrize(
    ("body", "rc"),
    [
        (b"\xa1\x61a" + b"\x81" * 10_000 + b"\0", Rc.TOO_LARGE),
        (b"\xa1\x61a" + b"\x9f" * 10_000, Rc.TOO_LARGE),
        (b"\xa1\x61a\x99\x27\x10" + b"\x80" * 10_000, Rc.TOO_LARGE),
        (b"\xa1\x61a\x9b" + b"\xff" * 8, Rc.MALFORMED),
        (b"\xa1\x61a\x5b" + b"\x7f" * 8, Rc.MALFORMED),
        (b"\xa1\x61a\xd8\x23\x61*", Rc.MALFORMED),
        (b"\xa1\x61a\x61\xff", Rc.MALFORMED),
        (b"\xa1\x01\x02", Rc.MALFORMED),
        (b"\xa0\x00", Rc.MALFORMED),
        (b"\x80", Rc.MALFORMED),
    ],
    ids=["deep", "open", "many", "long array", "long bytes", "tag", "utf-8", "key", "trailing", "no map"],
)
def test_unfit_cbor_is_refused(body, rc):
    with pytest.raises(Refusal) as caught:
        decode_map(body)
    assert caught.value.rc == rc
