"""The socket, its address and its certificate, and the server that runs an app on them."""

import ipaddress
import logging
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.types import ASGIApp

from pelm.errors import Argument, InputError
from pelm_bridge.policy import is_loopback
from pelm_bridge.tls import Certificate

USUAL_PORT = 7356
"""`teach` tries it first, since a browser remembers for each port whether it may use the camera."""
MAX_CONNECTIONS = 64
_SHUTDOWN_S = 2
# Only its reports of bugs are of use. The rest are about strangers' requests, or browsers that are slow to hang up.
logging.getLogger("uvicorn.error").addFilter(lambda record: isinstance((record.exc_info or (None, None))[1], Exception))


class _BoundedSocket(socket.socket):
    """Holds at most MAX_CONNECTIONS. The oldest that has shown no secret makes way, so idle ones lock nobody out."""

    def __init__(self, listening: socket.socket) -> None:
        super().__init__(fileno=listening.detach())
        self._open: dict[object, socket.socket] = {}
        self.trusted: set[object] = set()

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        self._open = {peer: kept for peer, kept in self._open.items() if kept.fileno() >= 0}
        self.trusted &= self._open.keys()
        if len(self._open) >= MAX_CONNECTIONS:
            if (stranger := next((peer for peer in self._open if peer not in self.trusted), None)) is None:
                connection.close()
                raise ConnectionAbortedError
            with suppress(OSError):
                self._open.pop(stranger).shutdown(socket.SHUT_RDWR)
        # A response's head and body are written apart, and must not wait for each other.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._open[address[:2]] = connection
        return connection, address


class Listener:
    """Listens as soon as it is made, so `url` may be opened before `run` is called.

    `listen` is HOST:PORT, where port 0 means any; None is for this machine alone. Off loopback it always speaks HTTPS,
    with the `certificate` given or else with the one that this machine keeps for `key`.
    """

    def __init__(self, listen: str | None, key: bytes, certificate: Path | None = None) -> None:
        host, port = ("127.0.0.1", USUAL_PORT) if listen is None else parse_address(listen)
        self.is_private = is_loopback(host)
        self.certificate = None if certificate is None else Certificate.load(certificate)
        self._socket = _BoundedSocket(_listen_on_loopback() if listen is None else _listen(host, port))
        name = _as_in_a_url(host)
        if self.certificate is None and not self.is_private:
            self.certificate = Certificate.kept(key, [name.strip("[]"), "127.0.0.1"])
        self.url = f"{'https' if self.certificate else 'http'}://{name}:{self._socket.getsockname()[1]}"
        self._server: uvicorn.Server | None = None
        self._is_stopped = False

    def trust(self, peer: object) -> None:
        self._socket.trusted.add(peer)

    def run(self, app: ASGIApp) -> None:
        """Serve until `stop`, or on the main thread until Ctrl-C or SIGTERM."""
        config = uvicorn.Config(
            app,
            ssl_certfile=self.certificate.file if self.certificate else None,
            loop="asyncio",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_S,
        )
        self._server = uvicorn.Server(config)
        with self._socket:
            if not self._is_stopped:
                self._server.run([self._socket])

    def stop(self) -> None:
        self._is_stopped = True
        if self._server is not None:
            self._server.should_exit = True


def parse_address(listen: str) -> tuple[str, int]:
    with suppress(ValueError):
        address = urlsplit(f"//{listen}")
        if address.hostname and address.port is not None and address.netloc == listen:
            return address.hostname, address.port
    raise InputError(Argument("listen"), f" takes HOST:PORT, such as 127.0.0.1:8000 or 0.0.0.0:8443, not {listen!r}.")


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
