"""The secrets besides the key: tokens, which can be revoked, and the tickets in sign-in links.

Only a token's hash is kept. A ticket is signed with the key, so that `deploy` can make a link before the device has
started. It works once: the browser that brings it gets a token of its own in exchange.
"""

import hashlib
import hmac
import secrets
import threading
import time
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

import msgspec

from pelm.errors import InputError, StoreError
from pelm_bridge.policy import write_private

TICKET_LIFE_S = 24 * 3600
MAX_TOKENS = 256
_NAME_CHARACTERS = 80


@dataclass(frozen=True)
class Token:
    id: str
    name: str
    asks_only: bool
    made: str
    """ISO 8601, in UTC."""


class _Ledger(msgspec.Struct):
    tokens: dict[str, Token] = {}
    """By the hash of each secret."""
    spent: set[str] = set()
    """The tickets that were used, until they expire."""


def make_ticket(key: bytes) -> str:
    return _signed(key, f"{int(time.time()) + TICKET_LIFE_S}.{secrets.token_urlsafe(9)}")


def sign_in_link(url: str, ticket: str, fingerprint: str | None = None) -> str:
    """A browser never sends the part after #. pelm's own client pins it, if it is given the link as a TARGET."""
    return f"{url}/?ticket={ticket}" + (f"#sha256={fingerprint}" if fingerprint else "")


def _signed(key: bytes, text: str) -> str:
    return f"{text}.{hmac.digest(key, f'ticket {text}'.encode(errors='replace'), 'sha256')[:16].hex()}"


def _expiry(ticket: str) -> int:
    return int(ticket.partition(".")[0])


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Tokens:
    """With no `file`, the tokens end with the process."""

    def __init__(self, key: bytes, file: Path | None = None) -> None:
        self.key, self._file = key, file
        self._lock = threading.Lock()
        try:
            self._ledger = msgspec.json.decode(file.read_bytes(), type=_Ledger) if file and file.exists() else _Ledger()
        except (OSError, msgspec.DecodeError) as error:
            raise StoreError(f"Cannot read {file} ({error}); delete it, and sign each phone in again.") from error

    def find(self, secret: str) -> Token | None:
        return self._ledger.tokens.get(_hashed(secret))

    def all(self) -> list[Token]:
        return list(self._ledger.tokens.values())

    def make(self, name: str, asks_only: bool = False) -> str:
        """Return the secret of a new token. It cannot be shown again."""
        with self._lock:
            return self._add(name, asks_only, self._ledger.spent)

    def redeem(self, ticket: str, name: str) -> str | None:
        """Exchange a ticket for a token's secret. Returns None if it is false, spent or out of date."""
        genuine = _signed(self.key, ticket.rpartition(".")[0])
        if not hmac.compare_digest(ticket.encode(errors="replace"), genuine.encode(errors="replace")):
            return None
        with self._lock:
            if ticket in self._ledger.spent or _expiry(ticket) < time.time():
                return None
            return self._add(name, False, {ticket, *(old for old in self._ledger.spent if _expiry(old) > time.time())})

    def revoke(self, id: str) -> Token:
        with self._lock:
            for hashed, token in self._ledger.tokens.items():
                if token.id == id:
                    others = {other: kept for other, kept in self._ledger.tokens.items() if other != hashed}
                    self._keep(_Ledger(others, self._ledger.spent))
                    return token
        raise InputError(f"There is no token {id!r}; `pelm token --list` shows them.")

    def _add(self, name: str, asks_only: bool, spent: set[str]) -> str:
        if len(self._ledger.tokens) >= MAX_TOKENS:
            raise InputError(f"The device holds {MAX_TOKENS} tokens already; revoke some with `pelm token --revoke`.")
        secret, now = secrets.token_hex(24), datetime.now(timezone.utc).isoformat(timespec="seconds")
        token = Token(_hashed(secret)[:8], name[:_NAME_CHARACTERS], asks_only, now)
        self._keep(_Ledger({**self._ledger.tokens, _hashed(secret): token}, spent))
        return secret

    def _keep(self, ledger: _Ledger) -> None:
        if self._file is not None:
            write_private(self._file, msgspec.json.encode(ledger))
        self._ledger = ledger
