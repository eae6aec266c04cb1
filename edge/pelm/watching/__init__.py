"""Notice what changes in front of a camera, and act on it once.

`monitor` turns a camera's frames into events, using `scene_change` and `hysteresis`, which do no I/O.
`watcher` sends the events to the outputs, and carries on through failures.
"""

from pelm.events import Event, Output
from pelm.watching.options import WatchOptions
from pelm.watching.watcher import Watcher

__all__ = ["Event", "Output", "WatchOptions", "Watcher"]
