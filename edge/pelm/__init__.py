"""Learn to recognise new things on the device, from a few pictures, without forgetting.

docs/python.md describes the public interface. The modules inside the package are not part of it.
"""

import importlib
from typing import TYPE_CHECKING, Any

from pelm.errors import (
    BackboneError,
    CancelledError,
    ConsentError,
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
    HeatMap,
    InboxFrame,
    Info,
    Mark,
    Prediction,
    Rebuilt,
    Region,
    Relabelling,
    Removal,
    SampleRecord,
    Solved,
    Spot,
    Standing,
    Summary,
    Suspect,
    Synced,
    SyncReport,
    Thing,
    TradeOff,
    Tuning,
)

if TYPE_CHECKING:
    from pelm.cameras import DeviceCamera
    from pelm.events import Event
    from pelm.inputs.data_source import DataSource
    from pelm.learner import Learner
    from pelm.quality.evaluate import Evaluation
    from pelm.setup import Setup
    from pelm.target import Target

__version__ = "0.3.0"
__all__ = [
    "BackboneError",
    "CancelledError",
    "CheckReport",
    "ConsentError",
    "DataSource",
    "DeviceCamera",
    "EmptyStoreError",
    "Enrolment",
    "EnrolmentRecord",
    "Evaluation",
    "Event",
    "Feedback",
    "HeatMap",
    "InboxFrame",
    "Info",
    "InputError",
    "Learner",
    "Mark",
    "MissingExtraError",
    "NotSharedError",
    "PelmError",
    "Prediction",
    "Rebuilt",
    "Region",
    "Relabelling",
    "Removal",
    "SampleRecord",
    "Setup",
    "Solved",
    "Spot",
    "Standing",
    "StoreBusyError",
    "StoreDamagedError",
    "StoreError",
    "Summary",
    "Suspect",
    "SyncReport",
    "Synced",
    "Target",
    "Thing",
    "TradeOff",
    "Tuning",
]
# Imported on first use, so that `pelm --help` loads neither numpy nor SQLite.
_LATE = {
    "DataSource": "pelm.inputs.data_source",
    "DeviceCamera": "pelm.cameras",
    "Evaluation": "pelm.quality.evaluate",
    "Event": "pelm.events",
    "Learner": "pelm.learner",
    "Setup": "pelm.setup",
    "Target": "pelm.target",
}


def __getattr__(name: str) -> Any:
    if name not in _LATE:
        raise AttributeError(f"module 'pelm' has no attribute {name!r}")
    return getattr(importlib.import_module(_LATE[name]), name)
