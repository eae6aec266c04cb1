"""Tables of numbers as spreadsheets and loggers save them."""

import io
import os
import sys
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pelm import DataSource, InputError
from pelm.inputs.intake import Intake
from pelm.inputs.samples import load
from pelm.inputs.sources import find_data, find_images, read_vectors
from pelm.inputs.tables.numbers import parse
from pelm.inputs.tables.pipe import streamed_rows

X = np.array([[-0.5, 1013.25, 7], [0.125, 998.5, 9], [2.75, 101325, 7], [1e-3, 1001, 8]] * 2, np.float32)
X[4:, 0] += 4
Y = ["café", "007", "café", "007"] * 2
NUMBERS = [[f"{value:g}" for value in row] for row in X]


def table(row="{0},{1},{2},{label}", head="a,b,c,label\n", tail="", number=str):
    rows = (row.format(*map(number, NUMBERS[i]), label=Y[i], i=i, ms=1000 + 37 * i) for i in range(len(X)))
    return head + "\n".join(rows) + "\n" + tail


def comma(text):
    return text.replace(".", ",")


def grouped(thousands, mark):
    return lambda text: f"{float(text):,}".translate({ord(","): thousands, ord("."): mark})


TABLES = {
    "plain": table(),
    "no header": table(head=""),
    "label first": table("{label},{0},{1},{2}", "Class,a,b,c\n"),
    "axes": table(head="x,y,z,activity\n"),
    "semicolons and commas": table("{0};{1};{2};{label}", "sep=;\na;b;c;Klasse\n", number=comma).replace("\n", "\r\n"),
    "tabs and commas": table("{0}\t{1}\t{2}\t{label}", "", number=comma),
    "quoted commas": table('"{0}","{1}","{2}",{label}', number=comma),
    "aligned": table("{0:>8} {1:>9}\t{2}  {label}", "  a   b   c  label\n"),
    "spaces and commas": table("{0} {1} {2} {label}", "", number=comma),
    "German thousands": table("{0};{1};{2};{label}", "", number=grouped(".", ",")),
    "French thousands": table("{0};{1};{2};{label}", "", number=grouped("\u202f", ",")),
    "Swiss thousands": table("{0};{1};{2};{label}", "", number=grouped("'", ".")),
    "English thousands": table('{0},"{1}",{2},{label}', number=grouped(",", ".")),
    "exponents": table(number=lambda text: f"{float(text):.9E}"),
    "titles": table(head="Bench 3, May 2024\nRate,100\n,,,\nSerial no.,4711,,\n\na,b,c,label\n"),
    "a logger's settings": table(head="Model,GL240,,\nChannel,1,2,3\nRange,10,20,\nv1,v2,v3,state\n"),
    "a header with a spare comma": table("{ms},{0},{1},{2},{label}", "id,a,b,c,diagnosis,\n"),
    "units under the header": table(head="a,b,c,label\ng,hPa,g,\n"),
    "numpy's header": table(head="# a,b,c,label\n"),
    "numbered headings": table(head="400,410,420,label\n"),
    "pandas' index": table("{i},{0},{1},{2},{label}", ",0,1,2,target\n"),
    "a logger's clocks": table("2024-05-01 10:00:0{i},{ms},{0},{1},{2},{label},", "when,time (ms),a,b,c,label,\n"),
    "row numbers": table("{i},{0},{1},{2},{label}", ""),
    "notes and totals": table("{0},{1},{2},{label}\n# ok", tail="a,b,c,label\n\nTotal,4,5,\nEnd of log\n"),
}


def read(data, **options):
    samples = find_data(data, **options)
    assert samples.total == len(list(samples))
    return [load(sample, *samples.shape, True).vector().tolist() for sample in samples], [s.label for s in samples]


def asked(images, dim=3):
    return [load(sample, dim, True).vector().tolist() for sample in find_images(images, Intake(dim))]


@pytest.fixture
def pipe(monkeypatch):
    """The end to write to, of a pipe that is stdin."""
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "w", buffering=1, encoding="utf-8", newline="") as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield writer


