"""The trade between known samples accepted and strangers rejected, and the strictness for a wanted share."""

import math
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field, replace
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

    def strictness_accepting(self, share: float) -> float:
        """Return the highest strictness that accepts a new known sample with at least this chance."""
        lowest_first = np.sort(self.known)
        rejected = max(math.floor((1 - share) * (len(lowest_first) + 1) + 1e-9) - 1, 0)
        return max(math.floor(lowest_first[min(rejected, len(lowest_first) - 1)] * 1000) / 1000, _LEAST_STRICTNESS)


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


def check_shares(strangers: float | None, known: float | None) -> None:
    """Refuse bad shares before the slow work."""
    if strangers is not None and known is not None:
        raise InputError(Argument("strangers"), " and ", Argument("known"), " both set the strictness; give only one.")
    for name, share, example in (("strangers", strangers, 0.05), ("known", known, 0.95)):
        if share is not None and not (isinstance(share, Real) and 0 <= float(share) < 1):
            raise InputError(
                Argument(name), f" is the share to accept, from 0 to below 1, such as {example}, not {share!r}."
            )


def conclude(
    config: Callable[..., dict[str, Any]], scores: Scores, strangers: float | None = None, known: float | None = None
) -> Tuning:
    """Report on the scores. A share of `strangers` or of `known` things to accept first sets the strictness."""
    if strangers is not None and not scores.strangers:
        raise InputError(
            "Only real strangers can show how many strangers pass; give ",
            Argument("data"),
            " with some things under a label that was not taught, or set the strictness by ",
            Argument("known"),
            ".",
        )
    if known is not None and not scores.known:
        raise InputError(
            "There are no known samples to judge by; teach a class at least two, or give some as ",
            Argument("data"),
            ".",
        )
    if strangers is not None:
        config(strictness=scores.strictness_for(float(strangers)))
    if known is not None:
        config(strictness=scores.strictness_accepting(float(known)))
    strictness = float(config()["strictness"])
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


def with_known_side(of_strangers: Tuning, of_known: Tuning) -> Tuning:
    """Join a tuning that had only strangers to one at the same strictness that had only known samples."""
    curve = zip(of_known.curve, of_strangers.curve, strict=True)
    return replace(
        of_known,
        unknown_rejected=of_strangers.unknown_rejected,
        curve=tuple(replace(ours, unknown_rejected=theirs.unknown_rejected) for ours, theirs in curve),
        strangers=of_strangers.strangers,
        warnings=of_strangers.warnings + of_known.warnings,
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
    if not scores.known and not scores.strangers:
        doubts.append("No class has two kept samples, so none can be left out to show how many known things pass.")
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
