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
from pelm_host.deploy.device.manifest import OLDEST_PYTHON, Manifest, Platform, Serving, dotted, undotted
from pelm_host.deploy.order import Order

_VERSION = re.compile(r"[0-9]{1,2}\.[0-9]{1,2}(\.[0-9]+)?")


@dataclass(frozen=True)
class Outcome:
    manifest: Manifest
    problems: tuple[str, ...] = ()
    """The names of doctor's checks that fail on the device."""


def deploy(order: Order, tell: Callable[[str], None]) -> Outcome:
    order.check()
    private = order.private_files()
    if order.output:
        bundle.check_bundle_output(order.output, order.store)
    system = order.board.system(order.os_name)
    verdict = check_store(order.store, order.board, ram=order.ram)
    if not verdict.fits:
        raise InputError(verdict.message)
    tell(verdict.message)
    if order.output:
        return _make_bundle(order, order.output, system, private, tell)
    return _install_over_ssh(order, system, private, tell)


def _make_bundle(
    order: Order, output: Path, system: System, private: dict[str, bytes], tell: Callable[[str], None]
) -> Outcome:
    platform = _platform_of(system, order.python)
    with bundle.drafting(output) as folder:
        manifest = bundle.fill_bundle(folder, order, platform, _serving(order, system, private), tell)
        if private:
            bundle.add_private_files(folder, private)
    if private:
        flags = " and ".join(f"--{flag}" for flag in private)
        tell(f"warning: {output} holds a copy of {flags}; guard it, and delete it once it is installed.")
    return Outcome(manifest)


def _install_over_ssh(order: Order, system: System, private: dict[str, bytes], tell: Callable[[str], None]) -> Outcome:
    with (
        ssh.connect(order.destination or "", order.ssh_options) as device,
        tempfile.TemporaryDirectory(prefix="pelm-") as name,
    ):
        version = order.python and _VERSION.fullmatch(order.python)
        platform, python = device.probe(f"python{dotted(undotted(version[0]))}" if version else order.python)
        if order.os_name is None:
            system = next((each for each in order.board.systems if each.glibc == platform.glibc), system)
        folder = Path(name)
        manifest = bundle.fill_bundle(folder, order, platform, _serving(order, system, private), tell)
        tell(f"Copying {bundle.size_of(folder) / 2**20:,.0f} MiB to {order.destination}.")
        flags = [f"--python={python}", *(["--replace-store"] if order.replace_store else [])]
        return Outcome(manifest, device.install(folder, private, flags))


def _serving(order: Order, system: System, private: dict[str, bytes]) -> Serving:
    port = order.serving.port or (order.needs_port and system.uart) or ""
    if order.needs_port and not port:
        raise InputError(f"The profile of {order.board.title} names no serial port; add --port.")
    return replace(order.serving, port=port, private_files=tuple(private), watch=order.watch_for_device())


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
