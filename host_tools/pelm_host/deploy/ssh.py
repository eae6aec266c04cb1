"""A device reached through the system's ssh, so that its keys, config and prompts all work as usual."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pelm import InputError
from pelm_host.deploy.bundle import INSTALLER, installer_script
from pelm_host.deploy.device.manifest import DeployError, Platform, undotted

_SSH_FAILED = 255
# Not /tmp, which may be RAM. What a power cut leaves there, the next copy removes.
_RECEIVE = """\
find /var/tmp -maxdepth 1 -name "pelm-bundle.*" -user "$(id -u)" -mmin +60 -exec rm -rf {} + 2>/dev/null
folder=$(mktemp -d /var/tmp/pelm-bundle.XXXXXXXX) || exit 1
if tar -xmof - -C "$folder"; then echo; echo "pelm-folder $folder"; else rm -rf "$folder"; exit 1; fi
"""
_INSTALL = f"""\
folder=$1; shift
trap "rm -rf $folder" EXIT
trap : HUP INT TERM
if [ "$(id -u)" = 0 ]; then sh "$folder/{INSTALLER}" "$@"; else sudo sh "$folder/{INSTALLER}" "$@"; fi
"""


@dataclass(frozen=True)
class Device:
    destination: str
    ssh: tuple[str, ...]

    def probe(self, python: str | None) -> tuple[Platform, str]:
        """Its platform, and the path of the Python that will run pelm."""
        with tempfile.TemporaryFile() as script:
            script.write(installer_script())
            arguments = ["-s", "--", "--probe", *([f"--python={python}"] if python else [])]
            facts = self._ask(arguments, script, "pelm-platform", "cannot run pelm")
        machine, version, glibc, path = facts.split(" ", 3)
        return Platform(machine, undotted(version), undotted(glibc)), path

    def install(self, bundle: Path, flags: Sequence[str]) -> None:
        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as archive:
                for path in bundle.iterdir():
                    archive.add(path, path.name)
            folder = self._ask(["-c", _one_line(_RECEIVE)], file, "pelm-folder", "did not take the bundle")
        # With a terminal, sudo can ask for a password.
        terminal = bool(sys.stdin and sys.stdin.isatty())
        command = self._command(["-c", _one_line(_INSTALL), "sh", folder, *flags], terminal)
        status = subprocess.run(command, stdin=None if terminal else subprocess.DEVNULL, stdout=sys.stderr).returncode
        if status == _SSH_FAILED:
            raise DeployError(f"The connection to {self.destination} broke; what it has learned is safe, so try again.")
        if status:
            raise DeployError(f"The install on {self.destination} did not succeed; the cause and the fix are above.")

    def _command(self, arguments: Sequence[str], terminal: bool = False) -> list[str]:
        return [*self.ssh, *(["-tq"] if terminal else ["-T"]), "--", self.destination, shlex.join(["sh", *arguments])]

    def _ask(self, arguments: Sequence[str], data: IO[bytes], mark: str, failure: str) -> str:
        """The rest of the line that starts with `mark`. A login script may print others."""
        data.seek(0)
        done = subprocess.run(self._command(arguments), stdin=data, stdout=subprocess.PIPE)
        if done.returncode == _SSH_FAILED:
            raise DeployError(f"ssh cannot log in to {self.destination}; make `ssh {self.destination}` work first.")
        found = re.search(rf"^{mark} (.+)$", done.stdout.decode(errors="replace"), re.MULTILINE)
        if done.returncode or not found:
            raise DeployError(f"{self.destination} {failure}; the cause is above.")
        return found[1]


def _one_line(script: str) -> str:
    """The login shell passes it on to sh, and not every shell can quote a line break."""
    return "; ".join(script.splitlines())


@contextmanager
def connect(destination: str, options: Sequence[str] = ()) -> Iterator[Device]:
    if not re.fullmatch(r"[^\s-]\S*", destination) or not destination.isprintable():
        raise InputError(f"--ssh must be USER@HOST or a name from ssh's config, not {destination!r}.")
    if not (ssh := shutil.which("ssh")):
        raise DeployError("--ssh needs the `ssh` command; install OpenSSH's client, or make a bundle with -o.")
    command = [ssh, *(f"-o{option}" for option in options), "-oServerAliveInterval=15"]
    if os.name == "nt":
        yield Device(destination, tuple(command))
        return
    # One connection for all three steps, so that a password is typed once. A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="pelm-", dir="/tmp") as folder:
        command += ["-oControlMaster=auto", f"-oControlPath={folder}/ssh", "-oControlPersist=900"]
        try:
            yield Device(destination, tuple(command))
        finally:
            if os.path.exists(f"{folder}/ssh"):
                subprocess.run([*command, "-Oexit", "--", destination], capture_output=True)
