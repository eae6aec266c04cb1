"""What a store takes on the card, and how much it writes there."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pelm.footprint import DATABASE, PICTURE_SLOT_BYTES, SOLUTION, page_use
from pelm.head import packed
from pelm.head.classifier import solution_type
from pelm.limits import BATCH_ROWS
from pelm_host.budget.plan import Plan

_SEALED_HEADER_BYTES = 700
# A checkpoint widens to 64 bits once M's largest entry passes 2**31. The strongest column of real embeddings
# has an RMS near 90.
_WIDENS_AT_SAMPLES = 2**31 // 90**2
# SQLite's first page, the header, the class, the enrolment, and the last leaves and parents of the samples and the log.
_PAGES_AN_ENROLMENT = 7
_KEPT_SIDE = 256
_JPEG_BYTES_A_PIXEL = 0.3
"""The size of a photo at the JPEG quality at which it is kept."""
_LONG_SIDE = 4 / 3


@dataclass(frozen=True)
class Flash:
    """Bytes at rest, by item."""

    backbone: int
    m: int
    p: int
    beta: int
    """The kept solution: β, with the class means that decide on "unknown"."""
    log: int
    """The database, but for the next two: embeddings, names, sample ids, classes and settings."""
    pictures: int
    marks: int

    @property
    def total(self) -> int:
        return self.backbone + self.m + self.p + self.beta + self.log + self.pictures + self.marks


def checkpoint_bytes(plan: Plan) -> tuple[int, int]:
    """Return the bytes of M and of P in a checkpoint."""
    recipe = plan.recipe
    entry = 8 if recipe.exact and plan.samples >= _WIDENS_AT_SAMPLES else 4
    p = plan.classes * (recipe.width * (entry if recipe.exact else 8) + 16)
    return packed.size(recipe.width) * entry + _SEALED_HEADER_BYTES, p


def solution_bytes(plan: Plan) -> int:
    return solution_type(plan.recipe).stored_bytes(plan.recipe, plan.classes) + _SEALED_HEADER_BYTES


def rows_between_checkpoints(plan: Plan) -> int:
    """Vectors are committed in whole batches, which overshoot the interval. Pictures come a few at a time."""
    return plan.interval if plan.backbone else math.ceil(plan.interval / BATCH_ROWS) * BATCH_ROWS


def picture_bytes(plan: Plan) -> int:
    """Return the bytes of a kept 4:3 photo."""
    side = max(_KEPT_SIDE, min(plan.backbone.height, plan.backbone.width) if plan.backbone else 0)
    return round(_JPEG_BYTES_A_PIXEL * _LONG_SIDE * side**2)


def _picture_slots(plan: Plan) -> int:
    return math.ceil(picture_bytes(plan) / PICTURE_SLOT_BYTES)


def kept_pictures(plan: Plan) -> int:
    return min(plan.samples, plan.picture_room // (_picture_slots(plan) * PICTURE_SLOT_BYTES))


def _one_picture_bytes(plan: Plan) -> float:
    """Return the bytes that one kept picture takes in the database."""
    return _picture_slots(plan) * page_use(plan.recipe.row_bytes).picture_slot_bytes if plan.picture_room else 0


def _mark_bytes(plan: Plan) -> int:
    return round(plan.removed * page_use(plan.recipe.row_bytes).mark_bytes)


def _database_bytes(plan: Plan) -> int:
    """Slots are filled again but never given back, so the file is as large as it ever had to be."""
    pages, every = page_use(plan.recipe.row_bytes), rows_between_checkpoints(plan)
    keep = plan.samples if plan.keep is None else plan.keep
    covered = plan.samples // every * every
    # Just before the last checkpoint, or now.
    slots = max(min(covered - every, keep) + every if covered else 0, min(covered, keep) + plan.samples - covered)
    rows = slots * pages.embedding_bytes + plan.samples * pages.sample_bytes + covered * pages.index_bytes
    return pages.empty_bytes + round(rows + plan.classes * pages.class_bytes)


def predict_flash(plan: Plan) -> Flash:
    """Predict the flash after one `learn` of all the samples and a solve. M and P wait for the first checkpoint."""
    m, p = checkpoint_bytes(plan) if plan.samples >= plan.interval else (0, 0)
    return Flash(
        backbone=plan.backbone.file_bytes if plan.backbone else 0,
        m=m,
        p=p,
        beta=solution_bytes(plan),
        log=_database_bytes(plan),
        pictures=round(kept_pictures(plan) * _one_picture_bytes(plan)),
        marks=_mark_bytes(plan),
    )


def measure_flash(folder: Path, plan: Plan) -> Flash:
    """Measure a store's files. Where one file holds several items, their shares are estimated."""

    def size(pattern: str) -> int:
        total = 0
        for path in folder.expanduser().glob(pattern):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    checkpoint, database, predicted = size("checkpoint-*.bin"), size(DATABASE), predict_flash(plan)
    m, p = checkpoint_bytes(plan)
    p = checkpoint * p // (m + p)
    marks = min(predicted.marks, database)
    pictures = max(database - marks - predicted.log, 0) if plan.picture_room else 0
    return Flash(size("backbone-*"), checkpoint - p, p, size(SOLUTION), database - pictures - marks, pictures, marks)


def room_bytes(plan: Plan) -> int:
    """Free space for a checkpoint, which is written beside the old one, and for the journal of its commit.

    That holds the pages that are wiped: those of the embeddings that are let go, or of a forgotten class.
    """
    pages, each = page_use(plan.recipe.row_bytes), plan.samples / plan.classes
    dropped = 0 if plan.keep is None else min(max(plan.samples - plan.keep, 0), rows_between_checkpoints(plan))
    logged = each if plan.keep is None else min(each, plan.keep + plan.interval)
    # Where classes were taught by turns, each of a class's samples has a page to itself.
    forgotten = logged * max(pages.embedding_bytes, pages.page_bytes)
    rows = min(plan.samples * (pages.sample_bytes + pages.index_bytes), max(each, plan.interval) * pages.page_bytes)
    changed = dropped * pages.embedding_bytes + forgotten + rows + _PAGES_AN_ENROLMENT * pages.page_bytes
    journal = min(changed, _database_bytes(plan)) + min(each, kept_pictures(plan)) * _one_picture_bytes(plan)
    return sum(checkpoint_bytes(plan)) + solution_bytes(plan) + round(journal)


def written_bytes_a_sample(plan: Plan, batch: int) -> float:
    """Return the long-run bytes written for each sample, if `batch` are enrolled at a time and solved after each."""
    pages, every = page_use(plan.recipe.row_bytes), math.ceil(plan.interval / batch) * batch
    # A page that changes goes first to the journal, then to the database.
    enrolment = 2 * _PAGES_AN_ENROLMENT * pages.page_bytes + solution_bytes(plan)
    # Once the log is full, a slot changes twice: when it is wiped, and when it is filled again.
    log = pages.embedding_bytes * (1 if plan.keep is None else 4) + 3 * pages.sample_bytes
    index = 2 * min(plan.samples * pages.index_bytes, every * pages.page_bytes)
    return enrolment / batch + log + _one_picture_bytes(plan) + (sum(checkpoint_bytes(plan)) + index) / every
