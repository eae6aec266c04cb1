"""Named regions of a camera's view, and the square in which the page teaches.

A region's kind and its box each have a stamp, since a sync always carries kinds but carries boxes only when asked.
"""

import json
from collections.abc import Iterable, Sequence

from pelm import limits
from pelm.errors import InputError, StoreDamagedError
from pelm.inputs.labels import clean_label
from pelm.inputs.pictures.framing import parse_crop
from pelm.results import Box, Region
from pelm.store.change import Change
from pelm.store.db.schema import parse_regions
from pelm.store.reader import Reading
from pelm.store.requests import Result
from pelm.store.rows import UNSTAMPED, RegionRow, is_stamp, stamp_number

BROWSER = "browser"
"""In place of a camera's number: the camera of the browser that shows the page."""


def rows(store: Reading) -> dict[str, RegionRow]:
    return {row[0]: RegionRow(*row) for row in store.tables.everything("regions")}


def set_region(change: Change, name: str, box: str | Sequence[float], kind: str | None, camera: int | None) -> Region:
    """Add or move a region. One that exists keeps its kind and its camera, unless others are given."""
    if change.settings.backbone is None:
        raise InputError("A store of vectors sees no pictures, so it has no regions; use one with a backbone.")
    name, known = _name(name), rows(change)
    row, stamp = known.get(name, RegionRow(name, name)), change.next_stamp()
    if kind is not None:
        row = row._replace(kind=_name(kind), stamp=stamp)
    elif row.place_stamp and not row.place and row.kind != name:
        # It was removed, so this is a new region under an old name.
        row = row._replace(kind=name, stamp=stamp)
    if camera is None:
        camera = change.regions[name].camera if name in change.regions else 0
    take(change, [row._replace(place=json.dumps([_camera(camera), *_box(box)]), place_stamp=stamp)])
    return change.regions[name]


def remove_region(change: Change, name: str) -> Result:
    """Remove a region's box. What was taught through it stays, since other regions may share its kind."""
    if (region := change.regions.get(clean_label(name))) is None:
        raise InputError(f"There is no region {name!r}; `pelm region` lists them.")
    take(change, [rows(change)[region.name]._replace(place="", place_stamp=change.next_stamp())])
    return {}


def take(change: Change, new: Iterable[RegionRow]) -> None:
    """Take in rows that were made here or on another store. The later kind and the later box win."""
    known = rows(change)
    for row in new:
        if (merged := row.merged(known.get(row.name))) != known.get(row.name):
            known[row.name] = merged
            change.tables.put("regions", merged)
            change.saw_correction(stamp_number(max(merged.stamp, merged.place_stamp)))
    change.regions = parse_regions(known.values())
    if len(change.regions) > limits.MAX_REGIONS:
        raise InputError(f"A store holds at most {limits.MAX_REGIONS} regions; remove some, or use a second store.")


def check(new: Sequence[RegionRow]) -> None:
    """Raise ValueError unless rows from another store are sound."""
    try:
        parse_regions(new)
    except StoreDamagedError as error:
        raise ValueError(error) from error
    if not all(is_stamp(row.stamp) and is_stamp(row.place_stamp) for row in new):
        raise ValueError("a region's stamp is not one of pelm's")


def without_box(row: RegionRow) -> RegionRow:
    return row._replace(place="", place_stamp=UNSTAMPED)


def set_square(change: Change, camera: int | str, box: str | Sequence[float] | None) -> None:
    """Set the part of a camera's view that the page uses. None goes back to the whole view."""
    key = BROWSER if camera == BROWSER else str(_camera(camera))
    if box is None:
        change.squares.pop(key, None)
        change.tables.delete("squares", "camera = ?", key)
    else:
        change.squares[key] = _box(box)
        change.tables.put("squares", (key, json.dumps(change.squares[key])))


def _name(text: str) -> str:
    if "/" in (name := clean_label(text)):
        raise InputError(f"{name!r} has a slash, which separates a kind from its label; choose a name without one.")
    return name


def _camera(camera: int | str) -> int:
    if not str(camera).isdecimal() or int(camera) > limits.MAX_CAMERA:
        raise InputError(f"A camera's number is from 0 to {limits.MAX_CAMERA}, not {camera!r}.")
    return int(camera)


def _box(box: str | Sequence[float]) -> Box:
    try:
        if parsed := parse_crop(box):
            return parsed
    except InputError:
        pass
    raise InputError(f"A box is X,Y,W,H as fractions that lie inside the picture, like 0.1,0.2,0.5,0.5, not {box!r}.")
