"""The user that the service runs as, and what is opened to it."""

import grp
import os
import pwd
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pelm import disk
from pelm_host.deploy.device.manifest import DeployError
from pelm_host.deploy.device.paths import CACHE, InstallPaths
from pelm_host.deploy.device.systemd import GPIO_GROUP, GROUPS, run

_GPU_GROUP = "render"


def find_user(name: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        return None


def provide_user(name: str, paths: InstallPaths) -> None:
    """A system user with no login, in whichever groups for ports, cameras and GPUs the system has."""
    fix = "name a user who exists with --user"
    if find_user(name) is None:
        home = str(paths.store.parent)
        run(["useradd", "--system", "--user-group", "-M", "-d", home, "-s", "/usr/sbin/nologin", name], fix)
    groups = [group for group in grp.getgrall() if group.gr_name in (*GROUPS, _GPU_GROUP)]
    wanted = [group.gr_name for group in groups if name not in group.gr_mem]
    if wanted and pwd.getpwnam(name).pw_uid != 0 and os.geteuid() == 0:
        run(["usermod", "--append", "--groups", ",".join(wanted), name], fix)


def _succeeds_for(name: str, command: list[str]) -> bool:
    user = pwd.getpwnam(name)
    try:
        if user.pw_uid == os.geteuid() or os.geteuid() != 0:
            return not subprocess.run(command, capture_output=True).returncode
        groups = os.getgrouplist(name, user.pw_gid)
        done = subprocess.run(command, capture_output=True, user=user.pw_uid, group=user.pw_gid, extra_groups=groups)
    except OSError:
        return False
    return not done.returncode


def check_may_run(name: str, python: str) -> None:
    """Refuse a Python that the user cannot run, such as one that was built in a home folder."""
    if not _succeeds_for(name, [python, "-I", "-c", "import sqlite3"]):
        raise DeployError(f"The user {name} may not run {python}; install Python outside any home folder.")


def give(path: Path, name: str) -> None:
    user = pwd.getpwnam(name)
    # FAT has no owners.
    with suppress(PermissionError, FileNotFoundError):
        os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)


def hand_over_data(paths: InstallPaths, name: str) -> None:
    """Give the store and its backups to the user, including any file that `sudo pelm` has left there."""
    for folder in (paths.store, paths.backups, paths.state):
        disk.make_folder(folder)
        # Earlier versions left it open to every user. FAT has no modes.
        with suppress(PermissionError):
            folder.chmod(disk.PRIVATE_FOLDER)
        for path in (folder.resolve(), *folder.iterdir()):
            give(path, name)
    # Another user's cache would be closed to this one.
    if not (cache := paths.store / CACHE).is_symlink():
        for path in cache.glob("*"):
            give(path, name)


def write_private_files(files: Mapping[str, bytes], folder: Path, user: str) -> None:
    """Write files that only `user` can read, from the moment that they exist."""
    folder.mkdir(mode=disk.PRIVATE_FOLDER)
    for name, content in files.items():
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o400)
        give(folder / name, user)
    give(folder, user)


def provide_log_folder(folder: Path, user: str) -> None:
    """Make the log's folder for the user. One that exists, such as /var/log, keeps its owner."""
    if not folder.exists():
        disk.make_folder(folder)
        give(folder, user)
    elif not folder.is_dir() or not _succeeds_for(user, ["test", "-w", str(folder)]):
        raise DeployError(
            f"The user {user} may not write to {folder}; give --log a new folder, as in /var/log/pelm/events.jsonl."
        )


def provide_pins(paths: InstallPaths) -> None:
    """Raspberry Pi OS gives its GPIO chips to a group. Plain Debian and Ubuntu keep them for root."""
    fix = f"give /dev/gpiochip* to a group called {GPIO_GROUP} by hand, and install again"
    run(["groupadd", "--system", "--force", GPIO_GROUP], fix)
    group = grp.getgrnam(GPIO_GROUP).gr_gid
    chips = list(Path("/dev").glob("gpiochip*"))
    if not chips or any(chip.stat().st_gid != group for chip in chips):
        disk.make_folder(paths.gpio_rule.parent)
        rule = f'SUBSYSTEM=="gpio", KERNEL=="gpiochip*", GROUP="{GPIO_GROUP}", MODE="0660"\n'
        disk.replace(paths.gpio_rule, [rule.encode()])
        for arguments in (["control", "--reload"], ["trigger", "--subsystem-match=gpio"], ["settle"]):
            run(["udevadm", *arguments], fix)
