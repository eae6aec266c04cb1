"""What a watch reports, and the interface of an output that acts on it."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from pelm.results import State


@dataclass(frozen=True)
class Event:
    """A change of scene, or a thing that passed. The first event of each view tells how the watch found it."""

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
    region: str | None = None
    camera: int | None = None
    """None unless a `Watcher` has several cameras."""
    counts: dict[str, int] | None = None
    """From a find store: the things in view by label, or with a counting line, all that have crossed it."""
    direction: str | None = None
    """The way in which a thing crossed the counting line: left, right, up or down."""

    @property
    def view(self) -> str:
        """The name of what the event is about: a region, one of several cameras, or "" for the only view."""
        return self.region or ("" if self.camera is None else f"camera:{self.camera}")

    @property
    def clock(self) -> str:
        """The local date and time, or the minutes and seconds into a video."""
        if not self.in_video:
            return f"{datetime.fromtimestamp(self.time):%Y-%m-%d %H:%M:%S}"
        minutes, tenths = divmod(round(self.time * 10), 600)
        return f"{minutes}:{tenths / 10:04.1f}"

    def to_json(self) -> str:
        """Return one line of ASCII. The keys after `score` appear only where they apply."""
        always = {"time": self.time, "state": self.state, "label": self.label, "score": self.score}
        extra = {"region": self.region, "camera": self.camera, "direction": self.direction, "counts": self.counts}
        return json.dumps(always | {key: value for key, value in extra.items() if value is not None})

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {label}" for label, count in (self.counts or {}).items() if count)
        if self.direction:
            seen = f"{self.label} went {self.direction} ({counts} in all)"
        else:
            seen = counts or (f"known: {self.label} {self.score:.2f}" if self.state == "known" else self.state)
        return f"{self.view}  {seen}" if self.view else seen


class Output(Protocol):
    """Something that acts on events. Each output is called on a thread of its own.

    An output that holds a level, as a lamp does, also defines `restore(events)`. That is called with the last event
    of each view that holds now, when a camera has come back to an unchanged scene, or when some views have gone.
    """

    def send(self, event: Event) -> None:
        """Act on an event. This may be slow. If it raises, the error is logged and the next event is still sent."""

    def pause(self) -> None:
        """The camera or the store has failed, so no event holds until the next `send` or `restore`."""

    def close(self) -> None:
        """Called once, from another thread. A `send` that is stuck may still be running."""
