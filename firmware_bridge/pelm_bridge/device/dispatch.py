"""One request → one reply, within two seconds. What takes longer, or is too long, is left as a job to ask for."""

import hashlib

import cbor2

from pelm_bridge.device.fields import Fields
from pelm_bridge.device.jobs import Job, Jobs, explain
from pelm_bridge.device.service import Request, Service
from pelm_bridge.wire import numbers
from pelm_bridge.wire.messages import HEADER, VERSION_1, VERSION_2, Map, Message, decode_map, encode_map
from pelm_bridge.wire.numbers import Command, Rc, Refusal

_TAG_BYTES = 9
_PAGE_OVERHEAD_BYTES = HEADER.size + _TAG_BYTES + 9


class Dispatcher:
    def __init__(self, service: Service) -> None:
        self.service, self.jobs = service, Jobs()
        self._upload = bytearray()
        self._last_error = 0, b""

    def close(self) -> None:
        self.jobs.close()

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
            reply = self._command(message.command, fields)
        except Exception as error:
            reply = self._refuse(message, explain(error))
        return message.reply({**reply, **tag})

    def _refuse(self, message: Message, refusal: Refusal) -> Map:
        self._last_error = int(refusal.rc), str(refusal).encode(errors="backslashreplace")
        if message.version == VERSION_1 or message.group != numbers.GROUP:
            return {"rc": numbers.SMP_RC.get(Rc(refusal.rc), numbers.SMP_UNKNOWN)}
        return {"err": {"group": numbers.GROUP, "rc": int(refusal.rc)}}

    def _command(self, command: int, fields: Fields) -> Map:
        wait_s = min(fields.integer("wait_ms", numbers.DEFAULT_WAIT_MS), numbers.MAX_WAIT_MS) / 1000
        page = min(
            fields.integer("page", numbers.DEFAULT_PAGE_BYTES, numbers.MIN_PAGE_BYTES), numbers.MAX_MESSAGE_BYTES
        )
        if command in self.service.handlers:
            return _report(self._start(command, fields, page), wait_s, page)
        fields.token("rid")
        if command == Command.JOB:
            job, offset = self.jobs.find(fields.integer("job")), fields.integer("off") if "off" in fields else None
            fields.finish()
            if offset is None or not isinstance(job.outcome, bytes):
                return _report(job, wait_s, page)
            return {"data": job.outcome[offset : offset + page - _PAGE_OVERHEAD_BYTES]}
        if command == Command.UPLOAD:
            return {"off": self._receive(fields)}
        if command == Command.CANCEL:
            doomed = [self.jobs.find(fields.integer("job"))] if "job" in fields else self.jobs.unfinished
            fields.finish()
            for job in doomed:
                job.cancelled.set()
            return {}
        if command not in (Command.HELLO, Command.ERROR):
            raise Refusal(Rc.UNKNOWN_COMMAND, f"The device has no command {command}; upgrade pelm on it.")
        fields.finish()
        if command == Command.ERROR:
            code, text = self._last_error
            return {"code": code, "text": text[: page - _PAGE_OVERHEAD_BYTES - 8].decode(errors="ignore")}
        reply = self.service.hello()
        return reply if _fits(encode_map(reply), page) else _report(self.jobs.hold(reply), 0, page)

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

    def _start(self, command: int, fields: Fields, page: int) -> Job:
        if (sha := fields.token("sha", 32, 32)) is not None:
            self._receive(fields)
            if hashlib.sha256(self._upload).digest() != sha:
                raise Refusal(Rc.BAD_UPLOAD, "The upload does not match its SHA-256; send it again.")
            fields = Fields(decode_map(bytes(self._upload)))
        key = None
        if "rid" in fields:
            # Of the whole request, so that a peer that repeats an id for something else is not answered from memory.
            key = hashlib.sha256(cbor2.dumps([command, sorted(fields.values.items())])).digest()[:16]
            fields.token("rid", 4)
        work = self.service.handlers[command](Request(fields, key, page))
        fields.finish()
        return self.jobs.start(key, work)


def _os_command(command: int, fields: Fields) -> Map:
    if command == numbers.OS_ECHO:
        return {"r": fields.required("d", str)}
    if command == numbers.OS_PARAMETERS:
        return {"buf_size": numbers.MAX_MESSAGE_BYTES, "buf_count": 1}
    raise Refusal(Rc.UNKNOWN_COMMAND, "Of SMP's own commands the device has only echo and parameters; use group 77.")


def _fits(reply: bytes, page: int) -> bool:
    return HEADER.size + len(reply) + _TAG_BYTES <= page


def _report(job: Job, wait_s: float, page: int) -> Map:
    job.finished.wait(wait_s)
    outcome = job.outcome
    if outcome is None:
        return {"job": job.number, "done": job.done, "total": job.total}
    if isinstance(outcome, Refusal):
        raise Refusal(outcome.rc, str(outcome))
    if _fits(outcome, page):
        return decode_map(outcome, len(outcome))
    return {"job": job.number, "size": len(outcome), "sha": hashlib.sha256(outcome).digest()}
