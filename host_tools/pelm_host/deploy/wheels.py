"""The device's wheels: resolvelib chooses them, and the host's pip downloads them, with its own index and settings.

pip cannot be left to choose. It picks wheels for the platform that it is told, but judges a dependency's conditions,
such as `python_version >= "3.13"`, by the host. uv judges them rightly, but has no platform for JetPack 4's glibc
2.27: told 2.17 it finds no onnxruntime, and told 2.28 it picks a cbor2 that has no wheel there.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from resolvelib import AbstractProvider, BaseReporter, ResolutionImpossible, ResolutionTooDeep, Resolver

from pelm_host.deploy.device.manifest import DeployError, Platform, dotted
from pelm_host.deploy.requirements import check_wheel, name_of, needs_of, platform_tags

_MOST_ROUNDS = 1000


@dataclass(frozen=True)
class _Candidate:
    name: str
    version: Version
    path: Path
    extras: frozenset[str] = frozenset()


class _WheelFolder:
    """A folder of wheels, which pip fills as they are asked for."""

    def __init__(self, folder: Path, platform: Platform, own_wheels: Sequence[Path]) -> None:
        self._folder, self._platform = folder, platform
        self._given = {check_wheel(wheel, platform)[0] for wheel in own_wheels}
        self.last_refusal = ""
        for wheel in own_wheels:
            shutil.copyfile(wheel, folder / wheel.name)

    def held(self) -> list[_Candidate]:
        return [_Candidate(*check_wheel(path, self._platform), path) for path in self._folder.glob("*.whl")]

    def prefetch(self, needs: Iterable[Requirement]) -> None:
        """Download in one call what is likely to be asked for, since each start of pip takes a second."""
        held = {wheel.name for wheel in self.held()}
        if missing := [f"{need.name}{need.specifier}" for need in needs if name_of(need) not in held]:
            self._download(missing)

    def versions(self, name: str, allowed: SpecifierSet) -> Iterator[_Candidate]:
        """The newest first. An older one is downloaded only once the newer ones have been turned down."""

        def suitable() -> list[_Candidate]:
            return [each for each in self.held() if each.name == name and allowed.contains(each.version, True)]

        while True:
            if not suitable() and name not in self._given:
                self._download([f"{name}{allowed}"])
            if not (found := suitable()):
                return
            newest = max(found, key=lambda wheel: wheel.version)
            yield newest
            allowed &= f"<{newest.version.public}"

    def _download(self, needs: Sequence[str]) -> None:
        major, minor = self._platform.python
        command = [
            *(sys.executable, "-m", "pip", "download", "--no-deps", "--no-input", "--disable-pip-version-check"),
            f"--dest={self._folder}",
            "--only-binary=:all:",
            "--implementation=cp",
            f"--python-version={dotted(self._platform.python)}",
            f"--abi=cp{major}{minor}",
            *(f"--platform={tag}" for tag in platform_tags(self._platform)),
            *needs,
        ]
        # Told no encoding, pip on Windows cannot write every path to a pipe.
        done = subprocess.run(command, capture_output=True, env={**os.environ, "PYTHONIOENCODING": "utf-8"})
        said = done.stderr.decode(errors="replace").strip()
        # pip exits in the same way for an index that it cannot reach as for a version that does not exist.
        if done.returncode and "Retrying" in said:
            raise DeployError(
                "pip cannot reach its package index; connect this computer, or set PIP_NO_INDEX=1 and PIP_FIND_LINKS "
                "to the wheels of an earlier bundle."
            )
        if done.returncode:
            self.last_refusal = said.rpartition("\n")[2].removeprefix("ERROR: ")[:300]


_Key = tuple[str, frozenset[str]]
"""A package's name and the extras that are asked of it."""


class _Provider(AbstractProvider[Requirement, _Candidate, _Key]):
    def __init__(self, wheels: _WheelFolder, platform: Platform) -> None:
        self._wheels, self._platform = wheels, platform

    def identify(self, requirement_or_candidate: Requirement | _Candidate) -> _Key:
        each = requirement_or_candidate
        return name_of(each) if isinstance(each, Requirement) else each.name, frozenset(each.extras)

    def get_preference(self, identifier: _Key, *_: object, **__: object) -> str:
        return identifier[0]

    def find_matches(
        self,
        identifier: _Key,
        requirements: Mapping[_Key, Iterator[Requirement]],
        incompatibilities: Mapping[_Key, Iterator[_Candidate]],
    ) -> Callable[[], Iterator[_Candidate]]:
        name, extras = identifier
        allowed = SpecifierSet()
        for need in requirements[identifier]:
            allowed &= need.specifier
        for wheel in incompatibilities[identifier]:
            allowed &= f"!={wheel.version}"
        return lambda: (
            _Candidate(name, each.version, each.path, extras) for each in self._wheels.versions(name, allowed)
        )

    def is_satisfied_by(self, requirement: Requirement, candidate: _Candidate) -> bool:
        return requirement.specifier.contains(candidate.version, prereleases=True)

    def get_dependencies(self, candidate: _Candidate) -> list[Requirement]:
        needs = needs_of(candidate.path, self._platform, candidate.extras)
        self._wheels.prefetch(needs)
        itself = [Requirement(f"{candidate.name}=={candidate.version}")] if candidate.extras else []
        return itself + needs


def fetch_wheels(
    folder: Path, platform: Platform, requirements: Sequence[Requirement], own_wheels: Sequence[Path]
) -> None:
    """Leave in `folder` all that `requirements` need on the device, and nothing else."""
    wheels = _WheelFolder(folder, platform, own_wheels)
    wheels.prefetch(requirements)
    resolver = Resolver(_Provider(wheels, platform), BaseReporter())
    try:
        # The last are the runtime's and the cameras', which are the likeliest to be missing.
        chosen = resolver.resolve(reversed(requirements), _MOST_ROUNDS).mapping
    except (ResolutionImpossible, ResolutionTooDeep) as error:
        cause = wheels.last_refusal or "their versions conflict"
        raise DeployError(
            f"There is no set of wheels for {platform} ({cause}); try another --os, --python or --runtime."
        ) from error
    for path in {wheel.path for wheel in wheels.held()} - {wheel.path for wheel in chosen.values()}:
        path.unlink()
