"""What `pelm deploy` is asked for, checked as far as the host can."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath

from pelm import InputError
from pelm.cameras import parse_cameras
from pelm.watching import WatchOptions
from pelm_bridge.policy import read_key
from pelm_host.boards import Board
from pelm_host.deploy.device.manifest import Serving, Watch
from pelm_host.deploy.device.paths import HOME, STORE

_MOST_THREADS = 1024
_MOST_FILE_BYTES = 2**20
_PASSING_FOLDERS = ("/tmp", "/var/tmp", "/dev", "/run", f"/{HOME}", f"/{STORE}")
"""What lies in these is hidden from other programs by the sandbox, or lost at a restart, an upgrade or a restore."""


@dataclass(frozen=True)
class Deployment:
    """The flags of `pelm deploy`."""

    store: Path
    board: Board
    serving: Serving
    """An empty port means the board's own, if `needs_port`."""
    output: Path | None = None
    destination: str | None = None
    ssh_options: Sequence[str] = ()
    os_name: str | None = None
    python: str | None = None
    ram: str | None = None
    runtime: str | None = None
    own_wheels: Sequence[Path] = ()
    replace_store: bool = False
    key_file: Path | None = None
    watch: WatchOptions | None = None

    @property
    def needs_port(self) -> bool:
        """A device that watches has no line, as with `serve`, unless a flag is given that is about the line."""
        return self.watch is None or self.serving.share or self.serving.snapshots or self.key_file is not None

    def check(self) -> None:
        """Refuse on the host the flags that the service would refuse on the device."""
        port, cameras = self.serving.port, parse_cameras(self.serving.cameras)
        if port and not port.startswith("/"):
            raise InputError(f"--port is the device's own port, such as /dev/serial0 or /dev/ttyGS0, not {port!r}.")
        for camera in cameras.values():
            if camera.kind == "file" and not camera.source.startswith("/"):
                raise InputError(
                    f"{camera.source!r} is no camera of the device's; give --camera a number, a device, `picamera`, "
                    "a URL, a GStreamer pipeline, or the whole path of a video file that lies on the device."
                )
        if (self.serving.threads or 1) > _MOST_THREADS:
            raise InputError(f"--threads must be from 1 to {_MOST_THREADS}, not {self.serving.threads}.")
        if self.watch:
            for number in set(self.watch.cameras) - cameras.keys():
                raise InputError(
                    f"Say what camera:{number} is, as in --camera {number}=picamera or {number}=/dev/video0."
                )
            if self.watch.buttons and self.serving.read_only:
                raise InputError("A --button teaches, which --read-only forbids; leave one of them out.")
            if self.watch.log:
                _check_log(self.watch.log)

    def private_files(self) -> dict[str, bytes]:
        """The contents of the host's files that the service needs, by the flag that names each."""
        files = {"key-file": read_key(self.key_file)} if self.key_file else {}
        if watch := self.watch:
            named = {"mqtt-password-file": watch.mqtt_password_file, "mqtt-ca-file": watch.mqtt_ca_file}
            files |= {flag: _read(flag, path) for flag, path in named.items() if path}
            if "@" in (watch.mqtt or "") and (password := os.environ.get("PELM_MQTT_PASSWORD")):
                files.setdefault("mqtt-password-file", password.encode())
        return files

    def watch_for_device(self) -> Watch | None:
        if self.watch is None:
            return None
        options = replace(self.watch, mqtt_password_file=None, mqtt_ca_file=None)
        return Watch(asdict(options), tuple(options.flags()), options.needs_network, options.needs_gpio)


def _check_log(log: str) -> None:
    path, example = PurePosixPath(log), "such as /var/log/pelm/events.jsonl"
    if not path.is_absolute() or ".." in path.parts or len(path.parts) < 3 or log.endswith("/"):
        raise InputError(f"--log is the whole path of a file in a folder on the device, {example}, not {log!r}.")
    if any(path.is_relative_to(folder) for folder in _PASSING_FOLDERS):
        raise InputError(f"A log in {path.parent} would not last; give --log another path, {example}.")


def _read(flag: str, path: str) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MOST_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read --{flag} {path} ({error.strerror}); name a file on this computer.") from error
    if not 0 < len(content) <= _MOST_FILE_BYTES:
        raise InputError(f"--{flag} {path} is {'over 1 MiB' if content else 'empty'}; name the right file.")
    return content
