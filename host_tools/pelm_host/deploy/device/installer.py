"""Install or upgrade, so that a failure or a power cut at any moment leaves one whole release in service.

A new release is unpacked beside the old one, rehearsed, and run on trial from a unit in /run. Only then
does one rename make its unit the lasting one. install.sh has checked the bundle's checksums.
"""

import argparse
import fcntl
import os
import pwd
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pelm.errors import PelmError
from pelm.store import disk
from pelm_host.deploy.device import release as releases
from pelm_host.deploy.device import systemd
from pelm_host.deploy.device.layout import CACHE, DEFAULT_USER, UNIT, Layout, unit_text
from pelm_host.deploy.device.manifest import STORE_BACKUP, DeployError, Manifest, Platform
from pelm_host.deploy.device.systemd import systemctl

_INTERRUPTIONS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


@dataclass(frozen=True)
class Plan:
    bundle: Path
    manifest: Manifest
    python: str
    layout: Layout
    user: str
    service: bool
    replace_store: bool
    backup: Path
    """Where the device's store goes if it is replaced."""


def say(message: str) -> None:
    # A roll-back must finish though the ssh connection is gone.
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def install(plan: Plan) -> None:
    layout, manifest = plan.layout, plan.manifest
    _refuse_early(plan)
    with _alone(layout):
        releases.sweep(layout)
        try:
            if plan.service:
                systemd.provide_user(plan.user, layout)
            systemd.check_may_run(plan.user, plan.python)
            say(f"Unpacking pelm {manifest.version}.")
            own_user = plan.user if plan.service and plan.user == DEFAULT_USER else None
            release = releases.unpack(plan.bundle, layout, plan.python, own_user)
            _switch_to(release, plan)
        finally:
            releases.sweep(layout)
    if plan.service:
        say(f"pelm {manifest.version} is serving {layout.store} on {manifest.serving.port}.")
    else:
        say(f"Installed. To serve: {layout.commands}/pelm serve {layout.store} {' '.join(manifest.serving.flags())}")


def _refuse_early(plan: Plan) -> None:
    layout, here = plan.layout, Platform.here()
    if not here.runs(plan.manifest.platform):
        raise DeployError(
            f"This bundle is for {plan.manifest.platform}, and this is {here}; make it again with the --os or "
            "--python that suits, or deploy with --ssh, which asks the device."
        )
    if os.geteuid() != 0 and layout.prefix == Path("/"):
        raise DeployError("Installing needs root; run it with sudo.")
    if not re.fullmatch(r"[A-Za-z_][\w.-]{0,31}", plan.user, re.ASCII):
        raise DeployError(f"--user must be a user's name, not {plan.user!r}.")
    if ":" in str(layout.prefix):
        raise DeployError("--prefix cannot hold a colon, which Python's path cannot; choose another folder.")
    if plan.service:
        systemd.main_pid()
        if os.path.lexists(layout.own_unit):
            raise DeployError(
                f"{layout.own_unit} would hide the new unit; run `sudo systemctl revert pelm`, and put your own "
                "changes in with `sudo systemctl edit pelm`."
            )
    elif layout.unit.exists():
        raise DeployError("pelm is installed here as a service; leave out --no-service, or run pelm-uninstall first.")
    elif systemd.find_user(plan.user) is None:
        raise DeployError(f"There is no user {plan.user}; name another with --user.")


@contextmanager
def _alone(layout: Layout) -> Iterator[None]:
    disk.make_folder(layout.home)
    descriptor = os.open(layout.home, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise DeployError("Another install of pelm is running here; wait for it to end.") from error
        yield
    finally:
        os.close(descriptor)


def _switch_to(release: Path, plan: Plan) -> None:
    layout, serving = plan.layout, plan.manifest.serving
    unit = unit_text(serving, str(release), str(layout.store), plan.user).encode()
    upgrading, old_user = layout.unit.exists(), layout.service_user()
    _tell_changed_flags(plan)
    try:
        if upgrading or layout.trial_unit.exists():
            # A small board has no RAM for two at once.
            systemctl("stop", UNIT)
        _hand_over(layout, plan.user)
        _rehearse(release, plan)
        os.sync()
        if upgrading:
            say("Starting it on trial.")
            _write(layout.trial_unit, unit)
            _start(release, plan)
        _listen_to_interruptions(False)
        if plan.service:
            _write(layout.unit, unit)
    except BaseException as error:
        _listen_to_interruptions(False)
        _roll_back(release, plan, old_user)
        cause = "The install was interrupted; run it again." if isinstance(error, KeyboardInterrupt) else None
        if upgrading and (cause or isinstance(error, PelmError)):
            raise DeployError(f"{cause or error} The upgrade is undone, and the old release is back.") from error
        raise
    releases.point_commands_at(release, layout)
    (release / STORE_BACKUP).unlink()
    if plan.service:
        layout.trial_unit.unlink(missing_ok=True)
        systemctl("daemon-reload")
        systemctl("enable", UNIT)
        os.sync()
        if not upgrading:
            _listen_to_interruptions(True)
            try:
                _start(release, plan)
            except DeployError as error:
                raise DeployError(f"{error} pelm is installed all the same, and keeps trying.") from error


def _write(unit: Path, text: bytes) -> None:
    disk.make_folder(unit.parent)
    disk.replace(unit, [text])


def _tell_changed_flags(plan: Plan) -> None:
    with suppress(DeployError):
        old, new = Manifest.read(plan.layout.current).serving, plan.manifest.serving
        if old != new:
            say(f"warning: It served with {' '.join(old.flags())}, and will with {' '.join(new.flags())}.")


def _hand_over(layout: Layout, name: str) -> None:
    """Give the data to the service's user, with any file that `sudo pelm` has left in it."""
    user = pwd.getpwnam(name)
    for folder in (layout.store, layout.backups):
        disk.make_folder(folder)
        for path in (folder.resolve(), *folder.iterdir()):
            # FAT has no owners.
            with suppress(PermissionError, FileNotFoundError):
                os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)


