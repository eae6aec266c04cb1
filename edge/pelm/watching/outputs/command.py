"""A program that is run for each event. The label reaches it as data, never in its arguments or through a shell."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from pelm.errors import InputError, PelmError
from pelm.events import Event
from pelm.watching.options import PASSWORD_VARIABLE, split_command

TIMEOUT_S = 30.0
_STDERR = 2


def find_program(command: str) -> list[str]:
    """Return the command's words, with the program as a full path."""
    program, *arguments = split_command(command)
    if (path := shutil.which(os.path.expanduser(program))) is None:
        raise InputError(f"There is no program {program} to run; give its path, and make it executable.")
    return [os.path.abspath(path), *arguments]


class CommandOutput:
    def __init__(self, command: str) -> None:
        self._words = find_program(command)
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = False

    def send(self, event: Event) -> None:
        environment = {name: value for name, value in os.environ.items() if name != PASSWORD_VARIABLE} | {
            "PELM_TIME": str(event.time),
            "PELM_STATE": event.state,
            "PELM_LABEL": event.label or "",
            "PELM_SCORE": f"{event.score:.4f}",
            "PELM_REGION": event.region or "",
        }
        with self._lock:
            if self._is_closed:
                return
            # What it prints must not mix with the events on stdout.
            self._process = process = subprocess.Popen(
                self._words, stdin=subprocess.PIPE, stdout=_STDERR, env=environment, start_new_session=True
            )
        try:
            process.communicate(f"{event.to_json()}\n".encode(), TIMEOUT_S)
        except subprocess.TimeoutExpired:
            _end(process)
            raise PelmError(f"{self._words[0]} was ended after {TIMEOUT_S:g} s; make it return sooner.") from None
        if process.returncode:
            raise PelmError(f"{self._words[0]} failed with status {process.returncode}; see what it printed.")

    def pause(self) -> None:
        pass

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._process is not None and self._process.poll() is None:
            _end(self._process)


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Kill a process and whatever it has started."""
    with suppress(ProcessLookupError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
