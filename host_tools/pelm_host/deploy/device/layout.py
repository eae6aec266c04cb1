"""Where an installed pelm lies, and its systemd unit."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pelm_host.deploy.device.manifest import DeployError, Serving

UNIT = "pelm.service"
DEFAULT_USER = "pelm"
HOME = "opt/pelm"
STORE = "var/lib/pelm/store"
CACHE = ".cache"
"""Inside the store, for TensorRT's engines, which take minutes to build."""


@dataclass(frozen=True)
class Layout:
    prefix: Path

    @staticmethod
    def under(prefix: str | None = None) -> "Layout":
        return Layout(Path(os.path.abspath(prefix or os.environ.get("PELM_PREFIX") or "/")))

    @staticmethod
    def around(release: Path) -> "Layout":
        return Layout(release.parents[HOME.count("/") + 2])

    @property
    def home(self) -> Path:
        return self.prefix / HOME

    @property
    def releases(self) -> Path:
        return self.home / "releases"

    @property
    def current(self) -> Path:
        """A link to the release that the commands run."""
        return self.home / "current"

    @property
    def commands(self) -> Path:
        return self.prefix / "usr/local/bin"

    @property
    def store(self) -> Path:
        return self.prefix / STORE

    @property
    def backups(self) -> Path:
        return self.store.with_name("backups")

    @property
    def unit(self) -> Path:
        return self.prefix / "usr/local/lib/systemd/system" / UNIT

    @property
    def trial_unit(self) -> Path:
        """It outranks `unit`, and lies in RAM: so a power cut ends a trial in the old release's favour."""
        return self.prefix / "run/systemd/system" / UNIT

    @property
    def own_unit(self) -> Path:
        """An administrator's, which outranks both."""
        return self.prefix / "etc/systemd/system" / UNIT

    def service_user(self) -> str | None:
        try:
            found = re.search(r"^User=(.+)$", self.unit.read_text(encoding="utf-8"), re.MULTILINE)
        except OSError:
            return None
        return found[1] if found else None


def _word(text: str) -> str:
    """One word of a unit file, in which no quote or % acts."""
    if not text.isprintable():
        raise DeployError(f"{text!r} holds a character that a unit file cannot; leave it out.")
    if re.fullmatch(r"[\w/.:=,+-]+", text, re.ASCII):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def unit_text(
    serving: Serving,
    release: str = str(PurePosixPath("/", HOME, "current")),
    store: str = str(PurePosixPath("/", STORE)),
    user: str = DEFAULT_USER,
) -> str:
    command = ["/bin/sh", f"{release}/bin/pelm", "serve", store, *serving.flags()]
    return f"""\
# Each install writes this file anew. To change it for good, run `sudo systemctl edit pelm`.
[Unit]
Description=pelm: learns and recognises things over a serial line
RequiresMountsFor={_word(release)} {_word(store)}
# A port or a camera may be missing for hours, so never give up.
StartLimitIntervalSec=0

[Service]
ExecStart={" ".join(_word(word).replace("$", "$$") for word in command)}
SyslogIdentifier=pelm
Restart=always
RestartSec=3
User={user}
SupplementaryGroups=dialout video

# It can write to the store, and to temporary folders of its own that go when it stops.
ProtectSystem=strict
ProtectHome=read-only
ReadWritePaths={_word(store)}
Environment={_word(f"PELM_CACHE={store}/{CACHE}")}
PrivateTmp=yes
TemporaryFileSystem=/dev/shm:mode=1777
# A Jetson's camera daemon listens here.
BindReadOnlyPaths=-/tmp/argus_socket

NoNewPrivileges=yes
CapabilityBoundingSet=
ProtectKernelTunables=yes
ProtectKernelModules=yes
ProtectControlGroups=yes
LockPersonality=yes

[Install]
WantedBy=multi-user.target
"""
