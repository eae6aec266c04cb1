"""What a store takes on the card, and how much it writes there."""

import math
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from pelm.footprint import DATABASE, PICTURE_SLOT_BYTES, RESERVE, SOLUTION, PageUse, page_use, reserve_bytes
from pelm.head import packed
from pelm.head.classifier import solution_type
from pelm.inputs.pictures.framing import KEPT_SIDE
from pelm.limits import BATCH_ROWS, INBOX_BYTES
from pelm_host.budget.plan import Plan

_SEALED_HEADER_BYTES = 700
# A checkpoint widens to 64 bits once M's largest entry passes 2**31. The strongest column of real embeddings
# has an RMS near 90.
_WIDENS_AT_SAMPLES = 2**31 // 90**2
# SQLite's first page, the header, the class, the enrolment, and the last leaves and parents of the samples and the log.
_PAGES_AN_ENROLMENT = 7
_GRID_SLOT_BYTES = 16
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
    """The rest of the database: embeddings, names, sample ids, classes and settings."""
    pictures: int
    marks: int
    """The tombstones of removed samples."""
    reserve: int
    """A file that the store gives up when the disk is full, so that it can still forget."""

    @property
    def total(self) -> int:
        return sum(astuple(self))


def checkpoint_bytes(plan: Plan) -> tuple[int, int]:
    """Return the bytes of M and of P in a checkpoint."""
    recipe = plan.recipe
    entry = 8 if recipe.exact and plan.samples * plan.cells >= _WIDENS_AT_SAMPLES else 4
    p = plan.classes * (recipe.width * (entry if recipe.exact else 8) + 16)
    return packed.size(recipe.width) * entry + _SEALED_HEADER_BYTES, p


def solution_bytes(plan: Plan) -> int:
    recipe = plan.recipe
    if recipe.grid is None:
        return solution_type(recipe).stored_bytes(recipe, plan.classes) + _SEALED_HEADER_BYTES
    # Inspect keeps a whitening of M and the class means. Find keeps β, and two rows that give a thing's size.
    rows = plan.classes + (2 if plan.settings.intake.marks else recipe.width)
    return 4 * rows * recipe.width + _SEALED_HEADER_BYTES


def _pages(plan: Plan) -> PageUse:
    """A grid's cells lie in pages of their own: one of padding, and on average half of one that is left unfilled."""
    if plan.recipe.grid is None:
        return page_use(plan.recipe.row_bytes)
    pages, rows = page_use(_GRID_SLOT_BYTES), plan.rows_a_sample
    cells = plan.sample_bytes + rows * (1.5 * pages.page_bytes + pages.embedding_bytes)
    return replace(
        pages, embedding_bytes=cells, sample_bytes=rows * pages.sample_bytes, index_bytes=rows * pages.index_bytes
    )


def rows_between_checkpoints(plan: Plan) -> int:
    """Vectors are committed in whole batches, which overshoot the interval. Pictures come a few at a time."""
    return plan.interval if plan.backbone else math.ceil(plan.interval / BATCH_ROWS) * BATCH_ROWS


def picture_bytes(plan: Plan) -> int:
    """Return the bytes of a kept 4:3 photo."""
    side = max(KEPT_SIDE, math.isqrt(plan.pixels))
    return round(_JPEG_BYTES_A_PIXEL * _LONG_SIDE * side**2)


def _picture_slots(plan: Plan) -> int:
    return math.ceil(picture_bytes(plan) / PICTURE_SLOT_BYTES)


def kept_pictures(plan: Plan) -> int:
    return min(plan.samples, plan.picture_room // (_picture_slots(plan) * PICTURE_SLOT_BYTES))


def _one_picture_bytes(plan: Plan) -> float:
    """Return the bytes that one kept picture takes in the database."""
    return _picture_slots(plan) * _pages(plan).picture_slot_bytes if plan.picture_room else 0


def _mark_bytes(plan: Plan) -> int:
    return round(plan.removed * _pages(plan).mark_bytes)


def _listed_samples(plan: Plan) -> int:
    """Return how many samples have a row in the database. With `keep` at 0, a checkpoint drops their ids too."""
    return plan.samples % rows_between_checkpoints(plan) if plan.keep == 0 else plan.samples


def _database_bytes(plan: Plan) -> int:
    """Return the size of the database. It is as large as it was just before its last checkpoint, or as it is now."""
    pages, every = _pages(plan), rows_between_checkpoints(plan)
    keep = plan.samples if plan.keep is None else plan.keep
    covered = plan.samples // every * every
    # Just before the last checkpoint, or now.
    slots = max(min(covered - every, keep) + every if covered else 0, min(covered, keep) + plan.samples - covered)
    rows = slots * pages.embedding_bytes + _listed_samples(plan) * pages.sample_bytes
    rows += 0 if plan.keep == 0 else covered * pages.index_bytes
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
        reserve=reserve_bytes(
            round(_listed_samples(plan) * plan.rows_a_sample),
            kept_pictures(plan) * _picture_slots(plan),
            0 if plan.keep is None else m + p,
        ),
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
    pictures = (database - marks) * predicted.pictures // (predicted.pictures + predicted.log)
    log = database - pictures - marks
    return Flash(size("backbone-*"), checkpoint - p, p, size(SOLUTION), log, pictures, marks, size(RESERVE))


def room_bytes(plan: Plan) -> int:
    """Return the free space for a checkpoint, which is written beside the old one, and for its commit's journal.

    The journal holds the pages that are wiped: those of the embeddings that are let go, or of a forgotten class.
    """
    pages, each = _pages(plan), plan.samples / plan.classes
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
    pages, every = _pages(plan), math.ceil(plan.interval / batch) * batch
    # A page that changes goes first to the journal, then to the database.
    enrolment = 2 * _PAGES_AN_ENROLMENT * pages.page_bytes + solution_bytes(plan)
    # Once the log is full, a slot changes twice: when it is wiped, and when it is filled again.
    log = pages.embedding_bytes * (1 if plan.keep is None else 4) + 3 * pages.sample_bytes
    index = 2 * min(plan.samples * pages.index_bytes, every * pages.page_bytes)
    return enrolment / batch + log + _one_picture_bytes(plan) + (sum(checkpoint_bytes(plan)) + index) / every


def inbox_bytes(plan: Plan) -> int:
    """Return the room that a watch's inbox may come to take. Only a store that keeps pictures has one."""
    return INBOX_BYTES if plan.picture_room else 0
