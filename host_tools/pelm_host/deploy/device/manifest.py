"""What a bundle says of itself, in bundle.json."""

import json
import os
import platform
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from pelm.errors import PelmError

MANIFEST = "bundle.json"
STORE_BACKUP = "store.pelm"
WHEELS = "wheels"
OLDEST_PYTHON = (3, 10)


class DeployError(PelmError):
    """A bundle cannot be made, copied or installed."""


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
class Serving:
    """The flags of `pelm serve`."""

    port: str
    baud: int
    cameras: tuple[str, ...] = ()
    read_only: bool = False
    threads: int | None = None
    snapshots: bool = False

    def flags(self) -> list[str]:
        flags = [f"--port={self.port}", f"--baud={self.baud}", *(f"--camera={camera}" for camera in self.cameras)]
        switches = ["--read-only"] * self.read_only + ["--snapshots"] * self.snapshots
        return flags + switches + ([f"--threads={self.threads}"] if self.threads else [])


@dataclass(frozen=True)
class Manifest:
    version: str
    board: str
    platform: Platform
    runtime: str
    serving: Serving

    def to_json(self) -> str:
        # install.sh finds the line with "python" in it.
        versions = {"python": dotted(self.platform.python), "glibc": dotted(self.platform.glibc)}
        return json.dumps({**asdict(self), "platform": {"machine": self.platform.machine, **versions}}, indent=2) + "\n"

    @staticmethod
    def read(folder: Path) -> "Manifest":
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
            built_for, serving = fields["platform"], fields["serving"]
            return Manifest(
                fields["version"],
                fields["board"],
                Platform(built_for["machine"], undotted(built_for["python"]), undotted(built_for["glibc"])),
                fields["runtime"],
                Serving(**{**serving, "cameras": tuple(serving["cameras"])}),
            )
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DeployError(f"{folder / MANIFEST} cannot be read ({error}); run `pelm deploy` again.") from error