@pytest.mark.parametrize("name", TABLES)
def test_every_way_of_saving_a_table_gives_the_same_rows(tmp_path, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", *(["cp1252"] if "French" not in name else [])):
        (tmp_path / "t.csv").write_bytes(TABLES[name].encode(encoding))
        assert read(tmp_path / "t.csv") == (X.tolist(), Y), encoding
    assert asked(tmp_path / "t.csv") == X.tolist()


@pytest.mark.parametrize("name", [name for name in TABLES if name not in ("row numbers", "a logger's settings")])
def test_every_such_table_can_come_through_a_pipe(pipe, name):
    pipe.write(TABLES[name])
    pipe.close()
    assert asked("-") == X.tolist()


def test_a_row_is_given_as_soon_as_it_comes_and_a_bad_one_does_not_stop_the_rest(pipe):
    rows = iter(find_images("-", Intake(3)))
    for line, fault in (
        ("Booting\n2,3", "stdin:2: this store takes 3"),
        ("1,2,3", ""),
        ('1,"x,3', "stdin:4"),
        ("1,2,3", ""),
    ):
        pipe.write(line + "\n")
        if fault:
            with pytest.raises(InputError, match=fault):
                load(next(rows), 3)
        else:
            assert load(next(rows), 3).vector().tolist() == [1, 2, 3]


def test_a_clock_never_takes_the_place_of_a_reading_that_is_missing(pipe):
    pipe.write("time,a,b,c\n10,1,,3\n20,4,5,6\n")
    pipe.close()
    glitch, sound = find_images("-", Intake(3))
    with pytest.raises(InputError, match="stdin:2"):
        load(glitch, 3)
    assert load(sound, 3).vector().tolist() == [4, 5, 6]


def test_one_row_with_a_column_that_might_be_a_clock_is_answered(tmp_path):
    (tmp_path / "t.csv").write_text("t,b,c\n21,5,6\n")
    assert asked(tmp_path / "t.csv") == [[21, 5, 6]]


@pytest.mark.parametrize("first", ["0,1,2", "0 0 0", "1.234 5.678 9.012", "[1.5, 2, 3]"])
def test_the_first_row_of_a_pipe_is_not_taken_for_a_header(pipe, first):
    pipe.write(first + "\n")
    pipe.close()
    assert asked("-") == [np.float32(first.strip("[]").replace(",", " ").split()).tolist()]


def test_stdin_may_be_a_file_or_hold_nothing(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(table().encode("utf-16"))))
    assert asked("-") == X.tolist()
    with pytest.raises(InputError, match="is empty"):
        asked("-")


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("index", [True, False])
def test_tables_of_numbers_alone_as_pandas_and_numpy_save_them(tmp_path, header, index):
    x, y = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32), np.repeat([2, 0, 1], 10)
    pd.DataFrame(np.column_stack([x, y])).to_csv(tmp_path / "t.csv", header=header, index=index)
    np.savetxt(tmp_path / "t.txt", np.column_stack([y, x]))
    for name in ("t.csv", "t.txt"):
        assert read(tmp_path / name) == (x.tolist(), list(map(str, y)))
        assert "is taken as the label" in find_data(tmp_path / name).warnings[0]
        assert asked(tmp_path / name, 4) == x.tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b,label\n1,2,x\n1,,y\n", "Line 3.*column 'b' is empty"),
        ("a,b,label\nNaN,2,x\n1,2,y\n1,2,y\n", "Line 2.*'NaN'"),
        ("a,b,label\n#DIV/0!,2,x\n3,4,y\n3,4,y\n", "Line 2.*DIV"),
        ("a,b,label\n1,2,x\n3,4,y\n3\n", "Line 4.*column 'b' is empty"),
        ("a,b,label\n1,5,2,5,x\n3,5,4,5,y\n", "Line 2.*more cells"),
        ("a;b;label\n1.234;2;x\n", "'1.234' in line 2.*`decimal="),
        ('a,b,label\n"1,234",2,x\n', "fraction or thousands"),
        ("a;b;label\n1,5;2.5;x\n", "'2.5', which is no number with ','"),
        ("a,b,label\n1,21.5 °C,x\n", "units in its cells"),
        ("a,b,c\n1.5,u,x\n2,u,y\n3,v,x\n4,v,y\n", "'b' and 'c'.*`label_column`"),
        ("a,b\n1.5,2.5\n", "no column that is clearly the label"),
        ("a,b,label\n", "is empty"),
        ("id,label\n17,cat\n", "`pictures`"),
    ],
)
def test_a_wrong_or_ambiguous_table_is_refused_by_cause(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text, "utf-8")
    with pytest.raises(InputError, match=cause):
        find_data(tmp_path / "t.csv")


