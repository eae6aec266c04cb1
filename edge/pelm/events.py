"""What a watch reports, and the interface of an output that acts on it."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from pelm.results import State


@dataclass(frozen=True)
class Event:
    """A change of scene. A watch's first event tells how it found the scene."""

    time: float
    """Seconds since 1970, or since the start of the file if `in_video`."""
    state: State
    label: str | None
    """None unless the state is `known`."""
    score: float
    """The score of the likeliest class of things, from 0 to 1."""
    number: int = 0
    """The event's place in its watch, counted from 1."""
    in_video: bool = False

    @property
    def clock(self) -> str:
        """The local date and time, or the minutes and seconds into a video."""
        if not self.in_video:
            return f"{datetime.fromtimestamp(self.time):%Y-%m-%d %H:%M:%S}"
        minutes, tenths = divmod(round(self.time * 10), 600)
        return f"{minutes}:{tenths / 10:04.1f}"

    def to_json(self) -> str:
        return json.dumps({"time": self.time, "state": self.state, "label": self.label, "score": self.score})

    def __str__(self) -> str:
        return f"known: {self.label} {self.score:.2f}" if self.state == "known" else self.state


class Output(Protocol):
    """Something that acts on events. Each output is called on a thread of its own."""

    def send(self, event: Event) -> None:
        """Act on an event. This may be slow. If it raises, the error is logged and the next event is still sent."""

    def pause(self) -> None:
        """The camera or the store has failed, so the last event no longer holds. The next `send` ends the pause."""

    def close(self) -> None:
        """Called once, from another thread. A `send` that is stuck may still be running."""
