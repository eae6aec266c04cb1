"""What a store's files are called and what each row adds to them, for a calculator that has no store at hand."""

from pelm.store.database import NAME as DATABASE
from pelm.store.files import SOLUTION
from pelm.store.page_use import PageUse, page_use
from pelm.store.slots import PICTURE_SLOT_BYTES

__all__ = ["DATABASE", "PICTURE_SLOT_BYTES", "SOLUTION", "PageUse", "page_use"]
