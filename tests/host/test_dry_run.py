"""`learn --dry-run` shows what was understood, and changes nothing."""

import shutil

from pelm import Learner
from tests.host.running import run, run_json


def test_a_dry_run_of_a_table_names_its_classes_columns_and_what_is_left_out(tmp_path):
    rows = "".join(f"{i * 250},{i % 7}.5,{i % 5},{('idle', 'blocked')[i % 2]}\n" for i in range(9))
    (data := tmp_path / "log.csv").write_text("millis,a,b,label\n" + rows + "2250,2.5,4,blo")
    run("init", tmp_path / "s", "--scale-from", data)
    preview = run_json("learn", tmp_path / "s", data, "--dry-run")
    assert (preview["samples"], preview["classes"], preview["columns"]) == (9, {"blocked": 4, "idle": 5}, ["a", "b"])
    shown = run("learn", tmp_path / "s", data, "--dry-run").stdout
    assert all(text in shown for text in ("9 samples in 2 classes", "Columns: a, b", "'millis'", "line 11"))
    assert run_json("learn", tmp_path / "s", data)["added"] == 9


def test_a_dry_run_of_pictures_names_those_that_cannot_be_read(photos, tiny_backbone, tmp_path):
    data = shutil.copytree(photos, tmp_path / "photos")
    (data / "red" / "0.jpg").write_bytes((data / "red" / "0.jpg").read_bytes()[:-200])
    Learner.create(tmp_path / "s", tiny_backbone, hidden=8).close()
    preview = run_json("learn", tmp_path / "s", data, "--dry-run")
    assert preview["classes"] == {"blue": 6, "green": 6, "red": 5} and "0.jpg" in preview["failed"][0]
    run("learn", tmp_path / "s", data, "--dry-run", "--strict", status=1)
    with Learner.open(tmp_path / "s") as learner:
        assert not learner.classes()
