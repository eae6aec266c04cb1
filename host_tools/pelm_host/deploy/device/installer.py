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
from pelm_host.deploy.device import access, switch, systemd
from pelm_host.deploy.device import release as releases
from pelm_host.deploy.device.layout import DEFAULT_USER, PROBLEMS, Layout
from pelm_host.deploy.device.manifest import PRIVATE, DeployError, Manifest, Platform, with_problems
from pelm_host.deploy.device.plan import Plan, say


def install(plan: Plan) -> None:
    layout, serving = plan.layout, plan.manifest.serving
    _refuse_early(plan)
    with _alone(layout):
        releases.sweep(layout)
        try:
            _give_access(plan)
            say(f"Unpacking pelm {plan.manifest.version}.")
            own_user = plan.user if plan.service and plan.user == DEFAULT_USER else None
            release = releases.unpack(plan.bundle, layout, plan.python, own_user)
            access.copy_private_files(serving.private_files, plan.private, release / PRIVATE, plan.user)
            problems = switch.switch_to(release, plan)
            (layout.home / PROBLEMS).write_text(", ".join(problems))
        finally:
            releases.sweep(layout)
    if plan.service:
        say(f"pelm {plan.manifest.version} is serving {layout.store}, {serving}{with_problems(problems)}.")
    else:
        flags = serving.flags(str(layout.current / PRIVATE))
        say(f"Installed. To serve: {shlex.join([str(layout.commands / 'pelm'), 'serve', str(layout.store), *flags])}")


def _give_access(plan: Plan) -> None:
    watch = plan.manifest.serving.watch
    if plan.service:
        access.provide_user(plan.user, plan.layout)
    access.check_may_run(plan.user, plan.python)
    if plan.service and watch and watch.log_folder:
        access.provide_log_folder(Path(watch.log_folder), plan.user)
    if plan.service and watch and watch.needs_gpio:
        access.provide_pins(plan.layout)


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
    for name in plan.manifest.serving.private_files:
        if not (plan.private / name).is_file():
            raise DeployError(f"The file for --{name} has not arrived at {plan.private}; run `pelm deploy` again.")
    if plan.service:
        systemd.main_pid()
        if os.path.lexists(layout.own_unit):
            raise DeployError(
                f"{layout.own_unit} would hide the new unit; run `sudo systemctl revert pelm`, and put your own "
                "changes in with `sudo systemctl edit pelm`."
            )
    elif layout.unit.exists():
        raise DeployError("pelm is installed here as a service; leave out --no-service, or run pelm-uninstall first.")
    elif access.find_user(plan.user) is None:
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


def _plan(bundle: str, python: str, arguments: list[str]) -> Plan:
    parser = argparse.ArgumentParser("install.sh", description="Install or upgrade pelm.", allow_abbrev=False)
    parser.add_argument("--replace-store", action="store_true", help="back up the device's store, then replace it")
    parser.add_argument("--python", metavar="PATH", help="the Python to run pelm with")
    parser.add_argument("--user", metavar="NAME", help=f"who owns and serves the store; default: {DEFAULT_USER}")
    parser.add_argument("--no-service", action="store_true", help="install without systemd, for the present user")
    parser.add_argument("--prefix", metavar="DIR", help="put everything under this folder, with --no-service")
    # `deploy --ssh` sends the key apart from the bundle, so that no copy of it is left on the card.
    parser.add_argument("--private", type=Path, default=Path(bundle, PRIVATE), help=argparse.SUPPRESS)
    given = parser.parse_args(arguments)
    layout = Layout.under(given.prefix)
    me = os.environ.get("SUDO_USER") or pwd.getpwuid(os.geteuid()).pw_name
    user = given.user or (me if given.no_service else layout.service_user() or DEFAULT_USER)
    manifest = Manifest.read(Path(bundle))
    return Plan(Path(bundle), given.private, manifest, python, layout, user, not given.no_service, given.replace_store)


def main(bundle: str, python: str, *arguments: str) -> None:
    os.umask(0o022)
    switch.listen_to_interruptions(True)
    try:
        install(_plan(bundle, python, list(arguments)))
    except KeyboardInterrupt:
        sys.exit(f"error: {switch.INTERRUPTED}")
    except PelmError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(
            f"error: {error.filename or 'The system'}: {error.strerror}; check the card's space and how it is mounted."
        )
