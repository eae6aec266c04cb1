"""What to watch and what to do about it, as the user writes it.

Making the options opens nothing, so a host can check them on behalf of a device.
"""

import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from urllib.parse import unquote, urlsplit

from pelm.errors import Argument, InputError
from pelm.events import Event
from pelm.inputs.labels import clean_label
from pelm.inputs.pictures.framing import parse_crop

SETTLE_S = 0.4
VIEWS = 3
LOG_MIB = 10.0
MOST_SETTLE_S = 60
MOST_VIEWS = 16
PASSWORD_VARIABLE = "PELM_MQTT_PASSWORD"
NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")
"""The characters that Home Assistant does not allow in a discovery topic."""
_FLAG_NAMES = {"settle_s": "settle", "pins": "pin", "buttons": "button"}
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_STATES = ("known", "unknown", "empty", "defective")
_PULSE = re.compile(r"(\d*\.?\d+) ?(ms|s)")
_COUNT = re.compile(r"count:([0-9]{1,9})(?:(\+)|-([0-9]{1,9}))?")
_LONGEST_PULSE_S = 3600

CountingLine = tuple[float, float, float, float]
"""X1, Y1, X2 and Y2, as fractions of the frame."""


@dataclass(frozen=True)
class WatchOptions:
    """The flags of `pelm watch`, in the forms that it takes. None means the default."""

    camera: int | tuple[int, ...] = 0
    """One camera's number, or several."""
    crop: str | None = None
    settle_s: float | None = None
    views: int | None = None
    log: str | None = None
    log_size: float | None = None
    """The most MiB that the log and its older half may take together."""
    mqtt: str | None = None
    mqtt_name: str | None = None
    mqtt_password_file: str | None = None
    mqtt_ca_file: str | None = None
    pins: tuple[str, ...] = ()
    buttons: tuple[str, ...] = ()
    run: tuple[str, ...] = ()
    line: str | None = None
    """X1,Y1,X2,Y2 of a line, across which a find store counts things."""

    def __post_init__(self) -> None:
        for name in ("pins", "buttons", "run"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        if not isinstance(self.camera, int):
            numbers = tuple(dict.fromkeys(self.camera))
            if not numbers:
                raise InputError("A watch needs a camera; give one, such as camera:0.")
            object.__setattr__(self, "camera", numbers if len(numbers) > 1 else numbers[0])
        parse_crop(self.crop)
        parse_line(self.line)
        check_pace(self.settle_s, self.views)
        parse_wiring(self.pins, self.buttons)
        for command in self.run:
            split_command(command)
        if self.log_size is not None and not (self.log and 0.01 <= self.log_size <= 2**20):
            raise InputError(Argument("log_size"), " needs ", Argument("log"), ", and must be at least 0.01 (MiB).")
        self._check_mqtt()

    def _check_mqtt(self) -> None:
        if self.mqtt is None:
            for name in ("mqtt_name", "mqtt_password_file", "mqtt_ca_file"):
                if getattr(self, name) is not None:
                    raise InputError(Argument(name), " needs ", Argument("mqtt"), "; name the broker too.")
            return
        broker = parse_broker(self.mqtt)
        if self.mqtt_name is not None and (not 0 < len(self.mqtt_name) <= 64 or NOT_IN_NAMES.search(self.mqtt_name)):
            raise InputError(
                Argument("mqtt_name"), " may hold only ASCII letters, digits, _ and -, and 1 to 64 of them."
            )
        if self.mqtt_ca_file and not broker.tls:
            raise InputError(Argument("mqtt_ca_file"), " is for TLS; start the broker's address with mqtts://.")
        if self.mqtt_password_file and not broker.user:
            raise InputError("A password needs a user's name; give ", Argument("mqtt"), " as mqtt://USER@HOST.")

    @property
    def cameras(self) -> tuple[int, ...]:
        return (self.camera,) if isinstance(self.camera, int) else self.camera

    def flags(self) -> list[str]:
        """Return the options as arguments of `pelm serve`."""
        flags = [f"--watch=camera:{number}" for number in self.cameras]
        for name in (field.name for field in fields(self) if field.name != "camera"):
            given, flag = getattr(self, name), _FLAG_NAMES.get(name, name.replace("_", "-"))
            values = given if isinstance(given, tuple) else (given,)
            flags += [f"--{flag}={value}" for value in values if value is not None]
        return flags


def check_pace(settle_s: float | None, views: int | None) -> None:
    if settle_s is not None and not 0 <= settle_s <= MOST_SETTLE_S:
        raise InputError(Argument("settle_s"), f" must be from 0 to {MOST_SETTLE_S} seconds, not {settle_s}.")
    if views is not None and views not in range(1, MOST_VIEWS + 1):
        raise InputError(Argument("views"), f" must be a whole number from 1 to {MOST_VIEWS}, not {views}.")


def parse_line(line: str | Sequence[float] | None) -> CountingLine | None:
    if line is None:
        return None
    with suppress(TypeError, ValueError):
        x1, y1, x2, y2 = ends = [float(part) for part in (line.split(",") if isinstance(line, str) else line)]
        if all(0 <= value <= 1 for value in ends) and (x1, y1) != (x2, y2):
            return x1, y1, x2, y2
    raise InputError(
        Argument("line"), f" takes two points X1,Y1,X2,Y2 as fractions of the frame, like 0.5,0,0.5,1, not {line!r}."
    )


def split_command(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(Argument("run"), f" cannot be split into words ({error}); mend its quotes.") from error
    if not words:
        raise InputError(Argument("run"), " is empty; name a program.")
    return words


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    tls: bool
    user: str | None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_broker(address: str) -> Broker:
    """Parse [mqtt[s]://][USER@]HOST[:PORT]. No message repeats the address, which may hold a password."""
    address = address if "://" in address else f"mqtt://{address}"
    if re.search(r"://[^@]*:.*@", address):
        raise InputError(
            "Other users can read a password in the broker's address; put it in a file, and give ",
            Argument("mqtt_password_file"),
            f", or set {PASSWORD_VARIABLE}.",
        )
    try:
        url = urlsplit(address.strip())
        is_bare = url.path in ("", "/") and not url.query and not url.fragment
        # A name that IDNA refuses would fail only later, in the resolver.
        if url.scheme in _PORTS and url.hostname and url.hostname.encode("idna") and url.port != 0 and is_bare:
            user = unquote(url.username) if url.username else None
            return Broker(url.hostname, url.port or _PORTS[url.scheme], url.scheme == "mqtts", user)
    except ValueError:
        pass
    raise InputError(Argument("mqtt"), " takes mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS, and no topic.")


@dataclass(frozen=True)
class PinCondition:
    """When a pin is active."""

    when: str
    """A state, a label or `label:LABEL`. `VIEW/` before it names a region, a kind of region or `camera:N`."""
    least: int = 1
    most: float = math.inf
    """The range in which the count of those things must lie, for the events of a find store."""

    def holds(self, event: Event, kinds: Mapping[str, str]) -> bool:
        """`kinds` gives each region's kind."""
        views = {event.view, kinds.get(event.view, ""), f"camera:{event.camera}"}
        return self._is_met(self.when, event) or self._is_met(without_view(self.when, views), event)

    def label_among(self, views: Iterable[str]) -> str | None:
        """Return the label that it waits for, without the name of any of these views, or None for a state."""
        when = without_view(self.when, views)
        return None if when in _STATES else when.removeprefix("label:")

    def _is_met(self, when: str, event: Event) -> bool:
        label = None if when in _STATES else when.removeprefix("label:")
        is_match = event.state == when if label is None else event.label == label
        if event.counts is None or (label is None and when != "known"):
            return is_match
        count = sum(event.counts.values()) if label is None else event.counts.get(label, -1)
        # A crossing concerns one thing, though its counts are the totals of all. Only a range asks about those.
        is_about_totals = not event.direction or (self.least, self.most) != (1, math.inf)
        return self.least <= count <= self.most if is_about_totals else is_match


@dataclass(frozen=True)
class Pin:
    """An output line, which is active while any of its conditions holds in any view."""

    line: str
    active_low: bool
    pulse_s: float
    """How long the line stays active. With 0 it stays so until the view's next event."""
    conditions: tuple[PinCondition, ...]


@dataclass(frozen=True)
class Button:
    line: str
    label: str
    active_high: bool
    background: bool


def without_view(text: str, views: Iterable[str]) -> str:
    """Return the LABEL of VIEW/LABEL, or the text itself if it starts with none of these views."""
    return min((text, *(text.removeprefix(f"{view}/") for view in views)), key=len)


def parse_wiring(pins: Iterable[str], buttons: Iterable[str]) -> tuple[list[Pin], list[Button]]:
    """Parse LINE[,OPTION...]=WHAT for each pin and button. The label comes last, so it may hold any character."""
    outputs: dict[str, Pin] = {}
    for pin in map(_parse_pin, pins):
        first = outputs.setdefault(pin.line, pin)
        if (first.active_low, first.pulse_s) != (pin.active_low, pin.pulse_s):
            raise InputError(f"The pin {pin.line} is given with different options; give it the same each time.")
        outputs[pin.line] = replace(pin, conditions=first.conditions + pin.conditions)
    inputs = [_parse_button(button) for button in buttons]
    lines = [*outputs, *(button.line for button in inputs)]
    for line in lines:
        if lines.count(line) > 1:
            raise InputError(f"The line {line} has a button and another use; give each button a line of its own.")
    return list(outputs.values()), inputs


def _split(text: str) -> tuple[str, list[str], str]:
    head, _, what = text.partition("=")
    line, *options = (part.strip() for part in head.split(","))
    # A bare 17 means the line that a Raspberry Pi's pinout calls GPIO17, and not the header's pin 17.
    return f"GPIO{int(line)}" if line.isdecimal() else line, [option.lower() for option in options], what.strip()


def _parse_pin(text: str) -> Pin:
    line, options, when = _split(text)
    pulses = [match for option in options if (match := _PULSE.fullmatch(option))]
    counts = [match for option in options if (match := _COUNT.fullmatch(option))]
    pulse_s = float(pulses[0][1]) / (1000 if pulses[0][2] == "ms" else 1) if pulses else 0
    least, most = 1, math.inf
    if counts:
        least, most = int(counts[0][1]), math.inf if counts[0][2] else int(counts[0][3] or counts[0][1])
    is_understood = len(options) == bool(pulses) + bool(counts) + ("low" in options) and least <= most
    if not (line and when and is_understood) or (pulses and not 0 < pulse_s <= _LONGEST_PULSE_S):
        raise InputError(
            Argument("pins"),
            " takes LINE[,low][,PULSE][,count:N]=WHEN, such as GPIO17=bolt or GPIO17,low,200ms=unknown, with a pulse "
            f"of at most an hour, not {text!r}.",
        )
    return Pin(line, "low" in options, pulse_s, (PinCondition(clean_label(when), least, most),))


def _parse_button(text: str) -> Button:
    line, options, label = _split(text)
    if not line or not label or set(options) - {"high", "background"}:
        raise InputError(
            Argument("buttons"), f" takes LINE[,high][,background]=LABEL, such as GPIO27=bolt, not {text!r}."
        )
    return Button(line, clean_label(label), "high" in options, "background" in options)
