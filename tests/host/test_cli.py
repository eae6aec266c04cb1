"""The commands, as a user runs them."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import typer
from PIL import Image

from pelm import Setup
from pelm.errors import Argument
from pelm_host.cli import build_app
from pelm_host.commands.usage import COMMANDS, JOBS, spelling_for
from pelm_host.output import show_table
from tests.edge.test_pictures import png_claiming
from tests.edge.test_sources import npz_claiming
from tests.helpers import ROOT, clusters, need, pelm, pelm_json
from tests.host.running import run, run_json

COMMAND = [sys.executable, "-m", "pelm_host"]


@pytest.fixture(scope="module")
def taught(tmp_path_factory, tiny_backbone, photos):
    store = tmp_path_factory.mktemp("cli") / "store"
    run("init", store, "--backbone", tiny_backbone, "--hidden", 32)
    assert run_json("learn", store, photos)["added"] == 18
    return store


@pytest.fixture
def store(taught, tmp_path):
    return shutil.copytree(taught, tmp_path / "store")


def digest(store):
    return run_json("info", store)["digest"]


def vector_store(folder, count):
    x, y = clusters(count)
    np.savez(folder / "data.npz", x=x, y=y)
    run("init", folder / "vectors", "--backbone", "none", "--dim", 24, "--hidden", 16)
    return folder / "vectors", folder / "data.npz"


def test_the_main_job(store, photos):
    lines = run("predict", store, photos / "red", photos / "blue" / "*.jpg", "--json", "--top", 2).stdout.splitlines()
    answers = [json.loads(line) for line in lines]
    assert [answer["label"] for answer in answers] == ["red"] * 6 + ["blue"] * 6
    assert answers[0]["image"] == str(photos / "red" / "0.jpg")
    assert answers[0]["top"][0] == {"label": answers[0]["best"], "score": answers[0]["score"]}
    scored = run_json("evaluate", store, photos)
    assert (scored["accuracy"], scored["balanced_accuracy"], scored["per_class"]["green"]) == (1, 1, 1)
    assert run_json("solve", store) == {"solved": False, "kept": True}
    assert run_json("info", store)["classes"] == {"blue": 6, "green": 6, "red": 6}


def test_embeddings_give_a_store_without_a_backbone_the_same_head(store, photos, tmp_path):
    run("embed", store, photos, "-o", tmp_path / "e.npz")
    saved = np.load(tmp_path / "e.npz")
    assert saved["y"].tolist() == [path.parent.name for path in sorted(photos.glob("*/*"))]
    np.testing.assert_allclose(np.linalg.norm(saved["x"], axis=1), 1, atol=1e-6)
    run("init", tmp_path / "v", "--backbone", "none", "--dim", saved["x"].shape[1], "--hidden", 32)
    run("learn", tmp_path / "v", tmp_path / "e.npz")
    assert digest(tmp_path / "v") == digest(store)


def test_check_reports_damage_and_repairs_it(tmp_path):
    store, data = vector_store(tmp_path, 30)
    assert "Nothing has been taught" in run("predict", store, data, status=1).stderr
    run("learn", store, data)
    run("solve", store)
    (store / "solution.bin").write_text("rot")
    assert not run_json("check", store, status=1)["ok"]
    assert "Repaired" in run("check", store, "--repair").stdout
    assert "Copied" in run("check", store, "--salvage", tmp_path / "new").stdout
    assert digest(tmp_path / "new") == digest(store)


def test_a_bad_picture_is_named_by_each_command(store, photos, tmp_path):
    data, before = shutil.copytree(photos, tmp_path / "data"), digest(store)
    (data / "red" / "bad.jpg").write_bytes((data / "red" / "0.jpg").read_bytes()[:900])
    (data / "red").rename(data / "new")
    assert "bad.jpg" in run("enroll", store, "new", data / "new", status=1).stderr
    assert "bad.jpg" in run("learn", store, data, "--strict", status=1).stderr
    assert digest(store) == before
    done = run("predict", store, data / "new", status=1)
    assert "bad.jpg" in done.stderr and len(done.stdout.splitlines()) == 6
    done = run("learn", store, data)
    assert "bad.jpg" in done.stderr and "skipped 1 that could not be read" in done.stdout


def test_labels_are_never_markup_or_paths(store, photos):
    for label in ("[red]x[/red] :smile:", "../x", "007"):
        assert label in run("enroll", store, label, photos / "red" / "0.jpg").stdout
    assert "only by case" in run("enroll", store, "Red", photos / "red" / "1.jpg").stderr
    shown = run("info", store).stdout
    assert all(label in shown for label in ("[red]x[/red] :smile:", "../x", "007"))
    assert "control character" in run("enroll", store, "a\x1b[2J", photos / "red", status=1).stderr


def test_background_takes_a_label_or_none(store, photos):
    run("enroll", store, "--background", photos / "red" / "0.jpg", photos / "red" / "1.jpg")
    run("enroll", store, "wall", photos / "blue" / "0.jpg", "--background")
    assert run_json("info", store)["background"] == {"background": 2, "wall": 1}


def test_wrong_usage_exits_2_and_failures_1(store, photos, tmp_path):
    red = photos / "red"
    for arguments in (["frobnicate"], ["enroll", store, red / "0.jpg", red / "1.jpg"], ["config", store, "strictness"]):
        run(*arguments, status=2)
    for arguments, cause in (
        (["info", tmp_path / "absent"], "pelm init"),
        (["init", store], "a store already"),
        (["embed", store, photos, "-o", tmp_path / "no" / "e.npz"], "folder that exists"),
    ):
        done = run(*arguments, status=1)
        assert cause in done.stderr and len(done.stderr.splitlines()) == 1 and not done.stdout


def imported_by(*arguments):
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import pelm_host.__main__"
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-500:]
    return set(done.stdout.splitlines()[-1].split())


def test_only_what_a_command_needs_is_imported(store, photos):
    unneeded = {"onnx", "safetensors", "huggingface_hub", "sklearn", "matplotlib", "dask", "torch", "rich", "serial"}
    unneeded |= {"pelm_export", "pelm_host.research", "pelm_host.commands.init", "pelm_host.commands.serial"}
    assert not imported_by("--help") & {"numpy", "onnxruntime", "scipy", "pelm_host.commands.predict", *unneeded}
    used = imported_by("predict", store, photos / "red")
    assert {"PIL", "pelm_host.commands.predict"} <= used and not used & unneeded


def test_help_and_the_manual_list_every_command_under_its_job():
    assert set(typer.main.get_command(build_app()).commands) == set(COMMANDS)
    expected = {job: [entry.name for entry in entries] for job, entries in JOBS.items()}
    sections = re.findall(r"^(\w.*):\n((?:  .*\n?)+)", run("--help").stdout, re.M)
    assert {job: re.findall(r"^  (\S+)", lines, re.M) for job, lines in sections if job != "Options"} == expected
    sections = re.findall(r"^## (.*)\n((?:(?!#).*\n)+)", (ROOT / "docs/commands.md").read_text("utf-8"), re.M)
    listed = {job: list(dict.fromkeys(re.findall(r"^\| `([\w-]+)", lines, re.M))) for job, lines in sections}
    assert {job: listed[job] for job in expected} == expected


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_loads_alone(name):
    assert f"Usage: pelm {name}" in run(name, "--help").stdout


@pytest.mark.parametrize(
    ("words", "argument", "typed"),
    [
        ("init s", Argument("divide_by"), "--divide-by"),
        ("init s", Argument("c", 2.0), "--c 2.0"),
        ("init s", Argument("dtype", "float32"), "--dtype float32"),
        ("init s", Argument("raw", True), "--raw"),
        ("init s", Argument("direct_link", False), "--no-direct-link"),
        ("init s", Argument("keep", "all"), "--keep all"),
        ("config s", Argument("keep", "all"), "keep=all"),
        ("config s", Argument("keep_pictures", True), "keep_pictures=true"),
        ("remove s id", Argument("keep", "all"), "`pelm config TARGET keep=all`"),
        ("learn s d", Argument("dtype", "float32"), "`pelm init --dtype float32`"),
        ("export backbone model", Argument("format"), "--format"),
        ("export backbone model", Argument("taps", "a b"), "--taps 'a b'"),
        ("relabel s mug id", Argument("label"), "LABEL"),
        ("history s", Argument("label"), "--label"),
        ("info export", Argument("format"), "`format`"),
        ("info s", Argument("request_id"), "`request_id`"),
    ],
)
def test_an_argument_is_spelled_as_the_running_command_takes_it(words, argument, typed):
    group = typer.main.get_command(build_app(words.split()[:1]))
    assert spelling_for(group, words.split())(argument) == typed


def test_the_librarys_errors_reach_the_user_with_flags(store, tmp_path):
    assert "needs --dim," in run("init", tmp_path / "new", "--backbone", "none", status=1).stderr
    assert run("config", store, "strictness=2", status=1).stderr.startswith("error: strictness must be")


def test_tables_line_up_wide_text_and_neither_wrap_nor_read_markup(capsys):
    long = "long " * 100 + "end"
    show_table([("茶碗", 1, "[bold]:smile:"), ("e\u0301\x1b", 1000, long)], "<>")
    assert capsys.readouterr().out == f"茶碗      1  [bold]:smile:\ne\u0301\\x1b  1000  {long}\n"


def test_init_takes_a_preset_and_other_flags_override_it(tmp_path, tiny_backbone, monkeypatch):
    monkeypatch.setattr("pelm_export.preset", lambda name: Setup(tiny_backbone, hidden=len(name)))
    made = run_json("init", tmp_path / "a", "--preset", "fast")
    assert (made["hidden"], made["fit"], made["keep_pictures"]) == (4, "whole", False)
    # A flag counts even where it repeats the default.
    made = run_json("init", tmp_path / "b", "--preset", "fast", "--fit", "crop", "--picture-room", "2M")
    assert (made["hidden"], made["fit"], made["picture_room"]) == (4, "crop", 2 * 2**20)
    assert "0 kept, in at most 2.00 MiB" in run("info", tmp_path / "b").stdout


def test_scale_from_makes_a_store_in_which_a_large_feature_does_not_swamp_the_rest(tmp_path):
    x, y = clusters(90)
    x[:, 0] = np.random.default_rng(0).normal(101_325, 300, len(x))
    np.savez(data := tmp_path / "data.npz", x=x, y=y)
    assert run_json("init", tmp_path / "s", "--scale-from", data, "--hidden", 16)["dim"] == 24
    run("learn", tmp_path / "s", data)
    assert run_json("evaluate", tmp_path / "s", data)["accuracy"] == 1
    assert "not 5" in run("init", tmp_path / "t", "--scale-from", data, "--dim", 5, status=1).stderr
    assert "vectors" in run("init", tmp_path / "t", "--scale-from", data, "--preset", "fast", status=2).stderr


def test_info_answers_for_a_backup_and_without_the_backbones_file(store, tmp_path):
    facts = run_json("info", store)
    run("backup", store, tmp_path / "saved.pelm")
    next(store.glob("backbone-*")).unlink()
    for target in (tmp_path / "saved.pelm", store):
        shown = run_json("info", target)
        assert all(shown[key] == facts[key] for key in ("digest", "classes", "backbone"))
        assert facts["digest"] in run("info", target).stdout


def test_a_closed_pipe_ends_quietly(tmp_path):
    store, data = vector_store(tmp_path, 5000)
    run("learn", store, data)
    with subprocess.Popen(
        [*COMMAND, "predict", store, data], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert b"c0" in process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.fixture
def terminal():
    need(hasattr(os, "openpty"), "needs a pseudo-terminal")
    ours, theirs = os.openpty()
    yield ours, theirs
    os.close(ours)
    os.close(theirs)


def read_until(descriptor, word):
    import select

    seen = b""
    while word not in seen:
        assert select.select([descriptor], [], [], 120)[0], seen
        seen += os.read(descriptor, 4096)


def test_ctrl_c_during_the_progress_bar_ends_cleanly_and_changes_nothing(store, photos, terminal):
    before = digest(store)
    with subprocess.Popen(
        [*COMMAND, "enroll", store, "new", *[photos] * 500],
        stderr=terminal[1],
        env={**os.environ, "TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        read_until(terminal[0], b"/9000")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert b"Traceback" not in os.read(terminal[0], 2**16) and digest(store) == before


def test_a_question_is_asked_on_a_real_terminal(store, terminal):
    with subprocess.Popen([*COMMAND, "forget", store, "red"], stdin=terminal[1], stderr=terminal[1]):
        read_until(terminal[0], b"Forget 'red'")
        os.write(terminal[0], b"y\n")
    assert len(run_json("info", store)["classes"]) == 2


@pytest.mark.slow
def test_huge_inputs_are_read_or_refused_under_a_cap_on_memory_and_time(store, tmp_path):
    need(sys.platform == "linux", "needs Linux's resource limits")
    import resource

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    Image.new("L", (16_320, 12_240), 90).save(tmp_path / "200-megapixels.jpg")
    (tmp_path / "bomb.png").write_bytes(png_claiming(60_000, 60_000))
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(5 * 2**30)
    npz_claiming(tmp_path / "bomb.npz", (10**10, 24))
    before = digest(store)
    for name, cause in (("bomb.png", "300 megapixels"), ("huge.jpg", "1 GiB"), ("bomb.npz", "16 GiB")):
        assert cause in pelm("enroll", store, "x", tmp_path / name, "--threads", 1, status=1, preexec_fn=cap).stderr
    assert digest(store) == before
    assert (
        pelm_json("enroll", store, "x", tmp_path / "200-megapixels.jpg", "--threads", 1, preexec_fn=cap)["added"] == 1
    )


@pytest.mark.slow
@pytest.mark.parametrize("own_photos", [False, True])
def test_the_demo_learns_a_new_class_and_keeps_the_old(default_backbone, photos, own_photos):
    shown = run("demo", *[photos] * own_photos).stdout
    old, new = (
        [float(word[:-1]) for word in line.split()[-2:]] for line in shown.splitlines() if "accuracy on" in line
    )
    assert ("drawn" in shown) != own_photos
    assert min(old) >= 90 and new[0] == 0 and new[1] >= 90


def _leaves(command, words=()):
    if not hasattr(command, "commands"):
        yield words, command
    for name, each in getattr(command, "commands", {}).items():
        yield from _leaves(each, (*words, name))


def test_a_flag_that_takes_one_value_is_wrong_usage_when_given_twice():
    tried = 0
    for words, command in _leaves(typer.main.get_command(build_app())):
        for option in command.params:
            if option.param_type_name == "option" and not option.multiple and not option.is_flag:
                with pytest.raises(typer.BadParameter, match="more than once"):
                    command.make_context(words[-1], [option.opts[0], "1", option.opts[-1], "2"])
                tried += 1
    assert tried > 100
    assert "'--seed': it is given more than once" in run("init", "s", "--seed=1", "--seed=2", status=2).stderr


@pytest.mark.parametrize(
    "words",
    [
        ["serve", "s", "--port=p", "--camera", "rtsp://me:s3cret@door/1"],
        ["serve", "s", "--port=p", "--baud", "rtsp://me:s3cret@door/1"],
        ["serve", "s", "rtsp:/me:s3cret@door/1"],
        ["info", "rtsp://me:s3cret@door/1"],
    ],
)
def test_a_password_in_a_url_is_never_printed(words, tmp_path):
    done = subprocess.run([sys.executable, "-m", "pelm_host", *words], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode and "s3cret" not in done.stdout + done.stderr


def test_a_mistyped_command_gets_the_nearest():
    assert "Did you mean 'enroll'?" in run("enrol", status=2).stderr


def test_help_puts_research_and_rare_flags_apart():
    usual, _, research = run("init", "--help").stdout.partition("\nResearch:\n")
    assert "--preset" in usual.partition("\nReading files:")[0] and "--activation" in research
    assert "--activation" not in usual


def test_a_url_does_not_become_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "URL cannot be used" in run("init", "https://pi:8443", "--backbone=none", "--dim=4", status=1).stderr
    assert not list(tmp_path.iterdir())
