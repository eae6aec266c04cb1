"""The deployed service: what was installed, whether it runs, and running a command under its sandbox."""

import os
import secrets
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pelm
from pelm.cameras import read_camera_file
from pelm.watching import WatchOptions
from pelm_host.deploy.device import systemd
from pelm_host.deploy.device.flags import CAMERA_FILE, PRIVATE, ServeFlags
from pelm_host.deploy.device.manifest import MANIFEST, DeployError, Manifest
from pelm_host.deploy.device.paths import UNIT, InstallPaths
from pelm_host.deploy.device.systemd import command_line
from pelm_host.doctor.findings import Finding, problem


@dataclass(frozen=True)
class Deployed:
    release: Path
    paths: InstallPaths
    serving: ServeFlags

    @staticmethod
    def find() -> "Deployed | None":
        """None unless the installer put this very pelm here."""
        release = Path(pelm.__file__).resolve().parent.parent.parent
        if release.parent.name != "releases" or not (release / MANIFEST).is_file():
            return None
        return Deployed(release, InstallPaths.around(release), Manifest.read(release).serving)

    @property
    def is_open_to_caller(self) -> bool:
        """Whether the caller may read what the service may: its store, its passwords and its key."""
        return os.access(self.release / PRIVATE, os.R_OK)

    def cameras(self) -> list[str]:
        is_in_file = self.serving.has(CAMERA_FILE) and self.is_open_to_caller
        hidden = read_camera_file(self.release / PRIVATE / CAMERA_FILE) if is_in_file else []
        return [*self.serving.values("camera"), *hidden]

    def outputs(self) -> WatchOptions:
        """Return those options of its watch that doctor checks."""
        flags = self.serving
        files = {name: str(self.release / PRIVATE / name) for name in flags.private_files}
        return WatchOptions(
            pins=tuple(flags.values("pin")),
            buttons=tuple(flags.values("button")),
            run=tuple(flags.values("run")),
            log=flags.value("log"),
            mqtt=flags.value("mqtt"),
            mqtt_password_file=files.get("mqtt-password-file"),
            mqtt_ca_file=files.get("mqtt-ca-file"),
        )


def check_service() -> tuple[int, Finding]:
    """Return the service's process id, or 0, and a finding on its state."""
    try:
        facts = systemd.service_properties("MainPID", "ActiveState", "NRestarts", "StatusText")
    except DeployError as error:
        return 0, problem("service", error)
    pid, state = int(facts.get("MainPID") or 0), facts.get("ActiveState")
    if state == "active":
        status = f" ({facts['StatusText'].rstrip('.')})" if facts.get("StatusText") else ""
        return pid, Finding("service", "ok", f"It is running, as process {pid}{status}")
    if state != "activating":
        return 0, Finding("service", "problem", "It is not running", "run `sudo systemctl restart pelm`")
    if pid and facts.get("NRestarts", "0") == "0":
        return pid, Finding("service", "warning", "It is still starting", "ask again in a minute")
    fix = "mend what is above, and it starts by itself; `journalctl -u pelm` tells why it stops"
    return pid, Finding("service", "problem", "It keeps stopping as it starts", fix)


# A later line outranks an earlier one, and an empty one clears a list.
_ONCE = """
[Service]
Type=oneshot
Restart=no
WatchdogSec=0
TimeoutStartSec=300
SyslogIdentifier=pelm-doctor
StandardInput=file:{input}
StandardOutput=file:{output}
StandardError=journal
ExecStartPre=
ExecStartPost=
ExecStop=
ExecStopPost=
ExecStart=
ExecStart=-{command}
"""


def run_like_service(paths: InstallPaths, script: list[str], stdin: str) -> str:
    """Run a shell script under a copy of the service's unit, and return what it printed. It needs root."""
    unit = paths.trial_unit.with_name(f"pelm-doctor-{secrets.token_hex(4)}.service")
    with tempfile.TemporaryDirectory(prefix="pelm-doctor-", dir="/run") as folder:
        output = Path(folder, "output")
        Path(folder, "input").write_text(stdin, encoding="utf-8")
        once = _ONCE.format(input=Path(folder, "input"), output=output, command=command_line(script))
        unit.parent.mkdir(exist_ok=True)
        try:
            unit.write_text(systemd.systemctl("cat", UNIT) + once, encoding="utf-8")
            systemd.systemctl("start", unit.name)
        finally:
            unit.unlink(missing_ok=True)
        return output.read_text(encoding="utf-8", errors="replace")
