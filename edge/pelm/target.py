"""The methods that a local store and a device on a serial line share, so that each command is written once."""

import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from pelm.arrays import Array
from pelm.batches import Progress
from pelm.cameras import DeviceCamera
from pelm.engine.frontend import CropArgument, Pictures
from pelm.errors import OnError
from pelm.inputs.sources import Data, PathName
from pelm.quality.evaluate import Evaluation
from pelm.results import (
    CheckReport,
    Enrolment,
    EnrolmentRecord,
    Info,
    Prediction,
    Rebuilt,
    Relabelling,
    Removal,
    Solved,
    Standing,
    Summary,
    Suspect,
    SyncReport,
    Tuning,
)

if TYPE_CHECKING:
    from pelm.events import Event
    from pelm.setup import Setup

__all__ = ["Confirm", "CropArgument", "OnError", "Pictures", "Progress", "Target"]
Confirm: TypeAlias = Callable[[SyncReport], bool]
"""Called with what a sync is about to do. False stops it."""


class Target(Protocol):
    """`Learner` documents each method."""

    @property
    def name(self) -> str: ...

    # Teaching

    def enroll(
        self,
        label: str,
        images: Pictures,
        *,
        background: bool = False,
        not_this: bool = False,
        mirror: bool = False,
        crop: CropArgument = None,
        bgr: bool = False,
        feedback: bool = False,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Enrolment: ...

    def learn(
        self,
        data: Data,
        *,
        strict: bool = False,
        mirror: bool = False,
        crop: CropArgument = None,
        bgr: bool = False,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Enrolment: ...

    # Asking

    def predict(
        self, images: Pictures, *, top: int = 1, views: int = 1, crop: CropArgument = None, bgr: bool = False
    ) -> list[Prediction]: ...

    def predict_each(
        self,
        images: Pictures,
        *,
        top: int = 1,
        views: int = 1,
        crop: CropArgument = None,
        bgr: bool = False,
        on_error: OnError | None = None,
    ) -> Iterator[Prediction]: ...

    def watch(
        self,
        camera: str | DeviceCamera = "camera:0",
        *,
        crop: CropArgument = None,
        settle_s: float | None = None,
        views: int | None = None,
        cancel: threading.Event | None = None,
        progress: Progress | None = None,
    ) -> "Iterator[Event]": ...

    def evaluate(self, data: Data, *, crop: CropArgument = None, progress: Progress | None = None) -> Evaluation: ...

    def snapshot(self, image: Pictures, *, crop: CropArgument = None) -> Array: ...

    def preview(self, camera: int = 0, *, side: int = 320) -> bytes: ...

    def solve(self) -> Solved: ...

    # Seeing into it

    def summary(self) -> Summary: ...

    def classes(self) -> dict[str, int]: ...

    def info(self) -> Info: ...

    def history(self, *, label: str | None = None, samples: bool = False) -> list[EnrolmentRecord]: ...

    def review(self) -> list[Suspect]: ...

    def standings(self) -> list[Standing]: ...

    def picture(self, id: str) -> bytes | None: ...

    def save_pictures(self, folder: PathName, *, progress: Progress | None = None) -> dict[str, int]: ...

    # Correcting

    def undo(self, *, dry_run: bool = False) -> Removal: ...

    def remove(self, *ids: str, dry_run: bool = False) -> Removal: ...

    def relabel(self, label: str, *ids: str) -> Relabelling: ...

    def rename(self, old: str, new: str, *, join: bool = False) -> tuple[str, ...]: ...

    def forget(self, label: str) -> Removal: ...

    def config(self, **changes: Any) -> dict[str, Any]: ...

    def tune(
        self,
        data: Data | None = None,
        *,
        strangers: float | None = None,
        crop: CropArgument = None,
        progress: Progress | None = None,
    ) -> Tuning: ...

    # Keeping it, and passing it on

    def check(self, *, repair: bool = False) -> CheckReport: ...

    def backup(self, file: PathName, *, backbone: bool = True, progress: Progress | None = None) -> None: ...

    def merge(self, *others: "PathName | Target") -> Enrolment: ...

    def sync(
        self,
        *others: "PathName | Target",
        dry_run: bool = False,
        confirm: Confirm | None = None,
        progress: Progress | None = None,
    ) -> SyncReport: ...

    def rebuild(self, new: PathName, setup: "Setup", *, progress: Progress | None = None) -> Rebuilt: ...

    def exchange(self, request: bytes) -> bytes: ...

    def close(self) -> None: ...
