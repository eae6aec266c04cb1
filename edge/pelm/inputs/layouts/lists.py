"""A file that lists labelled pictures, named by the user or found in a folder."""

import re
from contextlib import suppress

from pelm.errors import Argument, InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.folders import footage_in, footage_under
from pelm.inputs.layouts import boxes, edge_impulse
from pelm.inputs.layouts.entries import Contents
from pelm.inputs.layouts.finder import Finder
from pelm.inputs.layouts.label_columns import ROBOFLOW_CLASSES
from pelm.inputs.layouts.listing import Listing, NoPicturesError
from pelm.inputs.parts import some
from pelm.inputs.places import Place, children, ending, first_bytes, is_file, locate, subfolders
from pelm.inputs.tables.sheet import Sheet

DOCUMENT_READERS = {".labels": edge_impulse.read_file, ".json": boxes.read_json_file}
FOLDERS_OF_PICTURES = {"images", "image", "imgs", "img", "pictures", "photos", "data", "dataset", "jpegimages", "files"}
"""Names that say only that the pictures are there."""
_FOLDERS_TRIED = 16


def finder_for(file: Place, source: DataSource) -> Finder:
    return Finder(file.parent, None if source.pictures is None else locate(source.pictures, source.encoding))


def read_listing(file: Place, sheet: Sheet, source: DataSource) -> Contents:
    return Listing(file, sheet, finder_for(file, source)).read(source.label_column)


def with_likely_folder(error: NoPicturesError, file: Place, sheet: Sheet) -> InputError:
    """The error, or a better one if a folder beside the list has pictures by those names."""
    for folder in subfolders(file.parent)[:_FOLDERS_TRIED]:
        with suppress(InputError):
            if footage_in(folder):
                Listing(file, sheet, Finder(file.parent, folder))
                return InputError(
                    f"The names in {file} do not lead to pictures, but {folder} has some by those names; give ",
                    Argument("pictures", str(folder)),
                    ".",
                )
    return error


def read_roboflow_list(folder: Place, source: DataSource) -> Contents | None:
    for name in (ROBOFLOW_CLASSES, "_annotations.csv"):
        if is_file(folder / name):
            return read_listing(folder / name, Sheet.read(folder / name, source.encoding), source)
    return None


def read_only_list(folder: Place, source: DataSource) -> Contents | None:
    """A CSV among pictures that are in no class folders, such as Hugging Face's `metadata.csv`."""
    lists = [file for file in children(folder) if _may_be_list(file)]
    inner = [each for each in subfolders(folder) if any(footage_under(each, (folder,)))] if lists else []
    if not lists or len(inner) > 1:
        return None
    may_be_class = any(each.name.lower() not in FOLDERS_OF_PICTURES for each in inner)
    try:
        if len(lists) > 1 or not (inner or footage_in(folder)):
            raise InputError(f"{folder} has no class folders; give one of its lists: {some(lists)}.")
        sheet = Sheet.read(lists[0], source.encoding)
        contents = Listing(lists[0], sheet, Finder(folder, folder)).read(source.label_column)
    except InputError:
        if may_be_class:
            return None
        raise
    return Contents(lists[0], contents.entries, [f"The labels are taken from {lists[0]}.", *contents.warnings])


def _may_be_list(file: Place) -> bool:
    """Most text files are notes."""
    if ending(file) == ".txt":
        return len(re.findall(rb"(?i)\.(jpe?g|png|bmp)[ ,;\t]", first_bytes(file, 1024))) > 1
    return ending(file) in (".csv", ".tsv") and is_file(file)
