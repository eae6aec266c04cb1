"""Boxes and masks from labelling tools. Every export of one scene must give the same marks."""

import io
import json
from dataclasses import astuple

import numpy as np
import pytest
from PIL import Image

from pelm import DataSource, InputError
from pelm.inputs.intake import Intake
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.sources import find_data, find_images
from pelm.results import Mark
from tests.edge.test_layouts import write

WIDTH, HEIGHT = 200, 100
BOXES = [("bolt", 20, 10, 40, 30), ("nut", 100, 50, 100, 20), ("bolt", 60, 60, 20, 40)]
"""Label, left, top, width and height, in pixels."""
MARKS = [(label, (x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT) for label, x, y, w, h in BOXES]
NAMES = ["bolt", "nut"]


def encoded(values, kind="JPEG", **options):
    Image.fromarray(values).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


PHOTO = encoded(np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8))
MASK = encoded(np.pad(np.full((40, 60), 255, np.uint8), [(30, 30), (70, 70)]), "PNG")
YOLO = "".join(f"{NAMES.index(label)} {x} {y} {w} {h}\n" for label, x, y, w, h in MARKS)
POLYGONS = "".join(
    f"{NAMES.index(label)} {x - w / 2} {y} {x} {y - h / 2} {x + w / 2} {y + h / 2}\n" for label, x, y, w, h in MARKS
)
COCO = {
    "categories": [{"id": i, "name": name} for i, name in enumerate(NAMES)],
    "images": [{"id": i, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT} for i, name in enumerate("ab")],
    "annotations": [{"image_id": 0, "category_id": NAMES.index(label), "bbox": box} for label, *box in BOXES],
}
VOC = "<annotation>{}</annotation>".format(
    "".join(
        f"<object><name>{label}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax>"
        f"<ymax>{y + h}</ymax></bndbox></object>"
        for label, x, y, w, h in BOXES
    )
)
CVAT = "".join(f'<box label="{label}" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>' for label, x, y, w, h in BOXES)
IMPULSE = [{"label": label, "x": x, "y": y, "width": w, "height": h} for label, x, y, w, h in BOXES]
CREATE_ML = [
    {"label": label, "coordinates": {"x": x + w / 2, "y": y + h / 2, "width": w, "height": h}}
    for label, x, y, w, h in BOXES
]
STUDIO = [{"x": x / 2, "y": y, "width": w / 2, "height": h, "rectanglelabels": [label]} for label, x, y, w, h in BOXES]
SIDES = "".join(f"a.jpg,{x},{y},{x + w},{y + h},{label}\n" for label, x, y, w, h in BOXES) + "b.jpg,,,,,\n"
EXPORTS = {
    "YOLO": ("train/images/", {"train/labels/a.txt": YOLO, "data.yaml": "names: [bolt, nut]"}),
    "YOLO's polygons": ("images/train/", {"labels/train/a.txt": POLYGONS, "data.yaml": "names: [bolt, nut]"}),
    "CVAT's YOLO": ("obj_train_data/", {"obj_train_data/a.txt": YOLO, "obj.names": "bolt\nnut\n"}),
    "labelImg's YOLO": ("", {"a.txt": YOLO, "classes.txt": "bolt\r\nnut\r\n"}),
    "Roboflow's COCO": ("train/", {"train/_annotations.coco.json": json.dumps(COCO)}),
    "COCO": ("images/default/", {"annotations/instances_default.json": json.dumps(COCO)}),
    "Roboflow's VOC": ("", {"a.xml": VOC}),
    "VOC": ("JPEGImages/", {"Annotations/a.xml": VOC}),
    "CVAT": (
        "images/",
        {"annotations.xml": f'<annotations><image name="a.jpg">{CVAT}</image><image name="b.jpg"/></annotations>'},
    ),
    "Edge Impulse": ("", {"bounding_boxes.labels": json.dumps({"boundingBoxes": {"a.jpg": IMPULSE, "b.jpg": []}})}),
    "Create ML": (
        "",
        {
            "annotations.json": json.dumps(
                [{"image": "a.jpg", "annotations": CREATE_ML}, {"image": "b.jpg", "annotations": []}]
            )
        },
    ),
    "Label Studio": (
        "images/",
        {"result.json": json.dumps([{"image": "/data/upload/1/0a1b2c3d-a.jpg", "label": STUDIO}, {"image": "b.jpg"}])},
    ),
    "RetinaNet": ("", {"_annotations.csv": SIDES}),
    "TensorFlow": ("", {"_annotations.csv": "filename,xmin,ymin,xmax,ymax,class\n" + SIDES}),
}


