"""The device's wheels, fetched by the host's pip, with whatever index and settings it has."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from pelm_host.deploy.device.manifest import DeployError, Platform, dotted
from pelm_host.deploy.requirements import check_wheel, marker_values, name_of, needs_of, platform_tags

# pip picks wheels for the platform that it is told, but judges conditions such as `python_version >= "3.13"`
# by the host, and has no flag for that. So it is run with the device's values in place of the host's.
# An environment made by uv has no pip, but its Python carries one for `ensurepip`.
_PIP = """\
import importlib.util, json, pathlib, runpy, sys
if not importlib.util.find_spec("pip"):
    import ensurepip
    sys.path += map(str, pathlib.Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"))
from pip._vendor.packaging import markers
values = json.loads(sys.argv.pop(1))
markers.default_environment = lambda: dict(values)
runpy.run_module("pip", run_name="__main__")
"""


def fetch_wheels(
    folder: Path, platform: Platform, requirements: Sequence[Requirement], own_wheels: Sequence[Path]
) -> None:
    given = {check_wheel(wheel, platform)[0] for wheel in own_wheels}
    command = [
        sys.executable, "-c", _PIP, json.dumps(marker_values(platform)), "download", "--dest=.", "--no-input",
        "--disable-pip-version-check", "--progress-bar=off", "--only-binary=:all:", "--implementation=cp",
        f"--python-version={dotted(platform.python)}", f"--abi=cp{platform.python[0]}{platform.python[1]}",
        *(f"--platform={tag}" for tag in platform_tags(platform)),
        *(str(each) for each in requirements if name_of(each) not in given),
    ]  # fmt: skip
    # By a plain name, since pip reads brackets and semicolons in a path as its own syntax.
    command += [f"./{Path(shutil.copy(wheel, folder)).name}" for wheel in own_wheels]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, errors="replace", env=_environment_for_pip()
    )
    if done.returncode:
        raise DeployError(_explain(done.stderr, platform))
    check_complete(folder, platform, requirements)


def _environment_for_pip() -> dict[str, str]:
    """pip runs in another folder, so a relative PIP_FIND_LINKS must be made whole."""
    links = os.environ.get("PIP_FIND_LINKS", "").split()
    whole = " ".join(Path(link).resolve().as_uri() if os.path.exists(link) else link for link in links)
    return {**os.environ, "PIP_FIND_LINKS": whole} if links else dict(os.environ)


def _explain(messages: str, platform: Platform) -> str:
    if re.search(r"No module named '(pip|ensurepip)", messages):
        return "Fetching the device's wheels needs pip, which this Python lacks; install pip beside pelm."
    if "Retrying" in messages:
        return (
            "pip cannot reach its package index; connect this computer, or set PIP_NO_INDEX=1 and PIP_FIND_LINKS "
            "to the wheels of an earlier bundle."
        )
    errors = re.findall(r"^(?:ERROR|error): (.+)", messages, re.MULTILINE) or messages.splitlines()[-1:]
    cause = next((line for line in errors if not line.startswith(("Ignored", "Could not find"))), "no reason given")
    return f"pip found no set of wheels for {platform} ({cause[:300]}); try another --os, --python or --runtime."


def check_complete(folder: Path, platform: Platform, requirements: Sequence[Requirement]) -> None:
    """The device is offline, so a gap must be found here. This takes nothing on pip's word."""
    held = {}
    for wheel in folder.glob("*.whl"):
        name, version = check_wheel(wheel, platform)
        held[name] = version, wheel
    waiting, seen = list(requirements), set()
    while waiting:
        if (need := waiting.pop()) not in seen:
            seen.add(need)
            if name_of(need) not in held or not need.specifier.contains(held[name_of(need)][0], prereleases=True):
                raise DeployError(f"pip left out {need}, which the device needs; add its wheel with --wheel.")
            waiting += needs_of(held[name_of(need)][1], platform, need.extras)
