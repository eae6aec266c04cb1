"""Checks of the operating system, Python, the runtimes, RAM and the disk. `root` is the folder that holds proc."""

import os
import platform
import re
import shlex
import shutil
import sys
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from pelm.backbone.description import Description
from pelm.backbone.onnx_runtime import suits_tensorrt
from pelm_host.boards import format_size
from pelm_host.deploy.device import jetson
from pelm_host.deploy.device.jetson import board_model, read_text
from pelm_host.doctor.findings import Finding, Status, in_own_process, may_write

_AGAIN = "deploy again, or run `pip install {}` in pelm's folder"
_RUNTIMES = {
    "onnx": ("onnxruntime", ("onnxruntime",), _AGAIN.format(".")),
    "tflite": ("LiteRT", ("ai_edge_litert", "tflite_runtime"), _AGAIN.format('".[tflite]"')),
}


def check_system(root: Path, bits: int = sys.maxsize.bit_length() + 1) -> list[Finding]:
    named = re.search(r'^PRETTY_NAME="?([^"\n]+)', read_text(root / "etc/os-release"), re.MULTILINE)
    parts = (board_model(root), named[1] if named else platform.platform(terse=True), platform.machine())
    system, python = ", ".join(filter(None, parts)), f"{platform.python_version()} at {sys.executable}"
    if bits < 64:
        fix = "write the 64-bit OS to the card, since no runtime has 32-bit wheels"
        return [Finding("system", "problem", f"{system}, 32-bit", fix), Finding("python", "ok", python)]
    return [Finding("system", "ok", f"{system}, 64-bit"), Finding("python", "ok", python)]


def _load_runtime(backbone_format: str) -> tuple[bool, str]:
    try:
        if backbone_format == "tflite":
            from pelm.backbone.tflite_runtime import import_interpreter

            return True, f"{import_interpreter()[1]} (CPU)"
        from pelm.backbone.onnx_session import import_onnxruntime

        runtime = import_onnxruntime()
        providers = " ".join(runtime.get_available_providers()).lower()
        offered = [name for name in ("TensorRT", "CUDA", "CPU") if name.lower() in providers]
        return True, f"onnxruntime {runtime.__version__} ({', '.join(offered)})"
    except Exception as error:
        return False, f"does not load ({error.__cause__ or error})"


def check_runtimes(root: Path, backbone: Description | None) -> list[Finding]:
    """`backbone` is the store's, if it has one."""
    needed = backbone.format if backbone else None
    findings = []
    for backbone_format, (name, modules, fix) in _RUNTIMES.items():
        if not any(map(find_spec, modules)):
            if backbone_format == needed:
                findings.append(Finding("runtime", "problem", f"The store needs {name}, which is not installed", fix))
            continue
        try:
            loads, detail = in_own_process(_load_runtime, backbone_format)
        except BrokenProcessPool:
            loads, detail = False, "crashes as it loads"
            on_jetson = jetson.advice_after_crash(root) if backbone_format == "onnx" else None
            fix = on_jetson or "install another version of it, or deploy one with --wheel"
        if not loads:
            status: Status = "problem" if needed in (None, backbone_format) else "warning"
            findings.append(Finding("runtime", status, f"{name} {detail}", fix))
        elif backbone_format == "onnx" and "CUDA" not in detail and jetson.is_jetson(root):
            fix = (
                "for the GPU, deploy with --runtime onnxruntime-gpu on JetPack 7, or with --wheel and the "
                "onnxruntime-gpu that was built for this JetPack"
            )
            findings.append(Finding("runtime", "warning", f"{detail} leaves the GPU idle", fix))
        elif "TensorRT" in detail and backbone and needed == backbone_format and not suits_tensorrt(backbone):
            detail = f"{detail}: TensorRT cannot run the store's {backbone.precision} backbone"
            findings.append(Finding("runtime", "warning", detail, jetson.FOR_TENSORRT))
        else:
            findings.append(Finding("runtime", "ok", detail))
    return findings or [Finding("runtime", "warning", "None is installed, so only vectors work", _AGAIN.format("."))]


def _sizes(path: Path) -> dict[str, int]:
    return {key: int(kib) * 1024 for key, kib in re.findall(r"^(\w+):\s+(\d+) kB", read_text(path), re.MULTILINE)}


