"""Put a new release in service, so that a failure or a power cut at any moment leaves one whole release serving.

The new release is rehearsed, and run on trial from a unit in /run, on a copy of the store. Only then does one rename
make its unit the lasting one. Until that rename the device's store is only read: its first change by a newer release
may put it in a format that the old one cannot open.
"""

import argparse
import fcntl
import json
import os
import pwd
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pelm import disk
from pelm.errors import PelmError
from pelm.redaction import mask_passwords
from pelm_host.deploy.device import access, jetson, systemd
from pelm_host.deploy.device import release as releases
from pelm_host.deploy.device.flags import PRIVATE, ServeFlags
from pelm_host.deploy.device.manifest import (
    FIRST_NUMPY_2_PYTHON,
    STORE_BACKUP,
    DeployError,
    Manifest,
    Platform,
    with_problems,
)
from pelm_host.deploy.device.paths import CACHE, DEFAULT_USER, PROBLEMS, TRIAL_STORE, UNIT, InstallPaths
from pelm_host.deploy.device.systemd import systemctl, unit_text


@dataclass(frozen=True)
class Installation:
    """What one run of the installer is to do."""

    bundle: Path
    manifest: Manifest
    """The bundle's, with the flags that the device keeps."""
    private: dict[str, bytes]
    """The contents of `manifest.serving.private_files`."""
    python: str
    paths: InstallPaths
    user: str
    service: bool
    replace_store: bool


def say(message: str) -> None:
    # A roll-back must finish though the ssh connection is gone.
    with suppress(OSError):
        print(mask_passwords(message), file=sys.stderr, flush=True)


INTERRUPTED = "The install was interrupted; run it again."
_INTERRUPTIONS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


def switch_to(release: Path, installation: Installation) -> list[str]:
    """Returns the names of doctor's checks that fail afterwards."""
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
        (release / TRIAL_STORE).mkdir(disk.PRIVATE_FOLDER)
        for name in (TRIAL_STORE, STORE_BACKUP):
            access.give(release / name, installation.user)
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
        systemd.start_serving(installation.manifest.serving.value("port"))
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


def install(installation: Installation) -> None:
    paths, serving = installation.paths, installation.manifest.serving
    _refuse_early(installation)
    _lock_out_other_installs(paths)
    releases.sweep(paths)
    try:
        _give_access(installation)
        say(f"Unpacking pelm {installation.manifest.version}.")
        own_user = installation.user if installation.service and installation.user == DEFAULT_USER else None
        release = releases.unpack(installation.bundle, installation.manifest, paths, installation.python, own_user)
        access.write_private_files(installation.private, release / PRIVATE, installation.user)
        problems = switch_to(release, installation)
        (paths.home / PROBLEMS).write_text(", ".join(problems))
    finally:
        releases.sweep(paths)
    if installation.service:
        say(f"pelm {installation.manifest.version} is serving {paths.store}, {serving}{with_problems(problems)}.")
    else:
        flags = serving.arguments(str(paths.current))
        say(f"Installed. To serve: {shlex.join([str(paths.commands / 'pelm'), 'serve', str(paths.store), *flags])}")


def _give_access(installation: Installation) -> None:
    flags = installation.manifest.serving
    if installation.service:
        access.provide_user(installation.user, installation.paths)
    access.check_may_run(installation.user, installation.python)
    if installation.service and flags.log_folder:
        access.provide_log_folder(Path(flags.log_folder), installation.user)
    if installation.service and flags.needs_gpio:
        access.provide_pins(installation.paths)


def _refuse_early(installation: Installation) -> None:
    paths, here = installation.paths, Platform.here()
    if not here.runs(installation.manifest.platform):
        raise DeployError(
            f"This bundle is for {installation.manifest.platform}, and this is {here}; make it again with the --os or "
            "--python that suits, or deploy with --ssh, which asks the device."
        )
    if not re.fullmatch(r"[A-Za-z_][\w.-]{0,31}", installation.user, re.ASCII):
        raise DeployError(f"--user must be a user's name, not {installation.user!r}.")
    # The trial would not show this, since it runs without the buttons.
    if installation.manifest.serving.has("button") and installation.manifest.serving.has("read-only"):
        raise DeployError(
            "The device would have both --button, which teaches, and --read-only; make the bundle again with "
            "--without button or --without read-only."
        )
    if ":" in str(paths.prefix):
        raise DeployError("--prefix cannot hold a colon, which Python's path cannot; choose another folder.")
    if installation.service:
        systemd.main_pid()
        if os.path.lexists(paths.own_unit):
            raise DeployError(
                f"{paths.own_unit} would hide the new unit; run `sudo systemctl revert pelm`, and put your own "
                "changes in with `sudo systemctl edit pelm`."
            )
    elif paths.unit.exists():
        raise DeployError("pelm is installed here as a service; leave out --no-service, or run pelm-uninstall first.")
    elif access.find_user(installation.user) is None:
        raise DeployError(f"There is no user {installation.user}; name another with --user.")


