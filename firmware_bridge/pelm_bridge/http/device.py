"""The routes that only `pelm serve` has: events, backups, tokens, and the commands of pelm's own client."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from pelm import disk
from pelm.errors import PelmError
from pelm.operations import Permission
from pelm_bridge.http.api import PREFIX
from pelm_bridge.http.messages import (
    SMALL_BODY_BYTES,
    Endpoint,
    HttpError,
    error_response,
    json_response,
    read_arguments,
    read_body,
    read_json,
)
from pelm_bridge.http.openapi import Described
from pelm_bridge.http.tokens import Token, Tokens, make_ticket
from pelm_bridge.server import requests
from pelm_bridge.server.dispatch import Peers
from pelm_bridge.server.events import Polled
from pelm_bridge.server.service import Service
from pelm_bridge.wire.numbers import CALL_PATH, PEER_HEADER

_POLL_S, _KEEP_ALIVE_S, _FAULT_S = 0.25, 15.0, 1.0
_MOST_STREAMS = 16


class EventsQuery(msgspec.Struct, forbid_unknown_fields=True):
    camera: Annotated[int, Meta(ge=0, le=999)] = 0


class CallQuery(msgspec.Struct, forbid_unknown_fields=True):
    command: Annotated[int, Meta(ge=0, le=255)]


class NewToken(msgspec.Struct, forbid_unknown_fields=True):
    name: str


class Revocation(msgspec.Struct, forbid_unknown_fields=True):
    id: str


@dataclass(frozen=True)
class Secret:
    secret: str


class DeviceApi:
    def __init__(self, service: Service, peers: Peers, tokens: Tokens, stopping: threading.Event) -> None:
        self._service, self._peers, self._tokens, self._stopping = service, peers, tokens, stopping
        self._streams = 0

    def routes(self) -> list[Described]:
        rows = [
            ("events", "GET", Permission.ASK, self.events, "text/event-stream", EventsQuery, None),
            ("backup", "GET", Permission.SHARE, self.backup, "application/octet-stream", None, None),
            ("tokens", "GET", Permission.PRIVATE, self.tokens, list[Token], None, None),
            ("tokens", "POST", Permission.PRIVATE, self.make_token, Secret, None, NewToken),
            ("ticket", "POST", Permission.PRIVATE, self.make_ticket, Secret, None, None),
            ("revoke", "POST", Permission.PRIVATE, self.revoke, Token, None, Revocation),
        ]
        return [
            Described(Endpoint(f"{PREFIX}/{name}", method, permission, handler), handler.__doc__, returns, query, body)
            for name, method, permission, handler, returns, query, body in rows
        ]

    def client_endpoint(self) -> Endpoint:
        """It is no part of the API, since docs/protocol.md describes its messages."""
        return Endpoint(CALL_PATH, "POST", Permission.ASK, self._call)

    async def _call(self, request: Request) -> Response:
        body, is_trusted = await read_body(request), not request.state.caller.asks_only
        peer, command = request.headers.get(PEER_HEADER, ""), read_arguments(request, CallQuery).command
        reply = await run_in_threadpool(self._peers.answer, peer, is_trusted, command, body)
        return Response(reply, media_type="application/cbor")

    async def events(self, request: Request) -> Response:
        """Stream a camera's events as server-sent events, from the state that holds now or from `Last-Event-ID`."""
        asked = requests.Events(camera=read_arguments(request, EventsQuery).camera)
        watch, _, since = request.headers.get("last-event-id", "").partition("-")
        if watch.isdecimal() and since.isdecimal():
            asked.watch, asked.since = int(watch[:10]), int(since[:10])
        if self._streams >= _MOST_STREAMS:
            raise HttpError(429, f"The device streams to {_MOST_STREAMS} clients at most; close another.")
        first = await run_in_threadpool(self._service.watches.poll, asked, 0)
        return StreamingResponse(self._stream(request, asked, first), media_type="text/event-stream")

    async def _stream(self, request: Request, asked: requests.Events, polled: Polled | None) -> AsyncIterator[str]:
        self._streams += 1
        sent_at, fault = 0.0, b""
        try:
            while not self._stopping.is_set() and not request.state.caller.is_revoked():
                try:
                    polled = polled or await run_in_threadpool(self._service.watches.poll, asked, _POLL_S)
                except PelmError as error:
                    if (told := bytes(error_response(error).body)) != fault:
                        yield f"event: fault\ndata: {(fault := told).decode()}\n\n"
                    await asyncio.sleep(_FAULT_S)
                    continue
                for event in polled.events:
                    yield f"id: {polled.watch}-{event.number}\ndata: {event.to_json()}\n\n"
                if polled.has_ended:
                    return
                if time.monotonic() - sent_at > _KEEP_ALIVE_S:
                    sent_at = time.monotonic()
                    yield ":\n\n"
                asked.watch, asked.since, polled, fault = polled.watch, polled.next, None, b""
        finally:
            self._streams -= 1

    async def backup(self, request: Request) -> Response:
        """Download a backup of the store, with its backbone."""
        with disk.scratch_folder() as folder:
            file = folder / "store.pelm"
            await run_in_threadpool(self._service.learner.backup, file)
            headers = {"Content-Length": str(file.stat().st_size), "Content-Disposition": "attachment"}
            # Once open it needs no name, so nothing is left behind however the download ends.
            opened = file.open("rb")

        def chunks() -> Iterator[bytes]:
            with opened:
                yield from iter(lambda: opened.read(2**18), b"")

        return StreamingResponse(chunks(), headers=headers, media_type="application/octet-stream")

    async def tokens(self, request: Request) -> Response:
        """List the tokens of phones and programs. It needs the key."""
        _need_key(request)
        return json_response(self._tokens.all())

    async def make_token(self, request: Request) -> Response:
        """Make a token that can only ask. It needs the key."""
        _need_key(request)
        name = read_json(await read_body(request, SMALL_BODY_BYTES), NewToken).name
        return json_response(Secret(await run_in_threadpool(self._tokens.make, name, asks_only=True)))

    async def make_ticket(self, request: Request) -> Response:
        """Make a ticket with which one browser can sign in, at /?ticket=SECRET, within a day. It needs the key."""
        _need_key(request)
        return json_response(Secret(make_ticket(self._tokens.key)))

    async def revoke(self, request: Request) -> Response:
        """Revoke a token. It needs the key."""
        _need_key(request)
        token_id = read_json(await read_body(request, SMALL_BODY_BYTES), Revocation).id
        return json_response(await run_in_threadpool(self._tokens.revoke, token_id))


def _need_key(request: Request) -> None:
    """A phone that could make tokens would outlast its own revocation."""
    if not request.state.caller.has_key:
        raise HttpError(403, "Only the device's key manages its tokens; give that.")
