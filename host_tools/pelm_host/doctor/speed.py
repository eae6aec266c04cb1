"""How long this machine takes over a picture, an enrolment and a solve. A scratch store learns, never the user's."""

import io
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pelm import Learner, Mark, PelmError, Setup
from pelm.sync import setup_of
from pelm_host.doctor.findings import Finding, problem
from pelm_host.doctor.service import Deployed

ENROLLED = 10
_ANSWERED = 5
_PICTURE_SIZE = (640, 480)


@dataclass(frozen=True)
class Timings:
    picture_s: float
    """The median time from a JPEG, or a vector, to its answer."""
    enrolment_s: float
    """For ENROLLED of them, until they are safe on the disk."""
    solve_s: float
    """From nothing, as after a restart."""
    width: int
    runtime: str | None
    """None for a store of vectors."""

    def findings(self) -> list[Finding]:
        sample = f"{_PICTURE_SIZE[0]}×{_PICTURE_SIZE[1]} picture" if self.runtime else "vector"
        runtime = f", on {self.runtime}" if self.runtime else ""
        details = [
            f"{_shown(self.picture_s)} to answer a {sample}{runtime}",
            f"{_shown(self.enrolment_s)} to enrol {ENROLLED} of them",
            f"{_shown(self.solve_s)} to solve a head {self.width:,} wide",
        ]
        return [Finding("speed", "ok", detail) for detail in details]


def _shown(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def _seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _made_up_jpeg(rng: np.random.Generator) -> bytes:
    """Blotches, which take about as long to decode as a photo. Noise would take longer."""
    blotches = Image.fromarray(rng.integers(0, 256, (60, 80, 3), np.uint8)).resize(_PICTURE_SIZE)
    blotches.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def _scratch_store(folder: str, like: Path | None, threads: int | None) -> Learner:
    if like is None:
        from pelm_export import backbone_file

        return Learner.create(folder, setup=Setup(backbone=backbone_file()), threads=threads)
    with Learner.open(like) as learner:
        scratch = Learner.create(folder, learner.backbone_path(), setup=setup_of(learner), threads=threads)
        if (grid := learner.settings().recipe.grid) is not None:
            scratch.fix_scale(grid.side)
        return scratch


def _teach(learner: Learner, label: str, samples: list[Any]) -> None:
    if learner.intake().marks:
        learner.learn([(picture, [Mark(label, 0.5, 0.5, 0.1, 0.1)]) for picture in samples])
    else:
        learner.enroll(label, samples)


def check_speed(store: Path | None) -> tuple[list[Finding], Timings | None]:
    """The deployed store and its `--threads` stand in where none is named."""
    deployed = None if store else Deployed.find()
    try:
        threads = deployed.serving.value("threads") if deployed else None
        speed = _measure(deployed.paths.store if deployed else store, int(threads) if threads else None)
    except PelmError as error:
        return [problem("speed", error)], None
    return speed.findings(), speed


def _measure(store: Path | None, threads: int | None) -> Timings:
    """With the backbone and head of `store`, or else with `init`'s defaults."""
    import scipy.linalg  # noqa: F401  A first solve would otherwise be timed with this import.

    # An enrolment waits for the disk, and /tmp may be RAM.
    parent = "/var/tmp" if os.access("/var/tmp", os.W_OK) and "TMPDIR" not in os.environ else None
    with (
        tempfile.TemporaryDirectory(prefix="pelm-", dir=parent) as folder,
        _scratch_store(folder, store, threads) as learner,
    ):
        rng, settings = np.random.default_rng(0), learner.settings()

        def samples(count: int) -> list[Any]:
            return [
                _made_up_jpeg(rng) if settings.backbone else rng.normal(size=settings.recipe.dim) for _ in range(count)
            ]

        # The first use of the backbone loads it, which a running device has done already.
        _teach(learner, "first", samples(2))
        enrolment_s = _seconds(partial(_teach, learner, "second", samples(ENROLLED)))
        solve_s = _seconds(learner.solve)
        answers_s = [_seconds(partial(learner.predict, [sample])) for sample in samples(_ANSWERED)]
        return Timings(
            statistics.median(answers_s), enrolment_s, solve_s, settings.recipe.width, learner.info().runtime
        )
