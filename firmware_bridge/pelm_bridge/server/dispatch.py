"""Answers each request within two seconds. Slow work and long replies become jobs, which the peer asks after."""

import hashlib
import sys
import threading
import time

import cbor2

from pelm.operations import Permission
from pelm_bridge.server import requests
from pelm_bridge.server.batch import Batches
from pelm_bridge.server.commands import HANDLERS, Call
from pelm_bridge.server.jobs import Job, Jobs, explain
from pelm_bridge.server.requests import read, take, take_only
from pelm_bridge.server.service import Service
from pelm_bridge.server.watchdog import Stall
from pelm_bridge.wire import numbers
from pelm_bridge.wire.errors import denial, encodable, encode_parts
from pelm_bridge.wire.messages import HEADER, VERSION_1, VERSION_2, Map, Message, decode_map, encode_map, to_plain
from pelm_bridge.wire.numbers import Command, Rc, Refusal
from pelm_bridge.wire.signing import Signature, Verifier

_TAG_BYTES = 9
_PAGE_OVERHEAD_BYTES = HEADER.size + _TAG_BYTES + 9
_FRESH_SETTINGS_S = 0.1
"""How long `hello` waits for the store, before it answers with what it last saw."""


_FORGOTTEN_AFTER_S = 600.0
"""How long a silent peer's batch is kept."""
_KEPT_UPLOAD_BYTES = 2 * 2**20
"""An upload up to this size is kept once it is used, in case its last chunk is sent again."""
MAX_PEERS = 32


