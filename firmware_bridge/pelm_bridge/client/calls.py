"""Calling a device: sign and upload a request, wait for its job, and fetch its reply."""

import hashlib
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from pelm.errors import CancelledError, InputError, check_cancelled
from pelm.inputs.intake import Intake
from pelm_bridge.client.link import Link
from pelm_bridge.errors import IncompleteError, LineError, OlderDeviceError
from pelm_bridge.wire.errors import DENIALS, decode_parts, denial, to_error
from pelm_bridge.wire.messages import Map, decode_map, encode_map
from pelm_bridge.wire.numbers import NAMES, PROTOCOL, QUICK, Command, Rc, Refusal
from pelm_bridge.wire.signing import NONCE_LIFE_S, Signer

_SHORT_WAIT_MS, _LONG_WAIT_MS = 200, 1000
_FEW_SAMPLES = 4
"""A job with more is asked after often, for the sake of its progress bar."""
_MAX_PAGE_BYTES = 4096
_SHARED_CHUNK_BYTES = 2048
"""A fifth of a second at 115200 baud: how long one thread's message keeps the others waiting."""
_MAX_REPLY_BYTES = 64 * 2**20
_MAX_STARTS = 8
_MAX_CHALLENGES = 4
"""A late reply to a challenge brings a spent nonce, so one refusal does not prove the key wrong."""
_UNCHECKED_BYTES = 64
"""A request this short holds no picture, and makes do with its frame's CRC."""
_START_AGAIN = (Rc.BAD_UPLOAD, Rc.NO_JOB, Rc.BUSY)
_OUT_OF_ORDER = QUICK | {Command.HELLO, Command.EVENTS}
_SHARED_FOR_S = 5.0
_TRUSTED_S = 2.0
"""How long a `hello` is believed. The store behind a server can be set to keep pictures, or swapped for another."""
T = TypeVar("T")


