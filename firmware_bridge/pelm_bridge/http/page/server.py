"""The page's socket, and who may use it.

- The secret is the first part of every path. A cookie would also go to every other server on this host.
- A host name that is not ours is refused, since its owner could point it at this machine (DNS rebinding).
  A numeric address cannot be repointed.
- A request that another site made is refused, even with the secret.
"""

import hmac
import ipaddress
import os
import secrets
import socket
import ssl
import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pelm.errors import Argument, InputError
from pelm_bridge.http.page.routes import Routes

USUAL_PORT = 7356
"""Tried first, since a browser grants the camera to one port at a time."""
_SHUTDOWN_S = 2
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


class PageServer:
    """Listens as soon as it is made, so `url` may be opened before `run` is called.

    `listen` is HOST:PORT, where port 0 means any. `certificate` is a PEM file that holds its private key too.
    """

    def __init__(self, routes: Routes, listen: str | None = None, certificate: Path | None = None) -> None:
        if certificate is not None:
            _check_certificate(certificate)
        host, port = ("127.0.0.1", USUAL_PORT) if listen is None else _parse_address(listen)
        self._socket = _listen_on_loopback() if listen is None else _listen(host, port)
        self.is_private = is_loopback(host)
        secret = secrets.token_urlsafe(18)
        scheme = "http" if certificate is None else "https"
        self.url = f"{scheme}://{_as_in_a_url(host)}:{self._socket.getsockname()[1]}/{secret}/"
        self._routes = routes
        app = Guard(Router([Mount(f"/{secret}", routes=self._routes.table())]), secret, host)
        self._server = uvicorn.Server(
            uvicorn.Config(
                app,
                ssl_certfile=certificate,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=_SHUTDOWN_S,
            )
        )

    def run(self) -> None:
        """Until Ctrl-C, SIGTERM or `stop`. Teaching that is under way is then dropped."""
        try:
            self._server.run([self._socket])
        finally:
            self._routes.close()
            self._socket.close()

    def stop(self) -> None:
        self._server.should_exit = True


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


def open_browser(url: str) -> None:
    """With no screen, Python would start a text browser, which takes over the terminal and cannot show the page."""
    if sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


def _parse_address(listen: str) -> tuple[str, int]:
    with suppress(ValueError):
        address = urlsplit(f"//{listen}")
        if address.hostname and address.port is not None and address.netloc == listen:
            return address.hostname, address.port
    raise InputError(Argument("listen"), f" takes HOST:PORT, such as 127.0.0.1:8000 or 0.0.0.0:8000, not {listen!r}.")


def _listen_on_loopback() -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", USUAL_PORT))
    except OSError:
        return _listen("127.0.0.1", 0)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise InputError(
            f"Cannot listen on {host}, port {port} ({cause}); give ",
            Argument("listen"),
            " an address of this machine and a free port, or port 0 for any.",
        ) from error


def _as_in_a_url(host: str) -> str:
    """A server on every address is reached from elsewhere by the machine's name."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host
    if address.is_unspecified:
        return socket.gethostname().lower()
    return f"[{host}]" if address.version == 6 else host


def _check_certificate(file: Path) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(file, password="")
    except OSError as error:
        raise InputError(
            f"Cannot use {file} ({error.strerror}); give ",
            Argument("certificate"),
            " one PEM file that holds a certificate and its private key, with no password.",
        ) from error
