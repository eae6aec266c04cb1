"""pelm's errors as numbers, and back, so that a client raises what a local store would."""

from pelm import errors
from pelm.cameras import CameraError
from pelm_bridge.errors import LineError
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
    Rc.FAILED: errors.PelmError,
    Rc.READ_ONLY: errors.StoreError,
    Rc.NO_CAMERA: errors.InputError,
    Rc.TOO_LARGE: errors.InputError,
}


def to_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        # A copy, since a traceback would keep the request's data alive.
        return Refusal(error.rc, str(error))
    if isinstance(error, MemoryError):
        return Refusal(Rc.NO_MEMORY, "The device ran out of memory; `pelm budget` shows what fits.")
    rc = next((rc for rc, kind in _CLASSES.items() if isinstance(error, kind)), None)
    if rc is None:
        return Refusal(
            Rc.FAILED, f"This is a bug in pelm's server ({type(error).__name__}: {error}); please report it."
        )
    return Refusal(rc, str(error))


def to_error(refusal: Refusal) -> errors.PelmError:
    return _CLASSES.get(refusal.rc, LineError)(str(refusal))
