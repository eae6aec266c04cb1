"""Board profiles, and sizes as people type them.

A user's own profile is a JSON file with the keys of one entry of boards.json. As in `dd`, a bare M and MiB are 2**20
bytes, and MB is 10**6.
"""

import json
import os
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from pelm import InputError

_KEYS = ("like", "title", "cpu", "cores", "ram", "ram_reserve", "flash", "flash_reserve", "family", "systems")
_MAX_FILE_BYTES = 2**20
_LARGEST_RAM_RESERVE = 512 * 2**20


@dataclass(frozen=True)
class System:
    """A 64-bit operating system that a board can run."""

    name: str
    title: str
    python: tuple[int, int]
    """The version of Python that it comes with."""
    glibc: tuple[int, int]
    uart: str | None
    """The serial port on the pin header."""


@dataclass(frozen=True)
class Board:
    name: str
    title: str
    cpu: str
    cores: int
    ram_bytes: int
    """The RAM of the smallest common model."""
    ram_reserve_bytes: int
    """What the firmware, the kernel and the system's services take."""
    flash_bytes: int | None
    """The size of the smallest usual card."""
    flash_reserve_bytes: int
    family: str
    """raspberry-pi, jetson or other."""
    systems: tuple[System, ...]
    """The systems that it runs, with the default first. A user's own board may list none."""

    def system(self, name: str | None = None) -> System:
        """Return the system that `--os` names, or else the default."""
        for system in self.systems:
            if name is None or _squeezed(name) == _squeezed(system.name):
                return system
        if not self.systems:
            raise InputError(f"The --board profile {self.name} lists no `systems`; add one, or a `like`.")
        raise InputError(f"--os must be {' or '.join(s.name for s in self.systems)} on {self.title}, not {name!r}.")


def usual_ram_reserve(ram_bytes: int) -> int:
    """Return the RAM to leave to the OS on a device that states no reserve."""
    return min(ram_bytes // 4, _LARGEST_RAM_RESERVE)


def usual_flash_reserve(flash_bytes: int) -> int:
    return flash_bytes // 10


def built_in_boards() -> list[Board]:
    return [_board(name, fields) for name, fields in _profiles().items()]


def find_board(name: str) -> Board:
    """Find a built-in board, however its name is spaced (`pi4`, `Raspberry Pi 4`), or read a JSON file."""
    if known := _known_name(name):
        return _board(known, _profiles()[known])
    if not os.path.isfile(name):
        raise InputError(f"--board must be {', '.join(_profiles())} or a JSON file of your own, not {name!r}.")
    try:
        with open(name, "rb") as file:
            return _board(Path(name).stem, json.loads(file.read(_MAX_FILE_BYTES), object_hook=_plain))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"The --board file {name} cannot be read as JSON ({error}); mend it.") from error
    except InputError as error:
        raise InputError(f"In the --board file {name}, {error}") from error


def _plain(fields: dict[str, Any]) -> dict[str, Any]:
    """Drop nulls and turn 4.0 into 4, since programs that write JSON produce both."""
    return {k: int(v) if isinstance(v, float) and v.is_integer() else v for k, v in fields.items() if v is not None}


@cache
def _profiles() -> dict[str, Any]:
    return dict(json.loads(resources.files("pelm_host").joinpath("boards.json").read_bytes()))


def _squeezed(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def _known_name(name: str) -> str | None:
    def bare(text: str) -> str:
        return re.sub(r"^(raspberrypi|rpi|pi|jetson)|(?<=[0-9])(w|b?(\+|plus)?)$", "", _squeezed(text))

    return next((known for known in _profiles() if bare(known) == bare(name)), None)


def _inherited(fields: Any) -> dict[str, Any]:
    if not isinstance(fields, dict):
        raise InputError('the profile must be an object such as {"ram": "2GiB", "flash": "16GB"}.')
    for key in fields.keys() - set(_KEYS):
        raise InputError(f"{key!r} is not a key of a profile; those are {', '.join(_KEYS)}.")
    if "like" not in fields:
        return fields
    if not (base := _known_name(str(fields["like"]))):
        raise InputError(f"`like` must be {' or '.join(_profiles())}, not {fields['like']!r}.")
    return {**_inherited(_profiles()[base]), **fields}


def _board(name: str, own: Any) -> Board:
    fields = _inherited(own)
    ram = parse_size(fields.get("ram"), "`ram`")
    flash = parse_size(fields["flash"], "`flash`") if "flash" in fields else None
    cores, systems = fields.get("cores", 4), fields.get("systems", [])
    if type(cores) is not int or not 0 < cores <= 1024:
        raise InputError(f"`cores` must be a whole number from 1 to 1,024, not {cores!r}.")
    try:
        parsed = tuple(_system(entry) for entry in systems)
    except (TypeError, KeyError, ValueError, AttributeError) as error:
        raise InputError(
            '`systems` must be a list such as [{"name": "debian", "python": "3.11", "glibc": "2.36"}].'
        ) from error
    return Board(
        name=name,
        title=str(own.get("title", name)),
        cpu=str(fields.get("cpu", "unknown")),
        cores=cores,
        ram_bytes=ram,
        ram_reserve_bytes=parse_size(fields.get("ram_reserve", usual_ram_reserve(ram)), "`ram_reserve`", zero=True),
        flash_bytes=flash,
        flash_reserve_bytes=parse_size(
            fields.get("flash_reserve", usual_flash_reserve(flash or 0)), "`flash_reserve`", zero=True
        ),
        family=str(fields.get("family", "other")),
        systems=parsed,
    )


def _system(fields: dict[str, Any]) -> System:
    def version(key: str) -> tuple[int, int]:
        major, minor = fields[key].split(".")[:2]
        return int(major), int(minor)

    name, uart = str(fields["name"]), fields.get("uart")
    return System(name, str(fields.get("title", name)), version("python"), version("glibc"), uart and str(uart))


_PREFIXES = "KMGTP"
_LARGEST = 2**60
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*(?:([KMGTP])(I?)(B?)|B|BYTES)?")


def parse_size(text: object, flag: str, *, zero: bool = False) -> int:
    """Convert `512M`, `1.5 GB`, `64MiB` or a plain count to bytes. An error calls the value `flag`."""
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
    """Write a size in binary units, to three or four figures."""
    power = next((p for p in range(len(_PREFIXES), 0, -1) if abs(size) >= 1024**p), 0)
    if not power:
        return f"{size:,.0f} B"
    value = size / 1024**power
    return f"{value:,.{2 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f} {_PREFIXES[power - 1]}iB"