class Dispatcher:
    """Serves one peer, whose jobs, upload and batch are its own. One thread at a time may use it."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self.jobs = Jobs("pelm-job")
        self.quick_jobs = Jobs("pelm-quick-job")
        self.stalls = [Stall(self.jobs), Stall(self.quick_jobs)]
        self.batches = Batches(service.learner)
        self.asked_at = time.monotonic()
        # With no key nothing needs a signature, so it does not matter that none can match.
        self._verifier = Verifier(service.policy.key or b"")
        self._upload = bytearray()
        self._last_error = Refusal(0)

    def close(self) -> None:
        self.jobs.close()
        self.quick_jobs.close()
        self.batches.drop_stale(0)

    @property
    def is_busy(self) -> bool:
        return bool(self.jobs.unfinished or self.quick_jobs.unfinished)

    def answer(self, message: Message) -> Message | None:
        """Returns None for a reply, since on a line that echoes, answering replies would never end."""
        if not message.is_request:
            return None
        if message.version > VERSION_2:
            return message.reply({"rc": numbers.SMP_TOO_NEW})
        if message.group not in (numbers.GROUP, numbers.OS_GROUP):
            return message.reply({"rc": numbers.SMP_NOT_SUPPORTED})
        tag: Map = {}
        try:
            if HEADER.size + len(message.body) > numbers.MAX_MESSAGE_BYTES:
                raise Refusal(Rc.TOO_LARGE, f"A message holds at most {numbers.MAX_MESSAGE_BYTES} bytes; use `upload`.")
            fields = decode_map(message.body)
            if message.group == numbers.OS_GROUP:
                return message.reply(_os_command(message.command, fields))
            if (number := take(fields, "tag", requests.Unsigned)) is not None:
                tag = {"tag": number}
            signature = self._verifier.verify(message, take(fields, "auth", requests.Auth), time.monotonic())
            page = take(fields, "page", requests.PageSize, numbers.DEFAULT_PAGE_BYTES)
            reply = self._command(message.command, fields, min(page, numbers.MAX_MESSAGE_BYTES), signature)
        except Exception as error:
            reply = self._refuse(message, explain(error))
        return message.reply({**reply, **tag})

    def answer_posted(self, command: int, body: bytes, is_trusted: bool) -> Map:
        """Answer a request that came by HTTP, whose guard has checked the key. A reply is never cut into pages."""
        try:
            (fields := decode_map(body, numbers.MAX_UPLOAD_ITEMS)).pop("page", None)
            return self._command(command, fields, sys.maxsize, Signature.GOOD if is_trusted else Signature.ABSENT)
        except Exception as error:
            self._last_error = explain(error)
            return {"err": {"group": numbers.GROUP, "rc": int(self._last_error.rc)}}

    def _refuse(self, message: Message, refusal: Refusal) -> Map:
        self._last_error = refusal
        if message.version == VERSION_1 or message.group != numbers.GROUP:
            return {"rc": numbers.SMP_RC.get(Rc(refusal.rc), numbers.SMP_UNKNOWN)}
        return {"err": {"group": numbers.GROUP, "rc": int(refusal.rc)}}

    def _command(self, command: int, fields: Map, page: int, signature: Signature) -> Map:
        wait_s = min(take(fields, "wait_ms", requests.Unsigned, numbers.DEFAULT_WAIT_MS), numbers.MAX_WAIT_MS) / 1000
        if command in HANDLERS:
            return _report(self._start(command, fields, page, signature), wait_s, page)
        take(fields, "rid", requests.RequestId)
        match command:
            case Command.HELLO:
                return self._hello(read(fields, requests.Hello), page)
            case Command.ERROR:
                return self._error(take_only(fields, "parts", bool), page)
            case Command.JOB:
                return self._job(read(fields, requests.Poll), wait_s, page, signature)
            case Command.CANCEL:
                return self._cancel(read(fields, requests.Cancel), signature)
            case Command.UPLOAD:
                return {"off": self._receive(read(fields, requests.Chunk))}
            case Command.EVENTS:
                return self.service.watches.answer(read(fields, requests.Events), wait_s, page)
            case Command.CHALLENGE:
                read(fields, requests.Keys)
                return {"nonce": self._verifier.challenge(time.monotonic())}
        raise Refusal(Rc.UNKNOWN_COMMAND, f"The device has no command {command}; upgrade pelm on it.")

    def _check_key(self, signature: Signature) -> None:
        if self.service.policy.key is not None and signature is not Signature.GOOD:
            raise denial(Rc.NEEDS_KEY if signature is Signature.ABSENT else Rc.BAD_KEY)

    def _hello(self, request: requests.Hello, page: int) -> Map:
        if not self.quick_jobs.unfinished:
            self.quick_jobs.start(Job(None), self._refresh).finished.wait(_FRESH_SETTINGS_S)
        reply = self.service.hello()
        if request.features:
            reply["features"] = self.service.intake.features
        if request.intake:
            reply["intake"] = to_plain(self.service.intake)
        return reply if _fits(encode_map(reply), page) else _report(self.quick_jobs.hold(reply), 0, page)

    def _refresh(self, job: Job) -> Map:
        self.service.refresh()
        return {}

    def _error(self, wants_parts: bool, page: int) -> Map:
        code = int(self._last_error.rc)
        if wants_parts and _fits(encode_map(reply := {"code": code, "parts": encode_parts(self._last_error)}), page):
            return reply
        text = encodable(str(self._last_error)).encode()
        return {"code": code, "text": text[: page - _PAGE_OVERHEAD_BYTES - 8].decode(errors="ignore")}

    def _job(self, request: requests.Poll, wait_s: float, page: int, signature: Signature) -> Map:
        job, offset = self._find(request.job, signature), request.off
        if offset is None or not isinstance(job.outcome, bytes):
            return _report(job, wait_s, page)
        job.asked_at = time.monotonic()
        return {"data": job.outcome[offset : offset + page - _PAGE_OVERHEAD_BYTES]}

    def _cancel(self, request: requests.Cancel, signature: Signature) -> Map:
        doomed = self.jobs.unfinished if request.job is None else [self._find(request.job, signature)]
        if any(job.guarded for job in doomed):
            self._check_key(signature)
        for job in doomed:
            (job.enough if request.keep else job.cancelled).set()
        return {}

    def _find(self, number: int, signature: Signature) -> Job:
        job = self.jobs.find(number) or self.quick_jobs.find(number)
        if job is None:
            raise Refusal(Rc.NO_JOB, "The device has restarted or forgotten that job; send its request again.")
        if job.guarded:
            self._check_key(signature)
        return job

    def _receive(self, chunk: requests.Chunk) -> int:
        """Put a chunk at its offset, in place of whatever lay there or beyond. So a repeat changes nothing."""
        offset, data = chunk.off, chunk.data
        if offset > len(self._upload):
            raise Refusal(Rc.BAD_UPLOAD, "The device lacks the earlier chunks of this upload; start it again.")
        if offset + len(data) > numbers.MAX_UPLOAD_BYTES:
            raise Refusal(Rc.TOO_LARGE, f"An upload holds at most {numbers.MAX_UPLOAD_BYTES:,} bytes; send less.")
        self._upload[offset:] = data
        return len(self._upload)

    def _uploaded(self, last: requests.LastChunk) -> Map:
        self._receive(last)
        body = bytes(self._upload)
        if len(body) > _KEPT_UPLOAD_BYTES:
            self._upload = bytearray()
        if hashlib.sha256(body).digest() != last.sha:
            raise Refusal(Rc.BAD_UPLOAD, "The upload does not match its SHA-256; send it again.")
        return decode_map(body, numbers.MAX_UPLOAD_ITEMS)

    def _start(self, command: int, fields: Map, page: int, signature: Signature) -> Job:
        # The signature covers `sha`, and so every chunk of an upload.
        if fields.get("sha") is not None:
            fields = self._uploaded(read(fields, requests.LastChunk))
        # The whole request is hashed, so that a peer that reuses an id for something else is not answered from memory.
        given = sorted((key, value) for key, value in fields.items() if value is not None)
        has_id = take(fields, "rid", requests.RequestId) is not None
        job = Job(hashlib.sha256(cbor2.dumps([command, given])).digest()[:16] if has_id else None)

        def need(permission: Permission) -> None:
            self.service.policy.check(permission)
            if permission is not Permission.ASK:
                self._check_key(signature)
                job.guarded = True

        work = HANDLERS[command](self.service, Call(fields, job.identity, page, self.batches, need))
        return (self.quick_jobs if command in numbers.QUICK else self.jobs).start(job, work)


class Peers:
    """The dispatcher of the serial line, and one for each client on the network."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.line = Dispatcher(service)
        self._clients: dict[tuple[str, bool], tuple[Dispatcher, threading.Lock]] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def answer(self, name: str, is_trusted: bool, command: int, body: bytes) -> bytes:
        with self._lock:
            if self._is_closed:
                raise Refusal(Rc.BUSY, "The device is stopping; try again when it has started.")
            if (name, is_trusted) not in self._clients:
                if len(self._clients) >= MAX_PEERS:
                    self._make_room()
                self._clients[name, is_trusted] = Dispatcher(self._service), threading.Lock()
            dispatcher, turn = self._clients[name, is_trusted]
            dispatcher.asked_at = time.monotonic()
        with turn:
            return encode_map(dispatcher.answer_posted(command, body, is_trusted))

    def tidy(self) -> bool:
        """Let go of what silent peers have left. Returns whether any peer still has work under way."""
        self.line.batches.drop_stale(_FORGOTTEN_AFTER_S)
        with self._lock:
            for name, dispatcher in self._idle():
                if time.monotonic() - dispatcher.asked_at > _FORGOTTEN_AFTER_S:
                    self._clients.pop(name)[0].close()
            return any(dispatcher.jobs.unfinished for dispatcher in self._all())

    def stalled_s(self) -> float:
        """The longest time for which a job or the standing watch has done nothing."""
        with self._lock:
            # The watch may be waiting for a job that is merely long.
            is_working = any(dispatcher.jobs.unfinished for dispatcher in self._all())
            stalls = [stall.seconds() for dispatcher in self._all() for stall in dispatcher.stalls]
        return max(0.0 if is_working else self._service.watches.stalled_s, *stalls)

    def close(self) -> None:
        self.line.close()
        with self._lock:
            self._is_closed = True
            for dispatcher, turn in self._clients.values():
                with turn:
                    dispatcher.close()

    def _all(self) -> list[Dispatcher]:
        return [self.line, *(dispatcher for dispatcher, _ in self._clients.values())]

    def _idle(self) -> list[tuple[tuple[str, bool], Dispatcher]]:
        """List the clients that have no work under way, the longest silent first."""
        idle = [(name, peer) for name, (peer, turn) in self._clients.items() if not (peer.is_busy or turn.locked())]
        return sorted(idle, key=lambda entry: entry[1].asked_at)

    def _make_room(self) -> None:
        """A client that is dropped loses nothing, since it sends again whatever the device no longer holds."""
        if not (idle := self._idle()):
            raise Refusal(Rc.BUSY, f"The device serves {MAX_PEERS} clients at most; try again when one has finished.")
        self._clients.pop(idle[0][0])[0].close()


def _os_command(command: int, fields: Map) -> Map:
    if command == numbers.OS_ECHO:
        return {"r": take(fields, "d", str, "")}
    if command == numbers.OS_PARAMETERS:
        return {"buf_size": numbers.MAX_MESSAGE_BYTES, "buf_count": 1}
    raise Refusal(Rc.UNKNOWN_COMMAND, "Of SMP's own commands the device has only echo and parameters; use group 77.")


def _fits(reply: bytes, page: int) -> bool:
    return HEADER.size + len(reply) + _TAG_BYTES <= page


def _report(job: Job, wait_s: float, page: int) -> Map:
    job.asked_at = time.monotonic()
    job.finished.wait(wait_s)
    outcome = job.outcome
    if outcome is None:
        return {"job": job.number, "done": job.done, "total": job.total}
    if isinstance(outcome, Refusal):
        raise Refusal(outcome.rc, *outcome.args)
    if _fits(outcome, page):
        return decode_map(outcome, len(outcome))
    return {"job": job.number, "size": len(outcome), "sha": hashlib.sha256(outcome).digest()}
