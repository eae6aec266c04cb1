"""Decide whether an answer changes what is reported. Near a threshold, the last report stands."""

from dataclasses import dataclass

from pelm.results import Prediction, State
from pelm.watching.scene_change import Reason, Thumbnail

RIVALS = 5
"""How many of the likeliest labels an answer should hold."""
_ODDS_MARGIN = 3.0
"""To undo a verdict, a score's odds must pass the strictness's by this factor: at 0.5, it must reach 0.25 or 0.75."""
RIVAL_MARGIN = 2.0
"""To take a known thing's place, another label must score this many times as much."""
LIKE_ANSWERS = 3
"""A change that came with no movement is believed after this many equal answers in a row."""


@dataclass(frozen=True)
class Verdict:
    state: State
    label: str | None = None
    counts: dict[str, int] | None = None
    direction: str | None = None


@dataclass(frozen=True)
class Report:
    """What one view gives for an event."""

    verdict: Verdict
    score: float


def is_clear(answer: Prediction, strictness: float) -> bool:
    """Whether an answer names a thing with a wide margin over the strictness."""
    return answer.label is not None and answer.score >= _with_odds_times(strictness, _ODDS_MARGIN)


class Hysteresis:
    def __init__(self) -> None:
        self.standing: Verdict | None = None
        self._has_passed = False
        """Whether the last report was of a thing that has left, so that the scene must be reported again."""
        self._doubts: list[Verdict] = []
        """The equal answers in a row that contradict the standing verdict."""
        self._empty_scene: Thumbnail | None = None
        """The empty scene, as it looked when it was last recognised."""

    @property
    def in_doubt(self) -> bool:
        return bool(self._doubts)

    def note_pass(self, answer: Prediction) -> Verdict:
        """Return the verdict on a thing that has passed, which is always reported."""
        self.standing, self._doubts, self._has_passed = Verdict(answer.state, answer.label), [], True
        return self.standing

    def update(
        self, answer: Prediction, thumbnail: Thumbnail, strictness: float, reason: Reason, is_new_thing: bool = False
    ) -> Verdict | None:
        """Take an answer about a frame, and return the verdict if it is to be reported."""
        verdict = self._verdict_for(answer, thumbnail, reason)
        if self._has_passed or (is_new_thing and verdict.state != "empty"):
            self.standing, self._doubts, self._has_passed = verdict, [], False
            return verdict
        if verdict == self.standing or (reason is not Reason.TAUGHT and self._still_holds(verdict, answer, strictness)):
            self._doubts = []
            return None
        if reason is Reason.DRIFTED:
            self._doubts = [*(doubt for doubt in self._doubts if doubt == verdict), verdict]
            if len(self._doubts) < LIKE_ANSWERS:
                return None
        self.standing, self._doubts = verdict, []
        return verdict

    def _verdict_for(self, answer: Prediction, thumbnail: Thumbnail, reason: Reason) -> Verdict:
        if answer.state == "empty":
            self._empty_scene = thumbnail
        elif reason is Reason.TAUGHT:
            self._empty_scene = None
        elif answer.state == "unknown" and self._empty_scene is not None and thumbnail.is_relit(self._empty_scene):
            # In a light that it was not taught in, the store may no longer know the empty scene.
            return Verdict("empty")
        return Verdict(answer.state, answer.label)

    def _still_holds(self, verdict: Verdict, answer: Prediction, strictness: float) -> bool:
        # A part is good or defective by itself, whatever the part before it was.
        if self.standing is None or {"empty", "defective"} & {self.standing.state, verdict.state}:
            return False
        if self.standing.label is None:
            return answer.score < _with_odds_times(strictness, _ODDS_MARGIN)
        score = dict(answer.top).get(self.standing.label, 0.0)
        return score >= _with_odds_times(strictness, 1 / _ODDS_MARGIN) and score * RIVAL_MARGIN > answer.score


def _with_odds_times(share: float, factor: float) -> float:
    return factor * share / (factor * share + 1 - share)