def check_ram(root: Path, needed_bytes: int | None, service_pid: int = 0) -> Finding:
    sizes = _sizes(root / "proc/meminfo")
    if "MemAvailable" not in sizes:
        return Finding("ram", "skipped", "This system does not say how much is free")
    # What pelm itself holds now is there for it.
    own = sum(_sizes(root / f"proc/{pid}/status").get("RssAnon", 0) for pid in ("self", service_pid))
    total, free = sizes["MemTotal"], sizes["MemAvailable"] + own
    detail = f"{format_size(free)} free of {format_size(total)}"
    if needed_bytes is None:
        return Finding("ram", "ok", detail)
    detail += f", and the store needs up to about {format_size(needed_bytes)}"
    if needed_bytes > total:
        return Finding("ram", "problem", detail, "make a store with a smaller --hidden; `pelm budget` finds what fits")
    if needed_bytes > free:
        fix = "stop other programs, or boot without the desktop: `sudo systemctl set-default multi-user.target`"
        return Finding("ram", "warning", detail, fix)
    return Finding("ram", "ok", detail)


_MOVE = "move the store to an ext4 partition with `pelm backup` and `pelm restore`"
_FAT = "has no journal, so a power cut can destroy it", _MOVE
_RAM = "lies in RAM, so a restart loses all that it has learned", _MOVE
_NETWORK = "lies across a network, where its locks and syncs cannot be trusted", _MOVE
_OVERLAY = (
    "keeps changes in a layer that a restart may throw away",
    "turn the overlay off (on a Pi: `sudo raspi-config nonint disable_overlayfs`, then restart), "
    "or mount a writable ext4 partition on the store's folder",
)
_HAZARDS = {
    **dict.fromkeys(("vfat", "msdos", "exfat", "fuse.exfat", "ext2"), _FAT),
    **dict.fromkeys(("tmpfs", "ramfs"), _RAM),
    **dict.fromkeys(("overlay", "aufs", "fuse.fuse-overlayfs"), _OVERLAY),
    **dict.fromkeys(("nfs", "nfs4", "cifs", "smb3", "fuse.sshfs"), _NETWORK),
}


@dataclass(frozen=True)
class Mount:
    point: str
    kind: str
    options: tuple[str, ...]


def mount_of(root: Path, folder: Path) -> Mount | None:
    """Of the mounts that hold the folder, the last made hides the others."""
    path, found = Path(os.path.realpath(folder)), None
    for _, escaped, kind, options, *_ in map(str.split, read_text(root / "proc/mounts").splitlines()):
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped)
        # The root is often listed after folders that were mounted before it and then moved onto it.
        if path.is_relative_to(point) and (found is None or point != "/" or found.point == "/"):
            found = Mount(point, kind, tuple(options.split(",")))
    return found


def check_storage(root: Path, store: Path, user: str | None, room_bytes: int, read_only: bool = False) -> list[Finding]:
    """`room_bytes` is what its next checkpoint takes. A `read_only` server changes nothing, so risks nothing."""
    mount, findings = mount_of(root, store), []
    where = f"on {mount.kind} at {mount.point}" if mount else "on a file system that is not known"
    free = shutil.disk_usage(store).free
    if not read_only:
        if mount and mount.kind in _HAZARDS:
            hazard, fix = _HAZARDS[mount.kind]
            findings.append(Finding("disk", "problem", f"The store is {where}, which {hazard}", fix))
        if mount and "ro" in mount.options:
            fix = f"run `sudo mount -o remount,rw {shlex.quote(mount.point)}`, and look in `dmesg` for a failing card"
            findings.append(Finding("disk", "problem", f"The store is {where}, which is read-only", fix))
        elif not all(may_write(path, user) for path in (store, *store.glob("store.db"))):
            # Given a link, chown -R would change only the link.
            fix = f"run `sudo chown -R {user or '$USER'}: {shlex.quote(os.path.realpath(store))}`"
            findings.append(Finding("disk", "problem", f"{user or 'You'} may not write to {store}", fix))
        if mount and {"nobarrier", "barrier=0"} & set(mount.options):
            fix = "take nobarrier or barrier=0 out of /etc/fstab"
            findings.append(Finding("disk", "problem", f"The store is {where}, whose syncs skip the card's cache", fix))
        if free < room_bytes:
            detail = f"{format_size(free)} is free, and the store's next checkpoint takes {format_size(room_bytes)}"
            findings.append(Finding("disk", "problem", detail, "make room, for instance with `sudo apt-get clean`"))
    return findings or [Finding("disk", "ok", f"The store is {where}, with {format_size(free)} free")]
