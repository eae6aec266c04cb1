"""The running service."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from pelm_host.deploy.device.manifest import DeployError
from pelm_host.deploy.device.paths import UNIT

_PORT_TIMEOUT_S = 10.0
_STEADY_S = 3.0


def run(command: list[str], fix: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    except OSError as error:
        raise DeployError(f"Cannot run {command[0]} ({error.strerror}); {fix}.") from error
    if done.returncode:
        raise DeployError(f"`{' '.join(command)}` failed ({' '.join(done.stderr.split())}); {fix}.")
    return done.stdout


def systemctl(*arguments: str) -> str:
    return run(["systemctl", *arguments], "see `journalctl -u pelm`, or without systemd install with --no-service")


def service_properties(*names: str) -> dict[str, str]:
    lines = systemctl("show", f"--property={','.join(names)}", UNIT).splitlines()
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def main_pid() -> int:
    """0 if the service is not running."""
    return int(service_properties("MainPID").get("MainPID") or 0)


def holds(pid: int, port: str) -> bool:
    device = os.path.realpath(port)
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            if os.readlink(descriptor) == device:
                return True
    return False


def start_serving(port: str) -> None:
    """Start the unit that is on disk now. Returns once it has opened its store and its port, and stayed up."""
    systemctl("daemon-reload")
    try:
        systemctl("restart", UNIT)
    except DeployError as error:
        raise _stopped() from error
    pid = main_pid()
    if port:
        _await_port(pid, port)
    time.sleep(_STEADY_S)
    if not pid or main_pid() != pid:
        raise _stopped()


def _await_port(pid: int, port: str) -> None:
    if not os.path.exists(port):
        raise DeployError(f"The port {port} does not exist; turn it on or plug it in, or deploy with another --port.")
    deadline = time.monotonic() + _PORT_TIMEOUT_S
    while not holds(pid, port):
        if not os.path.exists(f"/proc/{pid}"):
            raise _stopped()
        if time.monotonic() > deadline:
            status = service_properties("StatusText").get("StatusText")
            raise DeployError(f"The service cannot open its port. {status}")
        time.sleep(0.5)


def _stopped() -> DeployError:
    line = ""
    with suppress(DeployError):
        line = run(["journalctl", "--identifier=pelm", "--lines=1", "--output=cat", "--quiet"], "").strip()
    saying = f", saying {line!r}" if line else ""
    return DeployError(f"The service stopped as it started{saying}; see `journalctl -u pelm`.")
