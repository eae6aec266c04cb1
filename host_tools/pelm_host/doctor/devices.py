"""The serial port and the cameras."""

import os
import re
import shlex
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path

from pelm import PelmError
from pelm.cameras import parse_cameras
from pelm_bridge.ports import DEFAULT_BAUD, diagnose, list_ports
from pelm_host.doctor.findings import Finding, apart, may_write, problem
from pelm_host.doctor.system import board_model

_PI_5_DEBUG_UART = "ttyAMA10"


def likely_ports(root: Path) -> list[str]:
    """For a machine on which none is named: the board's header, and whatever is plugged in."""
    model = board_model(root)
    header = ["/dev/ttyAMA0" if "Pi 5" in model else "/dev/serial0"] if "Raspberry Pi" in model else []
    others = [str(path) for pattern in ("ttyTHS*", "ttyGS*") for path in sorted(Path("/dev").glob(pattern))]
    plugged = [port.device for port in list_ports() if not re.fullmatch(r"/dev/tty(S|AMA|THS|GS)\d+", port.device)]
    return header + others + plugged


def check_port(root: Path, port: str, baud: int, user: str | None, service_pid: int = 0) -> list[Finding]:
    model, device = board_model(root), os.path.realpath(port)
    if os.name == "posix" and not os.path.exists(port) and (fix := _how_to_turn_on(port, model)):
        return [Finding("port", "problem", f"There is no port {port}", fix)]
    # What `diagnose` says of permission is about whoever asks, and it takes pelm's own service for a rival.
    ours = (f"(process {service_pid})", *(["You may not use"] if user else []))
    findings = [problem("port", line) for line in diagnose(port, root / "proc") if not any(x in line for x in ours)]
    if user and os.path.exists(port) and not may_write(port, user):
        rule = f'KERNEL=="{os.path.basename(device)}", GROUP="dialout", MODE="0660"'
        fix = f"run `echo {shlex.quote(rule)} | sudo tee /etc/udev/rules.d/99-pelm.rules`, then restart"
        findings.append(Finding("port", "problem", f"The service's user, {user}, may not use {port}", fix))
    if "Raspberry Pi" in model and device.endswith(f"/{_PI_5_DEBUG_UART}"):
        detail = f"{port} is the Pi 5's debug connector, not its pin header"
        findings.append(Finding("port", "warning", detail, "for pins 8 and 10, use --port /dev/ttyAMA0"))
    if "Raspberry Pi" in model and device.endswith("/ttyS0") and baud > DEFAULT_BAUD:
        fix = (
            "add dtoverlay=disable-bt to /boot/firmware/config.txt and restart, which puts the full UART on the header"
        )
        findings.append(Finding("port", "warning", f"{port} is the mini UART, which drops bytes at {baud} baud", fix))
    return findings or [Finding("port", "ok", f"{port} is open to {user or 'you'}, and no console or rival holds it")]


def _how_to_turn_on(port: str, model: str) -> str | None:
    if "Raspberry Pi" not in model:
        return None
    if re.fullmatch(r"/dev/ttyGS\d", port):
        return (
            "add dtoverlay=dwc2,dr_mode=peripheral to /boot/firmware/config.txt and g_serial to /etc/modules; restart"
        )
    if re.fullmatch(r"/dev/(serial|ttyS|ttyAMA)\d", port):
        return "run `sudo raspi-config nonint do_serial_hw 0`, then restart"
    return None


def _take_frame(assignment: str) -> Finding:
    (camera,) = parse_cameras([assignment]).values()
    try:
        with camera:
            height, width, _ = camera.frame().shape
    except PelmError as error:
        return problem("camera", error)
    except Exception as error:
        fix = "deploy again with this --camera, so that the bundle's numpy suits the system's camera library"
        return Finding("camera", "problem", f"The library for {camera.name} does not load ({error})", fix)
    return Finding("camera", "ok", f"{camera.name} gives frames of {width}×{height}")


def _holds_a_camera(root: Path, pid: int) -> bool:
    with suppress(OSError):
        links = map(os.readlink, (root / f"proc/{pid}/fd").iterdir())
        return any(re.match(r"/dev/(video|media)\d", link) for link in links)
    return False


def check_cameras(root: Path, assignments: Sequence[str], user: str | None, service_pid: int = 0) -> list[Finding]:
    if not assignments:
        return [Finding("camera", "skipped", "None is named; try one with --camera 0=picamera or 0=/dev/video0")]
    findings = []
    for assignment, camera in zip(assignments, parse_cameras(assignments).values(), strict=True):
        node = f"/dev/video{camera.source}" if camera.source.isdecimal() else camera.source
        if camera.kind == "device" and os.path.exists(node) and not may_write(node, user):
            fix = f"run `sudo usermod -aG video {user or '$USER'}`, then restart"
            findings.append(Finding("camera", "problem", f"{user or 'You'} may not use {node}", fix))
        elif service_pid and _holds_a_camera(root, service_pid):
            findings.append(Finding("camera", "skipped", f"{camera.name} is not tried, since the service is using one"))
        else:
            try:
                findings.append(apart(_take_frame, assignment))
            except BrokenProcessPool:
                fix = "upgrade the system's packages, and deploy again with this --camera"
                findings.append(Finding("camera", "problem", f"The library for {camera.name} crashes", fix))
    return findings
