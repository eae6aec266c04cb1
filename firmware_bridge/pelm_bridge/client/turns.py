"""Sharing the line between threads."""

import threading
import time
from collections import deque

_SHARED_FOR_S = 5.0


class Turns:
    """A lock that is given in the order in which it was asked for.

    A plain lock lets the thread that has just released it take it again, so a long upload would starve a preview.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[int] = deque()
        self._contested_at = -_SHARED_FOR_S

    @property
    def shared(self) -> bool:
        """Whether some thread has had to wait lately, so that turns should be kept short."""
        return time.monotonic() - self._contested_at < _SHARED_FOR_S

    def __enter__(self) -> None:
        me = threading.get_ident()
        with self._changed:
            self._queue.append(me)
            if self._queue[0] != me:
                self._contested_at = time.monotonic()
            try:
                self._changed.wait_for(lambda: self._queue[0] == me)
            except BaseException:
                self.__exit__()
                raise

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._queue.remove(threading.get_ident())
            self._changed.notify_all()
