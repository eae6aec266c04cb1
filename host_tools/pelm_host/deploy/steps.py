"""`pelm deploy` from end to end."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pelm import InputError
from pelm_host.boards import System
from pelm_host.budget import check_store
from pelm_host.deploy import bundle, ssh
from pelm_host.deploy.deployment import Deployment
from pelm_host.deploy.device.manifest import OLDEST_PYTHON, Manifest, Platform, Serving, dotted, undotted

_VERSION = re.compile(r"[0-9]{1,2}\.[0-9]{1,2}(\.[0-9]+)?")


@dataclass(frozen=True)
class DeployResult:
    manifest: Manifest
    problems: tuple[str, ...] = ()
    """The names of doctor's checks that fail on the device."""


def deploy(deployment: Deployment, tell: Callable[[str], None]) -> DeployResult:
    deployment.check()
    private = deployment.private_files()
    if deployment.output:
        bundle.check_bundle_output(deployment.output, deployment.store)
    system = deployment.board.system(deployment.os_name)
    verdict = check_store(deployment.store, deployment.board, ram=deployment.ram)
    if not verdict.fits:
        raise InputError(verdict.message)
    tell(verdict.message)
    if deployment.output:
        return _make_bundle(deployment, deployment.output, system, private, tell)
    return _install_over_ssh(deployment, system, private, tell)


def _make_bundle(
    deployment: Deployment, output: Path, system: System, private: dict[str, bytes], tell: Callable[[str], None]
) -> DeployResult:
    platform = _platform_of(system, deployment.python)
    with bundle.draft_folder(output) as folder:
        manifest = bundle.fill_bundle(folder, deployment, platform, _serving(deployment, system, private), tell)
        if private:
            bundle.add_private_files(folder, private)
    if private:
        flags = " and ".join(f"--{flag}" for flag in private)
        tell(f"warning: {output} holds a copy of {flags}; guard it, and delete it once it is installed.")
    return DeployResult(manifest)


def _install_over_ssh(
    deployment: Deployment, system: System, private: dict[str, bytes], tell: Callable[[str], None]
) -> DeployResult:
    with (
        ssh.connect(deployment.destination or "", deployment.ssh_options) as device,
        tempfile.TemporaryDirectory(prefix="pelm-") as name,
    ):
        version = deployment.python and _VERSION.fullmatch(deployment.python)
        platform, python = device.probe(f"python{dotted(undotted(version[0]))}" if version else deployment.python)
        if deployment.os_name is None:
            system = next((each for each in deployment.board.systems if each.glibc == platform.glibc), system)
        folder = Path(name)
        manifest = bundle.fill_bundle(folder, deployment, platform, _serving(deployment, system, private), tell)
        tell(f"Copying {bundle.size_of(folder) / 2**20:,.0f} MiB to {deployment.destination}.")
        flags = [f"--python={python}", *(["--replace-store"] if deployment.replace_store else [])]
        return DeployResult(manifest, device.install(folder, private, flags))


def _serving(deployment: Deployment, system: System, private: dict[str, bytes]) -> Serving:
    port = deployment.serving.port or (deployment.needs_port and system.uart) or ""
    if deployment.needs_port and not port:
        raise InputError(f"The profile of {deployment.board.title} names no serial port; add --port.")
    return replace(deployment.serving, port=port, private_files=tuple(private), watch=deployment.watch_for_device())


def _platform_of(system: System, python: str | None) -> Platform:
    if python is not None and not _VERSION.fullmatch(python):
        raise InputError(
            f"For a bundle --python is a version such as 3.11, not {python!r}; give the path to install.sh instead."
        )
    version = undotted(python) if python else system.python
    if version < OLDEST_PYTHON:
        whose = f"Python {dotted(version)}" + ("" if python else f", which comes with {system.title},")
        raise InputError(
            f"{whose} is too old; install Python {dotted(OLDEST_PYTHON)} or later on the device, and add its "
            "version, as in --python 3.11."
        )
    return Platform("aarch64", version, system.glibc)
