"""SMP's two framings for a serial line, told apart as the bytes come.

Whatever fails its CRC is noise, and is dropped without a word: boot text, a modem probe, half a frame.
No buffer grows past the longest message that SMP's header can describe.
"""

import base64
import binascii
import re
from collections import deque
from enum import Enum

from cobs import cobs

from pelm_bridge.wire.messages import Message

_START, _MORE = b"\x06\x09", b"\x04\x14"
_LINE_CHARACTERS = 124
_MAX_FRAME_BYTES = 90_000
# How COBS renders a header's first two bytes: the operation and version, then flags of zero.
_COBS_START = re.compile(rb"(?=\x01\x01|\x02[\x01-\x03\x08-\x0b])")
_MAX_GUESSES = 256


class Framing(Enum):
    COBS = "cobs"
    CONSOLE = "console"


def encode(message: Message, framing: Framing) -> bytes:
    data = bytes(message)
    data += binascii.crc_hqx(data, 0).to_bytes(2, "big")
    if framing is Framing.COBS:
        return b"\0" + bytes(cobs.encode(data)) + b"\0"
    text = base64.b64encode(len(data).to_bytes(2, "big") + data)
    lines = range(0, len(text), _LINE_CHARACTERS)
    return b"".join((_MORE if at else _START) + text[at : at + _LINE_CHARACTERS] + b"\n" for at in lines)


def _checked(data: bytes) -> Message | None:
    # Any run of zeros passes this CRC.
    return None if binascii.crc_hqx(data, 0) or not any(data) else Message.parse(data[:-2])


def _from_cobs(frame: bytes) -> Message | None:
    try:
        return _checked(cobs.decode(frame))
    except cobs.DecodeError:
        return None


class Decoder:
    def __init__(self) -> None:
        self._frame = bytearray()
        """What came since the last zero."""
        self._within_cobs = False
        self._line = bytearray()
        self._packet: bytearray | None = None

    def feed(self, data: bytes) -> list[tuple[Message, Framing]]:
        found: list[tuple[Message, Framing]] = []
        for index, piece in enumerate(data.split(b"\0")):
            if index and self._frame:
                if message := self._end_frame():
                    found.append((message, Framing.COBS))
                self._frame, self._within_cobs = bytearray(), False
            at_start = len(self._frame) < 2
            self._frame += piece
            if at_start:
                self._within_cobs = _COBS_START.match(self._frame) is not None
            del self._frame[:-_MAX_FRAME_BYTES]
            # A picture may hold any bytes, even those of a console frame, and they must stay data.
            if not self._within_cobs:
                found += [(message, Framing.CONSOLE) for message in self._feed_console(piece)]
        return found

    def pause(self) -> None:
        """The line has gone quiet, so the sender of an unfinished frame may be gone."""
        self._within_cobs = False

    def _end_frame(self) -> Message | None:
        frame = bytes(self._frame)
        if message := _from_cobs(frame):
            return message
        # A sender that puts no zero first has its frame joined to any noise before it.
        starts = deque((match.start() for match in _COBS_START.finditer(frame, 1)), _MAX_GUESSES)
        return next(filter(None, (_from_cobs(frame[start:]) for start in starts)), None)

    def _feed_console(self, data: bytes) -> list[Message]:
        self._line += data
        lines: list[bytearray] = []
        if b"\n" in data:
            *lines, self._line = self._line.split(b"\n")
        del self._line[:-_MAX_FRAME_BYTES]
        return [message for line in lines if (message := self._end_line(bytes(line)))]

    def _end_line(self, line: bytes) -> Message | None:
        mark = max(line.rfind(_START), line.rfind(_MORE))
        if mark < 0:
            return None
        packet, self._packet = bytearray() if line.startswith(_START, mark) else self._packet, None
        if packet is None:
            return None
        try:
            packet += base64.b64decode(line[mark + 2 :].rstrip(b"\r"), validate=True)
        except binascii.Error:
            return None
        if len(packet) < 2 + int.from_bytes(packet[:2], "big"):
            self._packet = packet
            return None
        return _checked(bytes(packet[2:]))
