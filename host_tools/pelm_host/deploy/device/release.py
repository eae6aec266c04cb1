"""A release: one bundle's wheels, unpacked into a folder that is never changed once it is in use."""

import os
import shlex
import shutil
import zipfile
from importlib import resources
from pathlib import Path

from pelm import disk
from pelm_host.deploy.device.manifest import MANIFEST, STORE_BACKUP, WHEELS, DeployError, Manifest, listed_files
from pelm_host.deploy.device.paths import TRIAL_STORE, InstallPaths

COMMANDS = ("pelm", "pelm-uninstall")
_FOLDERS_OF_EXTRAS = {"mqtt": ("paho",), "gpio": ("gpiod",), "camera": ("cv2", "opencv*.libs")}
_BYTECODE_BYTES = 40 * 2**20
# The system's own packages stay in sight, after the bundle's: Picamera2 is to be had only there.
_PYTHON = """\
#!/bin/sh
unset PYTHONHOME
export PYTHONPATH={lib} PYTHONNOUSERSITE=1 PYTHONUTF8=1 ORT_DISABLE_TELEMETRY=1
exec {python} "$@"
"""
# With -B, since bytecode that a power cut tore would stop every later start.
_PELM = """\
#!/bin/sh
exec {bin}/python -B {bin}/main.py "$@"
"""
_MAIN = 'from pelm_host.cli import main\n\nif __name__ == "__main__":\n    main()\n'


def unpack(bundle: Path, manifest: Manifest, paths: InstallPaths, python: str, new_user: str | None) -> Path:
    """Make a release under a name never used before. `new_user` is one that the uninstaller may remove."""
    wheels = [bundle / name for name in listed_files(bundle) if name.startswith(f"{WHEELS}/")]
    disk.make_folder(paths.releases)
    _check_space(paths, wheels, (bundle / STORE_BACKUP).stat().st_size)
    release = paths.releases / f"{manifest.version}-{disk.token()[:8]}"
    lib, commands = release / "lib", release / "bin"
    commands.mkdir(parents=True)
    for wheel in wheels:
        _unpack_wheel(wheel, lib)
    _keep_libraries(paths, manifest, lib)
    (release / MANIFEST).write_text(manifest.to_json(), encoding="utf-8")
    (release / STORE_BACKUP).touch(disk.PRIVATE_FILE)
    shutil.copyfile(bundle / STORE_BACKUP, release / STORE_BACKUP)
    uninstaller = resources.files("pelm_host.deploy.device").joinpath("uninstall.sh").read_text(encoding="utf-8")
    facts = f"prefix={shlex.quote(str(paths.prefix).rstrip('/'))} user={shlex.quote(new_user or '')}"
    scripts = {
        "python": _PYTHON.format(lib=shlex.quote(str(lib)), python=shlex.quote(python)),
        "pelm": _PELM.format(bin=shlex.quote(str(commands))),
        "pelm-uninstall": uninstaller.replace("prefix='' user=''", facts, 1),
    }
    for name, text in scripts.items():
        (commands / name).write_text(text, encoding="utf-8")
        (commands / name).chmod(0o755)
    (commands / "main.py").write_text(_MAIN)
    return release


def _keep_libraries(paths: InstallPaths, manifest: Manifest, lib: Path) -> None:
    """Copy from the old release the libraries for flags that the device keeps, and that the bundle was not told of."""
    flags = manifest.serving
    for extra in [*flags.extras, *["camera"] * flags.needs_opencv]:
        module, *others = _FOLDERS_OF_EXTRAS[extra]
        for pattern in () if (lib / module).exists() else (module, *others):
            for folder in (paths.current / "lib").glob(pattern):
                shutil.copytree(folder, lib / folder.name)


def _check_space(paths: InstallPaths, wheels: list[Path], store_bytes: int) -> None:
    own_bytes = sum(path.stat().st_size for path in paths.store.glob("*") if path.is_file())
    # A store is copied for the trial, and a migration or a restore holds two more copies for a while.
    needed = _BYTECODE_BYTES + store_bytes + 3 * max(store_bytes, own_bytes)
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            needed += sum(entry.file_size + 2048 for entry in archive.infolist())
    if (free := shutil.disk_usage(paths.releases).free) < needed:
        raise DeployError(
            f"Installing needs {needed >> 20:,} MiB under {paths.home}, and {free >> 20:,} MiB are free; "
            "make room, for instance with `sudo apt-get clean`."
        )


def _unpack_wheel(wheel: Path, lib: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for entry in archive.infolist():
            top, _, rest = entry.filename.partition("/")
            if top.endswith(".data"):
                scheme, _, entry.filename = rest.partition("/")
                if scheme not in ("purelib", "platlib") or not entry.filename:
                    continue
            path = archive.extract(entry, lib)
            if entry.external_attr >> 16 & 0o100:
                os.chmod(path, 0o755)


def point_commands_at(release: Path, paths: InstallPaths) -> None:
    _link(paths.current, release.relative_to(paths.home))
    disk.make_folder(paths.commands)
    for name in COMMANDS:
        _link(paths.commands / name, paths.current / "bin" / name)


def _link(link: Path, target: Path) -> None:
    draft = link.with_name(f".{link.name}.new")
    draft.unlink(missing_ok=True)
    draft.symlink_to(target)
    disk.DISK.rename(draft, link)
    disk.DISK.sync_folder(link.parent)


def sweep(paths: InstallPaths) -> None:
    """Remove the releases that no unit and no command runs, and what only an install needs of the others."""
    users = [unit.read_text(encoding="utf-8") for unit in (paths.unit, paths.trial_unit) if unit.is_file()]
    users.append(os.path.realpath(paths.current))
    for release in paths.releases.glob("*"):
        if not any(f"/{release.name}" in text for text in users):
            shutil.rmtree(release, ignore_errors=True)
        elif not paths.trial_unit.exists():
            shutil.rmtree(release / TRIAL_STORE, ignore_errors=True)
            (release / STORE_BACKUP).unlink(missing_ok=True)