def assert_marks(sample, expected):
    assert [mark.label for mark in sample.marks] == [mark[0] for mark in expected]
    np.testing.assert_allclose([astuple(mark)[1:] for mark in sample.marks], [mark[1:] for mark in expected])


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("tool", EXPORTS)
def test_an_export_gives_its_boxes_as_marks_or_else_as_labels(tmp_path, tool, packed):
    folder, files = EXPORTS[tool]
    data = write(
        tmp_path / ("x.zip" if packed else "x"), {**files, f"{folder}a.jpg": PHOTO, f"{folder}b.jpg": PHOTO}, packed
    )
    marked, background = find_data(data, marks=True)
    assert_marks(marked, MARKS)
    assert marked.label is None and background.marks == ()
    assert [sample.label for sample in find_data(data)] == NAMES


def test_tags_from_cvat_and_label_studio_are_classes(tmp_path):
    tags = "".join(f'<image name="{name}.jpg"><tag label="{name}"/></image>' for name in NAMES)
    tasks = [
        {"data": {"image": f"/data/{name}.jpg"}, "annotations": [{"result": [{"value": {"choices": [name]}}]}]}
        for name in NAMES
    ]
    pictures = {f"cvat/images/{name}.jpg": PHOTO for name in NAMES}
    write(
        tmp_path,
        {**pictures, "cvat/annotations.xml": f"<annotations>{tags}</annotations>", "t.json": json.dumps(tasks)},
    )
    with pytest.raises(InputError, match="`pictures`"):
        find_data(tmp_path / "t.json")
    for data in ("cvat", "cvat/annotations.xml"), (DataSource(tmp_path / "t.json", pictures=tmp_path / "cvat"),):
        for each in data:
            assert [sample.label for sample in find_data(tmp_path / each if isinstance(each, str) else each)] == NAMES
    with pytest.raises(InputError, match="has no boxes"):
        find_data(tmp_path / "cvat", marks=True)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_on_a_picture_that_was_lying_down_are_stood_up_with_it(tmp_path, orientation):
    from PIL import ImageOps

    values, exif = np.zeros((HEIGHT, WIDTH), np.uint8), Image.Exif()
    values[10:40, 20:60], exif[0x0112] = 255, orientation
    data = encoded(values, "PNG", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    left, top, right, bottom = np.divide(upright.getbbox(), 2 * upright.size)
    document = {**COCO, "images": COCO["images"][:1], "annotations": COCO["annotations"][:1]}
    (sample,) = find_data(write(tmp_path, {"a.jpg": data, "_annotations.coco.json": json.dumps(document)}), marks=True)
    assert_marks(sample, [("bolt", (left + right) / 2, (top + bottom) / 2, right - left, bottom - top)])


def test_a_box_is_cut_to_its_picture_and_an_empty_one_is_named(tmp_path):
    samples = find_data(
        write(tmp_path, {"a.jpg": PHOTO, "a.txt": "0 1 .5 .4 .2\n0 .5 .5 0 0", "obj.names": "x"}), marks=True
    )
    assert_marks(*samples, [("x", 0.9, 0.5, 0.2, 0.2)])
    assert "empty one, for a.jpg" in samples.warnings[0]


def test_pairs_of_a_picture_and_its_marks():
    marked, background = find_data([(PHOTO, [Mark(*MARKS[0]), MARKS[1], MARKS[0]]), (PHOTO, [])])
    assert_marks(marked, MARKS[:2])
    assert background.marks == ()
    for wrong in (BOXES[0], ("bolt", 0.5, 0.5), ("bolt", 0.5, 0.5, 0, 0.1), ("bolt", np.nan, 0.5, 0.1, 0.1), 7):
        with pytest.raises(InputError, match="is not a mark"):
            find_data([(PHOTO, [wrong])])


@pytest.mark.parametrize(
    "mask",
    [
        "test/bad/7.png",
        "test/bad/7_mask.png",
        "test/bad/masks/7.png",
        "test/mask/bad/7.png",
        "ground_truth/bad/7_mask.png",
    ],
)
def test_a_mask_belongs_to_its_picture_and_is_never_a_sample(tmp_path, mask):
    write(tmp_path, {"train/good/7.jpg": PHOTO, "test/good/7.jpg": PHOTO, "test/bad/7.jpg": PHOTO, mask: MASK})
    for data in (tmp_path, tmp_path / "test"):
        assert [(each.label, each.mask) for each in find_data(data, part="test")] == [
            ("bad", tmp_path / mask),
            ("good", None),
        ]
    assert [(each.label, each.mask) for each in find_data(tmp_path)] == [("good", None)]
    assert find_images(tmp_path / "test/bad", Intake(1, Framing(8, 8))).total == 1


def test_a_class_may_be_called_mask(tmp_path):
    drawing = encoded(np.full((20, 20, 3), (90, 160, 220), np.uint8), "PNG")
    write(tmp_path, {"mask/1.png": drawing, "no_mask/1.jpg": PHOTO, "no_mask/1.png": PHOTO})
    assert [sample.label for sample in find_data(tmp_path)] == ["mask", "no_mask", "no_mask"]
