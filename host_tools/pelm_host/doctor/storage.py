"""Whether what the store learns will outlast a power cut."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from pelm_host.boards import format_size
from pelm_host.deploy.device.jetson import read_text
from pelm_host.doctor.findings import Finding, may_write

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
