"""When the backbone is worth asking: once a changed scene has come to rest, and otherwise seldom."""

import math
from collections import deque
from enum import Enum, auto

from pelm.watching.glances import Glance

_DRIFT_CHECK_S = 1.0
_REFRESH_S = 30.0
"""A scene that looks unchanged is asked about this often, for what a thumbnail cannot show."""
_RESTLESS_S = 5.0
"""Something that has moved for this long, such as a person or a fan, may never come to rest."""
_QUIET_GLANCES = 20
_QUIET_INTERVAL_S = 0.3
"""After so many still glances, they may be this far apart. A movement lasts longer, so no event comes later."""
_ROUNDING_S = 0.01


class Reason(Enum):
    """Why to ask."""

    NONE = auto()
    SETTLED = auto()
    """Something moved, and the scene has come to rest as another."""
    TAUGHT = auto()
    """The store has changed, or has never been asked."""
    DRIFTED = auto()
    """The scene may have changed with no clear start and end."""


class Settling:
    """A scene is at rest once it has not moved for `settle_s`, and for at least `views` glances."""

    def __init__(self, settle_s: float, views: int) -> None:
        self._settle_s, self._views = settle_s, views
        self._still: deque[tuple[float, Glance]] = deque()
        """Since the last movement, but reaching back no further than `settle_s` needs."""
        self._still_glances = 0
        self._glances = 0
        self._has_moved = False
        self._is_taught = True
        self._answered: Glance | None = None
        self._asked_at = self._checked_at = -math.inf
        self._rested_at = math.inf

    def note_teaching(self) -> None:
        self._is_taught = True

    def wants_a_glance(self, time_s: float) -> bool:
        is_quiet = self._still_glances >= _QUIET_GLANCES and not (self._has_moved or self._is_taught)
        return not is_quiet or time_s - self._still[-1][0] + _ROUNDING_S >= _QUIET_INTERVAL_S

    def see(self, time_s: float, glance: Glance, in_doubt: bool = False) -> Reason:
        """`in_doubt` asks for a second opinion soon. Any reason but NONE must be acted on."""
        self._glances += 1
        self._rested_at = min(self._rested_at, time_s)
        if self._is_at_rest(time_s, glance):
            self._rested_at = time_s
            reason = self._reason_at_rest(time_s, glance, in_doubt)
        else:
            is_restless = time_s - self._rested_at >= _RESTLESS_S + self._settle_s and self._glances >= self._views
            reason = Reason.DRIFTED if is_restless and time_s - self._asked_at >= _DRIFT_CHECK_S else Reason.NONE
        if reason is not Reason.NONE:
            self._answered = glance
            self._asked_at = self._checked_at = time_s
        return reason

    def _is_at_rest(self, time_s: float, glance: Glance) -> bool:
        long_ago_s = time_s - self._settle_s + _ROUNDING_S
        while len(self._still) > 1 and self._still[1][0] <= long_ago_s:
            self._still.popleft()
        # Against the oldest, so that a slow movement adds up, while a drift of the light is too slow even for that.
        if self._still and glance.differs_from(self._still[0][1]):
            self._still.clear()
            self._still_glances = 0
            self._has_moved = True
        self._still.append((time_s, glance))
        self._still_glances += 1
        return self._still[0][0] <= long_ago_s and self._still_glances >= self._views

    def _reason_at_rest(self, time_s: float, glance: Glance, in_doubt: bool) -> Reason:
        has_moved, self._has_moved = self._has_moved, False
        if self._is_taught or self._answered is None:
            self._is_taught = False
            return Reason.TAUGHT
        if has_moved and (in_doubt or glance.differs_from(self._answered)):
            return Reason.SETTLED
        if time_s - self._checked_at < _DRIFT_CHECK_S:
            return Reason.NONE
        self._checked_at = time_s
        is_due = in_doubt or time_s - self._asked_at >= _REFRESH_S or glance.differs_from(self._answered)
        return Reason.DRIFTED if is_due else Reason.NONE
