"""The exports of labelling tools: COCO, Create ML, Pascal VOC, YOLO and Edge Impulse."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

from pelm.errors import InputError, require
from pelm.inputs.data_source import DataSource
from pelm.inputs.datasets.entries import Annotation, Dataset, Finder, entries_for
from pelm.inputs.files import Place, ending, footage_in, footage_under, is_file, is_folder, read_list
from pelm.inputs.parts import part_called, part_of_folder
from pelm.inputs.tables.sheet import decode


def read_json_folder(folder: Place, source: DataSource) -> Dataset | None:
    for name in ("_annotations.coco.json", "_annotations.createml.json"):
        if is_file(folder / name):
            return read_json_file(folder / name, Finder(folder))
    return None


def read_json_file(file: Place, finder: Finder) -> Dataset:
    """COCO's is one object, and Create ML's a list."""
    with expecting(file, "COCO's or Create ML's labels"):
        document = read_json(file)
        if isinstance(document, list):
            pictures = [(item["image"], [box["label"] for box in item["annotations"]]) for item in document]
        else:
            pictures = _coco(document)
        entries = [entry for name, labels in pictures for entry in entries_for(finder.find(name), labels, boxed=True)]
    return Dataset(file, entries)


def _coco(document: dict[str, Any]) -> list[tuple[str, list[str]]]:
    names = {category["id"]: category["name"] for category in document["categories"]}
    labels = defaultdict(list)
    for box in document["annotations"]:
        labels[box["image_id"]].append(names[box["category_id"]])
    return [(image["file_name"], labels[image["id"]]) for image in document["images"]]


def read_voc(folder: Place, source: DataSource) -> Dataset | None:
    """Pascal VOC: an XML file beside each picture."""
    notes = {picture: _beside(picture, folder, ".xml") for picture in footage_in(folder)}
    entries = []
    if not any(map(is_file, notes.values())):
        return None
    for picture, note in notes.items():
        with expecting(note, "Pascal VOC's labels"):
            names = ElementTree.fromstring(read_list(note)).findall("object/name") if is_file(note) else []
        entries += entries_for(picture, [name.text or "" for name in names], boxed=True)
    return Dataset(folder, entries)


def read_yolo(folder: Place, source: DataSource) -> Dataset | None:
    """`images` and `labels` side by side, with or without a folder for each part in them."""
    images, labels = folder / "images", folder / "labels"
    if not is_folder(images) or not is_folder(labels) or any(footage_under(labels)):
        return None
    names, entries = _yolo_names(folder, source), []
    for picture in footage_under(images):
        inner = "" if picture.parent == images else picture.parent.name
        found = _yolo_labels(_beside(picture, labels / inner, ".txt"), names)
        entries += entries_for(picture, found, part=part_of_folder(inner), boxed=True)
    return Dataset(folder, entries)


def read_darknet(folder: Place, source: DataSource) -> Dataset | None:
    """YOLO's text files, each beside its picture."""
    if not is_file(folder / "_darknet.labels"):
        return None
    names, entries = _numbered_lines(folder / "_darknet.labels", source), []
    for picture in footage_in(folder):
        entries += entries_for(picture, _yolo_labels(_beside(picture, folder, ".txt"), names), boxed=True)
    return Dataset(folder, entries)


def read_keras(folder: Place, source: DataSource) -> Dataset | None:
    """A line for each picture: its name, then for each box four sides and a class's number, joined by commas."""
    file = folder / "_annotations.txt"
    if not is_file(file):
        return None
    names, entries = _numbered_lines(folder / "_classes.txt", source), []
    for index, line in _numbered_lines(file, source).items():
        if words := line.split():
            with expecting(file, "YOLO's labels for Keras"):
                found = [names[int(box.split(",")[4])] for box in words[1:]]
            entries += entries_for(folder / words[0], found, line=index + 1, boxed=True)
    return Dataset(file, entries)


def _yolo_labels(note: Place, names: dict[int, str]) -> list[str]:
    with expecting(note, "YOLO's labels"):
        lines = read_list(note).splitlines() if is_file(note) else []
        return [names[int(line.split()[0])] for line in lines if line.strip()]


def _numbered_lines(file: Place, source: DataSource) -> dict[int, str]:
    return dict(enumerate(decode(file, read_list(file), source.encoding)[0].splitlines()))


def _yolo_names(folder: Place, source: DataSource) -> dict[int, str]:
    for file in (folder / "data.yaml", folder.parent / "data.yaml", folder / "dataset.yaml"):
        if is_file(file):
            yaml = require("yaml", None, "A YOLO export")
            with expecting(file, "YOLO's names of classes"):
                try:
                    # This loader leaves every value as text, so a class called `no` or `007` keeps its name.
                    names = yaml.load(read_list(file), yaml.BaseLoader)["names"]
                except yaml.YAMLError as error:
                    raise ValueError(error) from error
                numbered = enumerate(names) if isinstance(names, list) else names.items()
                return {int(number): name.strip() for number, name in numbered}
    if is_file(file := folder / "classes.txt"):
        return _numbered_lines(file, source)
    raise InputError(f"{folder} is laid out for YOLO, but nothing names its classes; put data.yaml beside `images`.")


def _beside(picture: Place, folder: Place, ending: str) -> Place:
    return folder / (os.path.splitext(picture.name)[0] + ending)


_RECORDINGS = (".json", ".cbor", ".csv", ".wav")


def read_edge_impulse_folder(folder: Place, source: DataSource) -> Dataset | None:
    # Older projects for object detection have only the second.
    for name in ("info.labels", "bounding_boxes.labels"):
        if is_file(folder / name):
            return read_edge_impulse_file(folder / name, Finder(folder))
    return None


def read_edge_impulse_file(file: Place, finder: Finder) -> Dataset:
    with expecting(file, "Edge Impulse's labels"):
        document = read_json(file)
        if "files" in document:
            records = document["files"]
        else:
            records = [{"path": path, "boundingBoxes": boxes} for path, boxes in document["boundingBoxes"].items()]
        entries = [entry for record in records for entry in _edge_impulse_entries(record, finder)]
    if entries and all(ending(entry.file) in _RECORDINGS for entry in entries):
        raise InputError(
            f"{file} lists recordings of sound or motion, not pictures; put the features of each in one row of a "
            "CSV, with its label."
        )
    return Dataset(file, entries)


def _edge_impulse_entries(record: dict[str, Any], finder: Finder) -> list[Annotation]:
    file, part = finder.find(record["path"]), part_called(record.get("category") or "")
    if boxes := record.get("boundingBoxes"):
        return entries_for(file, [box["label"] for box in boxes], part=part, boxed=True)
    label = record.get("label") or {}
    if label.get("type") == "multi-label":
        return entries_for(file, [span["label"] for span in label["labels"]], part=part)
    # A picture with no boxes, in a project that has them, is labelled with a dash.
    is_labelled = label.get("type") == "label" and label["label"] not in ("", "-")
    return entries_for(file, [label["label"]] if is_labelled else [], part=part)


def read_json(file: Place) -> Any:
    return json.loads(read_list(file))


@contextmanager
def expecting(file: Place, kind: str) -> Iterator[None]:
    """While a file from elsewhere is picked apart, whatever is missing or of the wrong type is the file's fault."""
    try:
        yield
    except (ValueError, SyntaxError, LookupError, TypeError, AttributeError, RecursionError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{file} cannot be read as {kind} ({fault}); export it again.") from error