@pytest.mark.parametrize("head", ["", "a,b,label\n"])
def test_a_class_may_be_called_what_a_heading_or_a_total_is(tmp_path, head):
    labels = ["target", "average", "target", "total", "average", "total"]
    (tmp_path / "t.csv").write_text(head + "".join(f"{i}.5,{9 - i},{label}\n" for i, label in enumerate(labels)))
    assert read(tmp_path / "t.csv")[1] == labels


def test_the_user_settles_what_is_in_doubt(tmp_path):
    (path := tmp_path / "t.csv").write_text("time;a;b;who;what;split\n5;1.234;2;u;x;train\n6;2.000;4;v;y;test\n")
    source = {"label_column": "what", "decimal": ","}
    assert read(DataSource(path, **source)) == ([[1234, 2]], ["x"])
    assert read(DataSource(path, **source, columns=["b", 1]), part="test") == ([[4, 6]], ["y"])
    assert read(DataSource(path, **source, ignore=["a"], part="all")) == ([[2], [4]], ["x", "y"])
    vectors = read_vectors(DataSource(path, **source))
    assert vectors.features == ("a", "b") and "not taken as measurements: 'time', 'who'" in vectors.warnings[1]
    with pytest.raises(InputError, match="no column 'c'; give one of 'time', 'a'"):
        find_data(DataSource(path, columns=["c"]))


def test_columns_are_put_in_the_order_of_the_store_s_headings(tmp_path, pipe):
    text, features = table("{2},{label},{0},{1}", "C,label,a,b\n"), ("a", "b", "c")
    (tmp_path / "t.csv").write_text(text, "utf-8")
    pipe.write(text)
    pipe.close()
    assert read(tmp_path / "t.csv", features=features) == (X.tolist(), Y)
    for images in (tmp_path / "t.csv", "-", pd.read_csv(tmp_path / "t.csv").drop(columns="label")):
        samples = find_images(images, Intake(3, features=features))
        assert [load(sample, 3).vector().tolist() for sample in samples] == X.tolist()


CELLS = st.sampled_from(
    ["", "0", "1", "2", "-1.5", "1,5", "1e999", "a", "label", "y", "time", "train", "NA", "#", "Total", '"', "a.jpg"]
)


@settings(max_examples=150)
@given(st.lists(st.lists(CELLS, max_size=4), max_size=5), st.sampled_from(",;\t "))
def test_any_text_is_read_or_refused(tmp_path_factory, rows, separator):
    text = "\n".join(map(separator.join, rows))
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_text(text)
    streamed = streamed_rows("stdin", io.StringIO(text), DataSource("-"), Intake(2))
    for read_it in (lambda: read(path)[0], lambda: asked(path, 2), lambda: [load(row, 2).vector() for row in streamed]):
        with suppress(InputError):
            assert np.isfinite(read_it()).all()


@given(st.integers(-(10**11), 10**11), st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]))
def test_a_number_is_read_as_it_was_written(hundredths, style):
    assert parse(grouped(*style)(hundredths / 100), style[1]) == hundredths / 100


def test_an_npy_with_its_labels_beside_it_in_a_column_or_in_a_field(tmp_path):
    y = [0, 1] * 4
    np.save(tmp_path / "X_train.npy", X)
    np.save(tmp_path / "y_train.npy", y)
    np.save(tmp_path / "both.npy", np.column_stack([X, y]))
    np.save(tmp_path / "fields.npy", np.rec.fromarrays([*X.T, y], names="a,b,c,label"))
    for name in ("X_train.npy", "both.npy", "fields.npy"):
        assert read(tmp_path / name) == (X.tolist(), list(map(str, y)))
        assert read_vectors(tmp_path / name).x.tolist() == X.tolist()
    np.save(tmp_path / "one.npy", X[0])
    assert asked(tmp_path / "X_train.npy") + asked(tmp_path / "one.npy") == [*X.tolist(), X[0].tolist()]


def test_an_embedding_that_was_saved_with_its_picture_s_id_keeps_it(tmp_path):
    ids = np.arange(8 * 16, dtype=np.uint8).reshape(8, 16)
    np.savez(tmp_path / "ours.npz", x=X, y=Y, id=ids)
    np.savez(tmp_path / "theirs.npz", x=X, y=Y, id=np.arange(8))
    assert [load(sample, 3).id for sample in find_data(tmp_path / "ours.npz")] == [row.tobytes() for row in ids]
    assert {sample.id for sample in find_data(tmp_path / "theirs.npz")} == {None}
