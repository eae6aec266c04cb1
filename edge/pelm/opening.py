"""A path as a user gives it → an open store. A backup opens too, as a copy that cannot be changed."""

import os
from contextlib import ExitStack
from pathlib import Path

from pelm.inputs.sources import PathName
from pelm.store import Store


def resolved(name: PathName) -> Path:
    """Absolute, so that a later `os.chdir` changes nothing. Links are kept, so that one may be pointed elsewhere."""
    return Path(name if os.path.lexists(name) else os.path.expanduser(name)).absolute()


def open_store(path: Path, resources: ExitStack) -> Store:
    if not path.is_file():
        return resources.enter_context(Store(path))
    from pelm.store.recovery.backup import snapshot

    store = resources.enter_context(snapshot(path, with_backbone=True))
    store.refuse_changes(f"{path} is a backup, which cannot be changed; `pelm restore` it to a folder first.")
    return store
