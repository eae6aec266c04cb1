"""What a watch reports."""

import json
from dataclasses import dataclass
from datetime import datetime

from pelm.results import State


@dataclass(frozen=True)
class Event:
    """The scene has changed. A watch's first event tells how it found the scene."""

    time: float
    """Seconds since 1970, or if `in_video` since the start of the video file."""
    state: State
    label: str | None
    """None unless the state is `known`."""
    score: float
    """From 0 to 1, for the likeliest class of things."""
    number: int = 0
    """Its place in the watch, from 1."""
    in_video: bool = False

    @property
    def clock(self) -> str:
        """The time, for people: the local date and time, or minutes and seconds into a video."""
        if not self.in_video:
            return f"{datetime.fromtimestamp(self.time):%Y-%m-%d %H:%M:%S}"
        minutes, tenths = divmod(round(self.time * 10), 600)
        return f"{minutes}:{tenths / 10:04.1f}"

    def to_json(self) -> str:
        """One line of ASCII."""
        return json.dumps({"time": self.time, "state": self.state, "label": self.label, "score": self.score})

    def __str__(self) -> str:
        return f"known: {self.label} {self.score:.2f}" if self.state == "known" else self.state
