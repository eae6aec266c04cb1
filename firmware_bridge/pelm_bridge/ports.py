"""Finding and opening serial ports, and saying why one does not work."""

import errno
import os
import re
import shlex
import stat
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


@dataclass(frozen=True)
class Port:
    device: str
    description: str
    stable_name: str | None
    """One that survives a restart and other adapters."""
    problems: tuple[str, ...]


def wire_time_s(count: int, baud: int) -> float:
    return count * _BITS_A_BYTE / baud


def is_port(name: str) -> bool:
    """Whether a TARGET names a port, be it plugged in or not, rather than a store."""
    try:
        return stat.S_ISCHR(os.stat(name).st_mode)
    except (OSError, ValueError):
        return re.fullmatch(r"(?i:(\\\\\.\\)?COM[0-9]+)|/dev/(?!shm/).+", name) is not None


def list_ports() -> list[Port]:
    from serial.tools.list_ports import comports

    links = sorted([*Path("/dev/serial/by-id").glob("*"), *Path("/dev").glob("serial[0-9]")])
    stable = {os.path.realpath(link): str(link) for link in links}
    return [
        Port(p.device, "" if p.description == "n/a" else p.description, stable.get(p.device), (*diagnose(p.device),))
        for p in sorted(comports())
    ]


def open_port(name: str, baud: int, read_timeout_s: float, longest_write: int) -> serial.Serial:
    """8N1 with no flow control, and locked against other programs that ask first."""
    try:
        return serial.Serial(
            name, baud, timeout=read_timeout_s, write_timeout=1 + wire_time_s(longest_write, baud), exclusive=True
        )
    except (ValueError, OverflowError, ZeroDivisionError) as error:
        raise LineError(f"{name} cannot run at {baud} baud; choose a usual rate, such as {DEFAULT_BAUD}.") from error
    except PORT_ERRORS as error:
        raise LineError(" ".join(diagnose(name)) or _explain(name, error)) from error


def _explain(name: str, error: Exception, proc: Path = Path("/proc")) -> str:
    code, text = getattr(error, "errno", None), str(error)
    # ModemManager locks what it probes, and only root can see that it is the one.
    if code == errno.EBUSY and any(program == "ModemManager" for _, program, _ in _processes(proc)):
        return _modem_manager(name)
    # On Windows a port that is in use is "denied", and only the text says so.
    if code in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in text:
        return f"{name} is in use by another program; close that, which may be a terminal or another pelm."
    if "configure port" in text or code == errno.EISDIR:
        return f"{name} is not a working serial port; `pelm ports` lists those that are."
    if code == errno.ENOENT or "FileNotFoundError" in text:
        return _absent(name)
    return f"Cannot open {name} ({os.strerror(code) if code else text}); check its cable, and see `pelm ports`."


def _absent(name: str) -> str:
    return f"There is no port {name}; check the cable, and see `pelm ports`."


def diagnose(name: str, proc: Path = Path("/proc")) -> list[str]:
    """What stands in the way of a port, each with the command that mends it. It does not open the port."""
    if os.name != "posix":
        return []
    device, processes = os.path.realpath(name), list(_processes(proc))
    running = {program for _, program, _ in processes}
    if not os.path.exists(device):
        return [_brltty(name) if "brltty" in running and re.search("USB|usb", name) else _absent(name)]
    problems = []
    for folder, program, arguments in processes:
        names = (os.path.realpath(os.path.join("/dev", argument)) for argument in arguments)
        # Only root sees the files of others, but anyone sees that a getty was told to take this port.
        if _holds(folder, device) or ("getty" in program and device in names):
            problems.append(_held(name, device, program, folder.name))
    if not os.access(device, os.R_OK | os.W_OK):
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


def _held(name: str, device: str, program: str, pid: str) -> str:
    if "getty" in program or program == "login":
        tty = os.path.basename(device)
        unit = "nvgetty.service" if tty.startswith("ttyTHS") else shlex.quote(f"serial-getty@{tty}.service")
        return f"A login console holds {name}; run `sudo systemctl mask --now {unit}`."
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
        if (owner := grp.getgrgid(os.stat(device).st_gid).gr_name) not in ("root", "tty"):
            group = owner
    return f"You may not use {name}; run `sudo usermod -aG {shlex.quote(group)} $USER`, then log in again."
