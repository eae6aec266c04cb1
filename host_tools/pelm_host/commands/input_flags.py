"""The flags that say how to read DATA or an IMAGE. Each set is for `flag_sets.expanded`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import typer
from typer import Option

from pelm.inputs.data_source import DEFAULT_FRAMES, MAX_FRAMES, DataSource, PathName

IMAGES_HELP = "Pictures, videos, folders, zips, globs or camera:N; or for vectors a CSV, .npz, .npy, or - for stdin."
Other = TypeVar("Other")


@dataclass(frozen=True)
class TableFlags:
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="A CSV's encoding, such as cp1251, if it is not Unicode or Western.")
    ] = None
    label_column: Annotated[
        str | None, Option(metavar="COLUMN", help="The CSV's column of labels, by its heading or its number from 1.")
    ] = None
    columns: Annotated[
        str | None, Option(metavar="A,B,...", help="The columns of measurements to use, in this order.")
    ] = None
    ignore: Annotated[str | None, Option(metavar="A,B,...", help="Columns of measurements to leave out.")] = None
    decimal: Annotated[
        str | None, Option(metavar=".|,", help="The decimal mark, where a number such as 1,234 could be either.")
    ] = None

    def source(self, path: PathName) -> DataSource:
        return DataSource(path, **self._options())

    def sources(self, images: Iterable[str | Other]) -> list[DataSource | Other]:
        """Wrap each path with these options. Anything else, such as a camera, stays as it is."""
        return [self.source(image) if isinstance(image, str) else image for image in images]

    def _options(self) -> dict[str, Any]:
        return {**vars(self), "columns": _items(self.columns), "ignore": _items(self.ignore)}


@dataclass(frozen=True)
class ImageFlags(TableFlags):
    frames: Annotated[
        int, Option(min=1, max=MAX_FRAMES, metavar="N", help="Frames to take from each video, spread over it.")
    ] = DEFAULT_FRAMES
    bits: Annotated[
        int | None, Option(min=1, max=16, metavar="N", help="How many bits of a 16-bit picture are in use, such as 12.")
    ] = None
    levels: Annotated[
        str | None, Option(metavar="BLACK,WHITE", help="The range of a 16-bit picture to show, such as 29000,31000.")
    ] = None

    def _options(self) -> dict[str, Any]:
        try:
            levels = tuple(map(int, _items(self.levels))) or None
        except ValueError as error:
            raise typer.BadParameter("give two whole numbers, such as 29000,31000.", param_hint="--levels") from error
        return {**super()._options(), "levels": levels}


@dataclass(frozen=True)
class DataFlags(ImageFlags):
    part: Annotated[
        str | None,
        Option(metavar="train|test|valid|all", help="The part of an export to use. Default: the one that suits."),
    ] = None
    pictures: Annotated[
        str | None, Option(metavar="FOLDER", help="Where a list's pictures are, if its paths do not lead to them.")
    ] = None
    min_per_class: Annotated[int, Option(min=1, metavar="N", help="Leave out classes with fewer samples.")] = 1


def _items(text: str | None) -> tuple[str, ...]:
    return tuple(item.strip() for item in (text or "").split(",") if item.strip())
