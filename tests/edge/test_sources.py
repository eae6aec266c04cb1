"""Folders, globs, lists, .npz files and labels as users bring them."""

import os
import shutil
import unicodedata
import zipfile

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pelm import InputError
from pelm.inputs.intake import Intake
from pelm.inputs.labels import clean_label
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import load
from pelm.inputs.sources import find_data, find_images
from tests.helpers import need

ROWS = [("a/1.jpg", "café"), ("a/2 b.jpg", "007"), ("é/3.jpg", "café"), ("a/4.jpg", "mug, large")]

PICTURES = Intake(1, Framing(224, 224, "crop"))


def listed(data):
    samples = find_data(data)
    found = [(sample.source, sample.label) for sample in samples]
    assert samples.total == len(found)
    return found


def touch(root, *names, content=b"\xff\xd8\xff"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def test_clutter_is_passed_over_and_nested_pictures_are_found(tmp_path):
    touch(tmp_path, "mug/b.JPG", "mug/day 2/a.png", "mug/no ending", "007/x.jpeg", "loose.jpg")
    touch(tmp_path, "mug/._b.JPG", "__MACOSX/mug/b.JPG", ".git/x.jpg", "mug/@eaDir/b.jpg", "mug/b.dng")
    touch(tmp_path, "mug/.DS_Store", "mug/Thumbs.db", "mug/notes.txt", "only notes/a.txt", content=b"text")
    (tmp_path / "empty").mkdir()
    names = ["007/x.jpeg", "mug/b.JPG", "mug/day 2/a.png", "mug/no ending"]
    assert listed(tmp_path) == [(tmp_path / name, name[:3]) for name in names]
    assert "directly in" in find_data(tmp_path).warnings[0]


def test_links_are_followed_but_loops_are_not(tmp_path):
    need(os.name == "posix", "needs symbolic links and named pipes")
    touch(tmp_path, "data/mug/a.jpg", "data/cup/b.jpg", "elsewhere/c.jpg")
    for link, target in (("self", "."), ("up", ".."), ("top", "../.."), ("more", "../../elsewhere"), ("knot", "knot")):
        (tmp_path / "data" / "mug" / link).symlink_to(target)
    (tmp_path / "data" / "again").symlink_to(".")
    os.mkfifo(tmp_path / "data" / "cup" / "pipe")
    assert [(path.name, label) for path, label in listed(tmp_path / "data")] == [
        ("b.jpg", "cup"),
        ("a.jpg", "mug"),
        ("c.jpg", "mug"),
    ]
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(InputError, match="not a regular file"):
        load(*find_images(tmp_path / "pipe.jpg", PICTURES))


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a.jpg"], "use `enroll`"),
        (["parts/mug/a.jpg", "parts/cup/b.jpg"], "give .*parts to learn cup, mug"),
        (["train/a.jpg", "test/b.jpg"], "train holds no labelled samples"),
        (["mug/" + "d/" * 34 + "a.jpg"], "32 folders deep"),
        (["mug/a.jpg", " /a.jpg"], "cannot name a class"),
    ],
)
def test_a_folder_of_the_wrong_shape_is_explained(tmp_path, names, cause):
    touch(tmp_path, *names)
    with pytest.raises(InputError, match=cause):
        find_data(tmp_path)


def test_globs_are_expanded_but_names_with_brackets_are_names(tmp_path):
    touch(tmp_path, "[red]/1.jpg", "[red]/2.jpg", "[red]/._1.jpg", "r/3.jpg", "r/deep/4.jpg", "r/[3].jpg")
    touch(tmp_path, "[red]/notes.txt", content=b"text")

    def names(pattern):
        return [sample.source.name for sample in find_images(f"{tmp_path}/{pattern}", PICTURES)]

    assert names("[red]/*") == names("[red]") == ["1.jpg", "2.jpg"]
    assert (names("r/[3].jpg"), names("r/[34].jpg"), names("r/**/[34].jpg")) == (
        ["[3].jpg"],
        ["3.jpg"],
        ["3.jpg", "4.jpg"],
    )
    with pytest.raises(InputError, match="no file or folder"):
        names("*.png")


