"""What `pelm deploy` is asked for, checked as far as the host can."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pelm import InputError
from pelm.cameras import camera_number, parse_cameras
from pelm.watching.options import PASSWORD_VARIABLE
from pelm_bridge.http.listener import parse_address
from pelm_bridge.policy import read_key
from pelm_host.boards import Board
from pelm_host.deploy.device.flags import CAMERA_FILE, ServeFlags
from pelm_host.deploy.device.paths import HOME, STORE

_MOST_THREADS = 1024
_OF_A_WATCH = ("crop", "settle", "views", "line", "pin", "button", "mqtt", "run", "log")
_MOST_FILE_BYTES = 2**20
_PASSING_FOLDERS = ("/tmp", "/var/tmp", "/dev", "/run", f"/{HOME}", f"/{STORE}")
"""What lies in these is hidden from other programs by the sandbox, or lost at a restart, an upgrade or a restore."""


@dataclass(frozen=True)
class Deployment:
    """The flags of `pelm deploy`."""

    store: Path
    board: Board
    serve_words: Sequence[str] = ()
    """The flags for `pelm serve` that name no file of the host's."""
    output: Path | None = None
    destination: str | None = None
    ssh_options: Sequence[str] = ()
    os_name: str | None = None
    python: str | None = None
    ram: str | None = None
    runtime: str | None = None
    own_wheels: Sequence[Path] = ()
    replace_store: bool = False
    files: Mapping[str, Path] = field(default_factory=dict)
    """The host's files that the service needs, by the name of the flag that takes each."""
    dropped: tuple[str, ...] = ()
    """The names of the flags that the device is not to keep."""

    @property
    def typed_flags(self) -> ServeFlags:
        """The flags as they were given, before any file is read or any camera is parsed."""
        return ServeFlags(tuple(self.serve_words), tuple(self.files))

    def serve_flags(self, private_files: Iterable[str]) -> ServeFlags:
        kinds = sorted({camera.kind for camera in parse_cameras(self.typed_flags.values("camera")).values()})
        return ServeFlags(tuple(self.serve_words), tuple(private_files), tuple(kinds))

    def private_files(self) -> dict[str, bytes]:
        """Read `files`, and add the broker's password if it is in the environment."""
        files = {flag: read_key(path) if flag == "key-file" else _read(flag, path) for flag, path in self.files.items()}
        broker = self.typed_flags.value("mqtt") or ""
        if "@" in broker and (password := os.environ.get(PASSWORD_VARIABLE)):
            files.setdefault("mqtt-password-file", password.encode())
        return files


def check_flags(flags: ServeFlags) -> None:
    """Refuse on the host the flags that the service would refuse on the device."""
    port, cameras = flags.value("port"), parse_cameras(flags.values("camera"))
    if port is None and flags.needs_port:
        raise InputError("The board's profile names no serial port; add --port.")
    if port is not None and not port.startswith("/"):
        raise InputError(f"--port is the device's own port, such as /dev/serial0 or /dev/ttyGS0, not {port!r}.")
    if (listen := flags.value("listen")) is not None and parse_address(listen)[1] == 0:
        raise InputError("A device needs a port that stays the same; give --listen one, as in 0.0.0.0:8443.")
    if flags.has("certificate") and not flags.has("listen"):
        raise InputError("--certificate is for --listen; give that too.")
    for camera in cameras.values():
        if camera.kind == "file" and not camera.source.startswith("/"):
            raise InputError(
                f"{camera.name} is no camera of the device's; give --camera a number, a device, `picamera`, "
                "a URL, a GStreamer pipeline, or the whole path of a video file that lies on the device."
            )
    if (threads := int(flags.value("threads") or 1)) > _MOST_THREADS:
        raise InputError(f"--threads must be from 1 to {_MOST_THREADS}, not {threads}.")
    if flags.has(*_OF_A_WATCH) and not flags.has("watch"):
        raise InputError("The flags for acting on what is seen need --watch camera:N, which the device lacks; add it.")
    for number in map(camera_number, flags.values("watch")):
        if number not in cameras and not flags.has(CAMERA_FILE):
            raise InputError(f"Say what camera:{number} is, as in --camera {number}=picamera or {number}=/dev/video0.")
    if flags.has("button") and flags.has("read-only"):
        raise InputError("A --button teaches, which --read-only forbids; leave one of them out.")
    if log := flags.value("log"):
        _check_log(log)


def _check_log(log: str) -> None:
    path, example = PurePosixPath(log), "such as /var/log/pelm/events.jsonl"
    if not path.is_absolute() or ".." in path.parts or len(path.parts) < 3 or log.endswith("/"):
        raise InputError(f"--log is the whole path of a file in a folder on the device, {example}, not {log!r}.")
    if any(path.is_relative_to(folder) for folder in _PASSING_FOLDERS):
        raise InputError(f"A log in {path.parent} would not last; give --log another path, {example}.")


def _read(flag: str, path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(_MOST_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read --{flag} {path} ({error.strerror}); name a file on this computer.") from error
    if not 0 < len(content) <= _MOST_FILE_BYTES:
        raise InputError(f"--{flag} {path} is {'over 1 MiB' if content else 'empty'}; name the right file.")
    return content
