"""Finding and opening serial ports, and saying why one does not work."""

import errno
import os
import re
import shlex
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import serial

from pelm_bridge.errors import LineError

DEFAULT_BAUD = 115200
PORT_ERRORS: tuple[type[Exception], ...] = (OSError,)
"""What a port raises when it vanishes."""
if os.name == "posix":
    import termios

    PORT_ERRORS += (termios.error,)

_BITS_A_BYTE = 10
_PTY_MAKERS = ("/dev/ptmx", "/dev/pts/ptmx")
_WINDOWS_PORT = re.compile(r"(\\\\\.\\)?COM[0-9]+", re.IGNORECASE)
_UNLISTED = {"ttyGS[0-9]*": "USB gadget", "ttyTHS[0-9]*": "Jetson UART"}
"""Ports that pyserial does not look for."""
_GROUP_READS_AND_WRITES = stat.S_IRGRP | stat.S_IWGRP


class NeverAPortError(LineError):
    """The name or the rate is wrong, so waiting will not help."""


@dataclass(frozen=True)
class Port:
    device: str
    description: str
    stable_name: str | None
    """A name that stays the same across restarts, and when other adapters are plugged in."""
    problems: tuple[str, ...]


def wire_time_s(count: int, baud: int) -> float:
    return count * _BITS_A_BYTE / baud


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def is_port(name: str) -> bool:
    """Tell whether a TARGET names a port, even one that is not plugged in."""
    # On Windows `stat` opens what it is asked about, and opening a port resets some boards.
    if os.name == "nt" and _WINDOWS_PORT.fullmatch(name):
        return True
    try:
        return stat.S_ISCHR(os.stat(name).st_mode)
    except (OSError, ValueError):
        return bool(_WINDOWS_PORT.fullmatch(name) or re.fullmatch(r"/dev/(?!shm/).+", name))


def list_ports(dev: Path = Path("/dev")) -> list[Port]:
    from serial.tools.list_ports import comports

    descriptions = {port.device: "" if port.description == "n/a" else port.description for port in sorted(comports())}
    for pattern, description in _UNLISTED.items():
        descriptions |= {str(device): description for device in sorted(dev.glob(pattern))}
    links = sorted([*dev.glob("serial/by-id/*"), *dev.glob("serial[0-9]")])
    stable_names = {os.path.realpath(link): str(link) for link in links}
    return [
        Port(device, description, stable_names.get(device), tuple(diagnose(device)))
        for device, description in descriptions.items()
    ]


def open_port(name: str, baud: int, read_timeout_s: float, longest_write: int) -> serial.Serial:
    """Open it as 8N1 with no flow control, and lock it against other programs that honour locks."""
    try:
        return serial.Serial(
            name, baud, timeout=read_timeout_s, write_timeout=1 + wire_time_s(longest_write, baud), exclusive=True
        )
    except (ValueError, OverflowError, ZeroDivisionError) as error:
        raise NeverAPortError(
            f"{name} cannot run at {baud} baud; choose a usual rate, such as {DEFAULT_BAUD}."
        ) from error
    except PORT_ERRORS as error:
        if os.path.isfile(name) or os.path.isdir(name):
            raise NeverAPortError(_not_a_port(name)) from error
        raise LineError(" ".join(diagnose(name)) or _explain(name, error)) from error


def _explain(name: str, error: Exception, proc: Path = Path("/proc")) -> str:
    code, text = getattr(error, "errno", None), str(error)
    # ModemManager locks what it probes, and only root can see that it is the one.
    if code == errno.EBUSY and any(program == "ModemManager" for _, program, _ in _processes(proc)):
        return _modem_manager(name)
    # On Windows a port that is in use is "denied", and only the text says so.
    if code in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in text:
        return f"{name} is in use by another program; close that, which may be a terminal or another pelm."
    if "configure port" in text:
        return _not_a_port(name)
    if code == errno.ENOENT or "FileNotFoundError" in text:
        return _absent(name)
    return f"Cannot open {name} ({os.strerror(code) if code else text}); check its cable, and see `pelm ports`."


def _not_a_port(name: str) -> str:
    return f"{name} is not a working serial port; `pelm ports` lists those that are."


def _absent(name: str) -> str:
    return f"There is no port {name}; check the cable, and see `pelm ports`."


