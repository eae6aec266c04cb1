"""A line on stdout for each event."""

import sys
from collections.abc import Callable
from typing import TextIO

from pelm.watching.events import Event


class Console:
    """`on_gone` is called when nobody reads any more, as after `| head -1`."""

    def __init__(self, to_line: Callable[[Event], str], on_gone: Callable[[], None]) -> None:
        self._to_line, self._on_gone = to_line, on_gone
        self._stdout = sys.stdout

    def send(self, event: Event) -> None:
        try:
            if self._stdout is sys.__stdout__:
                # Stuck on a full pipe, this thread would hold the lock that Python needs to flush stdout and exit.
                with self._second_stdout() as stream:
                    print(self._to_line(event), file=stream)
            else:
                print(self._to_line(event), file=self._stdout, flush=True)
        except BrokenPipeError:
            self._on_gone()

    def pause(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _second_stdout(self) -> TextIO:
        return open(
            self._stdout.fileno(), "w", encoding=self._stdout.encoding, errors="backslashreplace", closefd=False
        )
