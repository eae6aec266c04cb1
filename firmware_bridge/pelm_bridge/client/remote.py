"""The device as a host knows it: what it takes, what it can do, and its refusals as pelm's errors."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from pelm.inputs.pictures.framing import Framing
from pelm_bridge.client.calls import Calls, Control
from pelm_bridge.client.payloads import Intake
from pelm_bridge.client.turns import Turns
from pelm_bridge.errors import LineError, OlderDeviceError
from pelm_bridge.wire.errors import to_error
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import PROTOCOL, Command, Refusal

_TRUSTED_S = 2.0
"""How long a `hello` is believed. The store behind a server can be set to keep pictures, or swapped for another."""


@contextmanager
def as_pelm_errors() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise to_error(refusal) from None


class Remote:
    def __init__(self, calls: Calls, threads: int) -> None:
        self.calls = calls
        self.threads = threads
        """For preparing pictures on this machine."""
        self.sending = Turns()
        """Held for a whole enrolment or transfer, since the device holds one of each."""
        self._greeted_at = 0.0
        self._features: tuple[str, ...] = ()

    def greet(self) -> None:
        hello = self.call(Command.HELLO)
        if hello["protocol"] != PROTOCOL:
            raise LineError(
                f"The device speaks protocol {hello['protocol']} and this pelm {PROTOCOL}; upgrade the older."
            )
        if hello != self.calls.hello:
            told = self.call(Command.HELLO, {"features": True}) if "features" in hello["input"] else {}
            self._features = tuple(told.get("features", ()))
        self.calls.hello, self._greeted_at = hello, time.monotonic()

    def call(self, command: Command, fields: Map | None = None, control: Control | None = None) -> Map:
        """Keys whose value is None or False are left out, so that an older device sees only what it knows."""
        if self.calls.is_first_release and command > Command.KNOWN:
            self.need_newer(f"`{command.name.lower()}`")
        given = {key: value for key, value in (fields or {}).items() if value is not None and value is not False}
        with as_pelm_errors():
            return self.calls.call(command, given, control)

    def need_newer(self, feature: str) -> None:
        if self.calls.is_first_release:
            raise OlderDeviceError(
                f"The device on {self.calls.link.name} runs an older pelm, which lacks {feature}; "
                "upgrade it with `pelm deploy`."
            )

    def need_writing(self) -> None:
        """Before pictures are read or sent. An empty batch brings the device's own refusal."""
        abilities = self.calls.hello["abilities"]
        if "change" not in abilities or "key" in abilities:
            self.call(Command.STAGE, {"batch": b"?", "part": 0})

    def intake(self) -> Intake:
        if time.monotonic() - self._greeted_at > _TRUSTED_S:
            self.greet()
        takes = self.calls.hello["input"]
        return Intake(
            dim=takes["dim"],
            raw=takes["raw"],
            framing=Framing(takes["width"], takes["height"], takes["fit"]) if "width" in takes else None,
            keeps_pictures="keep" in self.calls.hello["abilities"],
            takes_names=not self.calls.is_first_release,
            features=self._features,
        )
