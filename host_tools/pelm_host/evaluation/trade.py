"""The trade between known samples accepted and strangers rejected: as a table, a plot, and a drawing for the report."""

from collections.abc import Sequence
from pathlib import Path

from pelm.quality.tune import interval
from pelm.results import TradeOff, Tuning
from pelm_host.output import percent, plural, show, show_table
from pelm_host.plots import COLOURS, GREY, figure

# The fields of a TradeOff, as a reader knows them.
_SHARES = {
    "known_accepted": "known accepted",
    "accepted_and_right": "accepted and right",
    "unknown_rejected": "strangers rejected",
}
_COLOURS = dict(zip(_SHARES, (COLOURS[0], COLOURS[2], COLOURS[1]), strict=True))
# Dashed, since it often lies on the line of all that are accepted.
_DASHED = "accepted_and_right"
# The drawing's axes, in pixels.
_LEFT, _TOP, _WIDTH, _HEIGHT = 48, 28, 520, 240


def _lines(curve: Sequence[TradeOff]) -> dict[str, list[float]]:
    """Return each share that was measured, at every point of the curve."""
    return {name: [getattr(point, name) for point in curve] for name in _SHARES if getattr(curve[0], name) is not None}


def show_tuning(tuning: Tuning, *, was_set: bool) -> None:
    show(f"Judged by {plural(tuning.known, 'known sample')} and {plural(tuning.strangers, 'stranger')}.")
    shown = _lines(tuning.curve)
    rows = [
        (
            f"{point.strictness:.2f}" if round(point.strictness, 2) == point.strictness else f"{point.strictness}",
            *(percent(getattr(point, name)) for name in shown),
            "←" if point.strictness == tuning.strictness else "",
        )
        for point in tuning.curve
    ]
    show_table([("strictness", *(_SHARES[name] for name in shown), ""), *rows], "<" + ">" * len(shown))
    show()
    show(f"The strictness is {'now ' if was_set else ''}{tuning.strictness}.")
    for verb, noun, share, count in (
        ("accepts", "known things", tuning.known_accepted, tuning.known),
        ("rejects", "strangers", tuning.unknown_rejected, tuning.strangers),
    ):
        if share is not None:
            low, high = interval(share, count)
            show(f"It {verb} {percent(share)} of {noun} (95% interval: {percent(low)} to {percent(high)}).")
    if not tuning.strangers:
        show("To see how many strangers get through, give DATA with some things under a label that was not taught.")
    if not was_set:
        flag = "--strangers 5%" if tuning.strangers else "--known 90%"
        show(f"Add {flag} to set the strictness that accepts that share of them.")


def plot_tuning(tuning: Tuning, path: Path) -> None:
    """Plot each share against the strictness, in a band as wide as its 95% interval."""
    strictnesses = [point.strictness for point in tuning.curve]
    with figure(path) as drawing:
        axes = drawing.subplots()
        for name, shares in _lines(tuning.curve).items():
            count = tuning.strangers if name == "unknown_rejected" else tuning.known
            lows, highs = zip(*(interval(share, count) for share in shares), strict=True)
            axes.plot(
                strictnesses,
                shares,
                "--" if name == _DASHED else "-",
                color=_COLOURS[name],
                label=_SHARES[name],
                clip_on=False,
            )
            axes.fill_between(strictnesses, lows, highs, color=_COLOURS[name], alpha=0.15, linewidth=0)
        axes.axvline(tuning.strictness, color=GREY, linestyle=":", label=f"strictness {tuning.strictness}")
        axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="strictness")
        axes.yaxis.set_major_formatter("{x:.0%}")
        samples = f"{plural(tuning.known, 'known sample')} and {plural(tuning.strangers, 'stranger')}"
        axes.set_title(f"{samples}, with 95% intervals", fontsize=10)
        drawing.legend(loc="outside lower center", ncols=4, frameon=False)


def trade_svg(curve: Sequence[TradeOff], strictness: float) -> str:
    """Draw the same lines as inline SVG, so that a report needs no plotting library."""

    def x(value: float) -> str:
        return f"{_LEFT + value * _WIDTH:.1f}"

    def y(share: float) -> str:
        return f"{_TOP + (1 - share) * _HEIGHT:.1f}"

    parts = []
    for tick in (step / 5 for step in range(6)):
        parts += [
            f'<path d="M{x(0)} {y(tick)}H{x(1)}M{x(tick)} {y(0)}V{y(1)}" stroke="#e3e7ed"/>',
            f'<text x="{x(0)}" y="{y(tick)}" dx="-6" dy="4" text-anchor="end">{tick:.0%}</text>',
            f'<text x="{x(tick)}" y="{y(0)}" dy="18" text-anchor="middle">{tick:g}</text>',
        ]
    for place, (name, shares) in enumerate(_lines(curve).items()):
        points = " ".join(f"{x(point.strictness)},{y(share)}" for point, share in zip(curve, shares, strict=True))
        dashes = ' stroke-dasharray="7 5"' if name == _DASHED else ""
        parts += [
            f'<polyline points="{points}" fill="none" stroke="{_COLOURS[name]}" stroke-width="2"{dashes}/>',
            f'<text x="{x(place / 3)}" y="14" fill="{_COLOURS[name]}">━ {_SHARES[name]}</text>',
        ]
    parts += [
        f'<path d="M{x(strictness)} {y(0)}V{y(1)}" stroke="{GREY}" stroke-dasharray="3 3"/>',
        f'<text x="{x(0.5)}" y="{y(0)}" dy="38" text-anchor="middle">strictness (dotted: {strictness})</text>',
    ]
    size = f"{_LEFT + _WIDTH + 12} {_TOP + _HEIGHT + 46}"
    return f'<svg viewBox="0 0 {size}" role="img" aria-label="Shares against strictness">{"".join(parts)}</svg>'
