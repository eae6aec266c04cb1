"""The cameras. Each gives one frame, under the service's own sandbox where there is a service."""

import json
import os
import re
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from pelm import PelmError
from pelm.cameras import Camera, parse_cameras
from pelm_host.deploy.device.manifest import DeployError
from pelm_host.doctor.findings import Finding, in_own_process, may_write, problem
from pelm_host.doctor.service import Deployed, run_like_service

_MARK = "pelm-finding "
"""Camera libraries print too."""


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


def print_finding() -> None:
    """Try the camera that stdin names, where other users cannot see its password. This runs in the sandbox."""
    print(f"\n{_MARK}{json.dumps(asdict(_take_frame(input())))}", flush=True)


def _try_here(assignment: str, camera: Camera) -> Finding:
    try:
        return in_own_process(_take_frame, assignment)
    except BrokenProcessPool:
        fix = "upgrade the system's packages, and deploy again with this --camera"
        return Finding("camera", "problem", f"The library for {camera.name} crashes", fix)


def _try_in_sandbox(assignment: str, camera: Camera, deployed: Deployed) -> Finding:
    code = f"import {__name__} as cameras; cameras.print_finding()"
    cause = "its library crashes"
    try:
        said = run_like_service(deployed.paths, [f"{deployed.release}/bin/python", "-Bc", code], assignment)
    except DeployError as error:
        said, cause = "", problem("camera", error).detail
    if found := re.search(f"^{_MARK}(.+)$", said, re.MULTILINE):
        inside = Finding(**json.loads(found[1]))
        if inside.status == "ok":
            return replace(inside, detail=f"{inside.detail}, under the service's sandbox")
        cause = inside.detail
    if (outside := _try_here(assignment, camera)).status != "ok":
        return outside
    fix = (
        "`systemctl cat pelm` shows the sandbox and any changes to it, and `sudo systemctl edit pelm` loosens it"
        if assignment in deployed.cameras()
        else "deploy again with this --camera, which opens the sandbox to its kind"
    )
    return Finding("camera", "problem", f"{camera.name} works, but not under the service's sandbox ({cause})", fix)


def _holds_a_camera(root: Path, pid: int) -> bool:
    with suppress(OSError):
        links = map(os.readlink, (root / f"proc/{pid}/fd").iterdir())
        return any(re.match(r"/dev/(video|media)\d", link) for link in links)
    return False


def check_cameras(
    root: Path, assignments: Sequence[str], user: str | None, service_pid: int = 0, deployed: Deployed | None = None
) -> list[Finding]:
    """`user` is the service's, if there is one."""
    if not assignments:
        return [Finding("camera", "skipped", "None is named; try one with --camera 0=picamera or 0=/dev/video0")]
    watch = deployed.serving.values("watch") if deployed else []
    findings = []
    for assignment, (number, camera) in zip(assignments, parse_cameras(assignments).items(), strict=True):
        node = f"/dev/video{camera.source}" if camera.source.isdecimal() else camera.source
        # Only root can see which files the service holds, and a pipeline's camera is held by a daemon.
        held_unseen = camera.kind == "gstreamer" or (watch and os.geteuid() != 0)
        watched = f"camera:{number}" in watch and held_unseen
        if camera.kind == "device" and os.path.exists(node) and not may_write(node, user):
            fix = f"run `sudo usermod -aG video {user or '$USER'}`, then restart"
            findings.append(Finding("camera", "problem", f"{user or 'You'} may not use {node}", fix))
        elif service_pid and (watched or _holds_a_camera(root, service_pid)):
            findings.append(Finding("camera", "skipped", f"{camera.name} is not tried, since the service is using one"))
        elif deployed and user and os.geteuid() == 0:
            findings.append(_try_in_sandbox(assignment, camera, deployed))
        elif deployed and user:
            detail = f"{camera.name} can be tried under the service's sandbox only by `sudo pelm doctor`"
            findings.append(Finding("camera", "skipped", detail))
        else:
            findings.append(_try_here(assignment, camera))
    return findings
