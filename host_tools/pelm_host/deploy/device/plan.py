"""What one run of the installer is to do."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pelm_host.deploy.device.layout import Layout
from pelm_host.deploy.device.manifest import Manifest


@dataclass(frozen=True)
class Plan:
    bundle: Path
    private: Path
    """The folder that holds the files of `manifest.serving.private_files`."""
    manifest: Manifest
    python: str
    layout: Layout
    user: str
    service: bool
    replace_store: bool


def say(message: str) -> None:
    # A roll-back must finish though the ssh connection is gone.
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)
