"""The inbox: frames that a watch was unsure of, until someone teaches or dismisses them.

Each frame is a sealed file beside the database. So adding one is no change to the store, and no backup or sync
sees it.
"""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from pelm import disk, limits
from pelm.errors import InputError, StoreDamagedError
from pelm.results import InboxFrame, Region
from pelm.store import files
from pelm.store.files import sealed

_NAME = re.compile(r"inbox-(\d{19})-([0-9a-f]{16})\.bin")
"""With the time in nanoseconds, and the frame's id."""


def _paths(folder: Path) -> dict[str, Path]:
    """Find each frame's file by its id, newest first, deleting those that have expired."""
    paths = {}
    for match in filter(None, map(_NAME.fullmatch, sorted(os.listdir(folder), reverse=True))):
        # A board with no battery may set its clock back, and a frame must expire then too.
        if abs(time.time() - int(match[1]) / 1e9) > limits.INBOX_DAYS * 86_400:
            disk.discard(folder / match[0])
        else:
            paths[match[2]] = folder / match[0]
    return paths


def count(folder: Path) -> int:
    return len(_paths(folder))


def add(folder: Path, frame: InboxFrame, jpeg: bytes) -> None:
    """Add a frame, dropping the oldest to make room. Hold the store's write lock."""
    if len(jpeg) > limits.INBOX_BYTES:
        raise InputError(f"The frame is larger than the whole inbox, of {limits.INBOX_BYTES >> 20} MiB.")
    used = len(jpeg)
    for place, path in enumerate(_paths(folder).values(), 2):
        used += path.stat().st_size
        if place > limits.INBOX_FRAMES or used > limits.INBOX_BYTES:
            disk.discard(path)
    writer = sealed.Writer("frame", asdict(frame), {"jpeg": sealed.Section("u1", (len(jpeg),), [jpeg])})
    disk.replace(folder / f"inbox-{time.time_ns():019}-{frame.id}.bin", writer, files.mode_in(folder))


def frames(folder: Path) -> list[InboxFrame]:
    """List the frames, newest first. A damaged one is deleted."""
    found = []
    for path in _paths(folder).values():
        try:
            found.append(InboxFrame(**sealed.verify(path, "frame").meta))
        except (StoreDamagedError, TypeError, FileNotFoundError):
            disk.discard(path)
    return found


def picture(folder: Path, id: str) -> bytes:
    with suppress(StoreDamagedError, FileNotFoundError, KeyError):
        path = _find(_paths(folder), id)
        return b"".join(sealed.chunks(path, sealed.verify(path, "frame").places["jpeg"]))
    raise InputError(f"The frame {id} is damaged, or has just left the inbox; `pelm inbox` lists the others.")


def dismiss(folder: Path, ids: Sequence[str]) -> int:
    """Delete frames, or none of them if an id is unknown. Returns how many went."""
    paths = _paths(folder)
    chosen = {_find(paths, id) for id in ids}
    for path in chosen:
        disk.DISK.remove(path)
    return len(chosen)


def class_for(folder: Path, ids: Sequence[str], label: str, regions: Sequence[Region]) -> str:
    """Return the class that a label means for these frames: KIND/LABEL if they show regions."""
    paths = _paths(folder)
    kinds: dict[str | None, str] = {region.name: f"{region.kind}/" for region in regions}
    kinds[None] = ""
    shown = {sealed.verify(_find(paths, id), "frame").meta["region"] for id in ids}
    if gone := shown - kinds.keys():
        raise InputError(f"The region {gone.pop()!r} has been removed; dismiss its frames, or add it again.")
    if len(prefixes := {kinds[name] for name in shown}) != 1:
        raise InputError("Give the ids of frames that show one kind of region, since a label belongs to its kind.")
    prefix = prefixes.pop()
    return prefix + label.removeprefix(prefix)


def empty(folder: Path) -> None:
    for path in _paths(folder).values():
        disk.DISK.remove(path)


def _find(paths: dict[str, Path], id: str) -> Path:
    start = id.strip().lower()
    found = [path for whole, path in paths.items() if start and whole.startswith(start)]
    if len(found) > 1:
        raise InputError(f"Several ids begin with {start}; give more of it.")
    if not found:
        raise InputError(f"The inbox has no frame {id!r}; `pelm inbox` lists them.")
    return found[0]
