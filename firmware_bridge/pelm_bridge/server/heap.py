"""Making glibc give back what the server has freed. With any other C library these do nothing."""

import ctypes
import sys

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MOST_ARENAS = -1, -3, -8
_NO_HUGE_PAGES = 41


def keep_small() -> None:
    """Left alone, glibc keeps a freed M, and a heap of its own, for each thread that has ever held one."""
    if _LIBC and (mallopt := getattr(_LIBC, "mallopt", None)):
        mallopt(_MOST_ARENAS, 1)
        mallopt(_MMAP_THRESHOLD, 2**20)
        mallopt(_TRIM_THRESHOLD, 2 * 2**20)
        # In 2 MiB pages, a buffer of which one row has been written costs all of that.
        _LIBC.prctl(_NO_HUGE_PAGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def trim() -> None:
    """Give back the holes in the heap. By itself glibc gives back only its top."""
    if malloc_trim := getattr(_LIBC, "malloc_trim", None):
        malloc_trim(0)
