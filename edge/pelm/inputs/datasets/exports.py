"""The exports of labelling tools: COCO, Create ML, Label Studio, CVAT, Pascal VOC, YOLO and Edge Impulse."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias
from xml.etree import ElementTree

from pelm.errors import Argument, InputError, require
from pelm.inputs.data_source import DataSource
from pelm.inputs.datasets.entries import FRACTIONS, Annotation, Dataset, Outline, annotate, outline, outline_round
from pelm.inputs.datasets.finder import FOLDERS_OF_PICTURES, Finder
from pelm.inputs.files import (
    Place,
    children,
    ending,
    footage_in,
    footage_under,
    is_file,
    is_folder,
    read_list,
    steps_between,
    subfolders,
)
from pelm.inputs.parts import part_called, part_of_folder
from pelm.inputs.tables.sheet import Sheet

DOCUMENT_ENDINGS = (".json", ".xml", ".labels")
_DOCUMENT_NAME = re.compile(
    r"(info|bounding_boxes)\.labels|_?annotations(\.\w+)?\.(json|xml)|(instances_.+|result|project-\d+-at-.+)\.json"
)
_PARSED_COPIES = 12
"""Parsed JSON or XML takes about this many times the memory of its text."""
_RECORDINGS = (".json", ".cbor", ".csv", ".wav")
_PERCENT = (100, 100)
_CORNER_AND_SIZE = ("x", "y", "width", "height")

Box: TypeAlias = tuple[object, Outline | None]


@contextmanager
def _expecting(file: Place, kind: str) -> Iterator[None]:
    """While a file from elsewhere is picked apart, whatever is missing or of the wrong type is the file's fault."""
    try:
        yield
    except (ValueError, SyntaxError, LookupError, TypeError, AttributeError, RecursionError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{file} cannot be read as {kind} ({fault}); export it again.") from error


def read_documents(folder: Place, source: DataSource) -> Dataset | None:
    """Read a folder by the file that a tool writes for all its pictures, or for each part, as in COCO's own layout."""
    inner = [folder / "annotations"] * is_folder(folder / "annotations")
    for place in (folder, *inner):
        if files := [file for file in children(place) if _DOCUMENT_NAME.fullmatch(file.name)]:
            break
    else:
        return None
    # A project with boxes has both of Edge Impulse's files, and the newer one says all.
    files = [file for file in files if file.name == "info.labels"] or files
    entries = []
    for file in files:
        subset = os.path.splitext(file.name)[0].partition("instances_")[2]
        own = next(filter(is_folder, [folder / "images" / subset, folder / subset] if subset else []), folder)
        finder = Finder.beside(file, source, own) if source.pictures else Finder(own, own)
        entries += _read_document(file, finder, part_of_folder(subset))
    return Dataset(files[0] if len(files) == 1 else folder, entries)


def read_document(file: Place, source: DataSource) -> Dataset:
    """Read a tool's file of labels that the user has named."""
    near = (each for folder in (file.parent, file.parent.parent) for each in subfolders(folder))
    pictures = next((folder for folder in near if folder.name.lower() == "images"), None)
    return Dataset(file, _read_document(file, Finder.beside(file, source, pictures), ""))


def _read_document(file: Place, finder: Finder, part: str) -> list[Annotation]:
    data = read_list(file, _PARSED_COPIES)
    if ending(file) == ".labels":
        with _expecting(file, "Edge Impulse's labels"):
            entries = list(_edge_impulse(json.loads(data), finder))
    elif ending(file) == ".xml":
        with _expecting(file, "CVAT's labels"):
            entries = list(_cvat(ElementTree.fromstring(data), finder))
    else:
        with _expecting(file, "the labels of COCO, Create ML or Label Studio"):
            document = json.loads(data)
            entries = list(_coco(document, finder, part) if isinstance(document, dict) else _tasks(document, finder))
    if entries and all(ending(entry.file) in _RECORDINGS for entry in entries):
        raise InputError(
            f"{file} lists recordings of sound or motion, not pictures; put the features of each in one row of a "
            "CSV, with its label."
        )
    if entries and not any(is_file(entry.file) for entry in entries):
        raise InputError(
            f"The pictures of {file} are not there, such as {entries[0].file.name}; name their folder with ",
            Argument("pictures"),
            ".",
        )
    return entries


def _coco(document: dict[str, Any], finder: Finder, part: str) -> Iterator[Annotation]:
    names = {category["id"]: category["name"] for category in document["categories"]}
    by_image = defaultdict(list)
    for thing in document["annotations"]:
        by_image[thing["image_id"]].append(thing)
    for image in document["images"]:
        size = image.get("width"), image.get("height")
        boxes = [(names[t["category_id"]], outline(t.get("bbox"), "corner", size)) for t in by_image[image["id"]]]
        yield from annotate(finder.find(image["file_name"]), boxes=boxes, part=part)


def _tasks(document: list[Any], finder: Finder) -> Iterator[Annotation]:
    """Read a list with an item for each picture, as Create ML and Label Studio's two forms of JSON have."""
    for item in document:
        if "data" in item:
            done = [each for each in item.get("annotations", []) if not each.get("was_cancelled")]
            name, values = _picture_of(item["data"]), [result["value"] for each in done for result in each["result"]]
        elif "annotations" in item:
            name, things = item.get("image") or item["imagefilename"], item["annotations"]
            boxes = [(thing["label"], _outline_in(thing.get("coordinates", {}), "centre")) for thing in things]
            yield from annotate(finder.find(name), boxes=boxes)
            continue
        else:
            name, choice = _picture_of(item), item.get("choice", [])
            values = [{"choices": [choice]}] if isinstance(choice, str) else [choice, *item.get("label", [])]
        values = [value for value in values if isinstance(value, dict)]
        labels = [label for value in values for label in value.get("choices", [])]
        yield from annotate(finder.find(name), labels, (box for value in values for box in _label_studio_boxes(value)))


def _picture_of(fields: dict[str, Any]) -> str:
    """Label Studio calls the field `image`, unless a project has given its only field another name."""
    return str(fields["image"] if "image" in fields or len(fields) != 1 else next(iter(fields.values())))


def _label_studio_boxes(value: dict[str, Any]) -> Iterator[Box]:
    for label in value.get("rectanglelabels", []):
        yield label, _outline_in(value, "corner", _PERCENT)
    for label in value.get("polygonlabels", []):
        yield label, outline_round([side for point in value["points"] for side in point], _PERCENT)


def _outline_in(fields: dict[str, Any], anchor: Any, extent: tuple[int, ...] = ()) -> Outline | None:
    return outline(map(fields.get, _CORNER_AND_SIZE), anchor, extent)


def _cvat(root: ElementTree.Element, finder: Finder) -> Iterator[Annotation]:
    if root.tag != "annotations" or root.find("image") is None:
        raise ValueError("it is not in the form 'CVAT for images'; for Pascal VOC give the folder")
    for image in root.iterfind("image"):
        size = image.get("width"), image.get("height")
        boxes: list[Box] = [
            (box.attrib["label"], outline(map(box.get, ("xtl", "ytl", "xbr", "ybr")), "sides", size))
            for box in image.iterfind("box")
        ]
        for polygon in image.iterfind("polygon"):
            boxes.append((polygon.attrib["label"], outline_round(re.split("[,;]", polygon.attrib["points"]), size)))
        tags = [tag.attrib["label"] for tag in image.iterfind("tag")]
        yield from annotate(finder.find(image.attrib["name"]), tags, boxes, part=part_called(image.get("subset", "")))


def _edge_impulse(document: dict[str, Any], finder: Finder) -> Iterator[Annotation]:
    # Older projects for object detection have no list of files.
    older = ({"path": path, "boundingBoxes": boxes} for path, boxes in document.get("boundingBoxes", {}).items())
    for record in older if "boundingBoxes" in document else document["files"]:
        file, part = finder.find(record["path"]), part_called(record.get("category") or "")
        boxes = [(box["label"], _outline_in(box, "corner")) for box in record.get("boundingBoxes") or []]
        label = {} if boxes else record.get("label") or {}
        spans = label["labels"] if label.get("type") == "multi-label" else [label] * (label.get("type") == "label")
        # A picture with no boxes, in a project that has them, is labelled with a dash.
        yield from annotate(file, [span["label"] for span in spans if span["label"] not in ("", "-")], boxes, part=part)


def read_voc(folder: Place, source: DataSource) -> Dataset | None:
    """Read Pascal VOC: an XML file for each picture, beside it or in a folder `Annotations`."""
    inner = {each.name.lower(): each for each in subfolders(folder)}
    notes = inner.get("annotations", folder)
    holder = next((inner[name] for name in inner if name in FOLDERS_OF_PICTURES and notes != folder), folder)
    pictures = {picture: notes / _with_ending(picture.name, ".xml") for picture in footage_in(holder)}
    if not any(map(is_file, pictures.values())):
        return None
    entries = []
    for picture, note in pictures.items():
        with _expecting(note, "Pascal VOC's labels"):
            root = ElementTree.fromstring(read_list(note, _PARSED_COPIES) if is_file(note) else "<annotation/>")
        size, boxes = (root.findtext("size/width"), root.findtext("size/height")), []
        for thing in root.iterfind("object"):
            sides = [thing.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
            boxes.append((thing.findtext("name", ""), outline(sides, "sides", size)))
        entries += annotate(picture, boxes=boxes)
    return Dataset(folder, entries)


def read_yolo(folder: Place, source: DataSource) -> Dataset | None:
    """Read YOLO: a text file for each picture, beside it or at the same place under `labels` as it under `images`."""
    images, labels = folder / "images", folder / "labels"
    listing = _yolo_listing(folder)
    if not is_folder(images) or not is_folder(labels) or any(footage_under(labels)):
        # A data.yaml above folders of parts describes those, which are read one by one.
        if listing is None or (ending(listing) == ".yaml" and not footage_in(folder)):
            return None
        images = labels = folder
    paths = {picture: steps_between(images, picture) for picture in footage_under(images)}
    notes = {picture: labels / _with_ending("/".join(steps), ".txt") for picture, steps in paths.items()}
    if images == folder and not any(map(is_file, notes.values())):
        return None
    if listing is None:
        raise InputError(
            f"{folder} is laid out for YOLO, but nothing names its classes; put data.yaml beside `images`."
        )
    (names, has_keypoints), entries = _yolo_classes(listing, source), []
    for picture, note in notes.items():
        with _expecting(note, "YOLO's labels"):
            lines = Sheet.read(note, None).lines() if is_file(note) else ()
            boxes = [_yolo_box(words, names, has_keypoints) for line in lines if (words := line.split())]
        part = next(filter(None, map(part_of_folder, paths[picture][:-1])), "")
        entries += annotate(picture, boxes=boxes, part=part)
    return Dataset(folder, entries)


def _yolo_box(words: list[str], names: dict[int, str], has_keypoints: bool) -> Box:
    """A class's number is followed by a centre and size, with perhaps a score or keypoints, or else by a polygon."""
    label, values = names[int(float(words[0]))], words[1:]
    if len(values) < 6 or has_keypoints:
        return label, outline(values[:4], "centre", FRACTIONS)
    return label, outline_round(values[: len(values) // 2 * 2], FRACTIONS)


def _yolo_listing(folder: Place) -> Place | None:
    """Find the file that names the classes."""
    names = ("data.yaml", "dataset.yaml", "obj.names", "classes.names", "_darknet.labels", "classes.txt")
    places = (folder, folder / "labels", folder.parent)
    return next(filter(is_file, (place / name for place in places for name in names)), None)


def _yolo_classes(file: Place, source: DataSource) -> tuple[dict[int, str], bool]:
    """Return the classes' names by number, and whether keypoints follow each box."""
    if ending(file) != ".yaml":
        return _numbered_lines(file, source), False
    yaml = require("yaml", None, "A YOLO export")
    with _expecting(file, "YOLO's names of classes"):
        try:
            # This loader leaves every value as text, so a class called `no` or `007` keeps its name.
            document = yaml.load("".join(Sheet.read(file, source.encoding).lines()), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(error) from error
        numbered = enumerate(names) if isinstance(names := document["names"], list) else names.items()
        return {int(number): name for number, name in numbered}, "kpt_shape" in document


def read_keras(folder: Place, source: DataSource) -> Dataset | None:
    """Read YOLO for Keras: on each line a picture's name, then each box's four sides and class, joined by commas."""
    file = folder / "_annotations.txt"
    if not is_file(file):
        return None
    names, entries = _numbered_lines(folder / "_classes.txt", source), []
    for index, line in _numbered_lines(file, source).items():
        if words := line.split():
            with _expecting(file, "YOLO's labels for Keras"):
                boxes = [(names[int(box[4])], outline(box[:4], "sides")) for box in (w.split(",") for w in words[1:])]
            entries += annotate(folder / words[0], boxes=boxes, line=index + 1)
    return Dataset(file, entries)


def _numbered_lines(file: Place, source: DataSource) -> dict[int, str]:
    return dict(enumerate(Sheet.read(file, source.encoding).lines()))


def _with_ending(name: str, new: str) -> str:
    return os.path.splitext(name)[0] + new
