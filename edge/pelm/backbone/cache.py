"""The cache folder, and the optimised ONNX graphs that are kept in it.

A session made from a kept graph skips the optimiser and two copies of the weights. Nothing depends on the cache: a
missing or damaged file is made again, and where the folder cannot be written the backbone's own file is used.
"""

import os
import platform
import shutil
import sys
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from pelm.backbone.onnx_session import import_onnxruntime, open_session, session_options

_GRAPH = "graph.onnx"
_WEIGHTS = "weights.bin"
_CHECKSUM = "crc32.txt"
# A smaller model starts as quickly from its own file, and a larger one is not worth its room on a card.
_KEPT_BYTES = range(2 * 2**20, 128 * 2**20)
_MOST_KEPT = 4


def cache_folder() -> Path:
    if chosen := os.environ.get("PELM_CACHE"):
        return Path(chosen)
    usual = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(usual or os.path.expanduser("~/.cache")) / "pelm"


def open_kept(path: Path, sha256: str, threads: int) -> Any | None:
    """Open a CPU session for the backbone file with this checksum. Return None if its graph cannot be kept."""
    if path.stat().st_size not in _KEPT_BYTES:
        return None
    folder = cache_folder() / "graphs" / f"{sha256[:32]}-{_runtime_and_processor()}"
    try:
        if not _is_whole(folder):
            _keep(path, folder)
        options = session_options(threads)
        options.graph_optimization_level = import_onnxruntime().GraphOptimizationLevel.ORT_DISABLE_ALL
        return open_session(folder / _GRAPH, options)
    except Exception:
        # If the model itself is at fault, opening its own file will say so.
        return None


def _runtime_and_processor() -> str:
    """Name what an optimised graph suits. The processor's features count, since cards and disks get moved."""
    try:
        with open("/proc/cpuinfo") as lines:
            features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except OSError:
        features = platform.processor()
    return f"onnxruntime-{import_onnxruntime().__version__}-{platform.machine()}-{zlib.crc32(features.encode()):08x}"


def _checksum(folder: Path) -> bytes:
    checksum = 0
    for name in (_GRAPH, _WEIGHTS):
        with (folder / name).open("rb") as file:
            while chunk := file.read(2**16):
                checksum = zlib.crc32(chunk, checksum)
    return b"%08x" % checksum


def _is_whole(folder: Path) -> bool:
    """Check a kept graph against its checksum. The files are not synced, so a power cut can damage them."""
    try:
        return (folder / _CHECKSUM).read_bytes() == _checksum(folder)
    except OSError:
        return False


def _keep(path: Path, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    _make_room(folder.parent, 2 * path.stat().st_size)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        options = session_options(1)
        options.optimized_model_filepath = str(draft / _GRAPH)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", _WEIGHTS)
        options.add_session_config_entry("session.disable_prepacking", "1")
        open_session(path.read_bytes(), options)
        (draft / _CHECKSUM).write_bytes(_checksum(draft))
        # It fails if another process has just done the same.
        with suppress(OSError):
            draft.rename(folder)


def _make_room(graphs: Path, needed_bytes: int) -> None:
    """Delete the oldest graphs. Raise OSError if the disk is nearly full, since the store needs that room more."""
    for old in sorted(graphs.iterdir(), key=os.path.getmtime, reverse=True)[_MOST_KEPT - 1 :]:
        shutil.rmtree(old, ignore_errors=True)
    if shutil.disk_usage(graphs).free < needed_bytes + 256 * 2**20:
        raise OSError("the disk is nearly full")
