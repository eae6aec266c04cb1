"""The serial port."""

import os
import re
import shlex
from pathlib import Path

from pelm_bridge.ports import DEFAULT_BAUD, diagnose, list_ports
from pelm_host.deploy.device.jetson import board_model, header_uart_loses_bytes
from pelm_host.doctor.findings import Finding, may_write, problem

_PI_5_DEBUG_UART = "ttyAMA10"


def likely_ports(root: Path) -> list[str]:
    """For a machine on which none is named: the board's header, and whatever is plugged in."""
    model = board_model(root)
    header = ["/dev/ttyAMA0" if "Pi 5" in model else "/dev/serial0"] if "Raspberry Pi" in model else []
    built_in = re.compile(r"/dev/tty(S|AMA)\d+")
    return header + [port.device for port in list_ports() if not built_in.fullmatch(port.device)]


def check_likely_ports(root: Path) -> list[Finding]:
    findings = [finding for port in likely_ports(root) for finding in check_port(root, port, DEFAULT_BAUD, None)]
    return findings or [Finding("port", "skipped", "None is plugged in; name one with --port")]


def check_port(root: Path, port: str, baud: int, user: str | None, service_pid: int = 0) -> list[Finding]:
    model, device = board_model(root), os.path.realpath(port)
    if os.name == "posix" and not os.path.exists(port) and (fix := _how_to_turn_on(port, model)):
        return [Finding("port", "problem", f"There is no port {port}", fix)]
    # What `diagnose` says of permission is about whoever asks, and not about the service.
    obstacles = diagnose(port, root / "proc", ignore_pid=service_pid, permission=user is None)
    findings = [problem("port", sentence) for sentence in obstacles]
    # A login console closes the port too, and the advice about that opens it again.
    if user and not findings and not may_write(port, user):
        findings.append(
            Finding("port", "problem", f"The service's user, {user}, may not use {port}", _how_to_open(device))
        )
    if device.endswith("/ttyTHS1") and header_uart_loses_bytes(root):
        detail = f"Under this JetPack, {port} reads the first 96 bytes of each transmission as zeros"
        fix = (
            "install the overlay disable-uart1-dma from github.com/jetsonhacks/jetson-orin-uart and restart, or use "
            "the USB cable with --port /dev/ttyGS0"
        )
        findings.append(Finding("port", "problem", detail, fix))
    if "Raspberry Pi" in model and device.endswith(f"/{_PI_5_DEBUG_UART}"):
        detail = f"{port} is the Pi 5's debug connector, not its pin header"
        findings.append(Finding("port", "warning", detail, "for pins 8 and 10, use --port /dev/ttyAMA0"))
    if "Raspberry Pi" in model and device.endswith("/ttyS0") and baud > DEFAULT_BAUD:
        fix = (
            "add dtoverlay=disable-bt to /boot/firmware/config.txt and restart, which puts the full UART on the header"
        )
        findings.append(Finding("port", "warning", f"{port} is the mini UART, which drops bytes at {baud} baud", fix))
    return findings or [Finding("port", "ok", f"{port} is open to {user or 'you'}, and no console or rival holds it")]


def _how_to_open(device: str) -> str:
    """The rule holds after a restart too."""
    rule = shlex.quote(f'KERNEL=="{os.path.basename(device)}", GROUP="dialout", MODE="0660"')
    apply = f"sudo udevadm control --reload && sudo udevadm trigger --action=add {shlex.quote(device)}"
    return f"run `echo {rule} | sudo tee /etc/udev/rules.d/99-pelm.rules && {apply}`"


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
