"""What a device lets its peers do, and the files that hold its key and other secrets."""

import codecs
import hmac
import ipaddress
import os
from dataclasses import dataclass, field
from pathlib import Path

from pelm import disk
from pelm.errors import InputError, StoreError
from pelm.operations import Permission
from pelm_bridge.wire.errors import denial
from pelm_bridge.wire.numbers import Rc

_LEAST_BYTES, _MOST_BYTES = 16, 1024
_MAKE_ONE = "make one with `(umask 077; openssl rand -hex 32 > pelm.key)`, and copy it to both ends"
_DENIALS = {Permission.CHANGE: Rc.READ_ONLY, Permission.SHARE: Rc.NOT_SHARED, Permission.CAMERA: Rc.NOT_PERMITTED}


@dataclass(frozen=True)
class Policy:
    """The flags of `pelm serve` that grant or withhold permissions."""

    read_only: bool = False
    snapshots: bool = False
    share: bool = False
    key: bytes | None = field(default=None, repr=False)

    @property
    def allowed(self) -> Permission:
        """What a peer that has the key may do."""
        return (
            Permission.PRIVATE
            | (Permission.ASK if self.read_only else Permission.CHANGE)
            | (Permission.SHARE if self.share else Permission.ASK)
            | (Permission.CAMERA if self.snapshots else Permission.ASK)
        )

    def check(self, needed: Permission) -> None:
        """Refuse what the flags forbid. Each transport checks the key in its own way."""
        for permission, rc in _DENIALS.items():
            if permission in needed and permission not in self.allowed:
                raise denial(rc)


def read_key(file: "str | os.PathLike[str]") -> bytes:
    """The file's bytes, less the line ending, spaces or byte order mark that an editor may have put around them."""
    path = Path(file).expanduser()
    try:
        with path.open("rb") as opened:
            content = opened.read(2 * _MOST_BYTES)
    except FileNotFoundError as error:
        raise InputError(f"There is no key file {path}; check the path, or {_MAKE_ONE}.") from error
    except OSError as error:
        raise InputError(f"Cannot read the key file {path} ({error.strerror}); check its path and owner.") from error
    key = content.removeprefix(codecs.BOM_UTF8).strip()
    if not _LEAST_BYTES <= len(key) <= _MOST_BYTES:
        raise InputError(f"A key has {_LEAST_BYTES} to {_MOST_BYTES:,} bytes, and {path} does not; {_MAKE_ONE}.")
    return key


def as_bearer(key: bytes) -> str:
    """Return a key as it goes in an HTTP header."""
    if not key.isascii() or not key.decode().isprintable():
        raise InputError(f"On the network a key must be one line of plain ASCII; {_MAKE_ONE}.")
    return key.decode()


def state_file(name: str, key: bytes) -> Path:
    """Name a file that this machine keeps for one key. With a new key, nothing that the old one granted is found."""
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return home / "pelm" / hmac.digest(key, b"state", "sha256")[:8].hex() / name


def write_private(file: Path, content: bytes) -> None:
    """Replace a file in the folder of `state_file`, durably and for its owner's eyes alone."""
    try:
        disk.make_folder(file.parent, disk.PRIVATE_FOLDER)
        disk.replace(file, [content], disk.PRIVATE_FILE)
    except OSError as error:
        raise StoreError(
            f"Cannot write {file} ({error.strerror}); set XDG_STATE_HOME to a folder with room."
        ) from error


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
