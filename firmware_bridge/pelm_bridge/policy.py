"""What the line's peer may do, and one request as a handler sees it."""

import codecs
import os
from dataclasses import dataclass, field
from pathlib import Path

from pelm.errors import InputError
from pelm_bridge.wire.errors import denial
from pelm_bridge.wire.numbers import Rc
from pelm_bridge.wire.signing import Signature


@dataclass(frozen=True)
class Policy:
    """The flags of `pelm serve` that say so."""

    read_only: bool = False
    snapshots: bool = False
    share: bool = False
    key: bytes | None = field(default=None, repr=False)

    def check_key(self, signature: Signature) -> None:
        if self.key is not None and signature is not Signature.GOOD:
            raise denial(Rc.NEEDS_KEY if signature is Signature.ABSENT else Rc.BAD_KEY)


_LEAST_BYTES, _MOST_BYTES = 16, 1024
_MAKE_ONE = "make one with `openssl rand -hex 32 > pelm.key`, and copy it to both ends"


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
