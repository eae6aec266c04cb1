"""A command from start to end: upload its request, wait for its job, and fetch its reply."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress

from pelm_bridge.errors import LineError
from pelm_bridge.host.link import Link
from pelm_bridge.wire.messages import Map, decode_map, encode_map
from pelm_bridge.wire.numbers import Command, Rc, Refusal

_SHORT_WAIT_MS, _LONG_WAIT_MS = 200, 1000
_FEW_SAMPLES = 4
"""A job with more is asked after often, for the sake of its progress bar."""
_MAX_PAGE_BYTES = 4096
_MAX_REPLY_BYTES = 16 * 2**20
_MAX_STARTS = 8
_UNCHECKED_BYTES = 64
"""A request this short holds no picture, and makes do with its frame's CRC."""
_START_AGAIN = (Rc.BAD_UPLOAD, Rc.NO_JOB, Rc.BUSY)


class Calls:
    def __init__(self, link: Link, timeout_s: float) -> None:
        self.link, self.timeout_s = link, timeout_s

    def call(self, command: Command, fields: Map, progress: Callable[[int], None] | None = None) -> Map:
        """Raises a Refusal with the device's own words. The request acts once, however often it must be sent."""
        body = encode_map({**fields, "rid": os.urandom(8)})
        starts = 0
        while True:
            try:
                return self._follow(self._send(command, body), progress)
            except Refusal as refusal:
                starts += 1
                if refusal.rc not in _START_AGAIN or starts == _MAX_STARTS:
                    raise Refusal(refusal.rc, self._text(refusal.rc)) from None
                time.sleep(1 if refusal.rc == Rc.BUSY else 0)
            except KeyboardInterrupt:
                with suppress(LineError):
                    self.link.exchange(lambda: (Command.CANCEL, {}), 0.5)
                raise

    def _exchange(self, build: Callable[[], tuple[Command, Map]]) -> tuple[Command, Map]:
        command, reply = self.link.exchange(build, self.timeout_s)
        if "err" in reply:
            raise Refusal(reply["err"]["rc"], "")
        return command, reply

    def _ask(self, command: Command, fields: Map) -> Map:
        return self._exchange(lambda: (command, fields))[1]

    def _send(self, command: Command, body: bytes) -> Map:
        if command in (Command.HELLO, Command.ERROR):
            return self._ask(command, {})
        if len(body) <= _UNCHECKED_BYTES:
            return self._ask(command, {**decode_map(body), "wait_ms": _SHORT_WAIT_MS})
        offset, sha = 0, hashlib.sha256(body).digest()

        def chunk() -> tuple[Command, Map]:
            end = offset + self.link.chunk_bytes
            fields = {"data": body[offset:end], **({"off": offset} if offset else {})}
            if end < len(body):
                return Command.UPLOAD, fields
            return command, {**fields, "sha": sha, "wait_ms": _SHORT_WAIT_MS}

        while True:
            answered, reply = self._exchange(chunk)
            if answered == command:
                return reply
            offset = reply["off"]

    def _follow(self, reply: Map, progress: Callable[[int], None] | None) -> Map:
        while "job" in reply and "size" not in reply:
            if progress:
                progress(reply["done"])
            wait_ms = _SHORT_WAIT_MS if reply["total"] > _FEW_SAMPLES else _LONG_WAIT_MS
            reply = self._ask(Command.JOB, {"job": reply["job"], "wait_ms": wait_ms})
        return self._fetch(reply["job"], reply["size"], reply["sha"]) if "job" in reply else reply

    def _fetch(self, job: int, size: int, sha: bytes) -> Map:
        data = bytearray()

        def page() -> tuple[Command, Map]:
            return Command.JOB, {"job": job, "off": len(data), "page": min(self.link.chunk_bytes, _MAX_PAGE_BYTES)}

        while len(data) < min(size, _MAX_REPLY_BYTES) and (more := self._exchange(page)[1]["data"]):
            data += more
        if hashlib.sha256(data).digest() != sha:
            raise Refusal(Rc.BAD_UPLOAD, "")
        return decode_map(bytes(data), len(data))

    def _text(self, rc: int) -> str:
        with suppress(Refusal):
            last = self._send(Command.ERROR, b"")
            if last["code"] == rc:
                return str(last["text"])
        name = next((known.name.lower().replace("_", " ") for known in Rc if known == rc), "unknown")
        return f"The device on {self.link.name} refused with error {rc} ({name}); check its log, and try again."
