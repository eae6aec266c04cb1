"""The app: the API and the page behind one guard, for a device or for `teach`."""

import asyncio
import secrets
import threading
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from pelm.operations import Permission
from pelm_bridge.http import openapi
from pelm_bridge.http.api import PREFIX, Api, WithTarget
from pelm_bridge.http.device import DeviceApi
from pelm_bridge.http.guard import AccessGuard
from pelm_bridge.http.listener import Listener
from pelm_bridge.http.messages import Endpoint, HttpError, error_response, is_large, json_response
from pelm_bridge.http.tokens import Tokens, make_ticket, sign_in_link
from pelm_bridge.policy import Policy
from pelm_bridge.server.dispatch import Peers
from pelm_bridge.server.service import Service

_LARGE_AT_ONCE = 2
_TEACH_CERTIFICATE = b"teach"
"""Stands for a key, so that `teach` has one certificate and a phone's warning comes only once."""


class Site:
    """Everything that one listener serves. `page` holds the page's own endpoints."""

    def __init__(
        self,
        listener: Listener,
        policy: Policy,
        tokens: Tokens,
        with_target: WithTarget,
        page: Iterable[Endpoint],
        device: tuple[Service, Peers] | None = None,
    ) -> None:
        self.listener, self.tokens = listener, tokens
        self._stopping = threading.Event()
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)
        self._described = Api(with_target, device and device[0], self._stopping).routes()
        self.endpoints = [
            *map(Endpoint._make, page),
            Endpoint(f"{PREFIX}/openapi.json", "GET", Permission.ASK, self._schema),
        ]
        if device is not None:
            device_api = DeviceApi(*device, tokens, self._stopping)
            self._described += device_api.routes()
            self.endpoints.append(device_api.client_endpoint())
        self.endpoints += [route.endpoint for route in self._described]
        self._guard = AccessGuard(self._route, policy, tokens, listener.is_private, listener.trust)

    @staticmethod
    def for_teaching(
        with_target: WithTarget, page: Iterable[Endpoint], listen: str | None = None, certificate: Path | None = None
    ) -> "Site":
        """The site of `pelm teach`, which allows everything. Its secrets end with the process."""
        listener = Listener(listen, _TEACH_CERTIFICATE, certificate)
        tokens = Tokens(secrets.token_hex(32).encode())
        return Site(listener, Policy(snapshots=True, share=True), tokens, with_target, page)

    def link(self, once: bool = True) -> str:
        """Make a link that signs in one browser, or without `once` any number until its token is revoked."""
        ticket = make_ticket(self.tokens.key) if once else self.tokens.make("link")
        certificate = self.listener.certificate
        return sign_in_link(self.listener.url, ticket, certificate.fingerprint if certificate else None)

    def run(self) -> None:
        try:
            self.listener.run(self._guard)
        finally:
            self._stopping.set()

    def stop(self) -> None:
        self._stopping.set()
        self.listener.stop()

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            endpoint = self._find(request)
            request.state.caller.need(endpoint.permission)
            async with self._large if is_large(request) else nullcontext():
                response = await endpoint.handler(request)
        except asyncio.CancelledError:
            response = error_response(HttpError(503, "pelm was stopped before it had finished this."))
        except Exception as error:
            response = error_response(error)
        await response(scope, receive, send)

    def _find(self, request: Request) -> Endpoint:
        by_method = {endpoint.method: endpoint for endpoint in self.endpoints if endpoint.path == request.scope["path"]}
        if not by_method:
            raise HttpError(404, f"There is no such route; {PREFIX}/openapi.json lists them.")
        if request.method not in by_method:
            allowed = ", ".join(by_method)
            raise HttpError(405, f"This route takes {allowed}.", {"Allow": allowed})
        return by_method[request.method]

    async def _schema(self, request: Request) -> Response:
        return json_response(openapi.document(self._described))
