"""Failures that a user can mend. Each message is one sentence with the cause and the fix."""

import importlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import TypeAlias

from pelm.redaction import mask_passwords

OnError: TypeAlias = Callable[[str, Exception], None]
"""Called with the name of a sample that cannot be used, and the reason."""


@dataclass(frozen=True)
class Argument:
    """Part of a message that names an argument, with or without a value. The command line spells it as a flag."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return f"`{self.name}`" if self.value is None else f"`{self.name}={self.value!r}`"


class PelmError(Exception):
    """The base of every error that pelm raises on purpose. Its message is its `args`, end to end."""

    def __str__(self) -> str:
        return self.spelled(str)

    def spelled(self, spell: Callable[[Argument], str]) -> str:
        """Return the message, with each argument that it names as `spell` writes it."""
        return mask_passwords("".join(spell(part) if isinstance(part, Argument) else str(part) for part in self.args))


class InputError(PelmError):
    """A picture, vector, label, list or setting cannot be used. Nothing was changed by it."""


class BackboneError(PelmError):
    """The backbone's runtime failed, through no fault of the picture."""


class EmptyStoreError(PelmError):
    """An answer was asked of a store that has learned nothing."""


class StoreError(PelmError):
    """The store cannot be opened or cannot do what was asked. It is as it was before the call."""


class NoStoreError(StoreError):
    """There is no store at the path, or only what an `init` or `restore` left when it was cut short."""


class StoreBusyError(StoreError):
    """Another process held the store for too long."""


class StoreDamagedError(StoreError):
    """A checksum failed. `pelm check --repair` mends what can be mended."""


class ConsentError(StoreError):
    """The call would destroy or leave behind something that it does not name. With `force=True` it goes on."""

    def __init__(self, loss: str) -> None:
        super().__init__(loss, " Nothing was changed; give ", Argument("force", True), " to go on.")
        self.loss = loss


class NotSharedError(PelmError):
    """Embeddings or pictures were asked of a device that does not give them out."""


class CancelledError(PelmError):
    """The caller set the `cancel` event before the change was committed."""


class MissingExtraError(PelmError):
    """An optional package is not installed."""


def check_cancelled(cancel: threading.Event | None) -> None:
    if cancel is not None and cancel.is_set():
        raise CancelledError("It was cancelled.")


def require(module: str, extra: str | None, purpose: str) -> ModuleType:
    """Import `module`, which the pip extra `extra` installs (None: a plain install on a host has it)."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        target = f'".[{extra}]"' if extra else "."
        raise MissingExtraError(
            f"{purpose} needs {module.partition('.')[0]}, which did not load ({error}); "
            f"run `pip install {target}` in pelm's folder."
        ) from error
