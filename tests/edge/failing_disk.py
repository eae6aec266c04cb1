"""A disk that knows what it has not synced, and can show a folder as a power cut would leave it."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from pelm.disk import Disk

# What becomes of unsynced data, and whether unsynced changes to a folder's names reached the card.
FATES = [("dropped", False), ("dropped", True), ("torn", True), ("holed", True)]


@dataclass
class _File:
    data: bytes = b""
    synced: int = 0

    def after_cut(self, fate):
        safe, rest = self.data[: self.synced], self.data[self.synced :]
        return safe + {"dropped": b"", "torn": rest[: len(rest) // 2], "holed": bytes(len(rest))}[fate]


def _is_sqlite(path):
    return path.name in ("store.db", "store.db-journal")


class FailingDisk(Disk):
    """Before each step under `root` it saves, in `images`, every way in which a cut there could end.

    SQLite's files are copied as they are, since its own syncs are tested by real cuts. The step numbered
    `skip` does nothing if it is a sync.
    """

    def __init__(self, root, images, skip=None):
        self.root, self.images, self.skip = root, images, skip
        self.steps, self.cuts = [], []
        found = [path for path in root.rglob("*") if not _is_sqlite(path)]
        self.names = {p: None if p.is_dir() else _File(p.read_bytes(), p.stat().st_size) for p in found}
        self.durable = dict(self.names)

    def cut(self):
        """The folders that a cut now could leave."""
        self.names |= {path: None for path in self.root.rglob("*") if path.is_dir()}
        folders = []
        for fate, names_reached in FATES:
            image = self.images / f"{len(self.cuts)}-{len(self.steps)}-{fate}-{names_reached}"
            image.mkdir(parents=True)
            for path, file in sorted((self.names if names_reached else self.durable).items()):
                target = image / path.relative_to(self.root)
                if target.parent.is_dir():
                    target.mkdir() if file is None else target.write_bytes(file.after_cut(fate))
            for path in filter(_is_sqlite, self.root.rglob("*")):
                if (target := image / path.relative_to(self.root)).parent.is_dir():
                    shutil.copyfile(path, target)
            folders.append(image)
        return folders

    def _step(self, name, path):
        """False for a step outside the root, or the one to skip."""
        if not Path(path).is_relative_to(self.root):
            return False
        self.cuts += self.cut()
        self.steps.append(name)
        return len(self.steps) - 1 != self.skip

    def create(self, path, mode=None):
        if self._step("create", path):
            self.names[path] = _File()
        return super().create(path, mode)

    def write(self, file, data):
        if self._step("write", file.name):
            self.names[Path(file.name)].data += data
        super().write(file, data)

    def sync(self, file):
        file.flush()
        if self._step("sync", file.name):
            held = self.names[Path(file.name)]
            held.synced = len(held.data)

    def sync_folder(self, folder):
        if self._step("sync folder", folder):
            self.durable = {path: file for path, file in self.durable.items() if path.parent != folder}
            self.durable |= {path: file for path, file in self.names.items() if path.parent == folder}

    def rename(self, source, target):
        if self._step("rename", source) and not _is_sqlite(source):
            file = self.names.pop(source)
            # A database is renamed into place only once it is synced, and from then on it is SQLite's.
            assert not _is_sqlite(target) or file.synced == len(file.data)
            self.names |= {} if _is_sqlite(target) else {target: file}
        os.replace(source, target)

    def remove(self, path):
        if self._step("remove", path):
            self.names.pop(path, None)
        super().remove(path)
