"""The benchmark loaders, on files written here to the published layouts, and on real ones where they are at hand."""

import gzip
import json
import shutil
import struct
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pelm import DataSource, InputError, Learner
from pelm.inputs.datasets.benchmarks import CORE50_LABELS, CORE50_SESSIONS
from pelm.inputs.sources import find_data
from pelm_host.research import scenarios
from pelm_host.research.data import find_halves, raw_values
from tests.helpers import clusters, need
from tests.host.running import run, run_json

FASHION = Path("/usr/share/datasets/fashion-mnist")


def write_idx(folder, part, count, ending="", dot="-"):
    x, y = np.random.default_rng(count).integers(0, 256, (count, 5, 4), np.uint8), np.arange(count) % 3
    pack = gzip.compress if ending else bytes
    (folder / f"{part}-images{dot}idx3-ubyte{ending}").write_bytes(
        pack(struct.pack(">4I", 2051, count, 5, 4) + x.tobytes())
    )
    (folder / f"{part}-labels{dot}idx1-ubyte{ending}").write_bytes(
        pack(struct.pack(">2I", 2049, count) + bytes(y.tolist()))
    )
    return x, [str(label) for label in y]


def cifar_record(*labels):
    """A black picture but for row 1, column 2, which is (10, 20, 30)."""
    pixels = bytearray(3072)
    pixels[34], pixels[1024 + 34], pixels[2048 + 34] = 10, 20, 30
    return bytes(labels) + pixels


@pytest.mark.parametrize(("ending", "dot"), [("", "-"), (".gz", "-"), ("", ".")])
def test_idx_files_and_folders(tmp_path, ending, dot):
    train, test = write_idx(tmp_path, "train", 9, ending, dot), write_idx(tmp_path, "t10k", 4, ending, dot)
    for samples, (x, y) in [
        (find_data(tmp_path), train),
        (find_data(tmp_path, part="test"), test),
        (find_data(tmp_path / f"t10k-images{dot}idx3-ubyte{ending}"), test),
    ]:
        assert np.array_equal([s.source for s in samples], x) and [s.label for s in samples] == y
        assert samples.total == len(y)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("images-idx3", lambda data: data[:-1], "length"),
        ("images-idx3", lambda data: data + b"x", "length"),
        ("images-idx3", lambda data: data[:6], "Cannot read"),
        ("images-idx3", lambda data: b"<html>" + data, "does not hold bytes"),
        ("images-idx3", lambda data: data[:4] + b"\xff" * 12, "GiB"),
        ("images-idx3", lambda data: gzip.compress(data)[:-12], "Cannot read"),
        ("labels-idx1", lambda data: struct.pack(">2I", 2049, 2) + b"ab", "9 pictures and .* 2 labels"),
    ],
)
def test_a_bad_idx_file_is_named(tmp_path, name, spoil, message):
    write_idx(tmp_path, "train", 9)
    path = tmp_path / f"train-{name}-ubyte"
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=message) as caught:
        find_data(tmp_path)
    assert path.name in str(caught.value)


def test_missing_or_ambiguous_idx_files(tmp_path):
    write_idx(tmp_path, "train", 9)
    with pytest.raises(InputError, match="no test part"):
        find_data(DataSource(tmp_path, part="test"))
    (tmp_path / "train-labels-idx1-ubyte").unlink()
    with pytest.raises(InputError, match="put train-labels-idx1-ubyte beside it"):
        find_data(tmp_path)
    write_idx(tmp_path, "emnist-letters-train", 9)
    with pytest.raises(InputError, match="several"):
        find_data(tmp_path)


def test_fashion_mnist_as_debian_ships_it():
    need(FASHION.is_dir(), "needs Debian's dataset-fashion-mnist")
    samples = list(find_data(FASHION, part="test"))
    assert Counter(s.label for s in samples) == {str(label): 1000 for label in range(10)}
    assert [s.label for s in samples[:5]] == list("92116") and samples[0].source.shape == (28, 28)


def test_cifar_10_and_100(tmp_path):
    for name, labels in (("data_batch_1.bin", [2, 0]), ("data_batch_2.bin", [1]), ("test_batch.bin", [1, 1])):
        (tmp_path / name).write_bytes(b"".join(map(cifar_record, labels)))
    assert [s.label for s in find_data(tmp_path)] == ["2", "0", "1"]
    (tmp_path / "batches.meta.txt").write_text("airplane\nautomobile\nbird\n\n")
    assert [s.label for s in find_data(tmp_path)] == ["bird", "airplane", "automobile"]
    _, picture = (s.source for s in find_data(tmp_path, part="test"))
    assert picture.shape == (32, 32, 3) and picture[1, 2].tolist() == [10, 20, 30] and picture.sum() == 60
    (tmp_path / "train.bin").write_bytes(cifar_record(4, 73))
    (sample,) = find_data(tmp_path / "train.bin")
    assert sample.label == "73" and np.array_equal(sample.source, picture)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("data_batch_1.bin", cifar_record(1)[:-1], "not whole"),
        ("data_batch_1.bin", b"", "not whole"),
        ("data_batch_1.bin", cifar_record(10), "label 10"),
        ("data_batch_1", b"\x80\x02}", "binary version"),
    ],
    ids=["cut", "empty", "label", "pickle"],
)
def test_a_bad_cifar_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        find_data(tmp_path)


