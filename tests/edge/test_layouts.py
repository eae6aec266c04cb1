"""Other tools' exports, packed or not. Each must give the classes of the plain copy, and say what it took."""

import json
import shutil
import zipfile

import numpy as np
import pytest

from pelm import DataSource, InputError
from pelm.inputs import archives
from pelm.inputs.intake import Intake
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import load
from pelm.inputs.sources import find_data, find_images

CLASSES = ["bolt", "nut", "washer"]

PICTURES = Intake(1, Framing(224, 224, "crop"))


def things(part):
    """(id, label). A picture's content is its part and id, which is all that these tests read of it."""
    return [(f"{part[:2]}{label[0]}{i}", label) for label in CLASSES for i in range(2)]


def picture(name):
    return b"\xff\xd8\xff" + name.encode()


def class_folders(part):
    return {f"{part}/{label}/{name}.jpg": picture(name) for name, label in things(part)}


def flat(part, folder=""):
    return {f"{part}/{folder}{name}.jpg": picture(name) for name, _ in things(part)}


def one_hot(part):
    rows = [f"{name}.jpg, 0, " + ", ".join(str(int(label == c)) for c in CLASSES) for name, label in things(part)]
    return {**flat(part), f"{part}/_classes.csv": "\n".join(["filename, Unlabeled, bolt, nut, washer", *rows])}


def tensorflow(part):
    rows = [f"{name}.jpg,64,64,{label},1,1,9,{side}" for name, label in things(part) for side in (8, 9)]
    return {
        **flat(part),
        f"{part}/_annotations.csv": "\n".join(["filename,width,height,class,xmin,ymin,xmax,ymax", *rows]),
    }


def retinanet(part):
    return {**flat(part), f"{part}/_annotations.csv": "".join(f"{n}.jpg,1,2,30,40,{c}\n" for n, c in things(part))}


def coco(part):
    document = {
        "categories": [{"id": i, "name": name} for i, name in enumerate(["parts", *CLASSES])],
        "images": [{"id": i, "file_name": f"{name}.jpg"} for i, (name, _) in enumerate(things(part))],
        "annotations": [{"image_id": i, "category_id": 1 + CLASSES.index(c)} for i, (_, c) in enumerate(things(part))],
    }
    return {**flat(part), f"{part}/_annotations.coco.json": json.dumps(document)}


def create_ml(part):
    document = [{"image": f"{name}.jpg", "annotations": [{"label": label}]} for name, label in things(part)]
    return {**flat(part), f"{part}/_annotations.createml.json": json.dumps(document)}


def voc(part):
    note = "<annotation><object><name>{}</name></object></annotation>"
    return {**flat(part), **{f"{part}/{name}.xml": note.format(label) for name, label in things(part)}}


def yolo(part):
    notes = {f"{part}/labels/{name}.txt": f"{CLASSES.index(label)} .5 .5 .2 .2\n" for name, label in things(part)}
    return {**flat(part, "images/"), **notes, "data.yaml": "nc: 3\nnames: ['bolt', 'nut', 'washer']\n"}


def yolo_by_kind(part):
    files = {"/".join([*name.split("/")[1::-1], *name.split("/")[2:]]): content for name, content in yolo(part).items()}
    return {**files, "data.yaml": "names:\n  0: bolt\n  1: nut\n  2: washer\n"}


def darknet(part):
    notes = {f"{part}/{name}.txt": f"{CLASSES.index(label)} .5 .5 .2 .2" for name, label in things(part)}
    return {**flat(part), **notes, f"{part}/_darknet.labels": "\n".join(CLASSES)}


def keras(part):
    lines = "".join(f"{name}.jpg 1,2,30,40,{CLASSES.index(label)}\n" for name, label in things(part))
    return {**flat(part), f"{part}/_annotations.txt": lines, f"{part}/_classes.txt": "\n".join(CLASSES)}


