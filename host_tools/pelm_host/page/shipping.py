"""What leaves the page: a backup, a model, and the word on a board. A device's store is first copied here."""

import os
import shlex
import subprocess
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pelm import Learner
from pelm_export import export_model
from pelm_host.boards import built_in_boards
from pelm_host.budget import check_store
from pelm_host.page.desk import Activity, Desk, scratch_folder

MODEL_FORMATS = ("onnx", "tflite")
_COPY = "device-store"


@dataclass(frozen=True)
class BoardFit:
    name: str
    title: str
    fits: bool
    message: str
    ram_needed_bytes: int
    ram_bytes: int
    """What the board's smallest model has left beside its OS."""
    commands: tuple[str, ...]
    """The lines that put the store on it."""


def write_backup(desk: Desk, folder: Path) -> Path:
    file, activity = folder / "backup.pelm", Activity("Making a backup")
    desk.ask(activity, lambda target: target.backup(file, progress=activity.progress))
    return file


def write_model(desk: Desk, folder: Path, format: str) -> Path:
    """A zip, since the model's labels stand in a file beside it."""
    with _as_a_folder(desk) as store:
        made = export_model(store, folder / f"model.{format}")
    with zipfile.ZipFile(folder / "model.zip", "w") as archive:
        for file in map(Path, (made.file, made.labels_file)):
            archive.write(file, file.name)
    return folder / "model.zip"


def fit_boards(desk: Desk) -> list[BoardFit]:
    with _as_a_folder(desk) as store:
        verdicts = [(board, check_store(store, board)) for board in built_in_boards()]
    return [
        BoardFit(
            name=board.name,
            title=board.title,
            fits=verdict.fits,
            message=verdict.message,
            ram_needed_bytes=verdict.ram_needed_bytes,
            ram_bytes=board.ram_bytes - board.ram_reserve_bytes,
            commands=_deploy_commands(desk, board.name),
        )
        for board, verdict in verdicts
    ]


@contextmanager
def _as_a_folder(desk: Desk) -> Iterator[Path]:
    if _is_folder(desk):
        yield Path(desk.name).expanduser()
        return
    with scratch_folder() as scratch:
        Learner.restore(Path(scratch, "store"), write_backup(desk, Path(scratch))).close()
        yield Path(scratch, "store")


def _is_folder(desk: Desk) -> bool:
    return not desk.is_port and Path(desk.name).expanduser().is_dir()


def _deploy_commands(desk: Desk, board: str) -> tuple[str, ...]:
    """With a whole path, so that they run from any folder."""
    store = desk.name if desk.is_port else str(Path(desk.name).expanduser().absolute())
    lines = []
    if not _is_folder(desk):
        lines += [["pelm", "backup", store, f"{_COPY}.pelm"], ["pelm", "restore", _COPY, f"{_COPY}.pelm"]]
        store = _COPY
    lines.append(["pelm", "deploy", store, "--board", board, "--ssh", "USER@HOST"])
    return tuple(map(subprocess.list2cmdline if os.name == "nt" else shlex.join, lines))