def test_learn_and_evaluate_take_their_own_half_of_a_benchmark(tmp_path):
    (data := tmp_path / "idx").mkdir()
    x, y = write_idx(data, "train", 9)
    write_idx(data, "t10k", 4)
    for name in "ab":
        Learner.create(tmp_path / name, dim=20, hidden=8).close()
    assert "Only the training part" in run("learn", tmp_path / "a", data).stderr
    assert run_json("evaluate", tmp_path / "a", data)["samples"] == 4
    with Learner.open(tmp_path / "a") as from_files, Learner.open(tmp_path / "b") as from_arrays:
        from_arrays.learn(list(zip(x, y, strict=True)))
        assert from_files.info().digest == from_arrays.info().digest


@pytest.mark.parametrize("order", range(10))
def test_core50s_protocols_hold_each_training_video_once(order):
    every = sorted((s, o) for s in range(1, 12) for o in range(1, 51) if s not in (3, 7, 10))
    for scenario, sizes in {"ni": [50] * 8, "nc": [80] + [40] * 8, "nic": [10] + [5] * 78}.items():
        batches = scenarios.protocol(scenario, order)
        assert list(map(len, batches)) == sizes and sorted(video for b in batches for video in b) == every
        assert all(len({session for session, _ in b}) == (8 if scenario == "nc" else 1) for b in batches)
    assert batches[0] == {(1, number) for number in range(1, 51, 5)}


def test_core50_against_its_official_lists(shared_data):
    folder = shared_data / "core50"
    official = json.loads((folder / "nc_batches_by_run.json").read_text())
    assert {f"run{run}": list(map(list, scenarios.nc_order(run))) for run in range(10)} == official
    assert list(CORE50_LABELS) == (folder / "core50_labels.txt").read_text().split()
    listed = [line.split() for line in (folder / "test_filelist_reduced.txt").read_text().splitlines()]
    assert {scenarios.video_of(path)[0] for path, _ in listed} == set(CORE50_SESSIONS["test"])
    assert all(scenarios.video_of(path)[1] - 1 == int(label) for path, label in listed)
    train, test = find_data(folder), find_data(folder / "core50_128x128", part="test")
    assert (train.total, test.total) == (70, 20)
    assert all(s.label == CORE50_LABELS[int(s.source.name[5:7]) - 1] for s in [*train, *test])


def test_classes_with_too_few_pictures_are_left_out(photos, tiny_backbone, tmp_path):
    faces = shutil.copytree(photos, tmp_path / "lfw")
    for number in range(4):
        (faces / "green" / f"{number}.jpg").unlink()
    Learner.create(tmp_path / "s", tiny_backbone, hidden=8).close()
    run("learn", tmp_path / "s", faces, "--min-per-class", 3)
    with Learner.open(tmp_path / "s") as learner:
        assert learner.classes() == {"blue": 6, "red": 6}
    halves = find_halves(DataSource(faces, min_per_class=6))
    assert Counter(s.label for s in halves.train) == {"blue": 4, "red": 4}
    assert len({s.name for s in halves.train + halves.test}) == 12
    with pytest.raises(InputError, match="the largest has 6"):
        find_data(DataSource(faces, min_per_class=7))


def test_a_folder_with_train_and_test_gives_both_halves(tmp_path):
    for name, (x, y) in (("train", clusters(30, classes=3)), ("test", clusters(8, classes=4))):
        np.savez(tmp_path / f"{name}.npz", x=x, y=y)
    halves = find_halves(str(tmp_path))
    assert (len(halves.train), len(halves.test)) == (30, 6) and "2 test samples" in halves.warnings[0]
    assert np.array_equal(raw_values(halves).x, clusters(30)[0])
    assert len(find_halves(str(tmp_path), limit=12).train) == 12


def test_a_class_called_train_is_a_class_and_a_bad_picture_is_passed_over(tmp_path):
    for label, colour in (("train", (255, 0, 51)), ("van", (0, 0, 0))):
        (tmp_path / label).mkdir()
        for number in range(4):
            Image.new("RGB", (50, 40), colour).save(tmp_path / label / f"{number}.png")
    (tmp_path / "train.bin").write_bytes(b"not CIFAR's")
    (tmp_path / "van" / "bad.png").write_bytes(b"no")
    data = raw_values(find_halves(str(tmp_path)))
    assert data.labels == ["train", "van"] and len(data.y) + len(data.test_y) == 8 and "bad.png" in data.failed[0]
    np.testing.assert_allclose(data.x[data.y == 0][0], [1, 0, 0.2] * 1024)


def test_every_way_in_reads_mnists_files(tiny_backbone, tmp_path):
    (data := tmp_path / "idx").mkdir()
    write_idx(data, "train", 9)
    write_idx(data, "t10k", 4)
    with Learner.create(tmp_path / "s", tiny_backbone, hidden=8) as learner:
        assert learner.learn(data).added == 9
        assert len(learner.embed(data / "t10k-images-idx3-ubyte")) == 4
    run("embed", tmp_path / "s", data, "-o", tmp_path / "x.npz")
    assert len(np.load(tmp_path / "x.npz")["x"]) == 13
    figures = run_json("size", data, "--widths", "8")
    assert (figures["train_samples"], figures["validation_samples"]) == (9, 4)
