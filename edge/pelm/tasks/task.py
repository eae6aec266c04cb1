"""The interface of a task, and what the engine hands to one."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from pelm.arrays import Array
from pelm.backbone.description import Description
from pelm.backbone.embedder import Model
from pelm.batches import Progress
from pelm.errors import EmptyStoreError, InputError
from pelm.head import packed
from pelm.head.recipe import HeadOptions, Recipe
from pelm.inputs.samples import Sample
from pelm.limits import BACKBONE_GIVES_WAY_BYTES
from pelm.quality.tune import Scores
from pelm.results import Feedback, Mark, Prediction, Standing, Summary, Suspect
from pelm.settings import Settings
from pelm.store import Change, Reading, State, Store
from pelm.store.rows import Entry, SampleRow
from pelm.threads import blas_threads

Predictor = TypeVar("Predictor")


@dataclass(frozen=True)
class Encoded:
    """A sample after the backbone, or the reason why it cannot be used."""

    name: str
    label: str | None
    id: bytes = b""
    """The hash of its file or vector."""
    vector: Array | None = None
    """What `Task.embed` gave. None if the sample failed, or if its class holds it already."""
    error: InputError | None = None
    picture: bytes = b""
    """The JPEG to keep, if one was asked for."""
    marks: tuple[Mark, ...] | None = None
    """In fractions of the picture as the backbone saw it."""
    burst: str | None = None
    region: str | None = None
    mirrored: "Encoded | None" = None
    """Its copy flipped left to right, if one was asked for."""

    @property
    def copies(self) -> "tuple[Encoded, ...]":
        return (self,) if self.mirrored is None else (self, self.mirrored)


class Scorecard(Protocol):
    """Adds up the answers of one evaluation."""

    heat: bool
    """Whether it needs each answer's heat map."""

    def add(self, sample: Sample, answer: Prediction) -> None: ...

    def result(self, failed: Sequence[str], warnings: tuple[str, ...]) -> Any:
        """Return a frozen dataclass. `evaluate --json` prints the fields that its repr shows."""


class Workspace:
    """The room for one matrix of M's size, which is all that a small board has.

    A thread that holds the room never waits for the store, so a thread that holds the store may wait for the room.
    """

    def __init__(self, release_backbone: Callable[[], None], threads: int | None) -> None:
        self._release_backbone = release_backbone
        self.threads = threads
        self.lock = threading.RLock()
        self.factor: Any = None
        """What a task holds on to for its next solve. It is dropped whenever the room is needed."""

    @contextmanager
    def room(self, width: int) -> Iterator[None]:
        """Hold this while an M of that width is in memory."""
        with self.lock, blas_threads(self.threads):
            self.factor = None
            if 8 * packed.size(width) > BACKBONE_GIVES_WAY_BYTES:
                self._release_backbone()
            yield


def check_taught(state: State) -> State:
    if not any(entry.kind == "thing" for entry in state.classes.values()):
        raise EmptyStoreError("Nothing has been taught yet; use `pelm enroll` or `pelm learn` first.")
    return state


@dataclass(frozen=True)
class Task(ABC, Generic[Predictor]):
    METHOD: ClassVar[int]
    """It is stored beside a solution. Raise it when the solution's arrays change, so that stores solve again."""

    settings: Settings

    @classmethod
    @abstractmethod
    def recipe(cls, options: HeadOptions, dim: int, backbone: Description | None) -> Recipe:
        """Design the head of a new store, whose backbone or vectors have `dim` values."""

    @classmethod
    def scale_for(cls, samples: Iterable[Sample]) -> int:
        """Choose the side at which to see pictures, for a store whose first teaching fixes it."""
        raise InputError("This task has no scale to fix.")

    @classmethod
    @abstractmethod
    def scorecard(cls, summary: Summary) -> Scorecard:
        """Begin an evaluation of a store."""

    @property
    def batch_size(self) -> int:
        """How many embedded samples may be handed over at once."""
        return 1

    def method(self, state: State) -> int:
        """Return a number for all that a solution depends on, other than the sums."""
        return self.METHOD

    def rescaled(self, old: Reading) -> Settings:
        """Return the settings for a `rebuild` of that store, with the scale that its samples call for."""
        return self.settings

    @abstractmethod
    def embed(self, model: Model, description: Description, pixels: Array) -> Array:
        """Run the backbone on (height, width, 3) uint8 RGB. Several threads call it at once."""

    @abstractmethod
    def entries(self, samples: Sequence[Encoded], warn: Callable[[str], None]) -> Iterator[Entry]:
        """Turn some embedded samples into what the store logs."""

    def reembedded(self, old: Reading, sample: SampleRow, picture: Encoded) -> Iterator[tuple[SampleRow, bytes]]:
        """For a `rebuild`, yield a kept picture's sample and any marks, each with what the new store logs for it."""
        yield sample, next(self.entries([picture], lambda _: None)).x

    @abstractmethod
    def solve(self, store: Store, workspace: Workspace) -> tuple[State, dict[str, Array]]:
        """Fit a solution to the store as it is now. Returns the state that was solved, and the solution's arrays."""

    @abstractmethod
    def predictor(self, state: State, solution: Mapping[str, Array]) -> Predictor:
        """Join a solution to the labels and the strictness of a state that has the same sums."""

    @abstractmethod
    def answer(
        self, predictor: Predictor, things: Sequence[Sequence[Encoded]], top: int, heat: bool
    ) -> list[Prediction]:
        """Answer for the views of each thing. Places are in fractions of the picture as the backbone saw it."""

    def check_label(self, label: str) -> None:
        """Refuse a label that no class of this task may have."""
        return None

    def admit(self, store: Change, first: Sequence[Encoded]) -> None:
        """Check the first samples of an enrolment against the store, just before they are committed."""
        return None

    def warnings(self, store: Store, workspace: Workspace) -> list[str]:
        """Say what is wrong with the store as a whole, after a `learn`, or after any teaching of a grid."""
        return []

    def feedback(self, store: Reading, entries: Sequence[Entry]) -> Feedback | None:
        """Judge the entries of one label that have just been taught."""
        return None

    def review(self, store: Reading, enrolment: int | None = None) -> list[Suspect]:
        """List the samples that look wrong, worst first: of one enrolment, or of all."""
        return []

    def review_all(self, store: Store, workspace: Workspace) -> list[Suspect]:
        """List all the samples that look wrong. A task that needs long for it must not hold the store meanwhile."""
        # A review's rows beside the last solve's factor would set the process's peak of memory.
        workspace.factor = None
        with store.read() as reading:
            return self.review(reading)

    def standings(self, store: Reading) -> list[Standing]:
        """Tell how well each class stands apart, in the order of the labels."""
        return []

    @abstractmethod
    def held_out_scores(self, store: Store, workspace: Workspace, progress: Progress | None) -> Scores:
        """Score kept samples as if they had not been taught, for `tune`."""
