"""What a store takes on the card, and how much it writes there."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pelm.footprint import DATABASE, SOLUTION, page_use
from pelm.head import packed
from pelm.head.scoring import NEWEST, RULES
from pelm.limits import BATCH_ROWS
from pelm_host.budget.plan import Plan

_SEALED_HEADER_BYTES = 700
_CLASS_ROW_BYTES = 48
# A checkpoint widens to 64 bits once M's largest entry passes 2**31. The strongest column of real embeddings
# has an RMS near 90.
_WIDENS_AT_SAMPLES = 2**31 // 90**2
# The header, the head row, the class, the enrolment, and the last leaves and their parents in the log and the ids.
_PAGES_AN_ENROLMENT = 8


@dataclass(frozen=True)
class Flash:
    """Bytes at rest, by item."""

    backbone: int
    m: int
    p: int
    beta: int
    """The kept solution: β, with the class means that decide on "unknown"."""
    log: int
    """The whole database: embeddings, sample ids, classes and settings."""

    @property
    def total(self) -> int:
        return self.backbone + self.m + self.p + self.beta + self.log


def checkpoint_bytes(plan: Plan) -> tuple[int, int]:
    """Of M and of P."""
    recipe = plan.recipe
    entry = 8 if recipe.exact and plan.samples >= _WIDENS_AT_SAMPLES else 4
    p = plan.classes * (recipe.width * (entry if recipe.exact else 8) + 16)
    return packed.size(recipe.width) * entry + _SEALED_HEADER_BYTES, p


def solution_bytes(plan: Plan) -> int:
    return RULES[NEWEST].stored_bytes(plan.recipe, plan.classes) + _SEALED_HEADER_BYTES


def rows_between_checkpoints(plan: Plan) -> int:
    """Vectors are committed in whole batches, which overshoot the interval. Pictures come a few at a time."""
    return plan.interval if plan.backbone else math.ceil(plan.interval / BATCH_ROWS) * BATCH_ROWS


def _database_bytes(plan: Plan) -> int:
    """SQLite reuses freed pages but never gives them back, so the file is as large as it ever had to be."""
    pages, every = page_use(plan.recipe.row_bytes), rows_between_checkpoints(plan)
    keep = plan.samples if plan.keep is None else plan.keep

    def size_after(samples: int) -> float:
        """Before the checkpoint that those samples may bring about."""
        covered = max(samples - 1, 0) // every * every
        return (min(covered, keep) + samples - covered) * pages.embedding_bytes + samples * pages.sample_bytes

    rows = max(size_after(plan.samples), size_after(plan.samples // every * every))
    return pages.empty_bytes + round(rows) + plan.classes * _CLASS_ROW_BYTES


def predict_flash(plan: Plan) -> Flash:
    """After one `learn` of all the samples, and a solve. M and P are in the log until the first checkpoint."""
    m, p = checkpoint_bytes(plan) if plan.samples >= plan.interval else (0, 0)
    return Flash(plan.backbone.file_bytes if plan.backbone else 0, m, p, solution_bytes(plan), _database_bytes(plan))


def measure_flash(folder: Path, plan: Plan) -> Flash:
    def size(pattern: str) -> int:
        total = 0
        for path in folder.glob(pattern):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    checkpoint = size("checkpoint-*.bin")
    m, p = checkpoint_bytes(plan)
    p = checkpoint * p // (m + p)
    return Flash(size("backbone-*"), checkpoint - p, p, size(SOLUTION), size(DATABASE))


def room_bytes(plan: Plan) -> int:
    """Free space for a checkpoint, which is written beside the old one, and for the journal of its commit."""
    dropped = 0 if plan.keep is None else min(max(plan.samples - plan.keep, 0), rows_between_checkpoints(plan))
    pages = page_use(plan.recipe.row_bytes)
    journal = dropped * pages.embedding_bytes + min(plan.samples * pages.sample_bytes, BATCH_ROWS * pages.page_bytes)
    return sum(checkpoint_bytes(plan)) + solution_bytes(plan) + round(journal) + _PAGES_AN_ENROLMENT * pages.page_bytes


def written_bytes_a_sample(plan: Plan, batch: int) -> float:
    """In the long run, when samples are enrolled `batch` at a time and each enrolment is followed by an answer."""
    pages = page_use(plan.recipe.row_bytes)
    # Ids are hashes, so each lands on any of its class's pages.
    id_pages = min(batch - 1, plan.samples / plan.classes * pages.sample_bytes / pages.page_bytes)
    # A page that changes goes first to the journal, then to the database.
    enrolment = 2 * (_PAGES_AN_ENROLMENT + id_pages) * pages.page_bytes + solution_bytes(plan)
    # An embedding that is let go is journalled, and overwritten with zeros.
    log = pages.embedding_bytes * (1 if plan.keep is None else 3) + pages.sample_bytes
    return enrolment / batch + log + sum(checkpoint_bytes(plan)) / (math.ceil(plan.interval / batch) * batch)
