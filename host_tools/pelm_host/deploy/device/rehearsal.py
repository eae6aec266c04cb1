"""Run by a new release before it may serve: prove that it works here, then make the store ready.

    rehearsal RELEASE STORE USER BACKUP keep|replace

The first half runs as the installer, and so leaves bytecode for all that the service will import.
"""

import importlib
import os
import pkgutil
import pwd
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from pelm.errors import MissingExtraError, PelmError, StoreDamagedError
from pelm_host.deploy.device.manifest import STORE_BACKUP, DeployError

_OPTIONAL = ("onnxruntime", "ai_edge_litert.interpreter", "tflite_runtime.interpreter", "cv2")


def _import_everything(lib: Path) -> None:
    from PIL import Image

    import pelm
    import pelm_bridge
    from pelm_host.cli import build_app

    build_app()
    Image.init()
    for package in (pelm, pelm_bridge):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for name in _OPTIONAL:
        if (lib / name.partition(".")[0]).is_dir():
            importlib.import_module(name)


def _learn_and_answer() -> None:
    import numpy as np

    from pelm import Learner

    labels = ["a", "b", "c", "d"]
    vectors = np.eye(4, dtype=np.float32) + 0.5
    with tempfile.TemporaryDirectory(prefix="pelm-") as folder, Learner.create(folder, dim=4, hidden=16) as learner:
        learner.learn(list(zip(vectors, labels, strict=True)))
        if [answer.best for answer in learner.predict(vectors)] != labels:
            raise DeployError("The arithmetic gives wrong answers on this processor; please report it.")


def _become(name: str) -> None:
    user = pwd.getpwnam(name)
    if user.pw_uid != os.geteuid():
        os.initgroups(name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)


def _holds_a_store(store: Path) -> bool:
    """A first install that was cut short leaves a blank database, or none."""
    from pelm.store import database

    if not (store / database.NAME).is_file():
        return False
    try:
        with database.explained(store), closing(database.connect(store)) as connection:
            return not database.is_blank(connection)
    except StoreDamagedError:
        return True


def _copy_aside(store: Path, folder: Path) -> None:
    shutil.copytree(store, folder, symlinks=True, ignore=shutil.ignore_patterns("lost+found"))
    os.sync()
    print(f"The device's store was not whole; its files are copied to {folder}.", file=sys.stderr)


def _prepare_store(store: Path, bundled: Path, backup: Path, replace: bool) -> None:
    import numpy as np

    from pelm import Learner

    held = _holds_a_store(store)
    if held and replace:
        try:
            with Learner.open(store) as learner:
                learner.backup(backup)
            print(f"Backed up the device's store to {backup}.", file=sys.stderr)
        except StoreDamagedError:
            _copy_aside(store, backup.with_suffix(""))
    elif not held and any(store.glob("checkpoint-*")):
        _copy_aside(store, backup.with_suffix(""))
    with Learner.open(store) if held and not replace else Learner.restore(store, bundled) as learner:
        info = learner.info()
        if info.input_size:
            learner.embed([np.full((*info.input_size[::-1], 3), 128, np.uint8)])
    whose = "Kept the device's own store" if held and not replace else "Installed the bundle's store"
    runtime = f", on {info.runtime}" if info.runtime else ""
    print(f"{whose} (classes: {len(info.classes):,}; samples: {info.samples:,}){runtime}.", file=sys.stderr)


def main(release: str, store: str, user: str, backup: str, mode: str) -> None:
    """The cause of a failure goes to stdout, for the installer to tell."""
    try:
        _import_everything(Path(release, "lib"))
        _learn_and_answer()
        _become(user)
        _prepare_store(Path(store), Path(release, STORE_BACKUP), Path(backup), mode == "replace")
    except MissingExtraError as error:
        cause = error.__cause__ or error
        print(
            f"The bundle lacks the runtime of the device's own store ({cause}); "
            "deploy a store of the same backbone format, or add --replace-store."
        )
        sys.exit(1)
    except PelmError as error:
        print(error)
        sys.exit(1)
    except Exception as error:
        print(f"The new software fails on this device ({type(error).__name__}: {error}); check --os and --wheel.")
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