@pytest.mark.parametrize("label", ["two words", "茶碗", "007", "../x", "[red]", "=1+1", "a'; DROP--", "می\u200cروم"])
def test_labels_stay_text(label):
    assert clean_label(f" {label}\t") == label


@settings(max_examples=300)
@given(st.text(" \t\u00a0\u2000\u3000\u200b\u200d\u200e\u200f\ufeff\u0301\u0344\u1fee\u1100\u1161e") | st.text())
@example("\u200e \u200emug")
def test_cleaning_a_label_twice_changes_nothing(text):
    try:
        once = clean_label(text)
    except InputError:
        return
    assert clean_label(once) == once == once.strip()


def test_decomposed_accents_are_the_same_label():
    assert clean_label("cafe\u0301") == "caf\u00e9"


@pytest.mark.parametrize(
    "label", ["", " \u00a0", "\u200b", "a\nb", "a\0", "\x1b[31m", "a\u202eb", "\udcff", "é" * 128, 7]
)
def test_unusable_labels_are_refused(label):
    with pytest.raises(InputError, match="label"):
        clean_label(label)


def table(template, separator=",", head="", tail="", end="\n"):
    def quote(text):
        return f'"{text}"' if separator in text else text

    lines = [template.format(p=quote(p), l=quote(label), i=i) for i, (p, label) in enumerate(ROWS)]
    return (head + "\n".join(lines) + "\n" + tail).replace("~", separator).replace("\n", end)


LISTS = {
    "no header": table("{p}~{l}"),
    "header": table("{p}~{l}", head="path~label\n"),
    "foreign header": table("{l}~{p}", head="Kategorie~Datei\n"),
    "either order": table("{l}~{p}"),
    "semicolons and BOM": "\ufeff" + table("{p}~{l}", ";", head="sep=;\nPath~Label\n", end="\r\n"),
    "tabs": table("{p}~{l}", "\t"),
    "bars": table("{p} ~ {l}", "|"),
    "spaces": table("{p}~{l}", " "),
    "old Mac line ends": table("{p}~{l}", end="\r"),
    "titles and empty rows": table("{p}~{l}\n~\n", head="Shelf, May~\nsee cover.jpg\n\nfile~class\n", tail="Total~4\n"),
    "extra columns": table("{i}~{p}~x{i}~{l}~", head="id~image~note~label~\n"),
    "an unnamed index": table("{i}~{p}~{l}"),
    "comments": table("{p}~{l}\n# checked, twice", head="# my list\n"),
    "backslashes": table("{p}~{l}").replace("/", "\\"),
    "decomposed": unicodedata.normalize("NFD", table("{p}~{l}")),
    "Excel's text formula": table("{p}~{l}").replace("007", '"=""007"""'),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_every_way_of_writing_the_list_gives_the_same_samples(tmp_path, encoding):
    touch(tmp_path, *(path for path, _ in ROWS))
    for name, text in LISTS.items():
        if encoding == "cp1252":
            text = unicodedata.normalize("NFC", text.lstrip("\ufeff"))
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        assert listed(tmp_path / "list.csv") == [(tmp_path / path, label) for path, label in ROWS], name


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (table("{p}~{l}~x{i}").encode(), "Columns 2 and 3"),
        (b"path,label\na/1.jpg,mug, large\n", "Line 2.*quotes"),
        (b"a/1.jpg,mug\na/4.jpg,\n", "Line 2.*empty"),
        (b"a/1.jpg,mug\n,cup\n", "Line 2.*no picture"),
        (b"a/1.jpg,a/4.jpg,mug\n", "Several columns"),
        (b"b/9.jpg,mug\n", "'b/9.jpg' is not there"),
        (b"b/1.jpg,mug\n", "has some by those names; give `pictures="),
        (b"a/1.jpg\na/4.jpg\n", "no row has both"),
        (b"a/1.jpg,\x81\x98\xd8\xd8\xd8\xd8\n", "UTF-8, or give `encoding`"),
        (b"a/1.jpg,mug\0\n", "NUL"),
        (b"PK\x03\x04", "workbook"),
        (b"", "is empty"),
    ],
)
def test_an_ambiguous_or_wrong_list_is_refused_by_cause(tmp_path, text, cause):
    touch(tmp_path, *(path for path, _ in ROWS))
    (tmp_path / "list.csv").write_bytes(text)
    with pytest.raises(InputError, match=cause):
        find_data(tmp_path / "list.csv")


