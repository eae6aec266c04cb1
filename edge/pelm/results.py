"""What a learner returns. With `--json`, the commands print these fields under these names."""

import base64
from collections import Counter
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal, TypeAlias

State: TypeAlias = Literal["known", "unknown", "empty", "defective"]
Kind: TypeAlias = Literal["thing", "background", "not_this", "picture"]
"""What a class is for. A background is answered as empty, and a "not this" class as unknown.

The find task holds its marked pictures in one hidden class of the kind `picture`.
"""
Action: TypeAlias = Literal["enrolment", "relabel", "rename", "join", "remove", "forget"]
Box: TypeAlias = tuple[float, float, float, float]
"""The left, top, width and height of a part of a picture, as fractions of it."""
_OPTIONAL = {"optional": True}
"""Marks a field that JSON leaves out while it is None."""


def as_json(result: Any) -> Any:
    """Turn a result into plain values, with the keys that the commands and the HTTP API give."""
    if isinstance(result, dict):
        return {key: as_json(value) for key, value in result.items()}
    if isinstance(result, list | tuple):
        return [as_json(value) for value in result]
    if isinstance(result, bytes):
        return base64.b64encode(result).decode()
    if not is_dataclass(result):
        return result
    shown = (one for one in fields(result) if one.repr)
    plain = {
        one.name: as_json(value)
        for one in shown
        if (value := getattr(result, one.name)) is not None or not one.metadata
    }
    if isinstance(result, Prediction):
        plain["top"] = [{"label": label, "score": score} for label, score in result.top]
    return plain


@dataclass(frozen=True)
class Mark:
    """A thing that a person has marked. Its centre and size are fractions of the upright picture."""

    label: str
    x: float
    y: float
    w: float
    h: float


@dataclass(frozen=True)
class Thing:
    """A thing that was found. Its centre and size are fractions of the upright picture."""

    label: str
    score: float
    x: float
    y: float
    w: float
    h: float


@dataclass(frozen=True)
class Spot:
    """A place where a part differs from the good ones. Its centre and size are fractions of the upright picture."""

    score: float
    x: float
    y: float
    w: float
    h: float


@dataclass(frozen=True)
class HeatMap:
    """A grid over the picture, or over its crop if one was given."""

    columns: int
    rows: int
    values: bytes
    """Row by row, from 0 to 255. A cell at 128 is at the limit."""


@dataclass(frozen=True)
class Prediction:
    image: str
    label: str | None
    """`best`, or None if the picture is of nothing known."""
    best: str
    score: float
    """From 0 to 1. The label is given when this reaches the store's strictness."""
    top: tuple[tuple[str, float], ...]
    """The likeliest labels with their scores, `best` first."""
    state: State
    """With no label, it is `empty` for a background, `defective` for a bad part, and otherwise `unknown`."""
    region: str | None = field(default=None, metadata=_OPTIONAL)
    spots: tuple[Spot, ...] | None = field(default=None, metadata=_OPTIONAL)
    """Where it differs from the good parts, the strongest first. Only the inspect task gives them."""
    things: tuple[Thing, ...] | None = field(default=None, metadata=_OPTIONAL)
    counts: dict[str, int] | None = field(default=None, metadata=_OPTIONAL)
    """The number of `things` of each class. Only the find task gives these two."""
    heat: HeatMap | None = field(default=None, metadata=_OPTIONAL)


@dataclass(frozen=True)
class Feedback:
    """How the pictures of one enrolment lie among the classes' means."""

    separation: float | None
    """The share that lie nearer their own class than any other. None with one class or one picture."""
    confused_with: str | None
    suspects: tuple[tuple[str, str], ...] = ()
    """Pictures that look like mistakes, each with the reason."""
    whole: bool = False
    """Whether the enrolment as a whole is unlike what its class was taught before."""


@dataclass(frozen=True)
class Suspect:
    """A sample that looks wrong under its label."""

    id: str
    name: str
    label: str
    looks_like: str | None
    """None if it is only unlike the rest of its class."""
    enrolment: str
    """The id of the enrolment that taught it."""
    whole: bool = False
    """Whether its enrolment looks wrong as a whole."""
    marks: tuple[Mark, ...] = ()
    """In the find task, the things that seem to be in the picture and are not marked."""


@dataclass(frozen=True)
class Enrolment:
    added: int
    skipped: int
    """Samples that their class held already."""
    failed: tuple[str, ...] = ()
    """For each picture that `learn` could not read, a sentence that names it."""
    warnings: tuple[str, ...] = ()
    feedback: Feedback | None = None
    classes: dict[str, int] = field(default_factory=dict, compare=False)
    """Samples added, by label."""
    suspects: tuple[Suspect, ...] = field(default=(), compare=False)
    """Of the samples that `learn` added, those that look wrong, worst first."""

    def __add__(self, other: "Enrolment") -> "Enrolment":
        """Add up the results of two batches."""
        return Enrolment(
            added=self.added + other.added,
            skipped=self.skipped + other.skipped,
            failed=self.failed + other.failed,
            warnings=tuple(dict.fromkeys(self.warnings + other.warnings)),
            classes=dict(Counter(self.classes) + Counter(other.classes)),
            suspects=self.suspects + other.suspects,
        )


