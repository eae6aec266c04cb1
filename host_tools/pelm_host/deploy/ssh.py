"""A device reached through the system's ssh, so that its keys, config and prompts all work as usual."""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pelm import InputError
from pelm_host.deploy.bundle import INSTALLER, installer_script
from pelm_host.deploy.device.manifest import MANIFEST, DeployError, Manifest, Platform, undotted
from pelm_host.deploy.device.paths import HOME, PROBLEMS

_SSH_FAILED = 255
_HAS_PROBLEMS = 3
_UNPACK = 'if tar -xmof - -C "$folder"; then echo; echo "pelm-folder $folder"; else rm -rf "$folder"; exit 1; fi'
# Not /tmp, which may be RAM. What a power cut leaves there, the next copy removes.
_RECEIVE = f"""\
find /var/tmp -maxdepth 1 -name "pelm-bundle.*" -user "$(id -u)" -mmin +60 -exec rm -rf {{}} + 2>/dev/null
folder=$(mktemp -d /var/tmp/pelm-bundle.XXXXXXXX) || exit 1
{_UNPACK}"""
# Both places are RAM, so not even a power cut leaves a key behind. Ubuntu empties the second at each logout.
_RECEIVE_PRIVATE = f"""\
folder=$(mktemp -d /run/lock/pelm-private.XXXXXXXX 2>/dev/null || mktemp -d /dev/shm/pelm-private.XXXXXXXX) || exit 1
{_UNPACK}"""
_INSTALL = f"""\
folder=$1; private=$2; shift 2
trap "rm -rf $folder $private" EXIT
trap : HUP INT TERM
if [ "$(id -u)" = 0 ]; then sudo=; else sudo=sudo; fi
$sudo sh "$folder/{INSTALLER}" ${{private:+--private=$private}} "$@" || exit 1
[ ! -s /{HOME}/{PROBLEMS} ] || exit {_HAS_PROBLEMS}
"""
# Not through echo, which in dash acts on the JSON's backslashes.
_TELL_MANIFEST = f'echo; printf "pelm-manifest  "; cat /{HOME}/current/{MANIFEST} 2>/dev/null | tr -d "\\n"; echo'
_TELL_PROBLEMS = f'echo; echo "pelm-problems $(cat /{HOME}/{PROBLEMS})"'


@dataclass(frozen=True)
class SshHost:
    destination: str
    ssh: tuple[str, ...]

    def probe(self, python: str | None) -> tuple[Platform, str]:
        """Its platform, and the path of the Python that will run pelm."""
        arguments = ["-s", "--", "--probe", *([f"--python={python}"] if python else [])]
        facts = self._ask(arguments, installer_script(), "pelm-platform", "cannot run pelm")
        machine, version, glibc, path = facts.split(" ", 3)
        return Platform(machine, undotted(version), undotted(glibc)), path

    def installed(self) -> Manifest | None:
        """Return the manifest of the pelm that the device has now, if it has one."""
        found = self._ask(["-c", _TELL_MANIFEST], b"", "pelm-manifest", "cannot tell what it has").strip()
        return Manifest.from_json(found) if found else None

    def host_name(self) -> str:
        """Return the name or address that ssh connects to, which its config may give in place of the destination."""
        config = subprocess.run([*self.ssh, "-G", "--", self.destination], capture_output=True, text=True).stdout
        found = re.search(r"^hostname (.+)$", config, re.MULTILINE)
        return found[1] if found else self.destination.rpartition("@")[2]

    def install(self, bundle: Path, private: Mapping[str, bytes], flags: Sequence[str]) -> tuple[str, ...]:
        """Returns the names of doctor's checks that fail afterwards."""
        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as archive:
                for path in bundle.iterdir():
                    archive.add(path, path.name)
            file.seek(0)
            folder = self._ask(["-c", _one_line(_RECEIVE)], file, "pelm-folder", "did not take the bundle")
        private_folder = self._send_private(private) if private else ""
        # With a terminal, sudo can ask for a password.
        terminal = bool(sys.stdin and sys.stdin.isatty())
        command = self._command(["-c", _one_line(_INSTALL), "sh", folder, private_folder, *flags], terminal)
        status = subprocess.run(command, stdin=None if terminal else subprocess.DEVNULL, stdout=sys.stderr).returncode
        if status == _SSH_FAILED:
            raise DeployError(f"The connection to {self.destination} broke; what it has learned is safe, so try again.")
        if status == _HAS_PROBLEMS:
            return tuple(self._ask(["-c", _TELL_PROBLEMS], b"", "pelm-problems", "has problems").split(", "))
        if status:
            raise DeployError(f"The install on {self.destination} did not succeed; the cause and the fix are above.")
        return ()

    def _send_private(self, files: Mapping[str, bytes]) -> str:
        """Through a pipe, so that they reach no disk at this end either."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                entry.mode = 0o600
                archive.addfile(entry, io.BytesIO(content))
        return self._ask(["-c", _one_line(_RECEIVE_PRIVATE)], packed.getvalue(), "pelm-folder", "did not take the key")

    def _command(self, arguments: Sequence[str], terminal: bool = False) -> list[str]:
        return [*self.ssh, *(["-tq"] if terminal else ["-T"]), "--", self.destination, shlex.join(["sh", *arguments])]

    def _ask(self, arguments: Sequence[str], data: bytes | IO[bytes], mark: str, failure: str) -> str:
        """The rest of the line that starts with `mark`. A login script may print others."""
        if isinstance(data, bytes):
            done = subprocess.run(self._command(arguments), input=data, stdout=subprocess.PIPE)
        else:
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
def connect(destination: str, options: Sequence[str] = ()) -> Iterator[SshHost]:
    if not re.fullmatch(r"[^\s-]\S*", destination) or not destination.isprintable():
        raise InputError(f"--ssh must be USER@HOST or a name from ssh's config, not {destination!r}.")
    if not (ssh := shutil.which("ssh")):
        raise DeployError("--ssh needs the `ssh` command; install OpenSSH's client, or make a bundle with -o.")
    command = [ssh, *(f"-o{option}" for option in options), "-oServerAliveInterval=15"]
    if os.name == "nt":
        # Windows' ssh cannot share a connection, so each step logs in anew.
        yield SshHost(destination, tuple(command))
        return
    # One connection for all the steps, so that a password is typed once. A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="pelm-", dir="/tmp") as folder:
        command += ["-oControlMaster=auto", f"-oControlPath={folder}/ssh", "-oControlPersist=900"]
        try:
            yield SshHost(destination, tuple(command))
        finally:
            if os.path.exists(f"{folder}/ssh"):
                subprocess.run([*command, "-Oexit", "--", destination], capture_output=True)
