"""pelm's errors as numbers and sentences, and back, so that a client raises what a local store would."""

from typing import Any

from pelm import errors
from pelm.cameras import CameraError
from pelm.errors import Argument
from pelm_bridge.errors import IncompleteError, LineError, OlderDeviceError
from pelm_bridge.wire.numbers import Rc, Refusal

# A subclass comes before its base, and a class's own number before others that borrow it.
_CLASSES: dict[int, type[errors.PelmError]] = {
    Rc.BAD_INPUT: errors.InputError,
    Rc.EMPTY_STORE: errors.EmptyStoreError,
    Rc.STORE_BUSY: errors.StoreBusyError,
    Rc.STORE_DAMAGED: errors.StoreDamagedError,
    Rc.STORE_FAILED: errors.StoreError,
    Rc.MISSING_EXTRA: errors.MissingExtraError,
    Rc.CAMERA_FAILED: CameraError,
    Rc.BACKBONE_FAILED: errors.BackboneError,
    Rc.NOT_SHARED: errors.NotSharedError,
    Rc.CANCELLED: errors.CancelledError,
    Rc.FAILED: errors.PelmError,
    Rc.READ_ONLY: errors.StoreError,
    Rc.NEEDS_KEY: errors.StoreError,
    Rc.BAD_KEY: errors.StoreError,
    Rc.NOT_PERMITTED: errors.NotSharedError,
    Rc.NO_CAMERA: errors.InputError,
    Rc.TOO_LARGE: errors.InputError,
    Rc.NO_BATCH: IncompleteError,
    Rc.UNKNOWN_COMMAND: OlderDeviceError,
}
DENIALS: dict[int, str] = {
    Rc.READ_ONLY: "is served with --read-only; restart `pelm serve` without that",
    Rc.NOT_PERMITTED: "does not send its cameras' pictures; give `pelm serve` --snapshots",
    Rc.NOT_SHARED: "lets no peer take or discard its embeddings and kept pictures; give `pelm serve` --share",
    Rc.NEEDS_KEY: "changes and shares nothing without its key; give --key-file",
    Rc.BAD_KEY: "has another key; give --key-file a copy of its `pelm serve`'s file",
}


def denial(rc: int, port: str = "") -> Refusal:
    """The refusal of something that `serve`'s flags forbid. A host names the port, since it may have several."""
    return Refusal(rc, f"The device{f' on {port}' if port else ''} {DENIALS[rc]}.")


def to_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        # A copy, since a traceback would keep the request's data alive.
        return Refusal(error.rc, *error.args)
    if isinstance(error, MemoryError):
        return Refusal(Rc.NO_MEMORY, "The device ran out of memory; `pelm budget` shows what fits.")
    rc = next((rc for rc, kind in _CLASSES.items() if isinstance(error, kind)), None)
    if rc is None:
        return Refusal(
            Rc.FAILED, f"This is a bug in pelm's server ({type(error).__name__}: {error}); please report it."
        )
    return Refusal(rc, *(part if isinstance(part, Argument) else str(part) for part in error.args))


def to_error(refusal: Refusal) -> errors.PelmError:
    return _CLASSES.get(refusal.rc, LineError)(*refusal.args)


def encodable(text: str) -> str:
    """CBOR's text is UTF-8, which cannot hold the stray bytes that Python keeps in a file's name."""
    return text.encode(errors="backslashreplace").decode()


def encode_parts(refusal: Refusal) -> list[Any]:
    """Give its sentence as text and [name, value] pairs, so that a command line can spell the arguments as flags."""

    def plain(value: object) -> object:
        return value if isinstance(value, bool | int | float | None) else encodable(str(value))

    return [[part.name, plain(part.value)] if isinstance(part, Argument) else plain(part) for part in refusal.args]


def decode_parts(rc: int, parts: list[Any]) -> Refusal:
    return Refusal(rc, *(Argument(*part) if isinstance(part, list) else part for part in parts))
