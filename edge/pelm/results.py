"""What a learner returns. With `--json`, the commands print these fields under these names."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Prediction:
    image: str
    label: str | None
    """`best`, or None if the picture is of nothing known."""
    best: str
    score: float
    """From 0 to 1. The label is given when this reaches the store's strictness."""
    top: tuple[tuple[str, float], ...] = ()
    """The likeliest labels with their scores, `best` first."""


@dataclass(frozen=True)
class Feedback:
    """How the pictures of one enrolment lie among the classes' means."""

    separation: float | None
    """The share that lie nearer their own class than any other. None with one class or one picture."""
    confused_with: str | None
    suspects: tuple[tuple[str, str], ...] = ()
    """Pictures that look like mistakes, each with the reason."""


@dataclass(frozen=True)
class Enrolment:
    added: int
    skipped: int
    """Samples that their class held already."""
    failed: tuple[str, ...] = ()
    """For each picture that `learn` could not read, a sentence that names it."""
    warnings: tuple[str, ...] = ()
    feedback: Feedback | None = None


@dataclass(frozen=True)
class Removal:
    removed: dict[str, int]
    """Samples taken away, by label."""
    residue: int
    """Of those, how many keep a share in M because their embeddings were no longer kept."""


@dataclass(frozen=True)
class Solved:
    solved: bool
    """False if the kept solution was up to date."""
    kept: bool
    """False if the solution could not be stored, so that the next start will solve again."""


@dataclass(frozen=True)
class Info:
    classes: dict[str, int]
    background: dict[str, int]
    digest: str
    samples: int
    embeddings_kept: int
    residue: int
    solved: bool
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
