"""What a store's files are called and what each row adds to them, for a calculator that has no store at hand."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random

from pelm.store import Store
from pelm.store.change import grid_tail_bytes
from pelm.store.db import database
from pelm.store.db.database import FORMAT_VERSION
from pelm.store.db.database import NAME as DATABASE
from pelm.store.db.schema import FORMAT_3, index_hashes
from pelm.store.db.slots import PICTURE_SLOT_BYTES, log_slot_bytes
from pelm.store.db.tables import PAGE_BYTES, Row, Tables
from pelm.store.files import RESERVE, SOLUTION
from pelm.store.rows import ID_BYTES, EnrolmentRow, Identity, Placement, SampleRow
from pelm.store.store import reserve_bytes

__all__ = [
    "DATABASE",
    "PICTURE_SLOT_BYTES",
    "RESERVE",
    "SOLUTION",
    "PageUse",
    "grid_tail_bytes",
    "is_of_older_format",
    "marked_pictures",
    "page_use",
    "reserve_bytes",
]


def is_of_older_format(folder: Path) -> bool:
    """Whether the store's next change will migrate it."""
    with Store(folder) as store:
        return store.state().format_version < FORMAT_VERSION


def marked_pictures(folder: Path) -> int:
    """Count the pictures of a store that learns from marks. Its classes count only the marks."""
    with Store(folder) as store:
        return sum(entry.count for entry in store.state().live if entry.kind == "picture")


_SMALL_ROWS = 1500
_TYPICAL_LABEL = "a typical label"


@dataclass(frozen=True)
class PageUse:
    """Bytes of the database."""

    page_bytes: int
    empty_bytes: int
    embedding_bytes: float
    """A kept embedding, with its name."""
    sample_bytes: float
    """A sample's row, which outlasts its embedding."""
    index_bytes: float
    """Its place in the index, once a checkpoint holds it."""
    picture_slot_bytes: float
    mark_bytes: float
    enrolment_bytes: float
    class_bytes: float


@cache
def page_use(row_bytes: int) -> PageUse:
    """For a store whose logged rows are this long."""
    random = Random(0)
    with closing(database.temporary()) as connection:
        tables = Tables(connection, FORMAT_3, FORMAT_3.no_tallies())

        def size() -> int:
            return int(tables.ask("PRAGMA page_count")[0][0]) * PAGE_BYTES

        def each(table: str, row: Callable[[int], Row], count: int = _SMALL_ROWS) -> float:
            before = size()
            tables.insert(table, map(row, range(1000, 1000 + count)))
            return (size() - before) / count

        def id() -> bytes:
            return random.randbytes(ID_BYTES)

        empty, slot = size(), bytes(log_slot_bytes(row_bytes))
        embedding = each("log", lambda n: (n, slot), min(max(2**20 // len(slot), 24), _SMALL_ROWS))
        sample = each("samples", lambda n: SampleRow(n, id(), id(), b"", id() + id(), 2**62, 200, 2, n, b""))
        before_index = size()
        index_hashes(tables, 0, 2**62)
        return PageUse(
            page_bytes=PAGE_BYTES,
            empty_bytes=empty,
            embedding_bytes=embedding,
            sample_bytes=sample,
            index_bytes=(size() - before_index) / _SMALL_ROWS,
            picture_slot_bytes=each("pictures", lambda n: (n, bytes(PICTURE_SLOT_BYTES)), 200),
            mark_bytes=each("marks", lambda n: Placement(id())),
            enrolment_bytes=each("enrolments", lambda n: EnrolmentRow(n, id(), 2**61, 2**31, "raspberrypi", 20, 1)),
            class_bytes=each("classes", lambda n: (n, _TYPICAL_LABEL, 100, "thing", "[]"))
            + each("identities", lambda n: Identity(id(), _TYPICAL_LABEL)),
        )
