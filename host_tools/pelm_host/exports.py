"""What the page can do only on a host: make a store, export a model, and say which boards the store fits."""

import os
import shlex
import subprocess
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from starlette.responses import Response

import pelm_export
from pelm import Learner, Setup
from pelm_bridge.http.page.routes import Handler, download, write_backup
from pelm_bridge.http.page.session import Session, scratch_folder
from pelm_host.boards import built_in_boards
from pelm_host.budget import check_store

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
    """The commands that put the store on it."""


class Exports:
    """Routes for the page. A device's store is first copied to this machine."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._path = Path(session.name).expanduser().absolute()
        self.handlers: list[Handler] = [self.make, self.model, self.boards]

    def make(self, preset: str | None = None) -> None:
        """The new store keeps pictures, since the page is where people look through them."""
        setup = Setup(backbone=pelm_export.DEFAULT_BACKBONE) if preset is None else pelm_export.preset(preset)

        def create() -> None:
            backbone = pelm_export.backbone_file(str(setup.backbone))
            Learner.create(self._path, backbone, setup=replace(setup, keep_pictures=True)).close()

        self._session.make(create)

    def model(self, format: Literal["onnx", "tflite"]) -> Response:
        """Send a zip, since the model's labels are a second file."""

        def write(folder: Path) -> Path:
            with self._store() as store:
                made = pelm_export.export_model(store, folder / f"model.{format}")
            with zipfile.ZipFile(folder / "model.zip", "w") as archive:
                for file in map(Path, (made.file, made.labels_file)):
                    archive.write(file, file.name)
            return folder / "model.zip"

        return download(write)

    def boards(self) -> list[BoardFit]:
        with self._store() as store:
            verdicts = [(board, check_store(store, board)) for board in built_in_boards()]
        return [
            BoardFit(
                name=board.name,
                title=board.title,
                fits=verdict.fits,
                message=verdict.message,
                ram_needed_bytes=verdict.ram_needed_bytes,
                ram_bytes=board.ram_bytes - board.ram_reserve_bytes,
                commands=self._deploy_commands(board.name),
            )
            for board, verdict in verdicts
        ]

    @contextmanager
    def _store(self) -> Iterator[Path]:
        if self._path.is_dir():
            yield self._path
            return
        with scratch_folder() as scratch:
            Learner.restore(Path(scratch, "store"), write_backup(self._session, Path(scratch))).close()
            yield Path(scratch, "store")

    def _deploy_commands(self, board: str) -> tuple[str, ...]:
        store = self._session.name if self._session.is_port else str(self._path)
        lines = []
        if not self._path.is_dir():
            lines += [["pelm", "backup", store, f"{_COPY}.pelm"], ["pelm", "restore", _COPY, f"{_COPY}.pelm"]]
            store = _COPY
        lines.append(["pelm", "deploy", store, "--board", board, "--ssh", "USER@HOST"])
        return tuple(map(subprocess.list2cmdline if os.name == "nt" else shlex.join, lines))
