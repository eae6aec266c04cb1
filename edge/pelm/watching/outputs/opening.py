"""Options → the outputs that they name."""

from collections.abc import Iterator

from pelm.watching.options import LOG_MIB, WatchOptions
from pelm.watching.outputs import mqtt
from pelm.watching.outputs.command import Command
from pelm.watching.outputs.courier import Courier
from pelm.watching.outputs.log import Log
from pelm.watching.outputs.pin import PinOutput
from pelm.watching.wiring import parse_wiring


def open_outputs(options: WatchOptions, patient: bool) -> Iterator[Courier]:
    """In the order in which to close them: pins first, so that they never wait for another."""
    for pin in parse_wiring(options.pins, options.buttons)[0]:
        yield Courier(f"The pin {pin.line}", PinOutput(pin, patient))
    if options.log:
        yield Courier("The log", Log(options.log, round((options.log_size or LOG_MIB) * 2**20), patient))
    if options.mqtt:
        yield Courier("The broker", mqtt.Mqtt(options), mqtt.PATIENCE_S)
    for command in options.run:
        yield Courier(f"The command `{command}`", Command(command))
