"""What a device needs: the packages that suit its flags, and a wheel of pelm itself."""

import importlib.util
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from email.parser import BytesParser
from importlib import metadata
from pathlib import Path

from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version
from wheel.wheelfile import WheelFile

import pelm
from pelm import InputError
from pelm_host.deploy.device.flags import ServeFlags
from pelm_host.deploy.device.manifest import (
    FIRST_NUMPY_2_PYTHON,
    OLDEST_PYTHON,
    DeployError,
    Manifest,
    Platform,
    dotted,
)

HOST_ONLY = (
    *("onnx", "safetensors", "huggingface-hub"),  # To make backbones.
    "openpyxl",  # To read workbooks.
    *("packaging", "pip", "resolvelib", "wheel"),  # To make bundles.
)
RUNTIMES = {
    "onnxruntime": ("onnx", "onnxruntime"),
    "onnxruntime-gpu": ("onnx", "onnxruntime-gpu"),
    "litert": ("tflite", "ai-edge-litert"),
    "tflite-runtime": ("tflite", "tflite-runtime"),
}
"""For each --runtime, the format that it runs and its package."""
_OPENCV = "opencv-python-headless"
_FIRST_GPU_PYTHON = (3, 12)
"""From which on PyPI has onnxruntime-gpu for aarch64."""
_LAST_TFLITE_RUNTIME_PYTHON = (3, 11)


def choose_runtime(
    asked: str | None, backbone_format: str | None, platform: Platform, installed: Manifest | None = None
) -> str:
    if installed and installed.platform == platform and backbone_format in (None, RUNTIMES[installed.runtime][0]):
        asked = asked or installed.runtime
    runtime = asked or ("litert" if backbone_format == "tflite" else "onnxruntime")
    if backbone_format not in (None, RUNTIMES[runtime][0]):
        raise InputError(
            f"--runtime {runtime} cannot run the store's {backbone_format} backbone; leave the flag out, or make a "
            f"store from `pelm export backbone --format {RUNTIMES[runtime][0]}` and `pelm merge` this one into it."
        )
    if runtime == "tflite-runtime" and platform.python > _LAST_TFLITE_RUNTIME_PYTHON:
        raise InputError(f"tflite-runtime has no wheel for Python {dotted(platform.python)}; use --runtime litert.")
    if runtime == "onnxruntime-gpu" and platform.python < _FIRST_GPU_PYTHON:
        raise InputError(
            f"PyPI has no onnxruntime-gpu for {platform}; leave out --runtime, and give --wheel the one that was "
            "built for your JetPack."
        )
    return runtime


def device_requirements(
    platform: Platform, runtime: str, own_wheels: Sequence[Path], flags: ServeFlags
) -> list[Requirement]:
    declared = [Requirement(line) for line in distribution().requires or []]
    specified = {name_of(each): Requirement(f"{each.name}{each.specifier}") for each in reversed(declared)}
    wanted = {name_of(each): specified[name_of(each)] for each in _applying(declared, platform, flags.extras)}
    for name in (*HOST_ONLY, "onnxruntime"):
        wanted.pop(name, None)
    given = dict(check_wheel(wheel, platform) for wheel in own_wheels)
    for name in (RUNTIMES[runtime][1], *([_OPENCV] if flags.needs_opencv else [])):
        # A maker's build has a name of its own, such as onnxruntime-gpu.
        if not any(other.startswith(name.removesuffix("-headless")) for other in given):
            wanted[name] = specified.get(name) or Requirement(name)
    if RUNTIMES[runtime][0] != "onnx" and any(name.startswith("onnxruntime") for name in given):
        raise InputError(f"--wheel gives onnxruntime, but the runtime is {runtime}; a GPU needs an ONNX backbone.")
    # These were built against numpy 1 without saying so, and fail to import beside numpy 2.
    if (runtime == "tflite-runtime" or flags.needs_system_camera or given) and platform.python < FIRST_NUMPY_2_PYTHON:
        needs = [need for wheel in own_wheels for need in needs_of(wheel, platform) if name_of(need) == "numpy"]
        if all(need.specifier.contains("1.26.4") for need in needs):
            wanted["numpy"] = Requirement(f"{wanted['numpy']},<2")
            if _OPENCV in wanted:
                # Later ones need numpy 2, which the resolver would learn only by downloading each.
                wanted[_OPENCV] = Requirement(f"{wanted[_OPENCV]},<4.12")
    return list((wanted | {name: Requirement(f"{name}=={version}") for name, version in given.items()}).values())


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _applying(needs: Iterable[Requirement], platform: Platform, extras: Collection[str]) -> list[Requirement]:
    """Return the requirements whose conditions hold on the device."""
    full_version = f"{dotted(platform.python)}.0"
    device = {
        "implementation_name": "cpython",
        "implementation_version": full_version,
        "os_name": "posix",
        "platform_machine": platform.machine,
        "platform_python_implementation": "CPython",
        "platform_release": "0",
        "platform_system": "Linux",
        "platform_version": "",
        "python_full_version": full_version,
        "python_version": dotted(platform.python),
        "sys_platform": "linux",
    }
    environments = [{**device, "extra": extra} for extra in ("", *extras)]
    return [need for need in needs if not need.marker or any(map(need.marker.evaluate, environments))]


