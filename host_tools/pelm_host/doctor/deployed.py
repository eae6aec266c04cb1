"""What was deployed on this machine, and how its service is."""

import os
from dataclasses import dataclass
from pathlib import Path

import pelm
from pelm.watching import WatchOptions
from pelm_host.deploy.device import systemd
from pelm_host.deploy.device.layout import Layout
from pelm_host.deploy.device.manifest import MANIFEST, PRIVATE, DeployError, Manifest, Serving
from pelm_host.doctor.findings import Finding, problem


@dataclass(frozen=True)
class Deployed:
    release: Path
    layout: Layout
    serving: Serving

    @staticmethod
    def find() -> "Deployed | None":
        """None unless the installer put this very pelm here."""
        release = Path(pelm.__file__).resolve().parent.parent.parent
        if release.parent.name != "releases" or not (release / MANIFEST).is_file():
            return None
        return Deployed(release, Layout.around(release), Manifest.read(release).serving)

    def watch_options(self) -> WatchOptions | None:
        if self.serving.watch is None:
            return None
        names = [name for name in self.serving.private_files if name.startswith("mqtt-")]
        files = {name.replace("-", "_"): str(self.release / PRIVATE / name) for name in names}
        return WatchOptions(**{**self.serving.watch.options, **files})

    @property
    def open_to_caller(self) -> bool:
        """Whether whoever asks may use what the service may, such as its pins and its password."""
        return os.access(self.release / PRIVATE, os.R_OK)


def check_service() -> tuple[int, Finding]:
    """Its process, or 0, and how it is."""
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
