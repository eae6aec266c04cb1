"""Streams in pieces, so that memory does not grow with their length."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeAlias, TypeVar

T = TypeVar("T")
R = TypeVar("R")
Progress: TypeAlias = Callable[[int, int | None], None]
"""Called with the samples done and, where it is known, their total."""


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def map_ahead(function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """`map` on threads, in order, holding only a few items at a time."""
    if workers == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="pelm")
    pending: deque[Future[R]] = deque()
    is_abandoned = False
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except GeneratorExit:
        # The garbage collector may do this while its thread holds any lock, so waiting could be for ever.
        is_abandoned = True
        raise
    finally:
        pool.shutdown(wait=not is_abandoned, cancel_futures=True)


def counted(items: Iterable[T], total: int | None, progress: Progress | None) -> Iterator[T]:
    for done, item in enumerate(items, 1):
        if progress is not None:
            progress(done, total)
        yield item
