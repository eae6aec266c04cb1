"""Check that there is memory for a picture. Linux grants what it does not have, and then kills the process."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from pelm import limits
from pelm.errors import InputError

SMALL_BYTES = 32 * 2**20
"""Up to this much is taken without asking. More is taken for one picture at a time."""
_SPARE_BYTES = 24 * 2**20
# For each version of cgroups: the folder, the files with the limit and the use, and the cache that can be dropped.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
_one_large_picture = threading.Lock()


@contextmanager
def claimed(size: int) -> Iterator[None]:
    """Wrap work that takes `size` bytes. Refuse it if they are not free, and let one large picture in at a time."""
    with _one_large_picture if size > SMALL_BYTES else nullcontext():
        check_room(size)
        yield


def check_room(size: int, fix: str = "scale it down, or save it as a JPEG that is not progressive") -> None:
    """Raise if `size` bytes are not free. The message is a clause, for the caller to put a name before."""
    if size > SMALL_BYTES and size + _SPARE_BYTES > (free := available_bytes()):
        raise InputError(
            f"it needs about {(size + _SPARE_BYTES) >> 20:,} MiB of memory, and {max(int(free), 0) >> 20:,} MiB are "
            f"free; {fix}"
        )


def available_bytes(root: Path = Path("/")) -> float:
    """Return the least that the machine, this process's cgroups and its `ulimit` leave free, or infinity."""
    proc = root / "proc"
    rooms = [
        1024 * _field(proc / "meminfo", "MemAvailable:", math.inf),
        _field(proc / "self/limits", "Max address space", math.inf) - 1024 * _field(proc / "self/status", "VmSize:", 0),
        _field(proc / "self/limits", "Max data size", math.inf) - 1024 * _field(proc / "self/status", "VmData:", 0),
    ]
    for controller, group in re.findall(r"^\d+:(memory|):/(.*)$", _text(proc / "self/cgroup"), re.MULTILINE):
        top, limit, use, cache = _CGROUPS[controller]
        # A limit may be set on any group above this one.
        for folder in (root / top / inner for inner in (Path(group), *Path(group).parents)):
            held = _field(folder / use, "", 0) - _field(folder / "memory.stat", cache, 0)
            rooms.append(_field(folder / limit, "", math.inf) - held)
    return min(rooms)


def _field(file: Path, key: str, otherwise: float) -> float:
    match = re.search(rf"^{key}\s*(\d+)", _text(file), re.MULTILINE)
    return int(match[1]) if match else otherwise


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="replace")
    return ""


def check_file_size(size: int) -> None:
    """Raise if a picture's file is too large to read. The message is a clause."""
    if size > limits.MAX_PICTURE_BYTES:
        raise InputError(f"it is over the limit of {limits.MAX_PICTURE_BYTES >> 30} GiB; scale it down")
    check_room(size)
