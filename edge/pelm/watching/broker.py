"""An MQTT broker's address, and the name that a watch has there."""

import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from pelm.errors import Argument, InputError

PASSWORD_VARIABLE = "PELM_MQTT_PASSWORD"
NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")
"""Home Assistant allows nothing else in a discovery topic."""
_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    tls: bool
    user: str | None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_broker(address: str) -> Broker:
    """From [mqtt[s]://][USER@]HOST[:PORT]. No message repeats the address, which may hold a password."""
    address = address if "://" in address else f"mqtt://{address}"
    if re.search(r"://[^@]*:.*@", address):
        raise InputError(
            "Other users can read a password in the broker's address; put it in a file, and give ",
            Argument("mqtt_password_file"),
            f", or set {PASSWORD_VARIABLE}.",
        )
    try:
        url = urlsplit(address.strip())
        is_bare = url.path in ("", "/") and not url.query and not url.fragment
        # A name that IDNA refuses would fail only later, in the resolver.
        if url.scheme in _PORTS and url.hostname and url.hostname.encode("idna") and url.port != 0 and is_bare:
            user = unquote(url.username) if url.username else None
            return Broker(url.hostname, url.port or _PORTS[url.scheme], url.scheme == "mqtts", user)
    except ValueError:
        pass
    raise InputError(Argument("mqtt"), " takes mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS, and no topic.")


def check_name(name: str) -> None:
    if not 0 < len(name) <= 64 or NOT_IN_NAMES.search(name):
        raise InputError(Argument("mqtt_name"), f" may hold 1 to 64 ASCII letters, digits, _ and -, unlike {name!r}.")
