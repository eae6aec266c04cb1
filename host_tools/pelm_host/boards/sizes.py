"""Sizes in bytes. As in `dd`, a bare M and MiB are 2**20, and MB is 10**6."""

import re
from fractions import Fraction

from pelm import InputError

_PREFIXES = "KMGTP"
_LARGEST = 2**60
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*(?:([KMGTP])(I?)(B?)|B|BYTES)?")


def parse_size(text: object, flag: str, *, zero: bool = False) -> int:
    """`512M`, `1.5 GB`, `64MiB` or a plain count → bytes. `flag` is what an error calls it."""
    plain = re.sub(r"(?<=[0-9])[,_](?=[0-9]{3}(?![0-9]))", "", str(text).strip().upper())
    match = _SIZE.fullmatch(plain)
    if match is None:
        raise InputError(f"{flag} must be a size such as 512M, 1.5GB or 64MiB, not {text!r}.")
    number, prefix, binary, byte = match.groups()
    unit = (1000 if byte and not binary else 1024) ** (_PREFIXES.index(prefix) + 1) if prefix else 1
    size = int(Fraction(number) * unit)
    if not (0 if zero else 1) <= size <= _LARGEST:
        raise InputError(f"{flag} must be from {'0' if zero else '1 byte'} to {format_size(_LARGEST)}, not {text!r}.")
    return size


def format_size(size: float) -> str:
    """In binary units, to three or four figures."""
    power = next((p for p in range(len(_PREFIXES), 0, -1) if abs(size) >= 1024**p), 0)
    if not power:
        return f"{size:,.0f} B"
    value = size / 1024**power
    return f"{value:,.{2 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f} {_PREFIXES[power - 1]}iB"
