"""The trade between known samples accepted and strangers rejected, and the strictness for a wanted share."""

import math
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from pelm.errors import Argument, InputError
from pelm.head.classifier import DECLINED_CONFIDENCE
from pelm.results import Prediction, TradeOff, Tuning

CURVE_STEPS = 20
# Any lower, and a background or a "not this" class would be given a label.
_LEAST_STRICTNESS = 2 * DECLINED_CONFIDENCE
# 95% of a normal distribution lies within this many deviations.
_DEVIATIONS = 1.96
# A share that is known less well than this gets a warning.
_WIDE_INTERVAL = 0.1
# Samples of one class score alike, so with fewer classes than this their number says little.
_FEW_STRANGER_CLASSES = 5


@dataclass
class Scores:
    known: "array[float]" = field(default_factory=lambda: array("d"))
    right: "array[float]" = field(default_factory=lambda: array("d"))
    """Those of `known` whose best class was their own."""
    strangers: "array[float]" = field(default_factory=lambda: array("d"))
    stranger_labels: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)

    def add(self, label: str, answer: Prediction, *, is_known: bool) -> None:
        if is_known:
            self.known.append(answer.score)
            if answer.best == label:
                self.right.append(answer.score)
        else:
            self.strangers.append(answer.score)
            self.stranger_labels.add(label)

    def at(self, strictness: float) -> TradeOff:
        def accepted(scores: "array[float]") -> int:
            return int(np.count_nonzero(np.asarray(scores) >= strictness))

        known = len(self.known)
        strangers = len(self.strangers)
        return TradeOff(
            strictness,
            known_accepted=accepted(self.known) / known if known else None,
            unknown_rejected=(strangers - accepted(self.strangers)) / strangers if strangers else None,
            accepted_and_right=accepted(self.right) / known if known else None,
        )

    def curve(self, strictness: float) -> tuple[TradeOff, ...]:
        """Return the trade at even steps from 0 to 1, and at this strictness."""
        steps = {step / CURVE_STEPS for step in range(CURVE_STEPS + 1)}
        return tuple(self.at(each) for each in sorted({*steps, strictness}))

    def strictness_for(self, share: float) -> float:
        """Return the lowest strictness that accepts a new stranger with at most this chance."""
        highest_first = np.sort(self.strangers)[::-1]
        # A new stranger is as likely to fall in any of the n + 1 gaps that n others leave.
        accepted = max(math.floor(share * (len(highest_first) + 1) + 1e-9) - 1, 0)
        rejected_score = float(highest_first[accepted])
        accepted_score = float(highest_first[accepted - 1]) if accepted else 1.0
        return max(_short_number_between(rejected_score, accepted_score), _LEAST_STRICTNESS)


def _short_number_between(low: float, high: float) -> float:
    """Return a number just above `low`, with as few decimals from 3 on as keep it from passing `high`."""
    for decimals in range(3, 13):
        number = (math.floor(low * 10**decimals) + 1) / 10**decimals
        if number <= high:
            break
    return float(min(number, 1.0))


def interval(share: float, count: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for a share that was seen among so many independent samples."""
    pull = _DEVIATIONS**2 / count
    middle = (share + pull / 2) / (1 + pull)
    half_width = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(middle - half_width, 0.0), min(middle + half_width, 1.0)


def check_share(strangers: float | None) -> None:
    """Refuse a bad share before the slow work."""
    if strangers is not None and not (isinstance(strangers, Real) and 0 <= float(strangers) < 1):
        raise InputError(
            Argument("strangers"), f" is the share to accept, from 0 to below 1, such as 0.05, not {strangers!r}."
        )


def conclude(config: Callable[..., dict[str, Any]], scores: Scores, strangers: float | None = None) -> Tuning:
    """Report on the scores. With `strangers`, first set the strictness that accepts that share, through `config`."""
    if strangers is None:
        strictness = float(config()["strictness"])
    elif scores.strangers:
        strictness = scores.strictness_for(float(strangers))
        config(strictness=strictness)
    else:
        raise InputError(
            "Every label of the data has been taught, so it holds no strangers; add some under another label, "
            "or leave out ",
            Argument("data"),
            ".",
        )
    now = scores.at(strictness)
    return Tuning(
        strictness=strictness,
        known_accepted=now.known_accepted,
        unknown_rejected=now.unknown_rejected,
        curve=scores.curve(strictness),
        known=len(scores.known),
        strangers=len(scores.strangers),
        warnings=(*scores.warnings, *_doubts(scores, now, strangers)),
    )


def _doubts(scores: Scores, now: TradeOff, wanted: float | None) -> list[str]:
    """Say how far so few samples can be trusted."""
    doubts = []
    for what, share, count in (
        ("known samples accepted", now.known_accepted, len(scores.known)),
        ("strangers rejected", now.unknown_rejected, len(scores.strangers)),
    ):
        if share is not None:
            low, high = interval(share, count)
            if high - low > _WIDE_INTERVAL:
                doubts.append(f"The share of {what} rests on only {count:,}: it may be from {low:.0%} to {high:.0%}.")
    chance_above_all = 1 / (len(scores.strangers) + 1)
    if wanted is not None and wanted < chance_above_all:
        doubts.append(
            f"The strangers are too few to find a share of {100 * wanted:g}%. All of them are rejected now, "
            f"but about 1 new one in {len(scores.strangers) + 1:,} will score higher."
        )
    if 0 < (classes := len(scores.stranger_labels)) < _FEW_STRANGER_CLASSES:
        kinds = "one class" if classes == 1 else f"only {classes} classes"
        doubts.append(f"The strangers are of {kinds}, and other things may be accepted far more or less often.")
    return doubts