def dotted(part):
    return {f"{part}/{label}.{name}.jpg.3s4.ingestion-7.jpg": picture(name) for name, label in things(part)}


def impulse_records(part, folder=""):
    return [
        {"path": f"{folder}{n}.jpg", "category": part, "label": {"type": "label", "label": c}, "boundingBoxes": []}
        for n, c in things(part)
    ]


def impulse(part):
    return {**flat(part), f"{part}/info.labels": json.dumps({"version": 1, "files": impulse_records(part)})}


def impulse_above(part):
    records = impulse_records("testing", "testing/") + impulse_records("training", "training/")
    return {**flat(part), "info.labels": json.dumps({"version": 1, "files": records})}


def impulse_boxes(part):
    boxes = {f"{name}.jpg": [{"label": label, "x": 1}] for name, label in things(part)}
    return {**flat(part), f"{part}/bounding_boxes.labels": json.dumps({"version": 1, "boundingBoxes": boxes})}


def hugging_face(part):
    return {
        **flat(part),
        f"{part}/metadata.csv": "file_name,label\n" + "".join(f"{n}.jpg,{c}\n" for n, c in things(part)),
    }


def write(root, files, packed=False):
    if packed:
        with zipfile.ZipFile(root, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return root
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def read(data, **options):
    samples = find_data(data, **options)
    found = sorted((load(sample).content[3:].decode(), sample.label) for sample in samples)
    assert samples.total == len(found)
    return found, " ".join(samples.warnings)


ROBOFLOW = [class_folders, one_hot, tensorflow, retinanet, coco, create_ml, voc, yolo, yolo_by_kind, darknet, keras]
IMPULSE = [dotted, impulse, impulse_above, impulse_boxes]


@pytest.mark.parametrize("form", ["folder", "zip", "folder in a zip", "folder in a folder"])
@pytest.mark.parametrize("layout", [*ROBOFLOW, *IMPULSE, hugging_face])
def test_an_export_gives_its_training_part_to_learn_and_its_test_part_to_evaluate(tmp_path, layout, form):
    parts = ["training", "testing"] if layout in IMPULSE else ["train", "test", "valid"]
    files = {name: content for part in parts for name, content in layout(part).items()}
    files |= {"README.roboflow.txt": "Notes", "__MACOSX/._train": "x"}
    files = {("export v1/" if " in " in form else "") + name: content for name, content in files.items()}
    data = write(tmp_path / ("data.zip" if "zip" in form else "data"), files, packed="zip" in form)
    found, said = read(data)
    assert found == things("train") and "Only the training part" in said
    assert ("boxes" in said) == (layout not in (class_folders, one_hot, hugging_face, dotted, impulse, impulse_above))
    found, said = read(data, part="test")
    assert found == things("test") and "Only the test part" in said
    assert len(read(DataSource(data, part="all"))[0]) == 6 * len(parts) == 6 * len(find_data(data).parts)


def test_a_part_that_is_missing_or_has_no_labels(tmp_path):
    data = write(tmp_path / "a", {**class_folders("train"), **flat("test")})
    assert read(data)[0] == things("train")
    with pytest.raises(InputError, match="test holds no labelled samples"):
        find_data(data, part="test")
    write(data, class_folders("val"))
    found, said = read(data, part="test")
    assert found == things("val") and "no labelled test part, so its validation part is used" in said
    only_train = write(tmp_path / "b", class_folders("seg_train"))
    assert "so its training part is used" in read(only_train, part="test")[1]
    with pytest.raises(InputError, match="has no test part"):
        find_data(DataSource(only_train, part="test"))


@pytest.mark.parametrize(
    "names", [("train", "bus", "test"), ("valid", "invalid"), ("toy_train",), ("a_test", "b_test")]
)
def test_classes_that_are_named_like_parts_stay_classes(tmp_path, names):
    data = write(tmp_path, {f"{name}/0.jpg": picture(name) for name in names})
    assert read(data) == (sorted(zip(names, names, strict=True)), "")


def test_class_folders_that_lie_one_too_deep(tmp_path):
    files = class_folders("parts")
    assert read(write(tmp_path / "a.zip", files, packed=True))[0] == things("parts")
    assert read(tmp_path / "a.zip" / "parts")[0] == things("parts")
    assert read(shutil.copy(tmp_path / "a.zip", tmp_path / "download"))[0] == things("parts")
    with pytest.raises(InputError, match=r"give \S+parts to learn bolt, nut, washer"):
        find_data(write(tmp_path / "a", files))


@pytest.mark.parametrize("packed", [True, False])
def test_a_teachable_machine_project(tmp_path, packed):
    labels = {"a": "Class 1", "b": "nuts/bolts", "c": "v1.2", "d": "茶"}
    files = {f"{label}-!-0.jpg": picture(name) for name, label in labels.items()} | {"manifest.json": "{}"}
    assert read(write(tmp_path / "project.tm", files, packed)) == (list(labels.items()), "")


def test_teachable_machine_s_downloads_of_each_class(tmp_path):
    for label in CLASSES:
        write(tmp_path / f"{label}-samples.zip", {"0.jpg": picture(label)}, packed=True)
    assert read(tmp_path)[0] == list(zip(CLASSES, CLASSES, strict=True))
    (sample,) = find_images(tmp_path / "nut-samples.zip", PICTURES)
    assert load(sample).content == picture("nut")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"info.labels": "{"}, "cannot be read as Edge Impulse's labels"),
        ({"info.labels": '{"files": [{"label": 3}]}'}, "it lacks 'path'"),
        ({"info.labels": '{"files": [{"path": "a.cbor"}]}'}, "recordings"),
        ({"_annotations.coco.json": "[1]"}, "COCO"),
        ({"a.jpg": "", "a.xml": "<a"}, "Pascal VOC"),
        ({"images/a.jpg": "", "labels/a.txt": "0"}, "data.yaml"),
        ({"images/a.jpg": "", "labels/a.txt": "0", "data.yaml": "names: ["}, "YOLO's names"),
        ({"images/a.jpg": "", "labels/a.txt": "4", "data.yaml": "names: [a]"}, "a.txt cannot be read"),
        ({"train/a_jpg.rf.1.jpg": "", "train/b_jpg.rf.2.jpg": ""}, "no labelled samples"),
        ({"train/a.jpg": "", "test/b.jpg": "", "train.csv": ""}, "give the file that has the labels.*train.csv"),
        ({"train/images/a.jpg": "", "test/images/b.jpg": ""}, "train holds no labelled samples"),
        ({"keras_model.h5": "", "labels.txt": "0 mug"}, "no labelled samples"),
    ],
)
def test_a_broken_export_is_refused_by_cause(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        find_data(write(tmp_path / "data.zip", files, packed=True))


@pytest.mark.parametrize(
    "cell",
    ["{}", "{}.jpg", "/data/upload/1/{}.jpg", "/data/upload/1/0a1b2c3d-{}.jpg", "C:\\\\x\\{}.jpg", "gs://b/{}.jpg?v=1"],
)
def test_a_list_whose_paths_do_not_lead_to_the_pictures(tmp_path, cell):
    rows = "".join(f"{i + 11},{label},{cell.format(name)}\n" for i, (name, label) in enumerate(things("train")))
    listing = write(tmp_path, {**flat("train"), "list.csv": "id,choice,image\n" + rows}) / "list.csv"
    with pytest.raises(InputError, match="train has some by those names; give `pictures="):
        find_data(listing)
    assert read(DataSource(listing, pictures=tmp_path / "train")) == (things("train"), "")


@pytest.mark.parametrize("folder", ["images", "train_images"])
def test_a_folder_with_one_list_and_one_folder_of_pictures_is_read_by_the_list(tmp_path, folder):
    write(tmp_path, {f"{folder}/7.jpg": picture("a"), "labels.csv": "id,label\n7,mug\n"})
    found, said = read(tmp_path)
    assert found == [("a", "mug")] and "labels.csv" in said


def test_a_name_that_two_pictures_have_is_refused(tmp_path):
    write(tmp_path, {"a/1.jpg": "", "b/1.jpg": "", "list.csv": "id,label\n1,mug\n"})
    with pytest.raises(InputError, match=r"'1' may be \S+ or "):
        find_data(DataSource(tmp_path / "list.csv", pictures=tmp_path))


@pytest.mark.parametrize(
    ("text", "expected", "said"),
    [
        ("a b.jpg 0\nc.jpg 1", "a=0 c=1", ""),
        ('a b.jpg,"[""x""]"\nc.jpg,"{""choices"": [""y""]}"', "a=x c=y", ""),
        ("path,x,tag\na b.jpg,1,0\nc.jpg,0,1", "a=x c=tag", ""),
        ("path,target,checked\na b.jpg,1,1\nc.jpg,0,1", "a=1 c=0", ""),
        (
            "path,x,y,z\na b.jpg,1,0,0\nc.jpg,0,1,0\nd.jpg,0,0,0",
            "a=x c=y",
            "no label for line 4",
        ),
        ('path,label\na b.jpg,NA\nc.jpg,"=""NA"""\nd.jpg,#N/A', "c=NA", "for lines 2, 4 (a b.jpg, d.jpg): left out"),
        ("path,label\na b.jpg,NA\nc.jpg,EU\nd.jpg,NA", "a=NA c=EU d=NA", ""),
        ("path,label\na b.jpg,x\nc.jpg,y\na b.jpg,y", "a=x a=y c=y", "several labels, for lines 2, 4"),
        ("path,label,split\na b.jpg,x,train\nc.jpg,y,test", "a=x", "leaves out line 3"),
        ("TEST,a b.jpg,x\nTRAIN,c.jpg,y\nUNASSIGNED,d.jpg,y", "c=y d=y", "leaves out line 1"),
        ("path,label\na b.jpg,train\nc.jpg,test", "a=train c=test", ""),
    ],
)
def test_lists_from_labelling_tools(tmp_path, text, expected, said):
    write(tmp_path, {"a b.jpg": picture("a"), "c.jpg": picture("c"), "d.jpg": picture("d"), "list.txt": text})
    found, warnings = read(tmp_path / "list.txt")
    assert " ".join(f"{name}={label}" for name, label in found) == expected
    assert said in warnings and bool(said) == bool(warnings)


def test_the_label_column_can_be_named(tmp_path):
    write(tmp_path, {"a.jpg": picture("a"), "list.csv": "file,colour,Shape\na.jpg,red,disc\n"})
    with pytest.raises(InputError, match="give `label_column`"):
        find_data(tmp_path / "list.csv")
    for column in ("shape", 3):
        assert read(DataSource(tmp_path / "list.csv", label_column=column))[0] == [("a", "disc")]


@pytest.mark.parametrize(
    ("label", "encoding"), [("чай", "cp1251"), ("čaj", "cp1250"), ("茶", "gbk"), ("piña", "cp1252")]
)
def test_labels_in_a_code_page_are_shown_unless_it_is_named(tmp_path, label, encoding):
    write(tmp_path, {"a.jpg": picture("a"), "list.csv": f"a.jpg,{label}\n".encode(encoding)})
    [(_, guessed)], said = read(tmp_path / "list.csv")
    assert guessed in said and "--encoding" in said
    assert read(DataSource(tmp_path / "list.csv", encoding=encoding)) == ([("a", label)], "")
    for unicode in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"):
        (tmp_path / "list.csv").write_text(f"a.jpg,{label}\n", unicode)
        assert read(tmp_path / "list.csv") == ([("a", label)], "")


@pytest.mark.parametrize("encoding", ["utf-8", "cp866"])
def test_names_in_a_zip_that_does_not_say_their_encoding(tmp_path, encoding):
    raw = "кружка".encode(encoding)
    data = write(
        tmp_path / "a.zip", {"X" * len(raw) + "\\0.jpg": picture("a"), "../b/0.jpg": picture("b")}, packed=True
    )
    data.write_bytes(data.read_bytes().replace(b"X" * len(raw), raw))
    if encoding != "utf-8":
        with pytest.raises(InputError, match="give `encoding`"):
            find_data(data)
        data = DataSource(data, encoding=encoding)
    assert read(data)[0] == [("a", "кружка"), ("b", "b")]


def test_an_archive_that_is_damaged_or_past_a_limit(tmp_path, monkeypatch):
    data = write(tmp_path / "a.zip", {"a/0.jpg": np.random.default_rng(0).bytes(999), "b/0.jpg": "x"}, packed=True)
    whole = data.read_bytes()
    data.write_bytes(whole[:500] + b"rot" + whole[503:])
    with pytest.raises(InputError, match=r"0\.jpg: the archive is damaged"):
        load(next(iter(find_data(data))))
    with monkeypatch.context() as patch, pytest.raises(InputError, match="inflates past"):
        patch.setattr(archives, "MAX_BYTES", 1)
        find_data(data)
    data.write_bytes(whole[:-30])
    with pytest.raises(InputError, match="as a zip"):
        find_data(data)
    with pytest.raises(InputError, match="only a zip is read in place"):
        find_data(shutil.copy(data, tmp_path / "a.tar.gz"))


@pytest.mark.parametrize("folder", ["no_label", "Unlabelled", "_unsorted", "#recycle/nut", "@Recycle", "ground_truth"])
def test_a_folder_that_is_no_class_makes_none(tmp_path, folder):
    data = write(tmp_path, {**class_folders("parts"), f"parts/{folder}/x.jpg": picture("x")}) / "parts"
    assert read(data)[0] == things("parts")


def test_a_data_set_beside_other_folders_is_not_taken_for_a_class(tmp_path):
    write(tmp_path, {**class_folders("dataset"), "train/none-1700.webp": ""})
    with pytest.raises(InputError, match="give that folder to learn bolt, nut, washer"):
        find_data(tmp_path)


def test_every_file_that_is_passed_over_is_counted(tmp_path):
    write(tmp_path, {"a/0.jpg": picture("a"), "a/1.xyz": "", "b/0.jpg": picture("b"), "b/c/2.xyz": "", "b/3.wav": ""})
    assert ".xyz (2), .wav (1)" in read(tmp_path)[1]
    assert ".xyz (1)" in find_images(tmp_path / "a", Intake(1, Framing(8, 8))).warnings[0]
    with pytest.raises(InputError, match=r"\.wav \(2\)"):
        find_data(write(tmp_path / "sounds", {"yes/0.wav": "", "no/0.wav": ""}))


def test_a_list_may_say_which_region_each_label_is_for(tmp_path):
    write(tmp_path, {"a.jpg": picture("a"), "list.csv": "image,region,label\na.jpg,door,open\na.jpg,bin,out\n"})
    samples = find_data(tmp_path / "list.csv")
    assert [(each.region, each.label) for each in samples] == [("door", "open"), ("bin", "out")]
    assert not samples.warnings
    assert {each.region for each in find_data(DataSource(tmp_path / "list.csv", ignore=["region"]))} == {None}


def test_a_zip_past_a_limit_is_refused_before_it_is_listed_or_inflated(tmp_path):
    data = write(tmp_path / "a.zip", {"a.jpg": "", "_annotations.coco.json": "[" + "[]," * 2_000_000}, packed=True)
    with pytest.raises(InputError, match="would inflate to 5 MiB"):
        find_data(data)
    data.write_bytes(b"PK\x03\x04PK\x06\x06" + bytes(28) + (10**6 + 1).to_bytes(8, "little") + b"PK\x06\x07")
    with pytest.raises(InputError, match="over 1,000,000 files"):
        find_data(data)
