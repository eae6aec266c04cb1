"""`pelm deploy` from end to end."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import pelm
from pelm import InputError, Learner, disk
from pelm_host.boards import System
from pelm_host.budget import check_store
from pelm_host.deploy import bundle, network, ssh
from pelm_host.deploy.deployment import Deployment, check_flags
from pelm_host.deploy.device.flags import ServeFlags
from pelm_host.deploy.device.manifest import OLDEST_PYTHON, Manifest, Platform, dotted, undotted
from pelm_host.deploy.network import Directions
from pelm_host.deploy.requirements import choose_runtime

_VERSION = re.compile(r"[0-9]{1,2}\.[0-9]{1,2}(\.[0-9]+)?")
Tell = Callable[[str], None]


@dataclass(frozen=True)
class DeployResult:
    manifest: Manifest
    directions: Directions | None
    """None unless the device listens on the network."""
    problems: tuple[str, ...] = ()
    """The names of doctor's checks that fail on the device."""


def deploy(deployment: Deployment, tell: Tell) -> DeployResult:
    if deployment.output:
        bundle.check_bundle_output(deployment.output, deployment.store)
    system = deployment.board.system(deployment.os_name)
    listens = deployment.typed_flags.has("listen")
    verdict = check_store(deployment.store, deployment.board, ram=deployment.ram, listens=listens)
    if not verdict.fits:
        raise InputError(verdict.message)
    tell(verdict.message)
    if deployment.output:
        return _make_bundle(deployment, deployment.output, system, tell)
    return _install_over_ssh(deployment, system, tell)


def _make_bundle(deployment: Deployment, output: Path, system: System, tell: Tell) -> DeployResult:
    manifest, private, directions = _prepare(deployment, _platform_of(system, deployment.python), system, tell)
    with bundle.draft_folder(output) as folder:
        bundle.fill_bundle(folder, deployment, manifest, tell)
        if private:
            bundle.add_private_files(folder, private)
    if private:
        flags = " and ".join(f"--{flag}" for flag in private)
        tell(f"warning: {output} holds a copy of {flags}; guard it, and delete it once it is installed.")
    return DeployResult(manifest, directions)


def _install_over_ssh(deployment: Deployment, system: System, tell: Tell) -> DeployResult:
    with ssh.connect(deployment.destination or "", deployment.ssh_options) as device, disk.scratch_folder() as scratch:
        version = deployment.python and _VERSION.fullmatch(deployment.python)
        platform, python = device.probe(f"python{dotted(undotted(version[0]))}" if version else deployment.python)
        if deployment.os_name is None:
            system = next((each for each in deployment.board.systems if each.glibc == platform.glibc), system)
        manifest, private, directions = _prepare(
            deployment, platform, system, tell, device.installed(), device.host_name()
        )
        bundle.fill_bundle(folder := Path(scratch, "bundle"), deployment, manifest, tell)
        tell(f"Copying {bundle.size_of(folder) / 2**20:,.0f} MiB to {deployment.destination}.")
        flags = [f"--python={python}", *(["--replace-store"] if deployment.replace_store else [])]
        return DeployResult(manifest, directions, device.install(folder, private, flags))


def _prepare(
    deployment: Deployment,
    platform: Platform,
    system: System,
    tell: Tell,
    installed: Manifest | None = None,
    board: str | None = None,
) -> tuple[Manifest, dict[str, bytes], Directions | None]:
    """Settle the device's flags and private files. Over ssh, `installed` is what the device at `board` has now."""
    kept = installed.serving.without(deployment.dropped) if installed else ServeFlags()
    merged = deployment.typed_flags.over(kept)
    check_flags(merged.with_port(system.uart))
    directions, given_key = None, deployment.files.get("key-file")
    key_is_given = given_key is not None and given_key.expanduser().exists()
    if listen := merged.value("listen"):
        deployment, directions = _give_key(deployment, listen, board, kept, tell)
    with Learner.open(deployment.store) as learner:
        backbone = learner.settings().backbone
    if deployment.typed_flags.has("camera") and backbone is None:
        raise InputError(f"{deployment.store} takes vectors, so it has no use for a camera; leave out --camera.")
    runtime = choose_runtime(deployment.runtime, backbone.format if backbone else None, platform, installed)
    private = deployment.private_files()
    flags, cameras = deployment.serve_flags(private).over(kept).hide_cameras()
    made_key = "key-file" in deployment.files and not key_is_given
    manifest = Manifest(
        pelm.__version__, deployment.board.name, platform, runtime, flags, system.uart, deployment.dropped, made_key
    )
    return manifest, private | cameras, directions


def _give_key(
    deployment: Deployment, listen: str, board: str | None, kept: ServeFlags, tell: Tell
) -> tuple[Deployment, Directions]:
    """Add a key and a certificate to the files of a device that listens, making each that is missing."""
    files, device_has_key = dict(deployment.files), kept.has("key-file")
    url = network.url_of(listen, board, ServeFlags((), tuple(files)).over(kept).has("certificate"))
    if device_has_key and "key-file" not in files:
        return deployment, Directions(url)
    store = deployment.store.resolve()
    key_file = files.setdefault("key-file", store.with_name(f"{store.name}.key")).expanduser()
    if not (key_file.exists() or device_has_key):
        network.make_key(key_file)
        tell(f"Made the key {key_file}; keep it, since every request to the device needs it.")
    if url.startswith("https") and "certificate" not in files:
        files["certificate"] = network.certificate_for(key_file, board)
    return replace(deployment, files=files), network.directions(url, key_file, files.get("certificate"))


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