@dataclass(frozen=True)
class Relabelling:
    moved: dict[str, int]
    """Samples given the new label, by the label that they had."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class SampleRecord:
    id: str
    name: str
    label: str
    picture: bool
    """Whether `picture(id)` has a JPEG for it."""


@dataclass(frozen=True)
class Removal:
    """What `undo`, `remove` or `forget` did, or would do."""

    removed: dict[str, int]
    """Samples taken away, by label."""
    residue: int
    """Of those, how many leave their scatter in M because `keep` had trimmed their embeddings."""
    action: Action | None = field(default=None, compare=False, metadata=_OPTIONAL)
    """The change that `undo` takes back. It is given in a dry run, and whenever `moved` is."""
    moved: dict[str, int] | None = field(default=None, metadata=_OPTIONAL)
    """Samples that `undo` puts back, by the label that they return to."""
    samples: tuple[SampleRecord, ...] | None = field(default=None, compare=False, metadata=_OPTIONAL)
    """In a dry run, the first few of the samples, with the labels that they have now."""
    token: str | None = field(default=None, compare=False, metadata=_OPTIONAL)
    """From a dry run. Given to the real call, it makes that refuse unless it would do exactly the same."""


@dataclass(frozen=True)
class Region:
    """A named part of a camera's view. Regions of one kind share their classes."""

    name: str
    kind: str
    camera: int
    box: Box


@dataclass(frozen=True)
class InboxFrame:
    """A frame that a watch was unsure of."""

    id: str
    time: str
    """ISO 8601 in UTC."""
    camera: int
    region: str | None
    state: State
    best: str
    score: float


@dataclass(frozen=True)
class EnrolmentRecord:
    id: str
    time: str | None
    """ISO 8601 in UTC, by the clock of the device that was taught. None if it was taught under format 1."""
    device: str | None
    classes: dict[str, int]
    """Its samples that still count, by the label that they have now."""
    samples: tuple[SampleRecord, ...] | None = field(default=None, metadata=_OPTIONAL)


@dataclass(frozen=True)
class Standing:
    """How well one class stands apart, judged by its kept embeddings."""

    label: str
    count: int
    separation: float | None
    """The share that lie nearer their own class than any other. None with one class or one sample."""
    confused_with: str | None
    variety: float | None
    """How much its samples differ: near 0 for repeats of one view, about 1 for a class seen in many ways."""


@dataclass(frozen=True)
class TradeOff:
    """A share is None if the data has no samples of that sort."""

    strictness: float
    known_accepted: float | None
    unknown_rejected: float | None
    accepted_and_right: float | None
    """The share of known samples that get a label, and the right one."""


@dataclass(frozen=True)
class Tuning:
    """What the store's strictness costs, after any change, and what each other one would."""

    strictness: float
    known_accepted: float | None
    unknown_rejected: float | None
    curve: tuple[TradeOff, ...]
    known: int
    strangers: int
    """How many samples of each sort the shares rest on. Only real strangers count, so it is 0 without any."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Synced:
    """What a sync did to one target, or would do."""

    target: str
    added: int
    removed: int
    renamed: int
    """Samples that stand under another label now, through a rename, a join or a relabel."""
    digest: str | None
    """None before the changes are made."""
    removing: dict[str, int] = field(default_factory=dict)
    """`removed`, by label."""
    regions: int = 0
    """Regions that are added or changed."""


@dataclass(frozen=True)
class SyncReport:
    targets: tuple[Synced, ...]
    unseen: dict[str, int] = field(default_factory=dict)
    """Samples that go although whoever removed them never saw them, or never saw their latest label. By label."""
    problems: tuple[str, ...] = ()
    """What could not be made to agree."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rebuilt:
    carried: dict[str, int]
    left_behind: dict[str, int]
    """Samples with no kept embedding or picture to learn from, by label."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Solved:
    solved: bool
    """False if the kept solution was up to date."""
    kept: bool
    """False if the solution could not be stored, so that the next start will solve again."""


@dataclass(frozen=True)
class Summary:
    """What can be told of a store without adding up its sums or loading its backbone."""

    classes: dict[str, int]
    background: dict[str, int]
    not_this: dict[str, int]
    revision: str
    """New with every change, whoever makes it."""
    fingerprint: str
    task: str
    backbone: str | None
    input_size: tuple[int, int] | None
    """Width and height."""
    fit: str
    dim: int
    strictness: float
    keeps_pictures: bool
    step: int
    """If it is not 0, a picture that is seen whole keeps its shape, with sides that are multiples of this."""
    cameras: tuple[int, ...]
    """The numbers of the cameras that it was given."""
    regions: tuple[Region, ...] = ()
    squares: dict[str, Box] = field(default_factory=dict)
    """The part of the view in which the page teaches, by the camera's number or `browser`."""
    inbox: int = 0
    """How many frames wait there. It changes without a new `revision`."""


@dataclass(frozen=True)
class Info:
    classes: dict[str, int]
    background: dict[str, int]
    digest: str
    samples: int
    embeddings_kept: int
    residue: int
    solved: bool
    task: str
    backbone: str | None
    runtime: str | None
    input_size: tuple[int, int] | None
    """Width and height."""
    fit: str
    dim: int
    hidden: int
    width: int
    dtype: str
    readout: str
    seed: int
    keep: int | str
    strictness: float
    fingerprint: str
    format_version: int
    flash_bytes: int
    not_this: dict[str, int]
    keep_pictures: bool
    picture_room: int
    """The bytes that kept pictures may take."""
    pictures_kept: int


@dataclass(frozen=True)
class CheckReport:
    problems: tuple[str, ...] = ()
    """What is still wrong, each with its fix."""
    repaired: tuple[str, ...] = ()
    lost: dict[str, int] = field(default_factory=dict)
    """Samples that no file holds any more, by label."""

    @property
    def ok(self) -> bool:
        return not self.problems
