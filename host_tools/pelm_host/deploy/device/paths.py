"""Where an installed pelm lies."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

UNIT = "pelm.service"
DEFAULT_USER = "pelm"
HOME = "opt/pelm"
STORE = "var/lib/pelm/store"
BACKUPS = "backups"
"""Beside the store."""
STATE = "state"
"""Beside the store, for the tokens of phones and programs that have signed in."""
CACHE = ".cache"
"""Inside the store, for the backbone's optimised graph and TensorRT's engines, which take minutes to build."""
TRIAL_STORE = "trial-store"
"""Inside a release, until that has passed its trial."""
PROBLEMS = "problems"
"""Inside HOME: the names of the checks that failed at the end of the last install, for `deploy --ssh` to read."""


@dataclass(frozen=True)
class InstallPaths:
    prefix: Path

    @staticmethod
    def under(prefix: str | None = None) -> "InstallPaths":
        return InstallPaths(Path(os.path.abspath(prefix or os.environ.get("PELM_PREFIX") or "/")))

    @staticmethod
    def around(release: Path) -> "InstallPaths":
        return InstallPaths(release.parents[HOME.count("/") + 2])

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
        return self.store.with_name(BACKUPS)

    @property
    def state(self) -> Path:
        return self.store.with_name(STATE)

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

    @property
    def gpio_rule(self) -> Path:
        return self.prefix / "etc/udev/rules.d/60-pelm-gpio.rules"

    def service_user(self) -> str | None:
        try:
            found = re.search(r"^User=(.+)$", self.unit.read_text(encoding="utf-8"), re.MULTILINE)
        except OSError:
            return None
        return found[1] if found else None
