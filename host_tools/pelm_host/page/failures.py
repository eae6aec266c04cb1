"""An exception, as the page shows it."""

import logging
from dataclasses import dataclass

from pelm import PelmError


@dataclass(frozen=True)
class Failure:
    kind: str
    """The exception's class, so that the page need not read the message."""
    message: str


def failure_of(error: Exception) -> Failure:
    if isinstance(error, PelmError):
        message = str(error)
    elif isinstance(error, MemoryError):
        message = "There is not enough memory; close other programs, and try again."
    elif isinstance(error, OSError):
        message = f"{error.filename or 'The system'}: {error.strerror or error}; check the free space and permissions."
    else:
        logging.getLogger(__name__).error("The page met a bug in pelm.", exc_info=error)
        message = f"This is a bug in pelm ({type(error).__name__}); please report it, with what the terminal shows."
    return Failure(type(error).__name__, message)
