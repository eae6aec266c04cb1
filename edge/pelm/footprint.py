"""What a store's files are called and what each row adds to them, for a calculator that has no store at hand."""

from pathlib import Path

from pelm.store import Store
from pelm.store.database import FORMAT_VERSION
from pelm.store.database import NAME as DATABASE
from pelm.store.files import SOLUTION
from pelm.store.page_use import PageUse, page_use
from pelm.store.slots import PICTURE_SLOT_BYTES

__all__ = ["DATABASE", "PICTURE_SLOT_BYTES", "SOLUTION", "PageUse", "is_of_older_format", "page_use"]


def is_of_older_format(folder: Path) -> bool:
    """Whether the store's next change will migrate it."""
    with Store(folder) as store:
        return store.state().format_version < FORMAT_VERSION
