"""A bundle: a folder, or an archive of one, that installs with no network."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

import pelm
from pelm import InputError, Learner
from pelm.cameras import parse_cameras
from pelm.store import disk
from pelm.store.folder import Store
from pelm_host.deploy.device.layout import UNIT, unit_text
from pelm_host.deploy.device.manifest import MANIFEST, STORE_BACKUP, WHEELS, Manifest, Platform, Serving
from pelm_host.deploy.own_wheel import write_own_wheel
from pelm_host.deploy.requirements import choose_runtime, device_requirements
from pelm_host.deploy.wheels import fetch_wheels
from pelm_host.files import check_output

INSTALLER = "install.sh"
CHECKSUMS = "SHA256SUMS"
_ARCHIVES = {".tar": "tar", ".tar.gz": "gztar", ".tgz": "gztar", ".zip": "zip"}


def installer_script() -> bytes:
    # Read as text, since a checkout on Windows may have given it line ends that sh refuses.
    return resources.files("pelm_host.deploy.device").joinpath(INSTALLER).read_text(encoding="utf-8").encode()


def fill_bundle(
    folder: Path,
    store: Path,
    board: str,
    platform: Platform,
    serving: Serving,
    runtime: str | None = None,
    own_wheels: Sequence[Path] = (),
    tell: Callable[[str], None] = lambda message: None,
) -> Manifest:
    with Store(store) as opened:
        backbone = opened.state().settings.backbone
    if serving.cameras and backbone is None:
        raise InputError(f"{store} takes vectors, so it has no use for a camera; leave out --camera.")
    runtime = choose_runtime(runtime, backbone.format if backbone else None, platform)
    camera_kinds = {camera.kind for camera in parse_cameras(serving.cameras).values()}
    requirements = device_requirements(platform, runtime, own_wheels, camera_kinds)
    manifest = Manifest(pelm.__version__, board, platform, runtime, serving)

    (folder / WHEELS).mkdir(parents=True)
    (folder / UNIT).write_bytes(unit_text(serving).encode())
    with Learner.open(store) as learner:
        learner.backup(folder / STORE_BACKUP)
    tell(f"Fetching wheels for {platform}.")
    fetch_wheels(folder / WHEELS, platform, requirements, own_wheels)
    write_own_wheel(folder / WHEELS, requirements)
    (folder / MANIFEST).write_bytes(manifest.to_json().encode())
    (folder / INSTALLER).write_bytes(installer_script())
    (folder / INSTALLER).chmod(0o755)
    write_checksums(folder)
    return manifest


def _files_in(folder: Path) -> list[str]:
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
    return sorted(name for name in names if name != CHECKSUMS)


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
        sums = output / CHECKSUMS
        listed = {line[66:] for line in sums.read_text(errors="replace").splitlines()} if sums.is_file() else set()
        if MANIFEST not in listed or set(_files_in(output)) - listed:
            raise InputError(f"{output} holds files that are no part of a bundle; name a new folder.")


@contextmanager
def drafting(output: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `output` only if that succeeds."""
    output, suffix = output.resolve(), _archive_suffix(output)
    with tempfile.TemporaryDirectory(prefix=".pelm-", dir=output.parent, ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        draft = scratch / "new" / ((output.name[: -len(suffix)] if suffix else "").strip(".") or "bundle")
        yield draft
        if suffix:
            draft = Path(shutil.make_archive(str(scratch / "archive"), _ARCHIVES[suffix], draft.parent, draft.name))
        elif output.exists():
            output.rename(scratch / "old")
        draft.replace(output)
