"""How a block of a file is named and packed on the line."""

import hashlib
import zlib
from contextlib import suppress

from pelm_bridge.wire.numbers import BLOCK_BYTES, Rc, Refusal

BLOCK_HASH_BYTES = 16


def block_hash(block: bytes) -> bytes:
    return hashlib.sha256(block).digest()[:BLOCK_HASH_BYTES]


def pack(block: bytes) -> bytes:
    """Compress a block. A store's vacant slots are zeros and its int8 values are small, so this saves minutes."""
    return zlib.compress(block)


def unpack(packed: bytes) -> bytes:
    inflater = zlib.decompressobj()
    with suppress(zlib.error):
        block = inflater.decompress(packed, BLOCK_BYTES + 1)
        if inflater.eof and len(block) <= BLOCK_BYTES:
            return block
    raise Refusal(Rc.MALFORMED, f"A block must be a zlib stream of at most {BLOCK_BYTES:,} bytes; check its encoder.")
