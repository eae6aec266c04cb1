"""The flags with which a device runs `pelm serve`, and what they need of the system."""

import posixpath
from collections.abc import Collection
from dataclasses import dataclass, replace

from pelm.redaction import mask_passwords

PRIVATE = "private"
"""The folder of the files that hold secrets, in a bundle and in a release. Each is named after its flag."""
CAMERA_FILE = "camera-file"
_DEFAULT_BAUD = "115200"
# A certificate goes with its key, since the key vouches for it.
_DEPENDENTS = {"camera": (CAMERA_FILE,), CAMERA_FILE: ("camera",), "key-file": ("certificate",)}


def flag_name(word: str) -> str:
    return word.removeprefix("--").partition("=")[0]


@dataclass(frozen=True)
class ServeFlags:
    words: tuple[str, ...] = ()
    """Each is `--name` or `--name=value`."""
    private_files: tuple[str, ...] = ()
    """The names of the flags, such as `key-file`, that point to a file in PRIVATE."""
    camera_kinds: tuple[str, ...] = ()
    """The `kind` of each camera, which the installer cannot work out without numpy."""

    def values(self, name: str) -> list[str]:
        return [word.partition("=")[2] for word in self.words if flag_name(word) == name]

    def value(self, name: str) -> str | None:
        return next(iter(self.values(name)), None)

    def has(self, *names: str) -> bool:
        """Tell whether any of these flags is given."""
        return not {*map(flag_name, self.words), *self.private_files}.isdisjoint(names)

    @property
    def baud(self) -> int:
        return int(self.value("baud") or _DEFAULT_BAUD)

    @property
    def log_folder(self) -> str:
        return posixpath.dirname(self.value("log") or "")

    @property
    def needs_gpio(self) -> bool:
        return self.has("pin", "button")

    @property
    def needs_system_camera(self) -> bool:
        """Picamera2, and an OpenCV with GStreamer, come only with the system."""
        return bool({"picamera", "gstreamer"} & set(self.camera_kinds))

    @property
    def needs_opencv(self) -> bool:
        """Whether it needs pip's OpenCV, which would hide the system's from a GStreamer pipeline."""
        return bool(set(self.camera_kinds) - {"picamera"}) and "gstreamer" not in self.camera_kinds

    @property
    def reaches_out(self) -> bool:
        """Whether the service may open connections. A `--run` command may, since it can do anything."""
        return self.has("mqtt", "run") or bool({"stream", "gstreamer"} & set(self.camera_kinds))

    @property
    def extras(self) -> list[str]:
        """The pip extras that the watch's outputs need."""
        return ["mqtt"] * self.has("mqtt") + ["gpio"] * self.needs_gpio

    @property
    def needs_port(self) -> bool:
        """A device that listens or watches needs no line, unless a flag is given that only a line could use."""
        return not self.has("listen") and (not self.has("watch") or self.has("share", "snapshots", "key-file"))

    def with_port(self, port: str | None) -> "ServeFlags":
        """Add the board's own port, if one is needed and none is given."""
        if port and self.needs_port and not self.has("port"):
            return replace(self, words=(f"--port={port}", *self.words))
        return self

    def without(self, names: Collection[str]) -> "ServeFlags":
        """Leave out the flags of these names, and those that only serve them."""
        names = {*names, *(dependent for name in names for dependent in _DEPENDENTS.get(name, ()))}
        return ServeFlags(
            tuple(word for word in self.words if flag_name(word) not in names),
            tuple(name for name in self.private_files if name not in names),
            () if "camera" in names else self.camera_kinds,
        )

    def over(self, old: "ServeFlags") -> "ServeFlags":
        """Add each of the `old` flags that is not given here."""
        kept = old.without({*map(flag_name, self.words), *self.private_files})
        return ServeFlags(
            kept.words + self.words, kept.private_files + self.private_files, kept.camera_kinds + self.camera_kinds
        )

    def hide_cameras(self) -> tuple["ServeFlags", dict[str, bytes]]:
        """Move each camera whose source holds a secret to a private file. Also returns that file, by its name."""
        secret = [source for source in self.values("camera") if mask_passwords(source) != source]
        if not secret:
            return self, {}
        words = tuple(word for word in self.words if word.removeprefix("--camera=") not in secret)
        hidden = replace(self, words=words, private_files=(*self.private_files, CAMERA_FILE))
        return hidden, {CAMERA_FILE: "".join(f"{source}\n" for source in secret).encode()}

    def read_only(self) -> "ServeFlags":
        """Return these flags, changed so that neither a client nor a button can teach the device."""
        return ServeFlags(("--read-only",)).over(self.without(["button"]))

    def arguments(self, release: str) -> list[str]:
        return [*self.words, *(f"--{name}={release}/{PRIVATE}/{name}" for name in self.private_files)]

    def __str__(self) -> str:
        parts = [
            *(f"watching {camera}" for camera in self.values("watch")),
            *(f"listening on {address}" for address in self.values("listen")),
            f"on {self.value('port')} at {self.baud} baud" if self.has("port") else "with no serial port",
        ]
        return ", ".join(parts)
