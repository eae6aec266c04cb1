"""The socket, the URL, and uvicorn between them."""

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
from starlette.routing import Mount, Router

from pelm.errors import Argument, InputError
from pelm_host.page.desk import Desk
from pelm_host.page.guard import Guard, is_loopback
from pelm_host.page.routes import Routes

USUAL_PORT = 7356
"""Tried first, since a browser remembers its leave to use the camera for each port."""
_SHUTDOWN_S = 2


class PageServer:
    """Listens as soon as it is made, so `url` may be opened before `run` is called.

    `listen` is HOST:PORT, where port 0 means any. `certificate` is a PEM file that holds its private key too.
    """

    def __init__(self, desk: Desk, listen: str | None = None, certificate: Path | None = None) -> None:
        if certificate is not None:
            _check_certificate(certificate)
        host, port = ("127.0.0.1", USUAL_PORT) if listen is None else _parse_address(listen)
        self._socket = _listen_on_loopback() if listen is None else _listen(host, port)
        self.is_private = is_loopback(host)
        secret = secrets.token_urlsafe(18)
        scheme = "http" if certificate is None else "https"
        self.url = f"{scheme}://{_as_in_a_url(host)}:{self._socket.getsockname()[1]}/{secret}/"
        self._routes = Routes(desk)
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
