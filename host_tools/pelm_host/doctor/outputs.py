"""A watch's broker, pins, log and commands. Nothing is published, driven or run."""

import os
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pelm import PelmError
from pelm.watching import WatchOptions, gpio
from pelm.watching.options import parse_broker, parse_wiring
from pelm.watching.outputs import mqtt
from pelm.watching.outputs.command import find_program
from pelm_host.doctor.findings import Finding, may_write, problem
from pelm_host.output import sentence

_ANSWER_TIMEOUT_S = 10.0


def check_outputs(options: WatchOptions, user: str | None = None, service_running: bool = False) -> list[Finding]:
    """For `user` as the service runs, or with None for whoever asks."""
    pins, buttons = parse_wiring(options.pins, options.buttons)
    lines = [*(pin.line for pin in pins), *(button.line for button in buttons)]
    findings = [_tried("pins", _check_line, line, user, service_running) for line in lines]
    if pins and gpio.keeps_outputs_driven():
        detail = "This kernel keeps an output driven if pelm is killed, until the service's `pelm safe-pins` has run"
        fix = (
            "add dtparam=strict_gpiod to /boot/firmware/config.txt and restart, so that the kernel releases it at once"
        )
        findings.append(Finding("pins", "warning", detail, fix))
    if options.mqtt:
        findings.append(_tried("broker", _check_broker, options))
    if options.log:
        findings.append(_tried("log", _check_log, Path(options.log).expanduser().absolute(), user))
    return findings + [_tried("command", _check_command, command) for command in options.run]


def _tried(name: str, check: Callable[..., str], *arguments: Any) -> Finding:
    """A check returns what it found, or raises what is wrong."""
    try:
        return Finding(name, "ok", check(*arguments))
    except PelmError as error:
        return problem(name, sentence(error))


def _check_line(name: str, user: str | None, service_running: bool) -> str:
    line = gpio.find_line(name)
    if user and not may_write(line.chip, user):
        raise PelmError(
            f"The service's user, {user}, may not use {line.chip}; deploy again, or add the user to the group that "
            f"`ls -l {line.chip}` shows."
        )
    place = f"{name} is line {line.offset} of {line.chip}"
    caveat = f" ({line.caveat})" if line.caveat else ""
    if line.consumer is None:
        return f"{place}, and is free{caveat}"
    if line.consumer == gpio.CONSUMER and service_running:
        return f"{place}, and the service holds it{caveat}"
    raise PelmError(f"{place}, and is held by {line.consumer}; stop that, or choose another line.")


def _check_broker(options: WatchOptions) -> str:
    # Under the service's own id, this would throw the service off the broker.
    broker, client = parse_broker(options.mqtt or ""), mqtt.make_client(options, f"pelm-doctor-{secrets.token_hex(4)}")
    answers: list[Any] = []
    client.on_connect = lambda _client, _user, _flags, reason, _properties: answers.append(reason)
    try:
        client.connect(broker.host, broker.port)
        deadline = time.monotonic() + _ANSWER_TIMEOUT_S
        while not answers and time.monotonic() < deadline and not client.loop(0.1):
            pass
    except OSError as error:
        raise PelmError(mqtt.unreachable(broker, error)) from error
    finally:
        client.disconnect()
    if not answers:
        raise PelmError(f"{broker} does not answer as a broker; check the port, and whether it takes mqtts://.")
    if answers[0].is_failure:
        raise PelmError(mqtt.refused(broker, answers[0]))
    return f"{broker} accepts {broker.user or 'a client with no name'}, {'with' if broker.tls else 'without'} TLS"


def _check_log(path: Path, user: str | None) -> str:
    if not path.parent.is_dir() or path.is_dir():
        raise PelmError(f"{path} is no place for a file; name one in a folder that exists.")
    # The folder too, since a full log is renamed.
    for needed in (path.parent, *([path] if os.path.exists(path) else [])):
        if not may_write(needed, user):
            raise PelmError(f"{user or 'You'} may not write to {needed}; change its owner, or choose another --log.")
    return f"{path} can be written"


def _check_command(command: str) -> str:
    return f"{find_program(command)[0]} is there to run"