def test_without_a_header_the_column_that_names_the_folders_is_the_label(tmp_path):
    touch(tmp_path, "mug/a.jpg", "cup/b.jpg")
    (tmp_path / "list.csv").write_text("mug/a.jpg,Monday,mug\ncup/b.jpg,Friday,cup\n")
    assert [label for _, label in listed(tmp_path / "list.csv")] == ["mug", "cup"]


def test_a_missing_first_picture_is_not_taken_for_a_header(tmp_path):
    touch(tmp_path, "b.jpg")
    (tmp_path / "list.csv").write_text("a.jpg,mug\nb.jpg,cup\n")
    assert listed(tmp_path / "list.csv") == [(tmp_path / "a.jpg", "mug"), (tmp_path / "b.jpg", "cup")]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("y", [[7, 0, 7], [7.0, 0.0, 7.0], ["7", "0", "7 "], [b"7", b"0", b"7"], [[7], [0], [7]]])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda x: x.astype(">f4")])
def test_npz_rows_and_labels(tmp_path, save, y, layout):
    x = np.arange(12).reshape(3, 2, 2)
    save(tmp_path / "d.npz", x=layout(x), y=y)
    rows, labels = zip(*listed(tmp_path / "d.npz"), strict=True)
    assert labels == ("7", "0", "7") and (np.array(rows) == x).all()


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"X": np.eye(2), "y": [0, 1]}, "X, y but no `x`"),
        ({"x": np.eye(2), "y": [0]}, "2 rows"),
        ({"x": np.eye(2), "y": np.eye(2)}, "one-hot"),
        ({"x": np.eye(2), "y": [0.5, 1]}, "Row 0"),
        ({"x": np.eye(2), "y": np.array(["a", None])}, "Python objects"),
        ({"x": np.empty((0, 2)), "y": []}, "no labelled samples"),
    ],
)
def test_a_wrong_npz_is_refused_by_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        find_data(tmp_path / "d.npz")


def test_a_spoilt_npz_is_refused_before_any_row_is_given(tmp_path):
    np.savez(path := tmp_path / "d.npz", x=np.ones((5000, 8)), y=np.zeros(5000))
    data = path.read_bytes()
    for spoilt in (data[:-30], data[:300_000] + b"\1" + data[300_001:], b"text"):
        path.write_bytes(spoilt)
        with pytest.raises(InputError, match="Cannot read"):
            find_data(path)


def npz_claiming(path, shape):
    with zipfile.ZipFile(path, "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return path


def test_an_npz_past_the_limit_is_refused_from_its_header(tmp_path):
    with pytest.raises(InputError, match="16 GiB"):
        find_images(npz_claiming(tmp_path / "d.npz", (10**9, 24)), Intake(24))


def test_a_copy_of_a_file_is_the_same_sample_and_another_crop_is_not(tmp_path, photos):
    original = photos / "red" / "0.jpg"
    copy = shutil.copy(original, tmp_path)
    sources = (original, None), (copy, None), (original.read_bytes(), None), (original, "0,0,0.5,1")
    ids = [load(*find_images(source, PICTURES, crop=crop)).id for source, crop in sources]
    assert ids[0] == ids[1] == ids[2] != ids[3]
