"""A bundle: a folder, or an archive of one, that installs with no network."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib import resources
from pathlib import Path

from pelm import InputError, Learner, disk
from pelm.backbone.onnx_runtime import suits_tensorrt
from pelm_host.deploy.deployment import Deployment
from pelm_host.deploy.device.flags import PRIVATE
from pelm_host.deploy.device.jetson import FOR_TENSORRT
from pelm_host.deploy.device.manifest import (
    CHECKSUMS,
    MANIFEST,
    STORE_BACKUP,
    WHEELS,
    Manifest,
    listed_files,
)
from pelm_host.deploy.device.paths import UNIT
from pelm_host.deploy.device.systemd import unit_text
from pelm_host.deploy.requirements import device_requirements, name_of, write_own_wheel
from pelm_host.deploy.wheels import fetch_wheels
from pelm_host.files import check_output

INSTALLER = "install.sh"
_ARCHIVES = {".tar": "tar", ".tar.gz": "gztar", ".tgz": "gztar", ".zip": "zip"}


def installer_script() -> bytes:
    # Read as text, since a checkout on Windows may have given it line ends that sh refuses.
    return resources.files("pelm_host.deploy.device").joinpath(INSTALLER).read_text(encoding="utf-8").encode()


def fill_bundle(folder: Path, deployment: Deployment, manifest: Manifest, tell: Callable[[str], None]) -> None:
    """Make the folder, and write every file of the bundle but the private ones."""
    platform = manifest.platform
    requirements = device_requirements(platform, manifest.runtime, deployment.own_wheels, manifest.serving)
    unit = unit_text(replace(manifest, serving=manifest.flags_on(None)))
    # The store may hold pictures.
    folder.mkdir(disk.PRIVATE_FOLDER, parents=True)
    (folder / WHEELS).mkdir()
    (folder / UNIT).write_bytes(unit.encode())
    with Learner.open(deployment.store) as learner:
        backbone = learner.settings().backbone
        learner.backup(folder / STORE_BACKUP)
    if backbone and not suits_tensorrt(backbone) and "onnxruntime-gpu" in map(name_of, requirements):
        tell(f"warning: TensorRT cannot run the store's {backbone.precision} backbone; {FOR_TENSORRT}.")
    tell(f"Fetching wheels for {platform}.")
    fetch_wheels(folder / WHEELS, platform, requirements, deployment.own_wheels)
    write_own_wheel(folder / WHEELS, requirements)
    (folder / MANIFEST).write_bytes(manifest.to_json().encode())
    (folder / INSTALLER).write_bytes(installer_script())
    (folder / INSTALLER).chmod(0o755)
    write_checksums(folder)


def add_private_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """The checksums cover them, so those too are closed to other users: a password could be guessed from its hash."""
    (folder / PRIVATE).mkdir(mode=0o700)
    for name, content in files.items():
        (folder / PRIVATE / name).write_bytes(content)
        (folder / PRIVATE / name).chmod(0o600)
    write_checksums(folder)
    (folder / CHECKSUMS).chmod(0o600)


def _files_in(folder: Path) -> list[str]:
    """List the bundle's files, without those that a Mac's Finder adds to any folder."""
    paths = (path for path in folder.rglob("*") if not path.is_dir() and not path.name.startswith(("._", ".DS_Store")))
    return sorted({path.relative_to(folder).as_posix() for path in paths} - {CHECKSUMS})


def write_checksums(folder: Path) -> None:
    lines = [f"{disk.sha256(folder / name)}  {name}\n" for name in _files_in(folder)]
    (folder / CHECKSUMS).write_bytes("".join(lines).encode())


def size_of(bundle: Path) -> int:
    return sum(path.stat().st_size for path in (bundle, *bundle.rglob("*")) if path.is_file())


def _archive_suffix(output: Path) -> str | None:
    return next((suffix for suffix in _ARCHIVES if output.name.lower().endswith(suffix)), None)


def check_bundle_output(output: Path, store: Path) -> None:
    """A folder is replaced only if all that it holds is an earlier bundle."""
    if store.resolve() in (output.resolve(), *output.resolve().parents):
        raise InputError(f"{output} lies inside the store; put the bundle elsewhere.")
    if _archive_suffix(output) or not os.path.lexists(output):
        check_output(output)
    elif not output.is_dir():
        raise InputError(f"{output} is a file; name a new folder, or an archive that ends in {', '.join(_ARCHIVES)}.")
    elif output.resolve() == Path.cwd().resolve() or os.path.ismount(output):
        raise InputError(f"A bundle cannot take the place of {output}; name a new folder inside it.")
    elif any(output.iterdir()):
        listed = set(listed_files(output)) if (output / CHECKSUMS).is_file() else set()
        if MANIFEST not in listed or set(_files_in(output)) - listed:
            raise InputError(f"{output} holds files that are no part of a bundle; name a new folder.")


@contextmanager
def draft_folder(output: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `output` only if that succeeds."""
    output, suffix = output.resolve(), _archive_suffix(output)
    with tempfile.TemporaryDirectory(prefix=".pelm-", dir=output.parent, ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        draft = scratch / "new" / ((output.name[: -len(suffix)] if suffix else "").strip(".") or "bundle")
        yield draft
        if suffix:
            draft = Path(shutil.make_archive(str(scratch / "archive"), _ARCHIVES[suffix], draft.parent, draft.name))
            draft.chmod(disk.PRIVATE_FILE)
        elif output.exists():
            output.rename(scratch / "old")
        draft.replace(output)
