"""One request and its reply, over a line that may damage, lose, delay or repeat either.

Every request is safe to send again. Each try carries a new `tag`, which the device echoes, so that a late reply
is never taken for the answer to something else: SMP's sequence number has only 8 bits.
"""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import serial

from pelm_bridge.errors import LineError
from pelm_bridge.ports import PORT_ERRORS, diagnose, open_port, wire_time_s
from pelm_bridge.wire import framing, numbers
from pelm_bridge.wire.messages import VERSION_2, WRITE, Map, Message, decode_map, encode_map
from pelm_bridge.wire.numbers import Refusal
from pelm_bridge.wire.signing import Signer

_MIN_CHUNK_BYTES, _MAX_CHUNK_BYTES = 128, 12_000
_MIN_MARGIN_S, _MAX_MARGIN_S = 0.15, 2.0
_POLL_S = 0.02
_HEARD_BYTES = 512
_STARTING = "It may still be starting, if it was turned on in the last minute or two."
_PORT_GONE: tuple[type[Exception], ...] = (LineError, *PORT_ERRORS)


Request = tuple[int, Map]
"""A command's number, and its keys."""


class Link(Protocol):
    """A way to a device. One thread at a time uses it."""

    name: str
    chunk_bytes: int
    """How much to send at once."""
    is_fast: bool
    """Whether bytes are so cheap that pictures should cross without loss."""
    signer: Signer | None

    def exchange(self, build: Callable[[], Request], patience_s: float) -> tuple[int, Map]:
        """`build` makes the request, afresh for each try. Returns the command that was answered, and its reply."""

    def forgive(self) -> None:
        """Forget the messages that were lost while the device was still starting."""

    def give_up(self) -> None:
        """Any thread may call this, to end another's wait for a silent device."""

    def close(self) -> None: ...


def stopped_answering(name: str) -> LineError:
    return LineError(
        f"The device on {name} stopped answering; check its connection and `pelm serve`, and then see with "
        "`pelm info` whether the last change was made."
    )


