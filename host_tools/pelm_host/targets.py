"""TARGET on the command line → something with `Learner`'s methods."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pelm.target import Target


@contextmanager
def open_target(name: str, baud: int, trace: bool, threads: int | None = None) -> "Iterator[Target]":
    from pelm import Learner

    with closing(Learner.open(name, threads=threads)) as target:
        yield target