def _lock_out_other_installs(paths: InstallPaths) -> None:
    """The lock lasts until this process ends."""
    disk.make_folder(paths.home)
    try:
        fcntl.flock(os.open(paths.home, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise DeployError("Another install of pelm is running here; wait for it to end.") from error


def _read_arguments(bundle: str, python: str, arguments: list[str]) -> Installation:
    parser = argparse.ArgumentParser("install.sh", description="Install or upgrade pelm.", allow_abbrev=False)
    parser.add_argument("--replace-store", action="store_true", help="back up the device's store, then replace it")
    parser.add_argument("--python", metavar="PATH", help="the Python to run pelm with")
    parser.add_argument("--user", metavar="NAME", help=f"who owns and serves the store; default: {DEFAULT_USER}")
    parser.add_argument("--no-service", action="store_true", help="install without systemd, for the present user")
    parser.add_argument("--prefix", metavar="DIR", help="put everything under this folder, with --no-service")
    # `deploy --ssh` sends the key apart from the bundle, so that no copy of it is left on the card.
    parser.add_argument("--private", type=Path, default=Path(bundle, PRIVATE), help=argparse.SUPPRESS)
    given = parser.parse_args(arguments)
    paths = InstallPaths.under(given.prefix)
    if os.geteuid() != 0 and paths.prefix == Path("/"):
        raise DeployError("Installing needs root; run it with sudo.")
    me = os.environ.get("SUDO_USER") or pwd.getpwuid(os.geteuid()).pw_name
    user = given.user or (me if given.no_service else paths.service_user() or DEFAULT_USER)
    manifest, private = _keep_flags(Manifest.read(Path(bundle)), given.private, paths)
    return Installation(Path(bundle), manifest, private, python, paths, user, not given.no_service, given.replace_store)


def _keep_flags(bundled: Manifest, private: Path, paths: InstallPaths) -> tuple[Manifest, dict[str, bytes]]:
    """Add to the bundle's flags those that the device has already. Also returns the private files of them all."""
    installed = Manifest.read(paths.current) if paths.current.exists() else None
    flags, files = bundled.flags_on(installed), {}
    for name in flags.private_files:
        # Over ssh the host lists the files that the device keeps too, and does not send them.
        sources = [folder / name for folder in (private, paths.current / PRIVATE) if (folder / name).is_file()]
        if not sources:
            raise DeployError(f"The file for --{name} is not in {private}; run `pelm deploy` again.")
        files[name] = sources[0].read_bytes()
        is_unasked = name == "key-file" and bundled.key_is_made and name not in bundled.dropped
        if is_unasked and files[name] != sources[-1].read_bytes().strip():
            raise DeployError(
                "This bundle has a key of its own making, and the device has another; make it again with --key-file "
                "and the device's key, or with --without key-file to replace that."
            )
    flags, cameras = flags.hide_cameras()
    if installed and (kept := [word for word in flags.words if word not in bundled.serving.words]):
        _check_libraries_suit(flags, bundled, installed)
        say(f"It keeps {' '.join(kept)}.")
    return replace(bundled, serving=flags, dropped=()), files | cameras


def _check_libraries_suit(flags: ServeFlags, bundled: Manifest, installed: Manifest) -> None:
    """Refuse a kept flag whose library is not in the bundle, and cannot be taken from the old release."""
    given, python = bundled.serving, bundled.platform.python
    lacks_numpy_1 = flags.needs_system_camera and not given.needs_system_camera and python < FIRST_NUMPY_2_PYTHON
    lacks_binaries = (flags.needs_opencv, flags.needs_gpio) != (given.needs_opencv, given.needs_gpio)
    if lacks_numpy_1 or (lacks_binaries and python != installed.platform.python):
        raise DeployError(
            "This bundle lacks the libraries for the device's camera or pins; make it again with the device's "
            "--camera, --watch and --pin, or deploy with --ssh, which asks the device."
        )


def main(bundle: str, python: str, *arguments: str) -> None:
    os.umask(0o022)
    listen_to_interruptions(True)
    try:
        install(_read_arguments(bundle, python, list(arguments)))
    except KeyboardInterrupt:
        sys.exit(f"error: {INTERRUPTED}")
    except PelmError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(
            f"error: {error.filename or 'The system'}: {error.strerror}; check the card's space and how it is mounted."
        )
