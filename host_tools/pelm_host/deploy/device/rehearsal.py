"""The steps of an install that a new release runs itself:  rehearsal STEP RELEASE USER

`try-own` proves that it works here, on a copy of the device's store, and `try-new` on the bundle's. `replace` puts the
bundle's store in place of the device's. A try starts as the installer, and so leaves bytecode for all that the service
will import.
"""

import importlib
import os
import pkgutil
import pwd
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pelm
from pelm import disk
from pelm.errors import MissingExtraError, NoStoreError, PelmError, StoreDamagedError
from pelm_host.deploy.device.installer import say
from pelm_host.deploy.device.manifest import STORE_BACKUP, DeployError
from pelm_host.deploy.device.paths import CACHE, TRIAL_STORE, InstallPaths

_OPTIONAL = (
    "onnxruntime",
    "ai_edge_litert.interpreter",
    "tflite_runtime.interpreter",
    "cv2",
    "paho.mqtt.client",
    "gpiod",
)
_PACKAGES = ("pelm", "pelm_bridge", "pelm_host.commands", "pelm_host.doctor")
_IMPORTED_LATE = ("rich.table", "pelm_host.cli")
_NOT_THE_STORES = ("lost+found", CACHE)


def _import_everything(lib: Path) -> None:
    from PIL import Image

    Image.init()
    for package in _PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)
    for name in (*_IMPORTED_LATE, *(name for name in _OPTIONAL if (lib / name.partition(".")[0]).is_dir())):
        importlib.import_module(name)


def _learn_and_answer() -> None:
    import numpy as np

    labels = ["a", "b", "c", "d"]
    vectors = np.eye(4, dtype=np.float32) + 0.5
    with (
        tempfile.TemporaryDirectory(prefix="pelm-") as folder,
        pelm.Learner.create(folder, dim=4, hidden=16) as learner,
    ):
        learner.learn(list(zip(vectors, labels, strict=True)))
        if [answer.best for answer in learner.predict(vectors)] != labels:
            raise DeployError("The arithmetic gives wrong answers on this processor; please report it.")


def _become(name: str) -> None:
    user = pwd.getpwnam(name)
    if user.pw_uid != os.geteuid():
        os.initgroups(name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)


def _copy_files(store: Path, folder: Path) -> None:
    shutil.copytree(store, folder, ignore=shutil.ignore_patterns(*_NOT_THE_STORES), dirs_exist_ok=True)


def _exercise(copy: Path, whose: str) -> None:
    """Run the store's backbone, and change a setting, which migrates a store of an older format."""
    with pelm.Learner.open(copy) as learner:
        before = learner.info()
        learner.warm_up()
        for strictness in (0.0, 1.0, before.strictness):
            learner.config(strictness=strictness)
        if learner.info().digest != before.digest:
            raise DeployError("This release would change what the store has learned; please report it.")
    runtime = f", on {before.runtime}" if before.runtime else ""
    say(f"{whose} (classes: {len(before.classes):,}; samples: {before.samples:,}){runtime}.")


def try_store(paths: InstallPaths, bundled: Path, copy: Path, *, own: bool) -> None:
    """Leaves in `copy` the store that the new release is to serve. A device that has none gets the bundle's."""
    if own:
        try:
            # What is wrong with a store is told under its own name, and not its copy's.
            with pelm.Learner.open(paths.store) as learner:
                learner.info()
        except NoStoreError:
            replace_store(paths, bundled)
            own = False
        except StoreDamagedError as error:
            raise DeployError(*error.args, " Or give it up, and install with --replace-store.") from error
    if own:
        _copy_files(paths.store, copy)
    else:
        pelm.Learner.restore(copy, bundled).close()
    _exercise(copy, "It works with " + ("the device's own store, which it keeps" if own else "the bundle's store"))


def replace_store(paths: InstallPaths, bundled: Path) -> None:
    backup = paths.backups / f"store-{time.strftime('%Y%m%d-%H%M%S')}-{disk.token()[:4]}.pelm"
    try:
        with pelm.Learner.open(paths.store) as learner:
            learner.backup(backup)
        say(f"Backed up the device's store to {backup}.")
    except (NoStoreError, StoreDamagedError):
        if any(path.name not in _NOT_THE_STORES for path in paths.store.iterdir()):
            _copy_files(paths.store, backup.with_suffix(""))
            os.sync()
            say(f"The device's store was not whole; its files are copied to {backup.with_suffix('')}.")
    pelm.Learner.restore(paths.store, bundled, force=True).close()
    say("Installed the bundle's store.")


def _take_step(step: str, release: Path, user: str) -> None:
    paths = InstallPaths.around(release)
    if step == "replace":
        _become(user)
        replace_store(paths, release / STORE_BACKUP)
    else:
        _import_everything(release / "lib")
        _learn_and_answer()
        _become(user)
        try_store(paths, release / STORE_BACKUP, release / TRIAL_STORE, own=step == "try-own")


def main(step: str, release: str, user: str) -> None:
    """The cause of a failure goes to stdout, for the installer to tell."""
    try:
        _take_step(step, Path(release), user)
    except MissingExtraError as error:
        print(
            f"The bundle lacks the runtime of the device's own store ({error.__cause__ or error}); "
            "deploy a store of the same backbone format, or add --replace-store."
        )
    except PelmError as error:
        print(error)
    except Exception as error:
        print(f"The new software fails on this device ({type(error).__name__}: {error}); check --os and --wheel.")
    else:
        return
    sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
