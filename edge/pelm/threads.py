"""Limits on BLAS's threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from pelm.head import blas

_lock = threading.Lock()
_has_ended: dict[Any, bool] = {}


@cache
def _controller(with_scipy: bool) -> Any:
    """A controller knows only the libraries that were loaded when it was made."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def blas_threads(count: int | None, load_scipy: bool = True) -> Iterator[None]:
    """Within the block BLAS uses `count` threads. None leaves it alone."""
    if count is None:
        yield
        return
    if load_scipy:
        blas.load()
    with _lock:
        limit = _controller(blas.is_loaded()).limit(limits=count, user_api="blas")
        _has_ended[limit] = False
    try:
        yield
    finally:
        # The limit is the whole process's, and threads leave in any order. Only newest first restores the original.
        with _lock:
            _has_ended[limit] = True
            while _has_ended and list(_has_ended.values())[-1]:
                _has_ended.popitem()[0].restore_original_limits()
