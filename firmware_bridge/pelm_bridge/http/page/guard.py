"""Who may use the page, and what a browser may do with it.

- The secret is the first part of every path. A cookie would also go to every other server on this host.
- A host name that is not ours is refused, since its owner could point it at this machine (DNS rebinding).
  A numeric address cannot be repointed.
- A request that another site made is refused, even with the secret.
"""

import hmac
import ipaddress
import socket
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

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


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_our_name(name: str, listening_on: str) -> bool:
    """Whether a browser that asks for the host `name` can only mean this server."""
    if is_loopback(name) or is_loopback(listening_on):
        return is_loopback(name)
    try:
        ipaddress.ip_address(name)
    except ValueError:
        machine = socket.gethostname().lower()
        return name in (listening_on.lower(), machine, f"{machine}.local")
    return True


class Guard:
    """Lets through only the page's own requests."""

    def __init__(self, app: ASGIApp, secret: str, listening_on: str) -> None:
        self._app = app
        self._secret = secret
        self._listening_on = listening_on

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        objection = self._objection(scope)
        app = self._app if objection is None else PlainTextResponse(objection, status_code=403)
        await app(scope, receive, send_with_headers)

    def _objection(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not is_our_name(_name_in(host), self._listening_on):
            return "This is not a name of the machine that runs pelm; use the address that `pelm teach` printed."
        own_origin = f"{scope['scheme']}://{host}"
        from_another_site = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        # A link to the page, as in a message to one's own phone, may be followed from anywhere.
        follows_a_link = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        if headers.get("origin", own_origin) != own_origin or (from_another_site and not follows_a_link):
            return "Other sites cannot use this page; open the address that `pelm teach` printed."
        given = scope["path"].removeprefix("/").partition("/")[0]
        if not hmac.compare_digest(given.encode(errors="replace"), self._secret.encode()):
            return "This address lacks the secret, which is new at each start; open the one that `pelm teach` printed."
        return None


def _name_in(host_header: str) -> str:
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""
