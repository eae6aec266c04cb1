"""What a bundle says of itself, in bundle.json."""

import json
import os
import platform
import posixpath
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pelm.errors import PelmError

MANIFEST = "bundle.json"
STORE_BACKUP = "store.pelm"
WHEELS = "wheels"
CHECKSUMS = "SHA256SUMS"
PRIVATE = "private"
"""The folder of the key and the broker's password, in a bundle and in a release."""
OLDEST_PYTHON = (3, 10)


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
class Watch:
    """What the installer must know of a `pelm.watching.WatchOptions`, which it cannot import."""

    options: dict[str, Any]
    """Its fields, with no file named."""
    flags: tuple[str, ...]
    needs_network: bool
    needs_gpio: bool

    @property
    def log_folder(self) -> str | None:
        return posixpath.dirname(self.options["log"]) if self.options["log"] else None


@dataclass(frozen=True)
class Serving:
    """The flags of `pelm serve`."""

    port: str
    """Empty on a device that only watches."""
    baud: int
    cameras: tuple[str, ...] = ()
    read_only: bool = False
    threads: int | None = None
    snapshots: bool = False
    share: bool = False
    private_files: tuple[str, ...] = ()
    """The flags, such as `key-file`, whose files travel in PRIVATE under those names."""
    watch: Watch | None = None

    def flags(self, private_folder: str = PRIVATE) -> list[str]:
        line = [f"--port={self.port}", f"--baud={self.baud}"] if self.port else []
        switches = {"--read-only": self.read_only, "--snapshots": self.snapshots, "--share": self.share}
        return [
            *line,
            *(f"--camera={camera}" for camera in self.cameras),
            *(flag for flag, given in switches.items() if given),
            *([f"--threads={self.threads}"] if self.threads else []),
            *(self.watch.flags if self.watch else []),
            *(f"--{name}={private_folder}/{name}" for name in self.private_files),
        ]

    def learning_nothing(self) -> "Serving":
        """The same, but that neither the line nor a button can teach it."""
        watch = self.watch
        if watch:
            watch = replace(watch, flags=tuple(flag for flag in watch.flags if not flag.startswith("--button=")))
        return replace(self, read_only=True, watch=watch)

    def __str__(self) -> str:
        line = f"on {self.port} at {self.baud} baud" if self.port else "with no serial port"
        return f"watching camera:{self.watch.options['camera']}, {line}" if self.watch else line

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Serving":
        watch = fields.get("watch")
        typed = {
            "cameras": tuple(fields["cameras"]),
            "private_files": tuple(fields.get("private_files", ())),
            "watch": Watch(**{**watch, "flags": tuple(watch["flags"])}) if watch else None,
        }
        return Serving(**{**fields, **typed})


@dataclass(frozen=True)
class Manifest:
    version: str
    board: str
    platform: Platform
    runtime: str
    serving: Serving
    camera_kinds: tuple[str, ...] = ()
    """Those of `pelm.cameras.Camera.kind` that are in use. They decide what the sandbox must allow."""

    def to_json(self) -> str:
        # install.sh finds the line with "python" in it.
        versions = {"python": dotted(self.platform.python), "glibc": dotted(self.platform.glibc)}
        return json.dumps({**asdict(self), "platform": {"machine": self.platform.machine, **versions}}, indent=2) + "\n"

    @staticmethod
    def read(folder: Path) -> "Manifest":
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
            built_for = fields["platform"]
            return Manifest(
                fields["version"],
                fields["board"],
                Platform(built_for["machine"], undotted(built_for["python"]), undotted(built_for["glibc"])),
                fields["runtime"],
                Serving.from_json(fields["serving"]),
                tuple(fields.get("camera_kinds", ())),
            )
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DeployError(f"{folder / MANIFEST} cannot be read ({error}); run `pelm deploy` again.") from error
