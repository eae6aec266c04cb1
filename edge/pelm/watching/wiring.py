"""Which GPIO lines do what, as the user writes it: LINE[,OPTION...]=WHAT. The label comes last, so it may be any."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pelm.errors import Argument, InputError
from pelm.inputs.labels import clean_label
from pelm.watching.events import Event

_STATES = ("known", "unknown", "empty")
_PULSE = re.compile(r"(\d*\.?\d+) ?(ms|s)")
_LONGEST_PULSE_S = 3600


@dataclass(frozen=True)
class Pin:
    """An output, which is active for any of its states and labels."""

    line: str
    active_low: bool
    pulse_s: float
    """0 for a level, which lasts until the next event."""
    states: frozenset[str]
    labels: frozenset[str]

    def is_for(self, event: Event) -> bool:
        return event.state in self.states or event.label in self.labels


@dataclass(frozen=True)
class Button:
    line: str
    label: str
    active_high: bool
    background: bool


def parse_wiring(pins: Iterable[str], buttons: Iterable[str]) -> tuple[list[Pin], list[Button]]:
    outputs: dict[str, Pin] = {}
    for pin in map(_parse_pin, pins):
        first = outputs.setdefault(pin.line, pin)
        if (first.active_low, first.pulse_s) != (pin.active_low, pin.pulse_s):
            raise InputError(f"The pin {pin.line} is given with different options; give it the same each time.")
        outputs[pin.line] = replace(pin, states=first.states | pin.states, labels=first.labels | pin.labels)
    inputs = [_parse_button(button) for button in buttons]
    lines = [*outputs, *(button.line for button in inputs)]
    for line in lines:
        if lines.count(line) > 1:
            raise InputError(f"The line {line} has a button and another use; give each button a line of its own.")
    return list(outputs.values()), inputs


def _split(text: str) -> tuple[str, list[str], str]:
    head, _, what = text.partition("=")
    line, *options = (part.strip() for part in head.split(","))
    # A bare number is what a Raspberry Pi's pinout calls GPIO17, and never a place on the header.
    return f"GPIO{int(line)}" if line.isdecimal() else line, [option.lower() for option in options], what.strip()


def _parse_pin(text: str) -> Pin:
    line, options, when = _split(text)
    pulses = [_PULSE.fullmatch(option) for option in options if option != "low"]
    widths_s = [float(pulse[1]) / (1000 if pulse[2] == "ms" else 1) if pulse else 0 for pulse in pulses]
    if not line or not when or len(widths_s) > 1 or not all(0 < width <= _LONGEST_PULSE_S for width in widths_s):
        raise InputError(
            Argument("pins"),
            " takes LINE[,low][,PULSE]=WHEN, such as GPIO17=bolt or GPIO17,low,200ms=unknown, with a pulse of at most "
            f"an hour, not {text!r}.",
        )
    if when in _STATES:
        return Pin(line, "low" in options, sum(widths_s), frozenset([when]), frozenset())
    return Pin(
        line, "low" in options, sum(widths_s), frozenset(), frozenset([clean_label(when.removeprefix("label:"))])
    )


def _parse_button(text: str) -> Button:
    line, options, label = _split(text)
    if not line or not label or set(options) - {"high", "background"}:
        raise InputError(
            Argument("buttons"), f" takes LINE[,high][,background]=LABEL, such as GPIO27=bolt, not {text!r}."
        )
    return Button(line, clean_label(label), "high" in options, "background" in options)
