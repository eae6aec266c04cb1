"""Running a command as the service runs: under a copy of its unit, with any changes that its owner has made."""

import secrets
import tempfile
from pathlib import Path

from pelm_host.deploy.device.layout import UNIT, Layout
from pelm_host.deploy.device.systemd import systemctl
from pelm_host.deploy.device.unit import command_line

# A later line outranks an earlier one, and an empty one clears a list.
_ONCE = """
[Service]
Type=oneshot
Restart=no
WatchdogSec=0
TimeoutStartSec=300
SyslogIdentifier=pelm-doctor
StandardOutput=file:{output}
StandardError=journal
ExecStartPre=
ExecStartPost=
ExecStop=
ExecStopPost=
ExecStart=
ExecStart=-{command}
"""


def run_like_service(layout: Layout, script: list[str]) -> str:
    """What the shell script printed, even if it failed. It needs root."""
    unit = layout.trial_unit.with_name(f"pelm-doctor-{secrets.token_hex(4)}.service")
    with tempfile.TemporaryDirectory(prefix="pelm-doctor-", dir="/run") as folder:
        output = Path(folder, "output")
        once = _ONCE.format(output=output, command=command_line(script))
        unit.parent.mkdir(exist_ok=True)
        try:
            unit.write_text(systemctl("cat", UNIT) + once, encoding="utf-8")
            systemctl("start", unit.name)
        finally:
            unit.unlink(missing_ok=True)
        return output.read_text(encoding="utf-8", errors="replace")
