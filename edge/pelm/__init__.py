"""Learn to recognise new things on the device, from a few pictures, without forgetting.

The names in `__all__` are the public interface. Modules inside the package are not.
"""

from typing import TYPE_CHECKING, Any

from pelm.errors import (
    BackboneError,
    CancelledError,
    EmptyStoreError,
    InputError,
    MissingExtraError,
    NotSharedError,
    PelmError,
    StoreBusyError,
    StoreDamagedError,
    StoreError,
)
from pelm.results import (
    CheckReport,
    Enrolment,
    EnrolmentRecord,
    Feedback,
    Info,
    Prediction,
    Rebuilt,
    Relabelling,
    Removal,
    SampleRecord,
    Solved,
    Standing,
    Summary,
    Suspect,
    Synced,
    SyncReport,
    TradeOff,
    Tuning,
)

if TYPE_CHECKING:
    from pelm.learner import Learner

__version__ = "0.1.0"
__all__ = [
    "BackboneError",
    "CancelledError",
    "CheckReport",
    "EmptyStoreError",
    "Enrolment",
    "EnrolmentRecord",
    "Feedback",
    "Info",
    "InputError",
    "Learner",
    "MissingExtraError",
    "NotSharedError",
    "PelmError",
    "Prediction",
    "Rebuilt",
    "Relabelling",
    "Removal",
    "SampleRecord",
    "Solved",
    "Standing",
    "StoreBusyError",
    "StoreDamagedError",
    "StoreError",
    "Summary",
    "Suspect",
    "SyncReport",
    "Synced",
    "TradeOff",
    "Tuning",
]


def __getattr__(name: str) -> Any:
    # Late, so that `pelm --help` loads neither Pillow nor SQLite.
    if name == "Learner":
        from pelm.learner import Learner

        return Learner
    raise AttributeError(f"module 'pelm' has no attribute {name!r}")
