"""What boards, serial monitors and loggers' apps write. Each form is read as its clean twin is, or refused."""

import io
import zipfile

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from pelm import DataSource, InputError
from pelm.inputs.intake import Intake
from pelm.inputs.sources import find_data, find_images, read_vectors
from pelm.inputs.tables.pipe import streamed_rows

FEATURES = ("vibration", "current", "temp")
STORE = Intake(3, raw=True, features=FEATURES)
CLASSES = ["idle", "running", "blocked"]
BOOT = (
    "ets Jun  8 2016 00:22:57\n\nrst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)\nconfigsip: 0, SPIWP:0xee\n"
    "load:0x3fff0030,len:1184\nho 0 tail 12 room 4\nFlash: 4, RAM: 320, CPU: 240\nOffsets 0.1 0.2 0.3\n"
    "clk_drv:0x00,q_drv:0x00,d_drv:0x00\nSensor is ready\n"
)
WRAPPERS = {
    "plain": "{row}",
    "Arduino's monitor": "14:02:{i:02}.013 -> {row}",
    "PlatformIO": "14:02:{i:02}.013 > {row}",
    "minicom": "[2027-01-05 14:02:{i:02}.013] {row}",
    "uptime": "[{i:6}.500] {row}",
    "ts": "Jan 05 14:02:{i:02} {row}",
    "ESP-IDF": "\x1b[0;32mI ({i}40) sensor: {row}\x1b[0m",
    "tuple": "({row})",
    "list": "[{row}]",
    "braces": "{{{row}}},",
}
NAMED = [
    "vibration:{0},current:{1},temp:{2}",
    "temp: {2}\tvibration: {0}\tcurrent: {1}",
    "Vibration={0} Current={1} Temp={2}",
    "vibration: {0} current: {1} temp: {2}",
    '{{"vibration": {0}, "current": {1}, "temp": {2}}}',
    "14:02:00.013 -> {{'current': {1}, 'vibration': {0}, 'temp': {2}}}",
]


def readings(count=30, seed=0):
    """Rows of cells as a logger with a fixed format writes them, and their labels."""
    classes = np.arange(count) * 3 // count
    x = np.random.default_rng(seed).normal([0.1, 2, 40], [0.03, 0.2, 1], (count, 3)) + np.outer(classes, [0.7, 3, 15])
    return [[f"{value:.2f}" for value in row] for row in x], [CLASSES[number] for number in classes]


CELLS, LABELS = readings()
X = np.float32(CELLS).tolist()


def lines(rows, separator=","):
    return "".join(separator.join(row) + "\n" for row in rows)


def labelled(cells=CELLS, header=(*FEATURES, "label")):
    return lines([header, *([*row, label] for row, label in zip(cells, LABELS, strict=True))])


def values(samples):
    return [STORE.load(sample).vector().tolist() for sample in samples]


def taught(path, **options):
    samples = find_data(path, **options)
    return values(samples), [sample.label for sample in samples], " ".join(samples.warnings)


def piped(text, intake=STORE):
    return list(streamed_rows("stdin", io.StringIO(text), DataSource("-"), intake))