class Turns:
    """A lock that is given in the order in which it was asked for.

    A plain lock lets the thread that has just released it take it again, so a long upload would starve a preview.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[int] = deque()
        self._contested_at = -_SHARED_FOR_S

    @property
    def shared(self) -> bool:
        """Whether some thread has had to wait lately, so that turns should be kept short."""
        return time.monotonic() - self._contested_at < _SHARED_FOR_S

    def __enter__(self) -> None:
        me = threading.get_ident()
        with self._changed:
            self._queue.append(me)
            if self._queue[0] != me:
                self._contested_at = time.monotonic()
            try:
                self._changed.wait_for(lambda: self._queue[0] == me)
            except BaseException:
                self.__exit__()
                raise

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._queue.remove(threading.get_ident())
            self._changed.notify_all()


@dataclass(frozen=True)
class Control:
    """How a caller follows and steers a job."""

    progress: Callable[[int, int], object] = lambda done, total: None
    cancel: threading.Event = field(default_factory=threading.Event)
    until: threading.Event = field(default_factory=threading.Event)
    """Ends a filming early, and keeps its frames."""

    def check_not_ended(self) -> None:
        """Filming must not start once it has been told to end, since the camera may show something else by then."""
        if self.until.is_set():
            raise CancelledError("The filming ended before the device had confirmed a frame, so nothing was taught.")


def until_whole(send: Callable[[], T]) -> T:
    """Send something of many requests, and again if the device has restarted and lost the earlier ones."""
    for _ in range(_MAX_STARTS - 1):
        with suppress(IncompleteError):
            return send()
    return send()


class Calls:
    """Several threads may call at once. They take turns on the line, a message at a time."""

    def __init__(self, link: Link, timeout_s: float, key: bytes | None) -> None:
        self.link = link
        self.timeout_s = timeout_s
        self.hello: Map = {"abilities": []}
        """The device's latest reply to `hello`."""
        self.intake = Intake(0)
        """What the device's store took at that time."""
        self.sending = Turns()
        """Held for a whole enrolment or transfer, since the device holds one of each."""
        self._greeted_at = -_TRUSTED_S
        self._key = key
        self._used_at = -NONCE_LIFE_S
        self._line = Turns()
        self._in_order = Turns()
        """Held for a whole call, since the device has one upload and does one job at a time."""

    @property
    def part_bytes(self) -> int:
        """How many bytes of samples share a request: about a second of a serial line, so that progress shows."""
        return 2**19 if self.link.is_fast else 11_000

    def expire_hello(self) -> None:
        """Call this after a change, which may have changed what the store takes."""
        self._greeted_at = -_TRUSTED_S

    def greet(self) -> None:
        """Bring `hello` and `intake` up to date. A device that lacks anything that this host needs is refused here."""
        if time.monotonic() - self._greeted_at < _TRUSTED_S:
            return
        hello = self.call(Command.HELLO)
        if hello["protocol"] > PROTOCOL:
            raise LineError(f"The device on {self.link.name} runs a newer pelm; upgrade pelm on this machine.")
        if hello["limits"].get("command", 0) < max(NAMES):
            raise OlderDeviceError(
                f"The device on {self.link.name} runs {hello['software']}, which is too old for this host; "
                "upgrade it with `pelm deploy`, which keeps its store."
            )
        if hello != self.hello:
            self.intake = msgspec.convert(self.call(Command.HELLO, {"intake": True})["intake"], Intake)
        self.hello, self._greeted_at = hello, time.monotonic()

    def close(self) -> None:
        self.link.give_up()
        with self._line:
            self.link.close()

    def call(self, command: int, fields: Map | None = None, control: Control | None = None) -> Map:
        """The request acts once, however often it must be sent. A refusal is raised as a local store would raise it."""
        request, control = {**(fields or {}), "rid": os.urandom(8)}, control or Control()
        with nullcontext() if command in _OUT_OF_ORDER else self._in_order:
            check_cancelled(control.cancel)
            for starts in itertools.count(1):
                try:
                    reply = self._attempt(command, request, control)
                    break
                except Refusal as refusal:
                    if refusal.rc not in _START_AGAIN or starts == _MAX_STARTS:
                        raise to_error(refusal) from None
                    time.sleep(1 if refusal.rc == Rc.BUSY else 0)
        return reply

    def _attempt(self, command: int, request: Map, control: Control) -> Map:
        try:
            return self._follow(self._send(command, request, control), control)
        except KeyboardInterrupt:
            with suppress(LineError), self._line:
                self.link.exchange(lambda: (Command.CANCEL, {}), 0.5)
            raise

    def _send(self, command: int, request: Map, control: Control) -> Map:
        try:
            body = encode_map(request)
        except UnicodeEncodeError as error:
            raise InputError(f"{error.object!r} is not valid text; type it again.") from None
        is_whole = self.link.is_fast or len(body) <= _UNCHECKED_BYTES or command in _OUT_OF_ORDER
        offset, sha = 0, b"" if is_whole else hashlib.sha256(body).digest()

        def chunk() -> tuple[int, Map]:
            control.check_not_ended()
            if is_whole:
                return command, {"wait_ms": _SHORT_WAIT_MS, **request}
            end = offset + self._chunk_bytes()
            fields = {"data": body[offset:end], **({"off": offset} if offset else {})}
            if end < len(body):
                return Command.UPLOAD, fields
            return command, {**fields, "sha": sha, "wait_ms": _SHORT_WAIT_MS}

        while True:
            answered, reply = self._exchange(chunk)
            if answered == command:
                return reply
            offset = reply["off"]

    def _follow(self, reply: Map, control: Control) -> Map:
        while "job" in reply and "size" not in reply:
            control.progress(reply["done"], reply["total"])
            job = {"job": reply["job"]}
            # Only the job's outcome tells whether a cancellation came in time.
            if control.cancel.is_set():
                self._ask(Command.CANCEL, job)
            elif control.until.is_set():
                self._ask(Command.CANCEL, {**job, "keep": True})
            is_brisk = reply["total"] > _FEW_SAMPLES or self._line.shared
            reply = self._ask(Command.JOB, {**job, "wait_ms": _SHORT_WAIT_MS if is_brisk else _LONG_WAIT_MS})
        return self._fetch(reply["job"], reply["size"], reply["sha"]) if "job" in reply else reply

    def _fetch(self, job: int, size: int, sha: bytes) -> Map:
        if size > _MAX_REPLY_BYTES:
            raise Refusal(Rc.TOO_LARGE, f"The device's reply has {size:,} bytes, too many for the line; ask for less.")
        data = bytearray()

        def page() -> tuple[int, Map]:
            return Command.JOB, {"job": job, "off": len(data), "page": min(self._chunk_bytes(), _MAX_PAGE_BYTES)}

        while len(data) < size and (more := self._exchange(page)[1]["data"]):
            data += more
        if hashlib.sha256(data).digest() != sha:
            raise Refusal(Rc.BAD_UPLOAD, f"The replies on {self.link.name} arrive damaged; check the cable.")
        return decode_map(bytes(data), len(data))

    def _chunk_bytes(self) -> int:
        return min(self.link.chunk_bytes, _SHARED_CHUNK_BYTES) if self._line.shared else self.link.chunk_bytes

    def _ask(self, command: int, fields: Map) -> Map:
        return self._exchange(lambda: (command, fields))[1]

    def _exchange(self, build: Callable[[], tuple[int, Map]]) -> tuple[int, Map]:
        """Take one turn on the line. That includes fetching an error's text, which the next error would replace."""
        with self._line:
            is_stale = self.link.signer is None or time.monotonic() - self._used_at > NONCE_LIFE_S / 2
            needs_challenge = is_stale and "key" in self.hello["abilities"]
            for _ in range(_MAX_CHALLENGES):
                if needs_challenge and self._key is not None:
                    self.link.signer = Signer(self._key, self._bare(Command.CHALLENGE, {}).get("nonce", b""))
                command, reply = self.link.exchange(build, self.timeout_s)
                self._used_at = time.monotonic()
                if "err" not in reply:
                    return command, reply
                needs_challenge = reply["err"]["rc"] in (Rc.NEEDS_KEY, Rc.BAD_KEY)
                if not needs_challenge or self._key is None:
                    break
            raise self._refusal(reply["err"]["rc"])

    def _bare(self, command: int, fields: Map) -> Map:
        return self.link.exchange(lambda: (command, fields), self.timeout_s)[1]

    def _refusal(self, rc: int) -> Refusal:
        if rc in DENIALS:
            return denial(rc, self.link.name)
        last = self._bare(Command.ERROR, {"parts": True})
        if last.get("code") != rc:
            return Refusal(rc, f"The device on {self.link.name} refused with error {rc}; check its log, and try again.")
        return decode_parts(rc, last.get("parts") or [last["text"]])
