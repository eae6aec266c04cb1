"""What to watch, and what to do about it. Making these opens nothing, so a host can check them for a device."""

import shlex
from dataclasses import dataclass, fields

from pelm.errors import Argument, InputError
from pelm.watching.broker import check_name, parse_broker
from pelm.watching.wiring import parse_wiring

SETTLE_S = 0.4
VIEWS = 3
LOG_MIB = 10.0
MOST_SETTLE_S = 60
MOST_VIEWS = 16
_FLAG_NAMES = {"settle_s": "settle", "pins": "pin", "buttons": "button"}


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
class WatchOptions:
    """The flags of `pelm watch`, in the forms that it takes. None means the default."""

    camera: int = 0
    crop: str | None = None
    settle_s: float | None = None
    views: int | None = None
    log: str | None = None
    log_size: float | None = None
    """In MiB, for the log and its older half together."""
    mqtt: str | None = None
    mqtt_name: str | None = None
    mqtt_password_file: str | None = None
    mqtt_ca_file: str | None = None
    pins: tuple[str, ...] = ()
    buttons: tuple[str, ...] = ()
    run: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        from pelm.inputs.pictures.framing import parse_crop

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
        if self.mqtt_name is not None:
            check_name(self.mqtt_name)
        if self.mqtt_ca_file and not broker.tls:
            raise InputError(Argument("mqtt_ca_file"), " is for TLS; start the broker's address with mqtts://.")
        if self.mqtt_password_file and not broker.user:
            raise InputError("A password needs a user's name; give ", Argument("mqtt"), " as mqtt://USER@HOST.")

    @property
    def needs_gpio(self) -> bool:
        return bool(self.pins or self.buttons)

    @property
    def needs_network(self) -> bool:
        """A command counts, since it may do anything."""
        return bool(self.mqtt or self.run)

    @property
    def extras(self) -> tuple[str, ...]:
        """The pip extras that the outputs need."""
        return ("mqtt",) * bool(self.mqtt) + ("gpio",) * self.needs_gpio

    def flags(self) -> list[str]:
        """As arguments of `pelm serve`."""
        flags = [f"--watch=camera:{self.camera}"]
        for name in (field.name for field in fields(self) if field.name != "camera"):
            given, flag = getattr(self, name), _FLAG_NAMES.get(name, name.replace("_", "-"))
            values = given if isinstance(given, tuple) else (given,)
            flags += [f"--{flag}={value}" for value in values if value is not None]
        return flags
