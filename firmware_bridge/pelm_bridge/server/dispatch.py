"""One request → one reply, within two seconds. What takes longer, or is too long, is left as a job to ask for."""

import hashlib
import time

import cbor2

from pelm_bridge.server.access import Request
from pelm_bridge.server.commands import HANDLERS
from pelm_bridge.server.fields import Fields
from pelm_bridge.server.jobs import Job, Jobs, explain
from pelm_bridge.server.service import Service
from pelm_bridge.wire import numbers
from pelm_bridge.wire.errors import encodable, encode_parts
from pelm_bridge.wire.messages import HEADER, VERSION_1, VERSION_2, Map, Message, decode_map, encode_map
from pelm_bridge.wire.numbers import Command, Rc, Refusal
from pelm_bridge.wire.signing import AUTH_BYTES, Signature, Verifier

_TAG_BYTES = 9
_PAGE_OVERHEAD_BYTES = HEADER.size + _TAG_BYTES + 9
_FRESH_SETTINGS_S = 0.1
"""How long `hello` waits for the store, before it answers with what it last saw."""


class Dispatcher:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.jobs = Jobs("pelm-job")
        self.aside = Jobs("pelm-aside")
        """For the few commands that are answered beside the others, such as a preview during an enrolment."""
        # With no key nothing needs a signature, so it does not matter that none can match.
        self._verifier = Verifier(service.policy.key or b"")
        self._upload = bytearray()
        self._last_error = Refusal(0)

    def close(self) -> None:
        self.jobs.close()
        self.aside.close()

    def answer(self, message: Message) -> Message | None:
        """None for what is no request: on a line that echoes, answering replies would never end."""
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
            fields = Fields(decode_map(message.body))
            if message.group == numbers.OS_GROUP:
                return message.reply(_os_command(message.command, fields))
            if "tag" in fields:
                tag = {"tag": fields.integer("tag")}
            signature = self._verifier.verify(message, fields.token("auth", AUTH_BYTES, AUTH_BYTES), time.monotonic())
            reply = self._command(message.command, fields, signature)
        except Exception as error:
            reply = self._refuse(message, explain(error))
        return message.reply({**reply, **tag})

    def _refuse(self, message: Message, refusal: Refusal) -> Map:
        self._last_error = refusal
        if message.version == VERSION_1 or message.group != numbers.GROUP:
            return {"rc": numbers.SMP_RC.get(Rc(refusal.rc), numbers.SMP_UNKNOWN)}
        return {"err": {"group": numbers.GROUP, "rc": int(refusal.rc)}}

    def _command(self, command: int, fields: Fields, signature: Signature) -> Map:
        wait_s = min(fields.integer("wait_ms", numbers.DEFAULT_WAIT_MS), numbers.MAX_WAIT_MS) / 1000
        page = min(
            fields.integer("page", numbers.DEFAULT_PAGE_BYTES, numbers.MIN_PAGE_BYTES), numbers.MAX_MESSAGE_BYTES
        )
        if command in HANDLERS:
            return _report(self._start(command, fields, page, signature), wait_s, page)
        fields.token("rid")
        match command:
            case Command.HELLO:
                return self._hello(fields, page)
            case Command.ERROR:
                return self._error(fields, page)
            case Command.JOB:
                return self._job(fields, wait_s, page, signature)
            case Command.CANCEL:
                return self._cancel(fields, signature)
            case Command.UPLOAD:
                return {"off": self._receive(fields)}
            case Command.EVENTS:
                return self.service.watches.answer(fields, wait_s, page)
            case Command.CHALLENGE:
                fields.finish()
                return {"nonce": self._verifier.challenge(time.monotonic())}
        raise Refusal(Rc.UNKNOWN_COMMAND, f"The device has no command {command}; upgrade pelm on it.")

    def _hello(self, fields: Fields, page: int) -> Map:
        wants_features = fields.flag("features")
        fields.finish()
        if not self.aside.unfinished:
            self.aside.start(Job(None), self._refresh).finished.wait(_FRESH_SETTINGS_S)
        reply = self.service.hello()
        if wants_features:
            reply["features"] = self.service.last_settings.features
        return reply if _fits(encode_map(reply), page) else _report(self.aside.hold(reply), 0, page)

    def _refresh(self, job: Job) -> Map:
        self.service.settings()
        return {}

    def _error(self, fields: Fields, page: int) -> Map:
        wants_parts = fields.flag("parts")
        fields.finish()
        code = int(self._last_error.rc)
        if wants_parts and _fits(encode_map(reply := {"code": code, "parts": encode_parts(self._last_error)}), page):
            return reply
        text = encodable(str(self._last_error)).encode()
        return {"code": code, "text": text[: page - _PAGE_OVERHEAD_BYTES - 8].decode(errors="ignore")}

    def _job(self, fields: Fields, wait_s: float, page: int, signature: Signature) -> Map:
        job = self._find(fields.integer("job"), signature)
        offset = fields.integer("off") if "off" in fields else None
        fields.finish()
        if offset is None or not isinstance(job.outcome, bytes):
            return _report(job, wait_s, page)
        job.asked_at = time.monotonic()
        return {"data": job.outcome[offset : offset + page - _PAGE_OVERHEAD_BYTES]}

    def _cancel(self, fields: Fields, signature: Signature) -> Map:
        doomed = [self._find(fields.integer("job"), signature)] if "job" in fields else self.jobs.unfinished
        keep = fields.flag("keep")
        fields.finish()
        if any(job.guarded for job in doomed):
            self.service.policy.check_key(signature)
        for job in doomed:
            (job.enough if keep else job.cancelled).set()
        return {}

    def _find(self, number: int, signature: Signature) -> Job:
        job = self.jobs.find(number) or self.aside.find(number)
        if job is None:
            raise Refusal(Rc.NO_JOB, "The device has restarted or forgotten that job; send its request again.")
        if job.guarded:
            self.service.policy.check_key(signature)
        return job

    def _receive(self, fields: Fields) -> int:
        """Put a chunk at its offset, in place of whatever lay there or beyond. So a repeat changes nothing."""
        offset, data = fields.integer("off", 0), fields.optional("data", bytes) or b""
        fields.finish()
        if offset > len(self._upload):
            raise Refusal(Rc.BAD_UPLOAD, "The device lacks the earlier chunks of this upload; start it again.")
        if offset + len(data) > numbers.MAX_UPLOAD_BYTES:
            raise Refusal(Rc.TOO_LARGE, f"An upload holds at most {numbers.MAX_UPLOAD_BYTES:,} bytes; send less.")
        self._upload[offset:] = data
        return len(self._upload)

    def _start(self, command: int, fields: Fields, page: int, signature: Signature) -> Job:
        # The signature covers `sha`, and so every chunk of an upload.
        if (sha := fields.token("sha", 32, 32)) is not None:
            self._receive(fields)
            if hashlib.sha256(self._upload).digest() != sha:
                raise Refusal(Rc.BAD_UPLOAD, "The upload does not match its SHA-256; send it again.")
            fields = Fields(decode_map(bytes(self._upload)))
        identity = None
        if "rid" in fields:
            # Of the whole request, so that a peer that repeats an id for something else is not answered from memory.
            identity = hashlib.sha256(cbor2.dumps([command, sorted(fields.values.items())])).digest()[:16]
            fields.token("rid", 4)
        request = Request(fields, identity, page, self.service.policy, signature)
        work = HANDLERS[command](self.service, request)
        fields.finish()
        return (self.aside if command in numbers.ASIDE else self.jobs).start(Job(identity, request.guarded), work)


def _os_command(command: int, fields: Fields) -> Map:
    if command == numbers.OS_ECHO:
        return {"r": fields.required("d", str)}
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
