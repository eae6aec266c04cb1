"""An exception, as the page shows it."""

import logging
from dataclasses import dataclass, fields

from pelm import PelmError, Setup
from pelm.errors import Argument
from pelm_host.output import sentence


@dataclass(frozen=True)
class Failure:
    kind: str
    """The exception's class, so that the page need not read the message."""
    message: str


def failure_of(error: Exception) -> Failure:
    if not isinstance(error, PelmError | OSError | MemoryError):
        logging.getLogger(__name__).error("The page met a bug in pelm.", exc_info=error)
    return Failure(type(error).__name__, error.spelled(_as_a_flag) if isinstance(error, PelmError) else sentence(error))


def _as_a_flag(argument: Argument) -> str:
    """What the page has no control for is mended on the command line."""
    command = "pelm init " if argument.name in (field.name for field in fields(Setup)) else ""
    value = "" if argument.value is None or argument.value is True else f" {argument.value}"
    return f"`{command}--{argument.name.replace('_', '-')}{value}`"
