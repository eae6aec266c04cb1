"""A wheel of the pelm that is running, packed from its files: it is on no index, and its source may be gone."""

import importlib.util
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from wheel.wheelfile import WheelFile

import pelm
from pelm_host.deploy.device.manifest import OLDEST_PYTHON, DeployError, dotted

PACKAGES = ("pelm", "pelm_export", "pelm_bridge", "pelm_host")


def distribution() -> metadata.Distribution:
    try:
        return metadata.distribution("pelm")
    except metadata.PackageNotFoundError as error:
        raise DeployError("pelm runs here without being installed; run `pip install .` in its folder.") from error


def _package_files() -> Iterator[tuple[str, bytes]]:
    for package in PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec is not None and spec.origin is not None
        folder = Path(spec.origin).parent
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder.parent)
            if path.is_file() and not any(part.startswith(".") or part == "__pycache__" for part in name.parts):
                yield name.as_posix(), path.read_bytes()


def write_own_wheel(folder: Path, requirements: Sequence[Requirement]) -> Path:
    """It depends on `requirements` alone, so pip too could install it from the bundle."""
    info = f"pelm-{pelm.__version__}.dist-info"
    fields = [
        "Metadata-Version: 2.1",
        "Name: pelm",
        f"Version: {pelm.__version__}",
        f"Requires-Python: >={dotted(OLDEST_PYTHON)}",
        *(f"Requires-Dist: {each}" for each in requirements),
    ]
    texts = {
        "METADATA": "\n".join(fields) + "\n",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: pelm deploy\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\npelm = pelm_host.cli:main\n",
        "licenses/LICENSE": distribution().read_text("licenses/LICENSE") or "",
    }
    files = dict(_package_files()) | {f"{info}/{name}": text.encode() for name, text in texts.items()}
    wheel = folder / f"pelm-{pelm.__version__}-py3-none-any.whl"
    with WheelFile(wheel, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return wheel
