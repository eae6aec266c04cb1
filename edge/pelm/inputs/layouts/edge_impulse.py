"""Edge Impulse's exports: `training` and `testing`, with an `info.labels` above them or in each."""

from typing import Any

from pelm.errors import InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.layouts.documents import expecting, read_json
from pelm.inputs.layouts.entries import Contents, Entry, entries_for
from pelm.inputs.layouts.finder import Finder
from pelm.inputs.parts import part_called
from pelm.inputs.places import Place, ending, is_file

_RECORDINGS = (".json", ".cbor", ".csv", ".wav")


def read_folder(folder: Place, source: DataSource) -> Contents | None:
    # Older projects for object detection have only the second.
    for name in ("info.labels", "bounding_boxes.labels"):
        if is_file(folder / name):
            return read_file(folder / name, Finder(folder))
    return None


def read_file(file: Place, finder: Finder) -> Contents:
    with expecting(file, "Edge Impulse's labels"):
        document = read_json(file)
        if "files" in document:
            records = document["files"]
        else:
            records = [{"path": path, "boundingBoxes": boxes} for path, boxes in document["boundingBoxes"].items()]
        entries = [entry for record in records for entry in _entries(record, finder)]
    if entries and all(ending(entry.file) in _RECORDINGS for entry in entries):
        raise InputError(
            f"{file} lists recordings of sound or motion, not pictures; put the features of each in one row of a "
            "CSV, with its label."
        )
    return Contents(file, entries)


def _entries(record: dict[str, Any], finder: Finder) -> list[Entry]:
    file, part = finder.find(record["path"]), part_called(record.get("category") or "")
    if boxes := record.get("boundingBoxes"):
        return entries_for(file, [box["label"] for box in boxes], part=part, boxed=True)
    label = record.get("label") or {}
    if label.get("type") == "multi-label":
        return entries_for(file, [span["label"] for span in label["labels"]], part=part)
    # A picture with no boxes, in a project that has them, is labelled with a dash.
    is_labelled = label.get("type") == "label" and label["label"] not in ("", "-")
    return entries_for(file, [label["label"]] if is_labelled else [], part=part)
