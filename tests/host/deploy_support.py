"""Stand-ins for a package index and for a device's commands."""

import zipfile
from pathlib import Path

from pelm import Learner
from tests.helpers import pairs


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def make_wheel(folder, name, version, tag="py3-none-any", needs=(), files=None):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {n}" for n in needs)]
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{stem}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(fields) + "\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        for path, text in (files or {}).items():
            wheel.writestr(path, text)
    return Path(wheel.filename)


def vector_store(folder, count=12):
    with Learner.create(folder, dim=24, hidden=32) as learner:
        learner.learn(pairs(count))
    return folder
