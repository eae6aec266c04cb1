"""`learn`, `enroll` and `predict`, with the files that people bring from other tools."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pelm import Learner
from tests.edge.test_videos import film
from tests.helpers import pelm
from tests.host.running import run, run_json

PLAIN = {"bolt": 3, "nut": 3, "washer": 3}


@pytest.fixture
def store(tmp_path, tiny_backbone):
    Learner.create(tmp_path / "store", tiny_backbone, hidden=16).close()
    return tmp_path / "store"


def answers(*arguments):
    return [json.loads(line) for line in run("predict", *arguments, "--json").stdout.splitlines()]


def test_learn_and_evaluate_each_take_their_part_of_a_zip_and_say_so(tmp_path, store, photos):
    shutil.copytree(photos, tmp_path / "export" / "train", ignore=shutil.ignore_patterns("[45].jpg"))
    shutil.copytree(photos, tmp_path / "export" / "test", ignore=shutil.ignore_patterns("[0-3].jpg"))
    export = shutil.make_archive(tmp_path / "export", "zip", tmp_path / "export")
    learned = run("learn", store, export)
    assert "Only the training part" in learned.stderr
    assert "In 3 classes: 'blue' (4), 'green' (4), 'red' (4)." in learned.stdout
    evaluated = run("evaluate", store, export, "--json")
    assert "Only the test part" in evaluated.stderr and json.loads(evaluated.stdout)["samples"] == 6
    assert run_json("learn", store, export, "--part", "all", "--mirror")["added"] == 2 * 18 - 12


def test_learn_names_a_picture_in_the_wrong_folder(tmp_path, store, photos):
    data = shutil.copytree(photos, tmp_path / "data")
    (data / "red" / "5.jpg").rename(data / "blue" / "stray.jpg")
    assert "stray.jpg: it is labelled 'blue', but looks like 'red'" in run("learn", store, data).stdout


def test_a_photo_and_its_saved_embedding_count_once(tmp_path, store, photos):
    run("learn", store, photos)
    run("embed", store, photos, "-o", tmp_path / "x.npz")
    result = run_json("learn", store, tmp_path / "x.npz")
    assert (result["added"], result["skipped"]) == (0, 18)


def test_a_refusal_names_the_flag_that_mends_it(tmp_path, store, photos):
    (tmp_path / "data" / "red").mkdir(parents=True)
    deep = np.asarray(Image.open(photos / "red" / "0.jpg").convert("L")).astype(np.uint16) * 4
    Image.fromarray(deep).save(tmp_path / "data" / "red" / "7.png")
    (tmp_path / "data" / "list.csv").write_bytes("id,label\n7,чай\n".encode("cp1251"))
    command = ["learn", store, tmp_path / "data" / "list.csv", "--encoding", "cp1251"]
    assert f"--pictures {tmp_path / 'data' / 'red'}" in run(*command, status=1).stderr
    command += ["--pictures", tmp_path / "data" / "red"]
    assert "--bits" in run(*command, status=1).stderr
    assert run_json(*command, "--bits", 10)["classes"] == {"чай": 1}


def test_predict_tells_an_empty_scene_from_a_look_alike(store, photos):
    run("enroll", store, "red", photos / "red")
    run("enroll", store, "--background", photos / "green")
    run("enroll", store, "--not-this", photos / "blue")
    pictures = [photos / colour / "0.jpg" for colour in ("red", "green", "blue")]
    assert [(each["state"], each["label"]) for each in answers(store, *pictures)] == [
        ("known", "red"),
        ("empty", None),
        ("unknown", None),
    ]
    _, empty, unknown = run("predict", store, *pictures).stdout.splitlines()
    assert ": unknown (nearest: red" in empty and empty.endswith("), empty") and unknown.endswith(")")
    run("enroll", store, "--background", "--not-this", photos / "blue", status=2)


def test_views_give_one_answer_for_several_pictures_or_frames(tmp_path, store, photos):
    run("learn", store, photos)
    assert [each["best"] for each in answers(store, photos / "red", photos / "blue", "--views", 6)] == ["red", "blue"]
    camera = ["camera:0", "--camera", f"0={film(tmp_path / 'clip.avi')}"]
    assert len(answers(store, *camera, "--views", 3, "--count", 2)) == 2
    assert run_json("enroll", store, "fade", *camera, "--count", 4)["added"] == 4
    assert run_json("enroll", store, "fade too", tmp_path / "clip.avi", "--frames", 5)["added"] == 5


def save_table(path, names, x, y, separator=",", decimal=".", encoding="utf-8", title=""):
    rows = [
        [*names, "target"],
        *([*(repr(v).replace(".", decimal) for v in row), str(c)] for row, c in zip(x.tolist(), y, strict=True)),
    ]
    path.write_text(title + "".join(separator.join(row) + "\n" for row in rows), encoding)
    return path


@pytest.mark.parametrize("name", ["breast_cancer", "digits"])
def test_a_table_in_its_own_units_scores_as_a_standardised_linear_model_does(tmp_path, name):
    data = getattr(datasets, f"load_{name}")()
    x, x_test, y, y_test = train_test_split(data.data, data.target, test_size=0.3, random_state=0, stratify=data.target)
    peer = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(x, y).score(x_test, y_test)
    results = []
    for style in ({}, {"separator": ";", "decimal": ",", "encoding": "utf-16", "title": "Lab 2;;\n\n"}):
        store = tmp_path / f"store{len(results)}"
        train = save_table(tmp_path / "train.csv", data.feature_names, x, y, **style)
        test = save_table(tmp_path / "test.csv", data.feature_names, x_test, y_test, **style)
        run("init", store, "--scale-from", train)
        run("learn", store, train)
        results.append(
            (run_json("evaluate", store, test)["accuracy"], [each["score"] for each in answers(store, test)])
        )
    print(f"{name}: pelm {results[0][0]:.3f}, logistic regression {peer:.3f}")
    assert results[0] == results[1] and results[0][0] >= peer - 0.02


def test_rows_on_stdin_are_answered_and_a_swamping_column_is_refused(tmp_path):
    rng, y = np.random.default_rng(0), ["idle", "run"] * 30
    x = rng.normal(0, 0.1, (60, 3)) + [[0, 0, 1013], [1, 1, 1013]] * 30
    table = save_table(tmp_path / "t.csv", ["ax", "ay", "pressure"], x, y)
    run("init", tmp_path / "plain", "--backbone", "none", "--dim", 3)
    refusal = run("learn", tmp_path / "plain", table, status=1).stderr
    assert "nothing was learned" in refusal and "--scale-from" in refusal
    run("init", tmp_path / "scaled", "--scale-from", table)
    run("learn", tmp_path / "scaled", table)
    done = pelm(
        "predict", tmp_path / "scaled", "-", "--json", input="1,1,1013\n1,x,1013\n0,0,1013\n0,0,900\n", status=1
    )
    assert [json.loads(line)["label"] for line in done.stdout.splitlines()] == ["run", "idle", None]
    assert "stdin:2" in done.stderr
    turned = save_table(tmp_path / "turned.csv", ["pressure", "ay", "ax"], x[:, ::-1], y)
    assert run_json("evaluate", tmp_path / "scaled", turned)["accuracy"] == 1


@pytest.mark.parametrize(
    "arguments",
    [
        *("plain", "flat_splits", "name_labels", "unlabelled_test", "only_train", "wrapped/parts", "project.tm"),
        *(
            "folders.zip",
            "name_labels/training",
            "flat_splits/train/_classes.csv",
            "ids/choice.csv",
            "padding_zero.npz",
        ),
        "deep10 --bits 10",
        *(f"ids/{name}.csv --pictures ids/train" for name in ("no_ending", "no_folder", "server_paths")),
    ],
)
def test_each_reported_layout_gives_the_plain_copy_s_classes(store, shared_data, monkeypatch, arguments):
    monkeypatch.chdir(shared_data / "field")
    assert run_json("learn", store, *arguments.split())["classes"] == PLAIN
