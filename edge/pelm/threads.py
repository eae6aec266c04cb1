"""Limits on BLAS's threads."""

import importlib
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any


@cache
def _controller(with_scipy: bool) -> Any:
    """A controller knows only the libraries that were loaded when it was made."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def blas_threads(count: int | None, load_scipy: bool = True) -> AbstractContextManager[object]:
    """Within the block BLAS uses `count` threads. None leaves it alone."""
    if count is None:
        return nullcontext()
    if load_scipy:
        importlib.import_module("scipy.linalg")
    limit: AbstractContextManager[object] = _controller("scipy.linalg" in sys.modules).limit(
        limits=count, user_api="blas"
    )
    return limit
