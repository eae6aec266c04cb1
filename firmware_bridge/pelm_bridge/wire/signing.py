"""Messages that prove that their sender has the key, and that are good only once.

The device deals a random nonce. A signed message ends in a counter and an HMAC of the nonce and all its own bytes,
and the device takes each counter only if it is above the last. So a recording is of no use: its counters are spent,
and after the next challenge or a restart its nonce is gone too. A retry is signed afresh; its `rid` makes it act once.
"""

import hmac
import secrets
from enum import Enum

from pelm_bridge.wire.messages import Map, Message, encode_map

NONCE_BYTES, COUNTER_BYTES, MAC_BYTES = 16, 4, 16
AUTH_BYTES = COUNTER_BYTES + MAC_BYTES
NONCE_LIFE_S = 60.0
"""Since its last use. It bounds how late a message that never arrived can be delivered."""


class Signature(Enum):
    ABSENT = "absent"
    BAD = "bad"
    GOOD = "good"


def mac(key: bytes, nonce: bytes, command: int, signed: bytes) -> bytes:
    """`signed` is the message's body up to the MAC itself."""
    return hmac.digest(key, nonce + bytes([command]) + signed, "sha256")[:MAC_BYTES]


class Signer:
    """The host's side of one challenge."""

    def __init__(self, key: bytes, nonce: bytes) -> None:
        self._key, self._nonce = key, nonce
        self._counter = 0

    def encode(self, command: int, fields: Map) -> bytes:
        self._counter += 1
        counter = self._counter.to_bytes(COUNTER_BYTES, "big")
        signed = encode_map({**fields, "auth": counter + bytes(MAC_BYTES)})[:-MAC_BYTES]
        return signed + mac(self._key, self._nonce, command, signed)


class Verifier:
    """The device's side. `now_s` is a monotonic clock's time."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self.challenge(0.0)

    def challenge(self, now_s: float) -> bytes:
        self._nonce = secrets.token_bytes(NONCE_BYTES)
        self._counter = 0
        self._used_at_s = now_s
        return self._nonce

    def verify(self, message: Message, auth: bytes | None, now_s: float) -> Signature:
        if auth is None:
            return Signature.ABSENT
        counter = int.from_bytes(auth[:COUNTER_BYTES], "big")
        expected = mac(self._key, self._nonce, message.command, message.body[:-MAC_BYTES])
        is_genuine = message.body.endswith(auth) and hmac.compare_digest(auth[COUNTER_BYTES:], expected)
        is_fresh = counter > self._counter and now_s - self._used_at_s <= NONCE_LIFE_S
        if not (is_genuine and is_fresh):
            return Signature.BAD
        self._counter, self._used_at_s = counter, now_s
        return Signature.GOOD
