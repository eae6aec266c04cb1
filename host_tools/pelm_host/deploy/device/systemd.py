"""The service, and the user that it runs as."""

import grp
import os
import pwd
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from pelm_host.deploy.device.layout import UNIT, Layout
from pelm_host.deploy.device.manifest import DeployError

_GROUPS = ("dialout", "video", "render")
_START_TIMEOUT_S = 180.0
_STEADY_S = 3.0


def _run(command: list[str], fix: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    except OSError as error:
        raise DeployError(f"Cannot run {command[0]} ({error.strerror}); {fix}.") from error
    if done.returncode:
        raise DeployError(f"`{' '.join(command)}` failed ({' '.join(done.stderr.split())}); {fix}.")
    return done.stdout


def systemctl(*arguments: str) -> str:
    return _run(["systemctl", *arguments], "see `journalctl -u pelm`, or without systemd install with --no-service")


def main_pid() -> int:
    """0 if the service is not running."""
    return int(systemctl("show", "--property=MainPID", UNIT).strip().partition("=")[2] or 0)


def holds(pid: int, port: str) -> bool:
    device = os.path.realpath(port)
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            if os.readlink(descriptor) == device:
                return True
    return False


def await_serving(port: str) -> None:
    """Return once the service has held its port for a while. It opens the port only after the store."""
    if not os.path.exists(port):
        raise DeployError(f"The port {port} does not exist; turn it on or plug it in, or deploy with another --port.")
    pid, deadline, since = main_pid(), time.monotonic() + _START_TIMEOUT_S, None
    while time.monotonic() < deadline:
        if not pid or main_pid() != pid:
            raise DeployError(f"The service stopped as it started{_last_words()}; see `journalctl -u pelm`.")
        since = (since or time.monotonic()) if holds(pid, port) else None
        if since and time.monotonic() - since >= _STEADY_S:
            return
        time.sleep(0.5)
    raise DeployError(f"The service has not opened {port} in {_START_TIMEOUT_S:.0f} s{_last_words()}; see above.")


def _last_words() -> str:
    with suppress(DeployError):
        if line := _run(["journalctl", "--identifier=pelm", "--lines=1", "--output=cat", "--quiet"], "").strip():
            return f", saying {line!r}"
    return ""


def find_user(name: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        return None


def check_may_run(name: str, python: str) -> None:
    """A Python that was built in a home folder is closed to a system user."""
    user = pwd.getpwnam(name)
    if user.pw_uid != os.geteuid() and os.geteuid() == 0:
        with suppress(OSError):
            command = [python, "-I", "-c", "import sqlite3"]
            if not subprocess.run(
                command, capture_output=True, user=user.pw_uid, group=user.pw_gid, extra_groups=[]
            ).returncode:
                return
        raise DeployError(f"The user {name} may not run {python}; install Python outside any home folder.")


def provide_user(name: str, layout: Layout) -> None:
    """A system user with no login, in whichever groups for ports, cameras and GPUs the system has."""
    fix = "name a user who exists with --user"
    if find_user(name) is None:
        home = str(layout.store.parent)
        _run(["useradd", "--system", "--user-group", "-M", "-d", home, "-s", "/usr/sbin/nologin", name], fix)
    wanted = [group.gr_name for group in grp.getgrall() if group.gr_name in _GROUPS and name not in group.gr_mem]
    if wanted and pwd.getpwnam(name).pw_uid != 0 and os.geteuid() == 0:
        _run(["usermod", "--append", "--groups", ",".join(wanted), name], fix)
