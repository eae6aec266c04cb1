"""All the checks in turn, on what was deployed here unless the user names something else."""

import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pelm import Learner, PelmError, StoreDamagedError
from pelm.backbone.description import Description
from pelm.cameras import parse_cameras
from pelm.watching import WatchOptions
from pelm_host.budget.fit import ram_needed
from pelm_host.budget.flash import room_bytes
from pelm_host.budget.plan import plan_of_store
from pelm_host.deploy.device.flags import ServeFlags
from pelm_host.deploy.device.paths import BACKUPS
from pelm_host.doctor import machine, ports
from pelm_host.doctor.cameras import check_cameras
from pelm_host.doctor.findings import Finding, problem
from pelm_host.doctor.outputs import check_outputs
from pelm_host.doctor.service import Deployed, check_service


@dataclass(frozen=True)
class _Stored:
    """The findings on a store, and what it asks of the machine."""

    findings: list[Finding]
    backbone: Description | None = None
    ram_bytes: int | None = None


def examine(
    store: Path | None,
    port: str | None,
    cameras: Sequence[str],
    root: Path = Path("/"),
    watch: WatchOptions | None = None,
) -> list[Finding]:
    parse_cameras(cameras)
    deployed = Deployed.find()
    serving = deployed.serving if deployed else ServeFlags()
    user = deployed.paths.service_user() if deployed else None
    pid, service = check_service() if user else (0, None)
    if deployed and (store is None or store.resolve() == deployed.paths.store.resolve()):
        stored = _examine_store(root, deployed.paths.store, user, serving.has("read-only"))
    else:
        stored = _examine_store(root, store, None, serving.has("read-only"))

    findings = [*machine.check_system(root), *machine.check_runtimes(root, stored.backbone)]
    findings += [machine.check_ram(root, stored.ram_bytes, pid), *stored.findings]
    if port := port or serving.value("port"):
        findings += ports.check_port(root, port, serving.baud, user, pid)
    elif deployed:
        findings.append(Finding("port", "skipped", "It was deployed with none; name one with --port"))
    else:
        findings += ports.check_likely_ports(root)
    findings += check_cameras(root, cameras or (deployed.cameras() if deployed else ()), user, pid, deployed)
    findings += _examine_outputs(watch, deployed, user, pid)
    return [*findings, service] if service else findings


def _examine_store(root: Path, store: Path | None, user: str | None, read_only: bool) -> _Stored:
    if store is None:
        return _Stored([Finding("store", "skipped", "None is deployed here; name one, as in `pelm doctor STORE`")])
    if user and os.path.isdir(store) and not os.access(store, os.R_OK):
        return _Stored([Finding("store", "skipped", "Only `sudo pelm doctor` can open the store")])
    try:
        with Learner.open(store) as learner:
            classes, backbone = learner.classes(), learner.settings().backbone
        plan = plan_of_store(store, os.cpu_count() or 1)
    except PelmError as error:
        disk = machine.check_storage(root, store, user, 0, read_only) if os.path.isdir(store) else []
        return _Stored([_store_problem(store, error, user), *disk])
    opens = Finding("store", "ok", f"{store} opens (classes: {len(classes):,}); `pelm check` verifies all of it")
    findings = [opens, *machine.check_storage(root, store, user, room_bytes(plan), read_only)]
    return _Stored(findings, backbone, ram_needed(plan))


def _store_problem(store: Path, error: PelmError, user: str | None) -> Finding:
    found = problem("store", error)
    if user and isinstance(error, StoreDamagedError):
        damaged = shlex.quote(str(store))
        whole = shlex.quote(str(store.with_name(BACKUPS) / f"salvaged-{time.strftime('%Y%m%d-%H%M%S')}"))
        fix = (
            f"run `sudo pelm check {damaged} --repair`, and if damage remains, keep what is whole with "
            f"`sudo pelm check {damaged} --salvage {whole} && sudo pelm restore {damaged} {whole} --yes`"
        )
        return Finding("store", "problem", found.detail, fix)
    return found


def _examine_outputs(
    watch: WatchOptions | None, deployed: Deployed | None, user: str | None, pid: int
) -> list[Finding]:
    if watch is None and deployed and deployed.serving.has("watch"):
        watch = deployed.outputs()
        if not deployed.is_open_to_caller:
            return [Finding("outputs", "skipped", "Only `sudo pelm doctor` can try the watch's pins and broker")]
    return check_outputs(watch, user, pid != 0) if watch else []