def platform_tags(platform: Platform) -> list[str]:
    """Return the wheel tags that the device loads, newest first. The plain tag is for makers' own builds."""
    manylinux = [f"manylinux_2_{minor}" for minor in range(platform.glibc[1], 16, -1)]
    return [f"{name}_{platform.machine}" for name in (*manylinux, "manylinux2014", "linux")]


def check_wheel(wheel: Path, platform: Platform) -> tuple[str, Version]:
    """The name and version of a wheel that the device can load."""
    try:
        name, version, _, offered = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename as error:
        raise InputError(f"{wheel} is not named as a wheel; give --wheel a .whl under its maker's name.") from error
    if not zipfile.is_zipfile(wheel):
        raise InputError(f"{wheel} is missing or is not a whole wheel; check the path, or download it again.")
    if name == "pelm":
        raise InputError("A bundle holds the pelm that makes it; install that wheel here, and leave out --wheel.")
    interpreter, platforms = f"cp{platform.python[0]}{platform.python[1]}", platform_tags(platform)
    loadable = {
        *tags.cpython_tags(platform.python, [interpreter], platforms),
        *tags.compatible_tags(platform.python, interpreter, platforms),
    }
    if not offered & loadable:
        raise InputError(f"{wheel.name} does not run on {platform}; get the wheel for that, or set --os or --python.")
    return name, version


def needs_of(wheel: Path, platform: Platform, extras: Collection[str] = ()) -> list[Requirement]:
    with zipfile.ZipFile(wheel) as archive:
        found = [name for name in archive.namelist() if name.partition("/")[0].endswith(".dist-info")]
        texts = [archive.read(name) for name in found if name.partition("/")[2] == "METADATA"]
    if len(texts) != 1:
        raise InputError(f"{wheel} does not describe itself as a wheel does; download it again.")
    needs = map(Requirement, BytesParser().parsebytes(texts[0], headersonly=True).get_all("Requires-Dist", []))
    return _applying(needs, platform, extras)


HOST_ONLY_PATHS = tuple(f"pelm_host/{name}" for name in ("classifiers/", "cluster/", "research/", "commands/study"))
"""These need libraries that no device is given."""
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
            is_hidden = any(part.startswith(".") or part == "__pycache__" for part in name.parts)
            if path.is_file() and not is_hidden and not name.as_posix().startswith(HOST_ONLY_PATHS):
                yield name.as_posix(), path.read_bytes()


def write_own_wheel(folder: Path, requirements: Sequence[Requirement]) -> Path:
    """Pack the running pelm as a wheel that depends on `requirements` alone.

    It is packed from the installed files, since pelm is on no index and its source may be gone.
    """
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
