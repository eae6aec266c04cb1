"""What to watch and what to do about it, as the user writes it.

Making the options opens nothing, so a host can check them on behalf of a device.
"""

import re
import shlex
from collections.abc import Iterable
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
_STATES = ("known", "unknown", "empty")
_PULSE = re.compile(r"(\d*\.?\d+) ?(ms|s)")
_LONGEST_PULSE_S = 3600


@dataclass(frozen=True)
class WatchOptions:
    """The flags of `pelm watch`, in the forms that it takes. None means the default."""

    camera: int = 0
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

    def __post_init__(self) -> None:
        for name in ("pins", "buttons", "run"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        parse_crop(self.crop)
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
    def needs_gpio(self) -> bool:
        return bool(self.pins or self.buttons)

    @property
    def needs_network(self) -> bool:
        """Whether an output may use the network. A command may, since it can do anything."""
        return bool(self.mqtt or self.run)

    @property
    def extras(self) -> tuple[str, ...]:
        """The pip extras that the outputs need."""
        return ("mqtt",) * bool(self.mqtt) + ("gpio",) * self.needs_gpio

    def flags(self) -> list[str]:
        """Return the options as arguments of `pelm serve`."""
        flags = [f"--watch=camera:{self.camera}"]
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
class Pin:
    """An output line, which is active for any of its states and labels."""

    line: str
    active_low: bool
    pulse_s: float
    """How long the line stays active. With 0 it stays so until the next event."""
    states: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()

    def is_for(self, event: Event) -> bool:
        return event.state in self.states or event.label in self.labels


@dataclass(frozen=True)
class Button:
    line: str
    label: str
    active_high: bool
    background: bool


def parse_wiring(pins: Iterable[str], buttons: Iterable[str]) -> tuple[list[Pin], list[Button]]:
    """Parse LINE[,OPTION...]=WHAT for each pin and button. The label comes last, so it may hold any character."""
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
    # A bare 17 means the line that a Raspberry Pi's pinout calls GPIO17, and not the header's pin 17.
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
    pin = Pin(line, "low" in options, sum(widths_s))
    if when in _STATES:
        return replace(pin, states=frozenset([when]))
    return replace(pin, labels=frozenset([clean_label(when.removeprefix("label:"))]))


def _parse_button(text: str) -> Button:
    line, options, label = _split(text)
    if not line or not label or set(options) - {"high", "background"}:
        raise InputError(
            Argument("buttons"), f" takes LINE[,high][,background]=LABEL, such as GPIO27=bolt, not {text!r}."
        )
    return Button(line, clean_label(label), "high" in options, "background" in options)
