"""All the checks in turn, on what was deployed here unless the user names something else."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pelm
from pelm import PelmError
from pelm.cameras import parse_cameras
from pelm.store.folder import Store
from pelm_bridge.ports import DEFAULT_BAUD
from pelm_host.budget.fit import ram_needed
from pelm_host.budget.flash import room_bytes
from pelm_host.budget.plan import plan_of_store
from pelm_host.deploy.device.layout import Layout
from pelm_host.deploy.device.manifest import MANIFEST, DeployError, Manifest, Serving
from pelm_host.doctor import devices, storage, system
from pelm_host.doctor.findings import Finding, problem


@dataclass(frozen=True)
class _Stored:
    """The findings on a store, and what it asks of the machine."""

    findings: list[Finding]
    backbone_format: str | None = None
    ram_bytes: int | None = None


def examine(store: Path | None, port: str | None, cameras: Sequence[str], root: Path = Path("/")) -> list[Finding]:
    parse_cameras(cameras)
    release = Path(pelm.__file__).resolve().parent.parent.parent
    serving, user, store_user, pid = Serving("", DEFAULT_BAUD), None, None, 0
    service: list[Finding] = []
    if release.parent.name == "releases" and (release / MANIFEST).is_file():
        layout, serving = Layout.around(release), Manifest.read(release).serving
        if user := layout.service_user():
            pid, service = _examine_service()
        if store is None or store.resolve() == layout.store.resolve():
            store, store_user = layout.store, user

    stored = _examine_store(root, store, store_user, serving.read_only)
    findings = [*system.check_system(root), *system.check_runtimes(root, stored.backbone_format)]
    findings += [system.check_ram(root, stored.ram_bytes, pid), *stored.findings]
    ports = [port or serving.port] if port or serving.port else devices.likely_ports(root)
    for name in ports:
        findings += devices.check_port(root, name, serving.baud, user, pid)
    if not ports:
        findings.append(Finding("port", "skipped", "None is plugged in; name one with --port"))
    return findings + devices.check_cameras(root, cameras or serving.cameras, user, pid) + service


def _examine_store(root: Path, store: Path | None, user: str | None, read_only: bool) -> _Stored:
    if store is None:
        return _Stored([Finding("store", "skipped", "None is deployed here; name one, as in `pelm doctor STORE`")])
    try:
        with Store(store) as opened:
            state = opened.state()
        plan = plan_of_store(store, os.cpu_count() or 1)
    except PelmError as error:
        disk = storage.check_storage(root, store, user, 0, read_only) if os.path.isdir(store) else []
        return _Stored([problem("store", error), *disk])
    opens = Finding("store", "ok", f"{store} opens (classes: {len(state.live):,}); `pelm check` verifies all of it")
    backbone = state.settings.backbone
    findings = [opens, *storage.check_storage(root, store, user, room_bytes(plan), read_only)]
    return _Stored(findings, backbone.format if backbone else None, ram_needed(plan))


def _examine_service() -> tuple[int, list[Finding]]:
    from pelm_host.deploy.device.systemd import main_pid

    try:
        pid = main_pid()
    except DeployError as error:
        return 0, [problem("service", error)]
    if pid:
        return pid, [Finding("service", "ok", f"It is running, as process {pid}")]
    fix = "mend what is above, see `journalctl -u pelm`, and run `sudo systemctl restart pelm`"
    return 0, [Finding("service", "problem", "It is not running", fix)]
