"""What `deploy --listen` adds: the device's key and certificate, and the lines that tell its owner how to reach it."""

import ipaddress
import secrets
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pelm import disk
from pelm_bridge.http.listener import parse_address
from pelm_bridge.http.tokens import make_ticket, sign_in_link
from pelm_bridge.policy import as_bearer, is_loopback, read_key, state_file, write_private
from pelm_bridge.tls import Certificate, make_certificate

ANY_BOARD = "BOARD"
"""Stands in a URL for the address of whichever board a bundle is installed on."""


@dataclass(frozen=True)
class Directions:
    """How to reach a device. Only `url` is known if the device keeps a key that this host was not given."""

    url: str
    key_file: str | None = None
    link: str | None = None
    """It signs in one browser."""
    curl: str | None = None


def make_key(file: Path) -> None:
    disk.replace(file, [f"{secrets.token_hex(32)}\n".encode()], disk.PRIVATE_FILE)


def url_of(listen: str, board: str | None, has_own_certificate: bool) -> str:
    """`board` is the name by which this host reaches the device, if it does."""
    host, port = parse_address(listen)
    scheme = "http" if is_loopback(host) and not has_own_certificate else "https"
    with suppress(ValueError):
        host = (board or ANY_BOARD) if ipaddress.ip_address(host).is_unspecified else host
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"


def certificate_for(key_file: Path, board: str | None) -> Path:
    """Make the certificate of the devices that have this key, once, so that an upgrade leaves their pins valid."""
    key = read_key(key_file)
    if not (file := state_file("device-certificate.pem", key)).exists():
        write_private(file, make_certificate(key, filter(None, ["localhost", board])))
    return file


def directions(url: str, key_file: Path, certificate_file: Path | None) -> Directions:
    key = read_key(key_file)
    as_bearer(key)
    certificate = Certificate.load(certificate_file) if certificate_file else None
    link = sign_in_link(url, make_ticket(key), certificate.fingerprint if certificate else None)
    pin = f"-k --pinnedpubkey {certificate.curl_pin} " if certificate else ""
    # Through stdin, since other users can read a command's arguments.
    header = f"sed 's/^/Authorization: Bearer /' {shlex.quote(str(key_file))}"
    return Directions(url, str(key_file), link, f"{header} | curl {pin}-H @- {shlex.quote(url)}/api/v1/info")