class SerialLink:
    is_fast = False

    def __init__(self, name: str, baud: int, trace: Callable[[str], None] | None) -> None:
        self.name = name
        self.baud = baud
        self._trace = trace
        self.chunk_bytes = _MAX_CHUNK_BYTES
        """It shrinks on a line that damages long messages."""
        self._margin_s = _MIN_MARGIN_S
        """Extra time to wait for each reply. It grows on a board that replies late."""
        self._port: serial.Serial | None = self._open()
        self._decoder = framing.Decoder()
        self._sequence, self._tag = secrets.randbits(8), secrets.randbits(32)
        self.signer: Signer | None = None
        self._heard = b""
        self._stranger: Message | None = None
        self._closed = False
        self._has_answered = False

    def give_up(self) -> None:
        self._closed = True

    def close(self) -> None:
        self.give_up()
        self._drop_port()

    def exchange(self, build: Callable[[], Request], patience_s: float) -> tuple[int, Map]:
        self._sequence, self._heard, self._stranger = (self._sequence + 1) % 256, b"", None
        give_up_at, chunk_bytes = time.monotonic() + patience_s, self.chunk_bytes
        tries: dict[int, int] = {}
        while time.monotonic() < give_up_at:
            if self._closed:
                raise LineError(f"The client of {self.name} is closed; open another.")
            command, fields = build()
            self._tag = (self._tag + 1) % 2**32
            tries[self._tag] = command
            tagged = {**fields, "tag": self._tag}
            body = self.signer.encode(command, tagged) if self.signer else encode_map(tagged)
            message = Message(WRITE, VERSION_2, numbers.GROUP, self._sequence, command, body)
            sending_s = wire_time_s(len(body) + 16, self.baud)
            give_up_at += sending_s
            allowed_s = (
                sending_s
                + fields.get("wait_ms", 0) / 1000
                + wire_time_s(fields.get("page", numbers.DEFAULT_PAGE_BYTES), self.baud)
                + min(self._margin_s * 1.5 ** min(len(tries) - 1, 10), _MAX_MARGIN_S)
            )
            reply = self._try(message, tries, time.monotonic() + allowed_s)
            if reply is None:
                self.chunk_bytes = max(self.chunk_bytes // 2, _MIN_CHUNK_BYTES)
                continue
            self._has_answered, tag = True, reply.pop("tag")
            if tag != self._tag:
                self.chunk_bytes, self._margin_s = chunk_bytes, min(2 * self._margin_s, _MAX_MARGIN_S)
            elif len(tries) == 1:
                self.chunk_bytes = min(self.chunk_bytes * 5 // 4, _MAX_CHUNK_BYTES)
                self._margin_s = max(0.95 * self._margin_s, _MIN_MARGIN_S)
            return tries[tag], reply
        raise stopped_answering(self.name) if self._has_answered else LineError(self._silence())

    def forgive(self) -> None:
        self.chunk_bytes = _MAX_CHUNK_BYTES

    def _open(self) -> serial.Serial:
        return open_port(self.name, self.baud, _POLL_S, _MAX_CHUNK_BYTES + 1024)

    def _drop_port(self) -> None:
        port, self._port = self._port, None
        if port is not None:
            with suppress(*PORT_ERRORS):
                port.close()

    def _try(self, message: Message, tries: dict[int, int], until: float) -> Map | None:
        if self._trace:
            self._trace(f"> {message.describe()}{' (again)' if len(tries) > 1 else ''}")
        try:
            port = self._port = self._port or self._open()
            port.write(framing.encode(message, framing.Framing.COBS))
            while True:
                # The clock is read first, so that a host that was suspended still looks at what has come.
                late, data = time.monotonic() > until, port.read(port.in_waiting or 1)
                self._heard = (self._heard + data)[-_HEARD_BYTES:]
                replies = [self._match(found, tries) for found, _ in self._decoder.feed(data)]
                if (reply := next(filter(None, replies), None)) or late:
                    return reply
        except _PORT_GONE:
            # The adapter is unplugged, or the board behind a USB port is restarting.
            self._drop_port()
            time.sleep(min(max(until - time.monotonic(), 0.05), 0.5))
            return None

    def _match(self, message: Message, tries: dict[int, int]) -> Map | None:
        fields: Map = {}
        with suppress(Refusal):
            fields = decode_map(message.body, len(message.body))
        tag = fields.get("tag")
        is_ours = not message.is_request and isinstance(tag, int) and tries.get(tag) == message.command
        if self._trace:
            self._trace(f"< {message.describe()}{'' if is_ours else ' (discarded)'}")
        if not is_ours and message.sequence == self._sequence and (message.is_request or tag is None):
            self._stranger = message
        return fields if is_ours else None

    def _silence(self) -> str:
        name = self.name
        if problems := diagnose(name):
            return " ".join(problems)
        if b"login:" in self._heard or b"Password:" in self._heard:
            return (
                f"A login console answers on {name}; on the device, run `pelm ports` for the command that turns "
                "it off, then start `pelm serve`."
            )
        if self._stranger is not None and not self._stranger.is_request:
            return f"The device on {name} speaks SMP but is not pelm; check the port with `pelm ports`."
        if self._stranger is not None or b"^@" in self._heard:
            return (
                f"{name} only echoes what it is sent; start `pelm serve` on the device, and check TX and RX. "
                f"{_STARTING}"
            )
        if self._heard:
            return (
                f"{name} gives only noise at {self.baud} baud; set --baud to the rate that `pelm serve` has. "
                f"{_STARTING}"
            )
        return (
            f"Nothing answers on {name} at {self.baud} baud; check that `pelm serve` runs on the device with the "
            f"same --baud, and that each TX is wired to the other's RX. {_STARTING}"
        )
