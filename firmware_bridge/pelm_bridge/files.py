"""The hashes by which both ends name a file, and the blocks of it that they have."""

import hashlib
from pathlib import Path

_READ_BYTES = 2**20
BLOCK_HASH_BYTES = 16


def sha256_of(path: Path) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_READ_BYTES):
            digest.update(chunk)
    return digest.digest()


def block_hash(block: bytes) -> bytes:
    return hashlib.sha256(block).digest()[:BLOCK_HASH_BYTES]
