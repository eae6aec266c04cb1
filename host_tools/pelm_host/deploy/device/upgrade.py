"""Put a new release in service, so that a failure or a power cut at any moment leaves one whole release serving.

The new release is rehearsed, and run on trial from a unit in /run, on a copy of the store. Only then does one rename
make its unit the lasting one. Until that rename the device's store is only read: its first change by a newer release
may put it in a format that the old one cannot open.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pelm import disk
from pelm.errors import PelmError
from pelm_host.deploy.device import access, jetson, systemd
from pelm_host.deploy.device import release as releases
from pelm_host.deploy.device.manifest import DeployError, Manifest
from pelm_host.deploy.device.paths import CACHE, TRIAL_STORE, UNIT, InstallPaths
from pelm_host.deploy.device.systemd import systemctl
from pelm_host.deploy.device.unit import unit_text


@dataclass(frozen=True)
class Installation:
    """What one run of the installer is to do."""

    bundle: Path
    private: Path
    """The folder that holds the files of `manifest.serving.private_files`."""
    manifest: Manifest
    python: str
    paths: InstallPaths
    user: str
    service: bool
    replace_store: bool


def say(message: str) -> None:
    # A roll-back must finish though the ssh connection is gone.
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)


INTERRUPTED = "The install was interrupted; run it again."
_INTERRUPTIONS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


def switch_to(release: Path, installation: Installation) -> list[str]:
    """Returns the names of doctor's checks that fail afterwards."""
    _tell_changed_flags(installation)
    _try_and_commit(release, installation)
    releases.point_commands_at(release, installation.paths)
    if installation.service:
        installation.paths.trial_unit.unlink(missing_ok=True)
        systemctl("daemon-reload")
        systemctl("enable", UNIT)
        os.sync()
    try:
        if installation.replace_store:
            _run_step("replace", release, installation)
    except DeployError as error:
        if installation.service:
            systemctl("restart", "--no-block", UNIT)
        raise DeployError(f"{error} The new release is installed, but has not replaced the store.") from error
    if not installation.service:
        return []
    try:
        _start(release, installation)
    except DeployError as error:
        raise DeployError(f"{error} pelm is installed all the same, and keeps trying.") from error
    listen_to_interruptions(True)
    # A service can start and yet be of no use, as on a file system that forgets at each restart.
    return _run_doctor(release)


def _try_and_commit(release: Path, installation: Installation) -> None:
    paths = installation.paths
    upgrading = paths.unit.exists()
    old_user = paths.service_user()
    where = str(release), str(paths.store), installation.user
    try:
        if upgrading or paths.trial_unit.exists():
            # A small board has no RAM for two at once.
            systemctl("stop", UNIT)
        access.hand_over_data(paths, installation.user)
        (release / TRIAL_STORE).mkdir()
        access.give(release / TRIAL_STORE, installation.user)
        say("Testing it on this device.")
        _run_step("try-new" if installation.replace_store else "try-own", release, installation)
        os.sync()
        if upgrading:
            say("Starting it on trial.")
            _write(paths.trial_unit, unit_text(installation.manifest, *where, str(release / TRIAL_STORE)))
            _start(release, installation)
            systemctl("stop", UNIT)
        listen_to_interruptions(False)
        if installation.service:
            _write(paths.unit, unit_text(installation.manifest, *where))
    except BaseException as error:
        listen_to_interruptions(False)
        _roll_back(paths, old_user or installation.user)
        if upgrading and isinstance(error, KeyboardInterrupt | PelmError):
            cause = INTERRUPTED if isinstance(error, KeyboardInterrupt) else error
            raise DeployError(f"{cause} The upgrade is undone, and the old release is back.") from error
        raise


def _roll_back(paths: InstallPaths, user: str) -> None:
    try:
        if paths.trial_unit.exists():
            paths.trial_unit.unlink()
            systemctl("stop", UNIT)
        access.hand_over_data(paths, user)
    finally:
        if paths.unit.exists():
            systemctl("daemon-reload")
            systemctl("restart", "--no-block", UNIT)


def _write(unit: Path, text: str) -> None:
    disk.make_folder(unit.parent)
    disk.replace(unit, [text.encode()])


def _tell_changed_flags(installation: Installation) -> None:
    with suppress(DeployError):
        old = Manifest.read(installation.paths.current).serving.flags()
        new = installation.manifest.serving.flags()
        if old != new:
            say(f"warning: It served with {' '.join(old)}, and will with {' '.join(new)}.")


def _run_step(step: Literal["try-own", "try-new", "replace"], release: Path, installation: Installation) -> None:
    """One of `rehearsal`'s, which need the new release's libraries."""
    # A store passes through the temporary folder, and /tmp may be RAM.
    environment = {"TMPDIR": "/var/tmp", **os.environ, "PELM_CACHE": str(installation.paths.store / CACHE)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    done = subprocess.run(
        [release / "bin/python", "-m", "pelm_host.deploy.device.rehearsal", step, release, installation.user],
        stdout=subprocess.PIPE,
        text=True,
        errors="replace",
        cwd=release,
        env=environment,
    )
    if done.returncode < 0:
        aborted = -done.returncode != signal.SIGKILL and installation.manifest.runtime.startswith("onnxruntime")
        fix = (aborted and jetson.advice_after_crash(installation.paths.prefix)) or "check its RAM, --os and --wheel"
        raise DeployError(f"The new software crashed on this device ({signal.strsignal(-done.returncode)}); {fix}.")
    if done.returncode:
        raise DeployError(" ".join(done.stdout.split()) or "The new software does not start; see above.")


def _start(release: Path, installation: Installation) -> None:
    try:
        systemd.start_serving(installation.manifest.serving.port)
    except DeployError:
        _run_doctor(release)
        raise


def _run_doctor(release: Path) -> list[str]:
    done = subprocess.run([release / "bin/pelm", "doctor", "--json"], stdout=subprocess.PIPE)
    try:
        checks = json.loads(done.stdout)["checks"]
    except (ValueError, KeyError):
        return ["doctor itself"]
    for check in checks:
        say(f"{check['status']:9}{check['check']:9}{check['detail']}")
        if check["fix"]:
            say(f"{'':18}Fix: {check['fix']}")
    return list(dict.fromkeys(check["check"] for check in checks if check["status"] == "problem"))


def listen_to_interruptions(listen: bool) -> None:
    """A dropped connection counts as Ctrl-C. Neither may cut a commit or a roll-back short."""
    for number in _INTERRUPTIONS:
        signal.signal(number, signal.default_int_handler if listen else signal.SIG_IGN)