@pytest.fixture
def save(tmp_path):
    def save(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize("separator", [",", ", ", "\t", " "])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_row_is_read_alike_from_a_pipe_and_a_file(save, wrapper, separator):
    text = "".join(WRAPPERS[wrapper].format(i=i, row=separator.join(row)) + "\n" for i, row in enumerate(CELLS))
    assert values(piped(BOOT + text)) == values(find_images(save(BOOT + text), STORE)) == X


@pytest.mark.parametrize("form", NAMED)
def test_named_values_go_by_their_names(save, form):
    text = "".join(form.format(*row) + "\n" for row in CELLS)
    assert values(piped(BOOT + text)) == values(find_images(save(text), STORE)) == X


def test_stamps_and_names_in_a_table_that_is_taught(save):
    stamped = "".join(f"14:02:{i:02}.013 -> {line}\n" for i, line in enumerate(labelled().splitlines()))
    named = "".join(NAMED[0].format(*row) + f",{label}\n" for row, label in zip(CELLS, LABELS, strict=True))
    for text in (stamped, named):
        assert taught(save(text))[:2] == (X, LABELS) and read_vectors(save(text)).features == FEATURES


def test_a_board_that_restarts_loses_no_row(save):
    text = lines(CELLS[:9]) + BOOT + lines(CELLS[9:])
    assert values(find_images(save(text), STORE)) == X
    assert values(sample for sample in piped(text) if not isinstance(sample.source, InputError)) == X
    assert values(piped("1 2 3\n" + lines(CELLS)))[1:] == X == values(piped("Hello, dear, user\n" + lines(CELLS)))


def test_listening_may_begin_in_the_middle_of_a_line():
    assert values(piped("9,40.1,idle\n" + labelled().partition("\n")[2])[1:]) == X


def test_a_reading_that_is_stuck_to_text_is_not_dropped(save):
    with pytest.raises(InputError, match="text or units"):
        find_data(save(labelled([[f"sensor 1 says {a}", b, c] for a, b, c in CELLS])))


@pytest.mark.parametrize(
    "header", ["temperature,current,vibration", "Temp (°C),Current (A),Vibration (g)", "heat,current,vibration_rms"]
)
def test_renamed_headings_are_matched(save, header):
    text = labelled([row[::-1] for row in CELLS], [header, "label"])
    assert taught(save(text), features=FEATURES)[0] == values(piped(text)) == X


@pytest.mark.parametrize("header", ["heat,current,shake", "a,b,c"])
def test_headings_that_cannot_be_matched_are_refused_until_the_columns_are_given(save, header):
    path = save(labelled([row[::-1] for row in CELLS], [header, "label"]))
    with pytest.raises(InputError, match=r"store's order .* `columns`"):
        find_data(path, features=FEATURES)
    assert all(isinstance(sample.source, InputError) for sample in piped(path.read_text()))
    assert taught(DataSource(path, columns=[3, 2, 1]), features=FEATURES)[0] == X


def test_a_second_table_with_another_order_is_refused(save):
    text = labelled() + labelled([row[::-1] for row in CELLS], [*FEATURES[::-1], "label"])
    for read in (lambda: find_data(save(text)), lambda: find_images(save(text), STORE), lambda: piped(text)):
        with pytest.raises(InputError, match=r"Line 32 .* other columns"):
            read()


@pytest.mark.parametrize("heading", ["seconds_elapsed", "time (source1)", "uptimeMs", "Zeit [s]", "Laufzeit", "paquet"])
@pytest.mark.parametrize("place", [0, 3])
def test_a_clock_is_left_out_and_named(save, heading, place):
    cells = [[*row[:place], f"{0.25 * (i % 15):.2f}", *row[place:]] for i, row in enumerate(CELLS)]
    x, _, said = taught(save(labelled(cells, [*FEATURES[:place], heading, *FEATURES[place:], "label"])))
    assert x == X and heading in said


def test_a_duration_and_a_sorted_column_are_measurements(save):
    cells = sorted(CELLS, key=lambda row: float(row[2]))
    assert taught(save(labelled(cells, ["reaction_time", "b", "c", "label"]))) == (
        np.float32(cells).tolist(),
        LABELS,
        "",
    )


@pytest.mark.parametrize("code", ["-127", "65535", "-999.0"])
def test_an_error_code_is_left_out_and_its_line_named(save, code):
    path = save(labelled([[a, code if i in (3, 25) else b, c] for i, (a, b, c) in enumerate(CELLS)]))
    x, _, said = taught(path)
    assert x == read_vectors(path).x.tolist() == X[:3] + X[4:25] + X[26:] and "line 5" in said and "line 27" in said
    assert len(taught(path, part="test")[0]) == 30


def test_a_rare_class_that_lies_far_out_is_no_error(save):
    assert taught(save(labelled() + "0.5,900,50,surge\n0.6,950,51,surge\n"))[1].count("surge") == 2


@pytest.mark.parametrize("label_first", [False, True])
def test_a_last_line_cut_anywhere_is_left_out_and_named(save, label_first):
    rows = [[*FEATURES, "label"], *([*row, label] for row, label in zip(CELLS, LABELS, strict=True))]
    text = lines([row[-1:] + row[:-1] for row in rows] if label_first else rows)
    assert taught(save(text[:-1])) == taught(save(text + "\0" * 99)) == (X, LABELS, "")
    for cut in range(2, len(text.splitlines()[-1]) + 1):
        x, labels, said = taught(save(text[:-cut]))
        assert (x, labels) == (X[:-1], LABELS[:-1]) and "line 31" in said, text[-40:-cut]


@pytest.mark.parametrize("name", ["{}.csv", "{}/monday.csv", "log/train/{}.txt"])
@pytest.mark.parametrize("packed", [False, True])
def test_a_table_or_a_folder_of_tables_for_each_class(tmp_path, save, name, packed):
    for number, label in enumerate(CLASSES):
        order = np.roll([0, 1, 2], -number)
        rows = np.array([FEATURES, *CELLS[10 * number : 10 * number + 10]])[:, order]
        save(lines(rows), f"data/{name.format(label)}")
    data = tmp_path / "data"
    if packed:
        with zipfile.ZipFile(data := tmp_path / "data.zip", "w") as archive:
            for file in (tmp_path / "data").rglob("*.*"):
                archive.write(file, file.relative_to(tmp_path))
    x, labels, _ = taught(data, features=FEATURES)
    assert sorted(zip(labels, x, strict=True)) == sorted(zip(LABELS, X, strict=True))


def test_tables_that_have_their_own_labels_or_are_parts_or_numbered(tmp_path, save):
    for folder, names in {"days": "day1 day2 night1", "parts": "train test"}.items():
        for name in names.split():
            save(labelled(), f"{folder}/{name}.csv")
    assert taught(tmp_path / "days")[1] == 3 * LABELS and taught(tmp_path / "parts")[1] == LABELS
    for name in ("idle_1", "idle_2", "fault_1"):
        save(lines(CELLS), f"numbered/{name}.csv")
    with pytest.raises(InputError, match="numbered recordings"):
        find_data(tmp_path / "numbered")
    save(lines(CELLS), "app/Accelerometer.csv")
    with pytest.raises(InputError, match="no column of labels"):
        find_data(save("device,platform\nPixel,Android\n", "app/Metadata.csv").parent)


def test_a_loggers_zip_is_its_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("Raw Data.csv", labelled())
        archive.writestr("meta/time.csv", "event,time\nSTART,0.0\nPAUSE,2.5\n")
    assert values(find_images(tmp_path / "log.zip", STORE)) == taught(tmp_path / "log.zip")[0] == X


def test_a_workbook_with_one_table_or_a_sheet_for_each_class(tmp_path):
    import openpyxl

    one, several = openpyxl.Workbook(), openpyxl.Workbook()
    one.active.append([*FEATURES, "label"])
    one.create_sheet("Notes").append(["Measured in May"])
    for row, label in zip(CELLS, LABELS, strict=True):
        one.active.append([*map(float, row), label])
        (several[label] if label in several else several.create_sheet(label)).append(list(map(float, row)))
    for book in (one, several):
        book.save(tmp_path / "t.xlsx")
        assert taught(tmp_path / "t.xlsx")[:2] == (X, LABELS) and values(find_images(tmp_path / "t.xlsx", STORE)) == X


@pytest.mark.parametrize(
    ("names", "encoding"),
    [(["NA", "EU", "N/A"], "ascii"), (["покой", "работа", "затор"], "cp1251"), (["arrêt", "café", "bloqué"], "cp1252")],
)
def test_labels_are_learned_as_written(save, names, encoding):
    text = labelled()
    for old, new in zip(CLASSES, names, strict=True):
        text = text.replace(old, new)
    assert taught(save(text, encoding=encoding))[1] == np.repeat(names, 10).tolist()


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "is empty"), ("\n\n", "is empty"), ("a,b,label\n", "is empty"), ("RIFF\0\0WAVE", "sound")],
)
def test_what_is_no_table_is_called_what_it_is(save, content, cause):
    with pytest.raises(InputError, match=cause):
        find_data(save(content))


