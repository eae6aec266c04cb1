"""Learn to recognise new things on the device, from a few pictures, without forgetting.

The names in `__all__` are the public interface. Modules inside the package are not.
"""

from typing import TYPE_CHECKING, Any

from pelm.errors import (
    EmptyStoreError,
    InputError,
    MissingExtraError,
    PelmError,
    StoreBusyError,
    StoreDamagedError,
    StoreError,
)
from pelm.results import CheckReport, Enrolment, Feedback, Info, Prediction, Removal, Solved

if TYPE_CHECKING:
    from pelm.learner import Learner

__version__ = "0.1.0"
__all__ = [
    "CheckReport", "EmptyStoreError", "Enrolment", "Feedback", "Info", "InputError", "Learner",
    "MissingExtraError", "PelmError", "Prediction", "Removal", "Solved", "StoreBusyError", "StoreDamagedError",
    "StoreError",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    # Late, so that `pelm --help` loads neither Pillow nor SQLite.
    if name == "Learner":
        from pelm.learner import Learner

        return Learner
    raise AttributeError(f"module 'pelm' has no attribute {name!r}")
