"""What the page can do only on a host: make a store, export it, and say which boards it fits."""

import io
import os
import secrets
import shlex
import shutil
import subprocess
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from starlette.responses import Response

import pelm_export
from pelm import Learner, Setup
from pelm.disk import scratch_folder
from pelm.errors import check_cancelled
from pelm_bridge.http.page.routes import Handler
from pelm_bridge.http.page.session import Activity, Session
from pelm_host.boards import built_in_boards
from pelm_host.budget import check_store


@dataclass(frozen=True)
class BoardFit:
    name: str
    title: str
    fits: bool
    message: str
    ram_needed_bytes: int
    ram_bytes: int
    """What the board's smallest model has left beside its OS."""
    command: str
    """The command that puts the store on it."""


class Exports:
    """Routes for the page. A device's store is copied into `scratch` once, and stays there until it changes."""

    def __init__(self, session: Session, scratch: Path) -> None:
        self._session = session
        self._path = Path(session.name).expanduser().absolute()
        self._copy = scratch / "copy"
        self._lock = threading.Lock()
        self._is_outdated = False
        self.handlers: list[Handler] = [self.make, self.backup, self.model, self.boards]
        session.on_change = self._discard_copy

    def make(self, task: Literal["classify", "inspect", "find"], preset: str | None = None) -> None:
        """The new store keeps pictures, since the page is where people look through them."""
        setup = Setup(backbone=pelm_export.DEFAULT_BACKBONE, task=task, keep_pictures=True)
        if preset is not None:
            setup = setup.with_preset(pelm_export.preset(preset))

        def create() -> None:
            backbone = pelm_export.backbone_file(str(setup.backbone), task)
            Learner.create(self._path, backbone, setup=setup).close()

        self._session.make(create)

    def backup(self) -> Response:
        with self._store() as store, scratch_folder() as folder, Learner.open(store) as learner:
            learner.backup(folder / "backup.pelm")
            return _download((folder / "backup.pelm").read_bytes())

    def model(self, format: Literal["onnx", "tflite"]) -> Response:
        """Send a zip, since the model's labels are a second file."""
        packed = io.BytesIO()
        with self._store() as store, scratch_folder() as folder, zipfile.ZipFile(packed, "w") as archive:
            made = pelm_export.export_model(store, folder / f"model.{format}")
            for file in map(Path, (made.file, made.labels_file)):
                archive.write(file, file.name)
        return _download(packed.getvalue())

    def boards(self) -> list[BoardFit]:
        join = subprocess.list2cmdline if os.name == "nt" else shlex.join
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
                command=join(["pelm", "deploy", str(store), "--board", board.name, "--ssh", "USER@HOST"]),
            )
            for board, verdict in verdicts
        ]

    @contextmanager
    def _store(self) -> Iterator[Path]:
        """Yield the store as a folder on this machine. A copy that was cancelled or cut off goes on where it was."""
        if self._path.is_dir():
            yield self._path
            return
        store, backup = self._copy / "store", self._copy / "backup.pelm"
        activity = Activity("Copying the store", secrets.token_hex(8))

        def progress(done: int, total: int | None) -> None:
            activity.progress(done, total)
            check_cancelled(activity.cancelled)

        self._session.look(fresh=True)
        with self._lock:
            if self._is_outdated:
                self._is_outdated = False
                shutil.rmtree(self._copy, ignore_errors=True)
            if not store.exists():
                self._copy.mkdir(exist_ok=True)
                with self._session.busy(activity):
                    self._session.call(lambda target: target.backup(backup, progress=progress), is_listed=False)
                Learner.restore(store, backup).close()
                backup.unlink()
            yield store

    def _discard_copy(self) -> None:
        """The copy may hold what has just been forgotten. One that is in use goes when it is next needed."""
        self._is_outdated = True
        if self._lock.acquire(blocking=False):
            shutil.rmtree(self._copy, ignore_errors=True)
            self._lock.release()


def _download(content: bytes) -> Response:
    return Response(content, media_type="application/octet-stream")
