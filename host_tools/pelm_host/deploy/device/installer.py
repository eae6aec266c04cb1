"""Install or upgrade from a bundle, whose checksums install.sh has checked."""

import argparse
import fcntl
import os
import pwd
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pelm import disk
from pelm.errors import PelmError
from pelm_host.deploy.device import access, systemd, upgrade
from pelm_host.deploy.device import release as releases
from pelm_host.deploy.device.manifest import PRIVATE, DeployError, Manifest, Platform, with_problems
from pelm_host.deploy.device.paths import DEFAULT_USER, PROBLEMS, InstallPaths
from pelm_host.deploy.device.upgrade import Installation, say


def install(installation: Installation) -> None:
    paths, serving = installation.paths, installation.manifest.serving
    _refuse_early(installation)
    with _alone(paths):
        releases.sweep(paths)
        try:
            _give_access(installation)
            say(f"Unpacking pelm {installation.manifest.version}.")
            own_user = installation.user if installation.service and installation.user == DEFAULT_USER else None
            release = releases.unpack(installation.bundle, paths, installation.python, own_user)
            access.copy_private_files(serving.private_files, installation.private, release / PRIVATE, installation.user)
            problems = upgrade.switch_to(release, installation)
            (paths.home / PROBLEMS).write_text(", ".join(problems))
        finally:
            releases.sweep(paths)
    if installation.service:
        say(f"pelm {installation.manifest.version} is serving {paths.store}, {serving}{with_problems(problems)}.")
    else:
        flags = serving.flags(str(paths.current / PRIVATE))
        say(f"Installed. To serve: {shlex.join([str(paths.commands / 'pelm'), 'serve', str(paths.store), *flags])}")


def _give_access(installation: Installation) -> None:
    watch = installation.manifest.serving.watch
    if installation.service:
        access.provide_user(installation.user, installation.paths)
    access.check_may_run(installation.user, installation.python)
    if installation.service and watch and watch.log_folder:
        access.provide_log_folder(Path(watch.log_folder), installation.user)
    if installation.service and watch and watch.needs_gpio:
        access.provide_pins(installation.paths)


def _refuse_early(installation: Installation) -> None:
    paths, here = installation.paths, Platform.here()
    if not here.runs(installation.manifest.platform):
        raise DeployError(
            f"This bundle is for {installation.manifest.platform}, and this is {here}; make it again with the --os or "
            "--python that suits, or deploy with --ssh, which asks the device."
        )
    if os.geteuid() != 0 and paths.prefix == Path("/"):
        raise DeployError("Installing needs root; run it with sudo.")
    if not re.fullmatch(r"[A-Za-z_][\w.-]{0,31}", installation.user, re.ASCII):
        raise DeployError(f"--user must be a user's name, not {installation.user!r}.")
    if ":" in str(paths.prefix):
        raise DeployError("--prefix cannot hold a colon, which Python's path cannot; choose another folder.")
    for name in installation.manifest.serving.private_files:
        if not (installation.private / name).is_file():
            raise DeployError(
                f"The file for --{name} has not arrived at {installation.private}; run `pelm deploy` again."
            )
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


@contextmanager
def _alone(paths: InstallPaths) -> Iterator[None]:
    disk.make_folder(paths.home)
    descriptor = os.open(paths.home, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise DeployError("Another install of pelm is running here; wait for it to end.") from error
        yield
    finally:
        os.close(descriptor)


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
    me = os.environ.get("SUDO_USER") or pwd.getpwuid(os.geteuid()).pw_name
    user = given.user or (me if given.no_service else paths.service_user() or DEFAULT_USER)
    manifest = Manifest.read(Path(bundle))
    return Installation(
        Path(bundle), given.private, manifest, python, paths, user, not given.no_service, given.replace_store
    )


def main(bundle: str, python: str, *arguments: str) -> None:
    os.umask(0o022)
    upgrade.listen_to_interruptions(True)
    try:
        install(_read_arguments(bundle, python, list(arguments)))
    except KeyboardInterrupt:
        sys.exit(f"error: {upgrade.INTERRUPTED}")
    except PelmError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(
            f"error: {error.filename or 'The system'}: {error.strerror}; check the card's space and how it is mounted."
        )