def test_a_fault_near_the_top_is_reported_before_the_rest_is_read(save):
    text = labelled().replace(CELLS[2][1], "oops", 1) + labelled() * 500 + "\0"
    with pytest.raises(InputError, match=r"Line 4 .*'oops'"):
        find_data(save(text))


CLOCKS = {
    None: None,
    "time": "14:02:{i:02}",
    "timestamp": "2027-01-05T14:02:{i:02}Z",
    "when": "05/01/2027 14:02:{i:02}",
    "millis": "{ms}",
    "seconds_elapsed": "{i}.25",
    "uptime (s)": "{i}",
}


@settings(max_examples=100, phases=[Phase.generate])
@given(
    separator=st.sampled_from([",", ";", "\t", " ", "|", ", "]),
    clock=st.sampled_from(list(CLOCKS)),
    wrapper=st.sampled_from(list(WRAPPERS.values())),
    has_header=st.booleans(),
    has_commas=st.booleans(),
    boot=st.sampled_from(["", BOOT]),
    cut=st.integers(0, 30),
    seed=st.integers(0, 99),
)
def test_any_log_is_read_rightly_or_refused(
    tmp_path_factory, separator, clock, wrapper, has_header, has_commas, boot, cut, seed
):
    cells, labels = readings(24, seed)
    rows = [[*row, label] for row, label in zip(cells, labels, strict=True)]
    if clock:
        rows = [[CLOCKS[clock].format(i=i, ms=1000 + 37 * i + seed * i * i), *row] for i, row in enumerate(rows)]
    if has_commas and "," not in separator:
        rows = [[cell.replace(".", ",") for cell in row] for row in rows]
    rows = [[*[clock] * bool(clock), *FEATURES, "label"]] * has_header + rows
    text = boot + "".join(wrapper.format(i=i, row=separator.join(row)) + "\n" for i, row in enumerate(rows))
    (path := tmp_path_factory.getbasetemp() / "log.csv").write_text(text := text[: len(text) - cut])
    expected = np.float32(cells).tolist()
    try:
        x, found, _ = taught(path)
        assert (x, found) in [(expected[:n], labels[:n]) for n in (22, 23, 24)]
    except InputError:
        assert wrapper != "{row}" or separator == " ", "an ordinary table must not be refused"
    try:
        answered = values(sample for sample in piped(text) if not isinstance(sample.source, InputError))
        assert answered in (expected, expected[:-1], expected[:-2], [])
    except InputError:
        assert separator == " "
