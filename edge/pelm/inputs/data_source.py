"""A path together with the options that say how to read it."""

import io
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TypeAlias

from pelm.errors import Argument, InputError

PathName: TypeAlias = str | os.PathLike[str]
PARTS = ("train", "test", "valid", "all")
STDIN = "-"
DEFAULT_FRAMES = 20
MAX_FRAMES = 10_000
_DEEPEST = 2**16 - 1


@dataclass(frozen=True)
class DataSource:
    """A path with its reading options. It goes wherever a path to data or to images does."""

    path: PathName
    _: KW_ONLY
    part: str | None = None
    """Which part of a data set to use: `train`, `test`, `valid` or `all`. The default suits the call."""
    pictures: PathName | None = None
    """The folder that holds a list's pictures, if its paths do not lead to them."""
    encoding: str | None = None
    """The encoding of a list, a table or an old archive's names, such as `cp1251`."""
    label_column: str | int | None = None
    """A column's heading, or its number from 1."""
    columns: Sequence[str | int] = ()
    """The columns of a table that make its vectors, in this order. By default, all that hold measurements."""
    ignore: Sequence[str | int] = ()
    """Columns of a table to leave out."""
    decimal: str | None = None
    """`.` or `,`, where a table's numbers could be read either way."""
    bits: int | None = None
    """How many bits of a 16-bit picture are in use."""
    levels: tuple[int, int] | None = None
    """The values of black and white in a 16-bit picture, as for a thermal camera."""
    frames: int = DEFAULT_FRAMES
    """How many frames are taken from each video, spread over it."""
    min_per_class: int = 1
    """Classes with fewer samples than this are left out."""

    def __post_init__(self) -> None:
        if self.part not in (None, *PARTS):
            raise InputError(Argument("part"), f" must be one of {', '.join(PARTS)}, not {self.part!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(Argument("decimal"), f" must be '.' or ',', not {self.decimal!r}.")
        if not 1 <= self.frames <= MAX_FRAMES:
            raise InputError(Argument("frames"), f" must be from 1 to {MAX_FRAMES:,}, not {self.frames}.")
        if isinstance(self.columns, str) or isinstance(self.ignore, str):
            raise InputError(Argument("columns"), " and ", Argument("ignore"), " each take a list of columns.")
        self._check_depth()
        self._check_encoding()

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path)

    @property
    def black_and_white(self) -> tuple[int, int] | None:
        return self.levels if self.bits is None else (0, 2**self.bits - 1)

    def _check_depth(self) -> None:
        if self.bits is not None and self.levels is not None:
            raise InputError(Argument("bits"), " and ", Argument("levels"), " both scale a picture; give only one.")
        if self.bits is not None and not 1 <= self.bits <= 16:
            raise InputError(Argument("bits"), f" must be from 1 to 16, not {self.bits}.")
        if self.levels is not None and not (len(self.levels) == 2 and 0 <= self.levels[0] < self.levels[1] <= _DEEPEST):
            raise InputError(Argument("levels"), f" takes a lower and a higher value, from 0 to {_DEEPEST}.")

    def _check_encoding(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError as error:
            raise InputError(
                Argument("encoding"), f" takes a name such as cp1250, cp1251, gbk or shift_jis, not {self.encoding!r}."
            ) from error


def as_source(name: PathName) -> DataSource:
    return name if isinstance(name, DataSource) else DataSource(name)


def expand(name: PathName) -> Path:
    """Return the path with `~` expanded, which Windows shells leave to the program."""
    if not os.fspath(name):
        raise InputError("A path is empty; name a file or a folder.")
    return Path(name if os.path.lexists(name) else os.path.expanduser(name))
