"""The methods that a local store and a device on a serial line share, so that each command is written once."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

from pelm.inputs.sources import Data, Images
from pelm.results import CheckReport, Enrolment, Info, Prediction, Removal, Solved

Progress: TypeAlias = Callable[[int, int | None], None]
"""Called with the samples done and, where it is known, their total."""
OnError: TypeAlias = Callable[[str, Exception], None]
"""Called with the name of a sample that cannot be used, and the reason."""
CropArgument: TypeAlias = str | Sequence[float] | None


class Target(Protocol):
    """`Learner` documents each method."""

    def enroll(
        self,
        label: str,
        images: Images,
        *,
        background: bool = False,
        crop: CropArgument = None,
        bgr: bool = False,
        feedback: bool = False,
        progress: Progress | None = None,
    ) -> Enrolment: ...

    def learn(
        self,
        data: Data,
        *,
        strict: bool = False,
        crop: CropArgument = None,
        bgr: bool = False,
        progress: Progress | None = None,
    ) -> Enrolment: ...

    def predict(
        self, images: Images, *, top: int = 1, crop: CropArgument = None, bgr: bool = False
    ) -> list[Prediction]: ...

    def predict_each(
        self,
        images: Images,
        *,
        top: int = 1,
        crop: CropArgument = None,
        bgr: bool = False,
        on_error: OnError | None = None,
    ) -> Iterator[Prediction]: ...

    def classes(self) -> dict[str, int]: ...

    def info(self) -> Info: ...

    def solve(self) -> Solved: ...

    def undo(self) -> Removal: ...

    def forget(self, label: str) -> Removal: ...

    def rename(self, old: str, new: str) -> tuple[str, ...]: ...

    def config(self, **changes: Any) -> dict[str, Any]: ...

    def check(self, *, repair: bool = False) -> CheckReport: ...

    def close(self) -> None: ...