def _rehearse(release: Path, plan: Plan) -> None:
    say("Testing it on this device.")
    facts = (release, plan.layout.store, plan.user, plan.backup, "replace" if plan.replace_store else "keep")
    done = subprocess.run(
        [release / "bin/python", "-m", "pelm_host.deploy.device.rehearsal", *facts],
        stdout=subprocess.PIPE, text=True, errors="replace", cwd=release, env=_environment(plan.layout),
    )  # fmt: skip
    if done.returncode < 0:
        cause = signal.strsignal(-done.returncode)
        raise DeployError(f"The new software crashed on this device ({cause}); check its RAM, --os and --wheel.")
    if done.returncode:
        raise DeployError(" ".join(done.stdout.split()) or "The new software does not start; see above.")


def _environment(layout: Layout) -> dict[str, str]:
    # A store passes through the temporary folder, and /tmp may be RAM.
    environment = {**os.environ, "TMPDIR": "/var/tmp", "PELM_CACHE": str(layout.store / CACHE)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


def _start(release: Path, plan: Plan) -> None:
    systemctl("daemon-reload")
    systemctl("restart", UNIT)
    try:
        systemd.await_serving(plan.manifest.serving.port)
    except DeployError:
        _run_doctor(release)
        raise
    # A service can start and yet be of no use, as with a console on the same port.
    _run_doctor(release)


def _run_doctor(release: Path) -> None:
    subprocess.run([release / "bin/pelm", "doctor"], stdout=sys.stderr)


def _roll_back(release: Path, plan: Plan, old_user: str | None) -> None:
    layout = plan.layout
    try:
        if layout.trial_unit.exists():
            layout.trial_unit.unlink()
            systemctl("stop", UNIT)
        if plan.backup.exists():
            restore: list[str | Path] = [release / "bin/pelm", "restore", layout.store, plan.backup, "--yes"]
            if subprocess.run(restore, capture_output=True, env=_environment(plan.layout)).returncode:
                say(f"warning: The old store is not back; run `sudo pelm restore {layout.store} {plan.backup}`.")
        _hand_over(layout, old_user or plan.user)
    finally:
        if layout.unit.exists():
            systemctl("daemon-reload")
            systemctl("restart", UNIT)


def _listen_to_interruptions(listen: bool) -> None:
    """A dropped connection counts as Ctrl-C. Neither may cut a commit or a roll-back short."""
    for number in _INTERRUPTIONS:
        signal.signal(number, signal.default_int_handler if listen else signal.SIG_IGN)


def _plan(bundle: str, python: str, arguments: list[str]) -> Plan:
    parser = argparse.ArgumentParser("install.sh", description="Install or upgrade pelm.", allow_abbrev=False)
    parser.add_argument("--replace-store", action="store_true", help="back up the device's store, then replace it")
    parser.add_argument("--python", metavar="PATH", help="the Python to run pelm with")
    parser.add_argument("--user", metavar="NAME", help=f"who owns and serves the store; default: {DEFAULT_USER}")
    parser.add_argument("--no-service", action="store_true", help="install without systemd, for the present user")
    parser.add_argument("--prefix", metavar="DIR", help="put everything under this folder, with --no-service")
    given = parser.parse_args(arguments)
    layout = Layout.under(given.prefix)
    me = os.environ.get("SUDO_USER") or pwd.getpwuid(os.geteuid()).pw_name
    user = given.user or (me if given.no_service else layout.service_user() or DEFAULT_USER)
    backup = layout.backups / f"store-{time.strftime('%Y%m%d-%H%M%S')}-{disk.token()[:4]}.pelm"
    manifest = Manifest.read(Path(bundle))
    return Plan(Path(bundle), manifest, python, layout, user, not given.no_service, given.replace_store, backup)


def main(bundle: str, python: str, *arguments: str) -> None:
    os.umask(0o022)
    _listen_to_interruptions(True)
    try:
        install(_plan(bundle, python, list(arguments)))
    except KeyboardInterrupt:
        sys.exit("error: The install was interrupted; run it again.")
    except PelmError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(
            f"error: {error.filename or 'The system'}: {error.strerror}; check the card's space and how it is mounted."
        )
