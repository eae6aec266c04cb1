"""Notice that a thing has settled in front of a camera, and act once.

`following` turns a camera's frames into events, with `glances`, `settling` and `verdicts`, which do no I/O.
`watcher` hands those to the outputs, and carries on through failures.
"""

from pelm.watching.events import Event
from pelm.watching.options import WatchOptions
from pelm.watching.outputs import Output
from pelm.watching.watcher import Watcher

__all__ = ["Event", "Output", "WatchOptions", "Watcher"]
