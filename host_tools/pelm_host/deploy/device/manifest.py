"""What a bundle says of itself, in bundle.json."""

import json
import os
import platform
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pelm.errors import PelmError
from pelm_host.deploy.device.flags import ServeFlags

MANIFEST = "bundle.json"
STORE_BACKUP = "store.pelm"
WHEELS = "wheels"
CHECKSUMS = "SHA256SUMS"
OLDEST_PYTHON = (3, 10)
FIRST_NUMPY_2_PYTHON = (3, 13)
"""Systems with an older Python built their camera libraries against numpy 1."""


class DeployError(PelmError):
    """A bundle cannot be made, copied or installed."""


def listed_files(bundle: Path) -> list[str]:
    """The files that the bundle's checksums cover. Any other is no part of it."""
    lines = (bundle / CHECKSUMS).read_text(encoding="utf-8", errors="replace").splitlines()
    return [line.partition("  ")[2] for line in lines]


def with_problems(checks: Sequence[str]) -> str:
    """The end of an install's last line."""
    return f", but doctor finds problems with: {', '.join(checks)}; each one's fix is above" if checks else ""


def dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


def undotted(text: str) -> tuple[int, int]:
    major, minor = text.split(".")[:2]
    return int(major), int(minor)


@dataclass(frozen=True)
class Platform:
    """What decides which wheels a Linux system can load."""

    machine: str
    python: tuple[int, int]
    glibc: tuple[int, int]

    @staticmethod
    def here() -> "Platform":
        try:
            glibc = undotted((os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc "))
        except (ValueError, OSError) as error:
            raise DeployError("pelm's wheels need a Linux with glibc; use Raspberry Pi OS or JetPack.") from error
        return Platform(platform.machine(), (sys.version_info[0], sys.version_info[1]), glibc)

    def runs(self, built_for: "Platform") -> bool:
        return (self.machine, self.python) == (built_for.machine, built_for.python) and self.glibc >= built_for.glibc

    def __str__(self) -> str:
        return f"{self.machine} with Python {dotted(self.python)} and glibc {dotted(self.glibc)}"


@dataclass(frozen=True)
class Manifest:
    version: str
    board: str
    platform: Platform
    runtime: str
    serving: ServeFlags
    uart: str | None = None
    """The board's own port, for a device that needs one and is given none."""
    dropped: tuple[str, ...] = ()
    """The names of the flags that a device is not to keep from its last install."""
    key_is_made: bool = False
    """Whether `deploy` chose the key itself, so that it may not take the place of another."""

    def flags_on(self, installed: "Manifest | None") -> ServeFlags:
        """Return the flags that a device ends up with: these, and any others that it has already."""
        kept = installed.serving.without(self.dropped) if installed else ServeFlags()
        return self.serving.over(kept).with_port(self.uart)

    def to_json(self) -> str:
        # install.sh finds the line with "python" in it.
        versions = {"python": dotted(self.platform.python), "glibc": dotted(self.platform.glibc)}
        return json.dumps({**asdict(self), "platform": {"machine": self.platform.machine, **versions}}, indent=2) + "\n"

    @staticmethod
    def from_json(text: str | bytes) -> "Manifest":
        try:
            fields = json.loads(text)
            built_for, serving = fields["platform"], fields["serving"]
            return Manifest(
                fields["version"],
                fields["board"],
                Platform(built_for["machine"], undotted(built_for["python"]), undotted(built_for["glibc"])),
                fields["runtime"],
                ServeFlags(**{name: tuple(values) for name, values in serving.items()})
                if "words" in serving
                else _flags_before_0_3(serving, fields.get("camera_kinds", ())),
                fields.get("uart"),
                tuple(fields.get("dropped", ())),
                fields.get("key_is_made", False),
            )
        except (ValueError, KeyError, TypeError) as error:
            raise DeployError(f"{MANIFEST} cannot be read ({error}); run `pelm deploy` again.") from error

    @staticmethod
    def read(folder: Path) -> "Manifest":
        return Manifest.from_json((folder / MANIFEST).read_bytes())


def _flags_before_0_3(serving: dict[str, Any], camera_kinds: Sequence[str]) -> ServeFlags:
    """Versions 0.1 and 0.2 wrote a key for each flag."""
    words = [
        *(f"--{name}={serving[name]}" for name in ("port", "baud", "threads") if serving.get(name)),
        *(f"--camera={camera}" for camera in serving["cameras"]),
        *(f"--{name.replace('_', '-')}" for name in ("read_only", "snapshots", "share") if serving.get(name)),
        *(serving["watch"]["flags"] if serving.get("watch") else ()),
    ]
    return ServeFlags(tuple(words), tuple(serving.get("private_files", ())), tuple(camera_kinds))
