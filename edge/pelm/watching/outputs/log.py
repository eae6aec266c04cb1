"""JSON lines in a file of bounded size."""

import os
from contextlib import suppress
from pathlib import Path

from pelm.errors import PelmError
from pelm.events import Event


class LogOutput:
    """At half of `most_bytes`, FILE becomes FILE.1. FILE is opened for each event, so it may be moved."""

    def __init__(self, path: str, most_bytes: int, patient: bool) -> None:
        self._path, self._half_bytes = Path(path).expanduser().absolute(), most_bytes // 2
        if not patient:
            self._append(b"")

    def send(self, event: Event) -> None:
        self._append(f"{event.to_json()}\n".encode())

    def pause(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _append(self, line: bytes) -> None:
        try:
            if self._path.is_file() and self._path.stat().st_size + len(line) > self._half_bytes:
                os.replace(real := self._path.resolve(), f"{real}.1")
            with self._path.open("ab", buffering=0) as file:
                if (written := file.write(line)) < len(line):
                    # Half a line would spoil the next one too.
                    with suppress(OSError):
                        file.truncate(file.tell() - written)
                    raise OSError("The disk is full")
        except OSError as error:
            cause = error.strerror or error
            raise PelmError(f"Cannot write the log {self._path} ({cause}); check its folder and space.") from error
