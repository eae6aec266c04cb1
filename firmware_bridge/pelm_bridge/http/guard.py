"""Who may use the API and the page. No request reaches a route without a secret.

- A program sends the key or a token as `Authorization: Bearer`. A browser signs in by a link, and then has a cookie.
- A request that another site made is refused, even with a cookie.
- On loopback any other host name is refused, since its owner could point it at this machine.
"""

import asyncio
import hmac
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pelm.operations import Permission
from pelm_bridge.http.messages import HttpError, error_response
from pelm_bridge.http.tokens import Tokens
from pelm_bridge.policy import Policy, is_loopback

GUESS_DELAY_S = 0.1
"""Each wrong secret from an address holds up its next request for this much longer, up to ten times this."""
_FORGIVEN_AFTER_S = 600.0
_MOST_WAITING, _MOST_GUESSERS = 32, 1024
_COOKIE_LIFE_S = 400 * 24 * 3600
"""The longest that browsers allow. It starts again whenever the page is opened."""
_CONTENT_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' blob:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With this the browser itself refuses to parse any text as markup.
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_CONTENT_POLICY),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_RAW_HEADERS = [(name.lower().encode(), value.encode()) for name, value in _HEADERS.items()]
_SIGN_IN = (
    "In a browser, open a new link from `pelm token` or `pelm teach`; a program sends `Authorization: Bearer KEY`."
)


@dataclass(frozen=True)
class Caller:
    """Whoever made a request. Routes find it as `request.state.caller`."""

    policy: Policy
    has_key: bool
    asks_only: bool
    is_revoked: Callable[[], bool]

    @property
    def allowed(self) -> Permission:
        return Permission.ASK if self.asks_only else self.policy.allowed

    def need(self, permission: Permission) -> None:
        self.policy.check(permission)
        if self.asks_only and permission is not Permission.ASK:
            raise HttpError(403, "This token can only ask; use the device's key.")


@dataclass
class _Guesser:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    waiting: int = 0
    failures: int = 0
    failed_at: float = 0.0


class AccessGuard:
    """`on_trusted` is told the address and port of each connection that has shown a secret."""

    def __init__(
        self, app: ASGIApp, policy: Policy, tokens: Tokens, is_private: bool, on_trusted: Callable[[object], None]
    ) -> None:
        self._app, self._policy, self._tokens = app, policy, tokens
        self._is_private, self._on_trusted = is_private, on_trusted
        self._guessers: dict[str, _Guesser] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, app = Request(scope), self._app
        # These instruct browsers. A program that sends its own secret would only spend time on reading them.
        is_program = request.headers.get("authorization", "").startswith("Bearer ") and scope["method"] == "POST"
        headers = [] if is_program else list(_RAW_HEADERS)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *headers]
            await send(message)

        try:
            self._check_site(request)
            secret = await self._secret(request)
            token = self._tokens.find(secret)
            request.state.caller = caller = Caller(
                self._policy,
                has_key=token is None,
                asks_only=token is not None and token.asks_only,
                is_revoked=lambda: token is not None and self._tokens.find(secret) is None,
            )
            request.state.allowed = caller.allowed
            if scope["path"] == "/" and token is not None:
                headers.append((b"set-cookie", _cookie(request, secret).encode()))
            self._on_trusted(scope["client"])
        except Exception as error:
            app = error_response(error)
            if isinstance(error, HttpError) and "text/html" in request.headers.get("accept", ""):
                app = PlainTextResponse(str(error), error.status, error.headers)
        await app(scope, receive, send_with_headers)

    def _check_site(self, request: Request) -> None:
        headers, host = request.headers, request.headers.get("host", "")
        if self._is_private and not is_loopback(_name_in(host)):
            raise HttpError(403, "This is not a name of the machine that runs pelm; use the address that it printed.")
        own_origin = f"{request.scope['scheme']}://{host}"
        from_another_site = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        # A link to the page, as in a message to one's own phone, may be followed from anywhere.
        follows_a_link = request.scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
        if headers.get("origin", own_origin) != own_origin or (from_another_site and not follows_a_link):
            raise HttpError(403, "Other sites cannot use this device; open the address that pelm printed.")

    async def _secret(self, request: Request) -> str:
        """Return the key or the token that the request has proved."""
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        ticket = request.query_params.get("ticket") if request.scope["path"] == "/" else None
        cookie = request.cookies.get(_cookie_name(request), "")
        if scheme.lower() == "bearer":
            return await self._guess(request, bearer.strip(), is_ticket=False)
        # A cookie holds only random tokens, so a stale one is no guess at the key.
        if (token := self._tokens.find(cookie)) is not None and not (token.asks_only and ticket):
            return cookie
        if ticket is None:
            raise HttpError(401, f"This needs a secret. {_SIGN_IN}")
        return await self._guess(request, ticket, is_ticket=True)

    async def _guess(self, request: Request, given: str, is_ticket: bool) -> str:
        """An address has one guess judged at a time, so guessing in parallel or hanging up early gains nothing."""
        guesser = self._guesser(request.client.host if request.client else "")
        if guesser.waiting >= _MOST_WAITING:
            raise HttpError(429, "Too many wrong secrets have come from this address; wait, and try again.")
        guesser.waiting += 1
        try:
            async with guesser.turn:
                is_key = not is_ticket and hmac.compare_digest(given.encode(errors="replace"), self._tokens.key)
                if is_key or self._tokens.find(given):
                    return given
                if is_ticket and (secret := await run_in_threadpool(self._tokens.redeem, given, _browser_of(request))):
                    return secret
                is_forgiven = time.monotonic() - guesser.failed_at > _FORGIVEN_AFTER_S
                guesser.failures, guesser.failed_at = 1 if is_forgiven else guesser.failures + 1, time.monotonic()
                await asyncio.sleep(GUESS_DELAY_S * min(guesser.failures, 10))
        finally:
            guesser.waiting -= 1
        cause = "This link has been used, or is over a day old." if is_ticket else "The key or token is wrong."
        raise HttpError(401, f"{cause} {_SIGN_IN}")

    def _guesser(self, address: str) -> _Guesser:
        if address not in self._guessers and len(self._guessers) >= _MOST_GUESSERS:
            del self._guessers[min(self._guessers, key=lambda known: self._guessers[known].failed_at)]
        return self._guessers.setdefault(address, _Guesser())


def _cookie_name(request: Request) -> str:
    """A browser shares cookies between the ports of a host, and two servers must not sign each other out."""
    return f"pelm-{request.scope['server'][1]}"


def _cookie(request: Request, secret: str) -> str:
    # Lax, because with Strict a link from another app would arrive signed out.
    secure = "; Secure" if request.scope["scheme"] == "https" else ""
    return f"{_cookie_name(request)}={secret}; Max-Age={_COOKIE_LIFE_S}; Path=/; HttpOnly; SameSite=Lax{secure}"


def _browser_of(request: Request) -> str:
    """Name a browser by its platform, such as "iPhone; CPU iPhone OS 18_1 like Mac OS X"."""
    agent = request.headers.get("user-agent", "browser")
    return found[1] if (found := re.search(r"\((.+?)\)", agent)) else agent


def _name_in(host_header: str) -> str:
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""
