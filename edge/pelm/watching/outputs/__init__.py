"""Where events go. Each kind is one file, and each output gets a thread of its own from `courier`."""

from typing import Protocol

from pelm.watching.events import Event


class Output(Protocol):
    def send(self, event: Event) -> None:
        """It may be slow, and it may raise: that is logged, and the next event is sent all the same."""

    def pause(self) -> None:
        """The camera or the store has failed, so the last event no longer holds. The next `send` ends the pause."""

    def close(self) -> None:
        """Called once, from another thread. A `send` that is stuck may still be running."""