def diagnose(name: str, proc: Path = Path("/proc"), *, ignore_pid: int = 0, permission: bool = True) -> list[str]:
    """List what stands in the way of a port, each with the command that mends it. It does not open the port.

    The process `ignore_pid` may hold it. Without `permission`, it need not be open to this user.
    """
    if sys.platform != "linux":
        return []
    device, processes = os.path.realpath(name), list(_processes(proc))
    running = {program for _, program, _ in processes}
    if not os.path.exists(device):
        return [_brltty(name) if "brltty" in running and re.search("USB|usb", name) else _absent(name)]
    problems = []
    for folder, program, arguments in processes:
        if _is_console(folder, program, arguments, device):
            problems.append(_console(name, device))
        elif folder.name != str(ignore_pid) and _holds(folder, device):
            problems.append(_held(name, program, folder.name))
    # The advice about a console also gives back the permissions that it took.
    if permission and not os.access(device, os.R_OK | os.W_OK) and _console(name, device) not in problems:
        problems.append(_no_permission(name, device))
    with suppress(OSError):
        consoles = re.findall(r"\bconsole=(\w+)", (proc / "cmdline").read_text(errors="replace"))
        if device in (os.path.realpath(f"/dev/{console}") for console in consoles):
            problems.append(
                f"The kernel's console is on {name}; on a Pi run `sudo raspi-config nonint do_serial_cons 1` and "
                "restart, and elsewhere take console= out of the kernel's command line."
            )
    return list(dict.fromkeys(problems))


def _processes(proc: Path) -> Iterator[tuple[Path, str, list[str]]]:
    for folder in proc.glob("[0-9]*"):
        with suppress(OSError):
            if folder.name != str(os.getpid()):
                arguments = os.fsdecode((folder / "cmdline").read_bytes()).split("\0")
                yield folder, os.fsdecode((folder / "comm").read_bytes()).strip(), arguments[1:]


def _holds(process: Path, device: str) -> bool:
    with suppress(OSError):
        for descriptor in (process / "fd").iterdir():
            with suppress(OSError):
                if os.readlink(descriptor) == device:
                    # Whoever made a pseudo-terminal keeps it open, and is its other end, not a rival.
                    return not (device.startswith("/dev/pts/") and any(_holds(process, maker) for maker in _PTY_MAKERS))
    return False


def _is_console(process: Path, program: str, arguments: list[str], device: str) -> bool:
    """Only root sees the files of others, but anyone sees a getty's arguments, its terminal and its unit."""
    if "getty" not in program and program != "login":
        return False
    if _holds(process, device) or device in (os.path.realpath(os.path.join("/dev", word)) for word in arguments):
        return True
    with suppress(OSError):
        # After the program's name in brackets come its state, parent, group, session and terminal.
        terminal = int((process / "stat").read_bytes().rpartition(b")")[2].split()[4])
        if terminal and terminal == os.stat(device).st_rdev:
            return True
    with suppress(OSError):
        return f"getty@{os.path.basename(device)}.service" in (process / "cgroup").read_text(errors="replace")
    return False


def _console(name: str, device: str) -> str:
    tty = os.path.basename(device)
    unit = "nvgetty.service" if tty.startswith("ttyTHS") else shlex.quote(f"serial-getty@{tty}.service")
    return f"A login console holds {name}; run `sudo systemctl mask --now {unit} && {_give_back(device)}`."


def _give_back(device: str) -> str:
    """A getty or a login makes the port its own, and leaves it so until the next boot."""
    return f"sudo chown root:dialout {shlex.quote(device)} && sudo chmod 660 {shlex.quote(device)}"


def _held(name: str, program: str, pid: str) -> str:
    if program == "ModemManager":
        return _modem_manager(name)
    if program == "brltty":
        return _brltty(name)
    return f"{name} is in use by {program} (process {pid}); close that program, or run `kill {pid}`."


def _modem_manager(name: str) -> str:
    return f"ModemManager seems to have taken {name} for a modem; run `sudo systemctl disable --now ModemManager`."


def _brltty(name: str) -> str:
    return f"brltty seems to have taken {name} for a braille display; if you use none, run `sudo apt remove brltty`."


def _no_permission(name: str, device: str) -> str:
    import grp

    group = "dialout"
    with suppress(KeyError, OSError):
        status = os.stat(device)
        group = grp.getgrgid(status.st_gid).gr_name
        if group in ("root", "tty") or status.st_mode & _GROUP_READS_AND_WRITES != _GROUP_READS_AND_WRITES:
            return f"{name} is closed to the group dialout, as after a login on it; run `{_give_back(device)}`."
    return f"You may not use {name}; run `sudo usermod -aG {shlex.quote(group)} $USER`, then log in again."
