"""Whether an answer changes what is reported. Near a threshold, what was said before stands."""

from dataclasses import dataclass

from pelm.results import Prediction, State
from pelm.watching.settling import Reason

RIVALS = 5
"""How many of the likeliest labels an answer should hold."""
_ODDS_MARGIN = 3.0
"""To undo a verdict, a score's odds must pass the strictness's by this factor: at 0.5, it must reach 0.25 or 0.75."""
_RIVAL_MARGIN = 2.0
"""To take a known thing's place, another label must score this many times as much."""
_LIKE_ANSWERS = 3
"""In a row, before a change that came with no movement is believed."""


@dataclass(frozen=True)
class Verdict:
    state: State
    label: str | None = None


class Verdicts:
    def __init__(self) -> None:
        self._standing: Verdict | None = None
        self._doubts: list[Verdict] = []
        """The like answers in a row that contradict it."""

    @property
    def in_doubt(self) -> bool:
        return bool(self._doubts)

    def changes(self, answer: Prediction, strictness: float, reason: Reason) -> bool:
        """True if this answer is now the verdict, and was not before."""
        verdict = Verdict(answer.state, answer.label)
        if verdict == self._standing or (reason is not Reason.TAUGHT and self._still_holds(answer, strictness)):
            self._doubts = []
            return False
        if reason is Reason.DRIFTED:
            self._doubts = [*(doubt for doubt in self._doubts if doubt == verdict), verdict]
            if len(self._doubts) < _LIKE_ANSWERS:
                return False
        self._standing, self._doubts = verdict, []
        return True

    def _still_holds(self, answer: Prediction, strictness: float) -> bool:
        if self._standing is None or "empty" in (self._standing.state, answer.state):
            return False
        if self._standing.label is None:
            return answer.score < _with_odds_times(strictness, _ODDS_MARGIN)
        score = dict(answer.top).get(self._standing.label, 0.0)
        return score >= _with_odds_times(strictness, 1 / _ODDS_MARGIN) and score * _RIVAL_MARGIN > answer.score


def _with_odds_times(share: float, factor: float) -> float:
    return factor * share / (factor * share + 1 - share)
