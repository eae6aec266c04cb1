import json
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from typer.testing import CliRunner

from benchmarks.budget_workload import command_peaks, folder_bytes, made_up_embeddings
from pelm import Learner, PelmError
from pelm_export import backbone_file
from pelm_host.boards import find_board
from pelm_host.budget import check_store, thesis
from pelm_host.budget.backbones import find_backbone, read_backbone
from pelm_host.cli import build_app
from tests import scenes
from tests.helpers import need, pairs, pelm, pelm_json
from tests.host import running

APP = build_app()


def run(*arguments):
    return CliRunner().invoke(APP, ["budget", *map(str, arguments)], catch_exceptions=False)


def budget(*arguments, status=0):
    done = run(*arguments, "--json")
    assert done.exit_code == status, done.output
    return json.loads(done.stdout)


def keys(figures, prefix=""):
    nested = (keys(value, f"{prefix}{key}.") for key, value in figures.items() if isinstance(value, dict))
    return {prefix + key for key in figures}.union(*nested)


def test_the_thesis_example():
    figures = pelm_json(
        "budget", "--backbone-params", 62378344, "--hidden", 4096, "--ar1-hidden", 2048, "--classes", 50
    )
    equation, permanent = figures["eq_3_2"], figures["section_3_1_3"]["permanent"]
    assert (equation["pelm"], equation["ar1"], equation["pelm_bytes"]) == (79565160, 124654288, 4 * 79565160)
    assert permanent["cnn"] + permanent["m"] + permanent["p"] + permanent["beta"] == 79565160


def test_temporary_storage_and_operations():
    figures = budget("--hidden", 100, "--classes", 7, "--batch", 3)
    assert figures["section_3_1_3"]["temporary"] == {"x": 451584, "t": 21, "h": 300}
    assert list(figures["table_3_5"].values()) == [30000, 10000, 2100, 700, 1000000, 70000]


@given(st.integers(10**6, 10**12), st.integers(1, 1000), st.integers(1, 1000))
def test_the_crossing_is_the_last_width_at_which_pelm_is_no_larger(wb, hn, c):
    ar1 = thesis.ar1_elements(wb, hn, c)
    width = thesis.crossing(wb, ar1, c)
    assert thesis.pelm_elements(wb, width, c) <= ar1 < thesis.pelm_elements(wb, width + 1, c)


def test_the_equation_is_given_for_a_head_that_init_refuses():
    flags = "--backbone-params", 1000, "--hidden", 50000, "--classes", 2
    figures = budget(*flags)
    assert figures["eq_3_2"]["pelm"] == 2_500_201_000 and figures["flash_bytes"] is None
    assert figures.keys() == budget().keys()
    assert "--hidden" in run(*flags).stderr
    assert budget(*flags, "--ram", "1T", status=1)["fits"] is False


@pytest.mark.parametrize(
    ("dim", "classes", "samples", "head"),
    [
        (1408, 5, 300, {"hidden": 64}),
        (1408, 40, 300, {"hidden": 64, "dtype": "float32"}),
        (512, 20, 1500, {"hidden": 512, "dtype": "float32", "readout": "ridge"}),
        (16, 3, 5000, {"hidden": 16, "keep": "all"}),
        (200, 10, 4500, {"hidden": 100, "keep": 500}),
        (200, 10, 3500, {"hidden": 100, "keep": 0}),
    ],
)
def test_flash_is_predicted_from_flags_alone(tmp_path, dim, classes, samples, head):
    with Learner.create(tmp_path, dim=dim, **head) as learner:
        learner.learn(pairs(samples, classes=classes, dim=dim))
        learner.solve()
    flags = [f"--{key}={value}" for key, value in head.items()]
    predicted = budget("--backbone", "none", "--dim", dim, "--classes", classes, "--samples", samples, *flags)
    real = budget("--store", tmp_path)
    assert predicted["flash_bytes"] == pytest.approx(folder_bytes(tmp_path), rel=0.05)
    assert real["flash_bytes"] == folder_bytes(tmp_path) == sum(real["flash"].values())
    assert keys(real) == keys(predicted) and real["peak_ram_bytes"] == predicted["peak_ram_bytes"]
    assert "flash_bytes" in set(predicted["estimates"]) - set(real["estimates"])


@pytest.mark.slow
def test_the_widest_head_said_to_fit_runs_under_the_limit(tmp_path):
    need(sys.platform == "linux", "the constants are Linux's")
    np.savez(tmp_path / "data.npz", x=made_up_embeddings(600, 64), y=np.arange(600) % 5)
    head = "--backbone", "none", "--dim", 64
    said = budget(*head, "--classes", 5, "--samples", 600, "--ram", "256M", "--ram-reserve", 0)
    pelm("init", tmp_path / "store", *head, "--hidden", said["largest_hidden"])
    peaks = command_peaks(tmp_path / "store", [tmp_path / "data.npz"], [tmp_path / "data.npz"])
    assert 2**27 < max(peaks.values()) < 2**28


def test_bytes_written_match_what_the_kernel_counts(tmp_path):
    need(sys.platform == "linux", "needs /proc/self/io")

    def written():
        with open("/proc/self/io") as file:
            return next(int(line.split()[1]) for line in file if line.startswith("wchar"))

    x = made_up_embeddings(3072, 300)
    with Learner.create(tmp_path, dim=300, hidden=100, keep=500) as learner:
        learner.learn(list(zip(x[:2048], np.arange(2048) % 10, strict=True)))
        before = written()
        for start in range(2048, 3072, 16):
            learner.enroll(str(start % 10), x[start : start + 16])
            learner.solve()
        real = written() - before
    wear = budget("--store", tmp_path, "--per-day", 1024, "--batch", 16, "--endurance", "10GB")["wear"]
    assert wear["written_bytes_a_day"] == pytest.approx(real, rel=0.2)
    assert wear["card_life_years"] == pytest.approx(1e10 / real / 365, rel=0.25)


@pytest.mark.parametrize("limit", [("--board", "pi-zero-2w"), ("--ram", "1.5 GB"), ("--flash", "64MiB")])
def test_the_largest_width_fits_and_the_next_does_not(limit):
    figures = budget(*limit)
    largest = figures["largest_hidden"]
    assert figures["plan"]["hidden"] == 800 and budget(*limit, "--hidden", largest)["fits"]
    assert "--hidden" in budget(*limit, "--hidden", largest + 1, status=1)["verdict"]
    for side in filter(None, figures["limits"].values()):
        assert side["reserve_bytes"] > 0 and side["needed_bytes"] <= side["total_bytes"] - side["reserve_bytes"]


def test_the_verdict_on_the_head_that_init_would_make_comes_first():
    needs = [budget("--ram", "1G", *flags)["limits"]["ram"]["needed_bytes"] for flags in ((), ("--hidden", 9))]
    limit = "--ram", sum(needs) // 2, "--ram-reserve", 0
    lines = run(*limit).stdout.splitlines()
    assert lines[0].startswith("With --hidden 800: It does not fit") and lines[1].startswith("The largest that fits")
    assert lines[2] == "--preset fast fits." and "Eq. 3.2" in lines[5]
    assert "Table 3.5" not in "".join(lines) and "Table 3.5" in run("--thesis").stdout
    assert budget("--preset", "best", "--ram", "100M", status=1)["plan"]["hidden"] == 0


def test_speeds_are_marked_as_estimates_and_given_only_for_backbones_that_were_timed():
    figures = budget()
    default, fast, best = (one["speed"]["pi-zero-2w"] for one in (figures, *figures["presets"].values()))
    assert "speed" in figures["estimates"] and default["at_best"] == pytest.approx(1000 / 147)
    assert best["pictures_a_second"] < default["pictures_a_second"] < fast["pictures_a_second"]
    assert budget("--backbone-params", 10**6)["speed"] == {}


def test_pictures_marks_and_a_sync_are_counted(tmp_path):
    plain, full = budget(), budget("--keep-pictures", "--removed", 5000)
    grown = {name for name, size in full["flash"].items() if size > plain["flash"][name]}
    assert grown == {"pictures_bytes", "marks_bytes", "reserve_bytes"} and full["inbox_room_bytes"] > 0
    assert budget("--picture-room", "1M")["flash"]["pictures_bytes"] == pytest.approx(2**20, rel=0.05)
    assert full["sync"]["day_s"] > 5 * plain["sync"]["day_s"] > 5 * 100 * 1408 / 11520
    with Learner.create(tmp_path, dim=8, hidden=0, keep="all") as learner:
        learner.learn(pairs(5000, dim=8, classes=1))
        learner.forget("c0")
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        (real,) = connection.execute("SELECT sum(pgsize) FROM dbstat WHERE name = 'marks'").fetchone()
    assert full["flash"]["marks_bytes"] == pytest.approx(real, rel=0.2)


def test_nothing_fits():
    assert budget("--ram", "64M", status=1)["largest_hidden"] is None
    assert "No head fits" in run("--ram", "64M").stdout


def test_the_default_model_fits_every_board():
    for board in json.loads(run("--boards", "--json").stdout)["boards"]:
        assert budget("--board", board["name"], "--hidden", 1024, "--classes", 100, "--samples", 30000)["fits"]


def test_deploy_and_budget_judge_an_empty_store_by_what_it_will_need(tmp_path):
    Learner.create(tmp_path, dim=64, hidden=8000).close()
    verdict = check_store(tmp_path, find_board("pi-zero-2w"))
    assert not verdict.fits and verdict.ram_needed_bytes > 8 * 8064**2 / 2
    assert verdict.message == budget("--store", tmp_path, "--board", "pi-zero-2w", status=1)["verdict"]
    assert check_store(tmp_path, find_board("pi-zero-2w"), ram="2G").fits
    grown = budget("--store", tmp_path, "--samples", 50000)
    assert grown["flash"]["m_bytes"] == pytest.approx(4 * 8064**2 / 2, rel=0.001)


def test_a_files_parameters_are_counted(tiny_weights, tiny_backbone):
    weights = load_file(tiny_weights / "model.safetensors")
    # Folding a batch norm leaves one bias for each channel. The pooling windows are stored too.
    expected = sum(array.size for name, array in weights.items() if array.ndim == 4 or name.endswith(".bias"))
    figures = budget("--backbone", tiny_backbone)
    assert 0 <= figures["eq_3_2"]["wb"] - expected <= 28**2 + 14**2 + 2 * 7**2
    assert figures["flash"]["backbone_bytes"] == tiny_backbone.stat().st_size


def test_the_default_backbone_is_known_by_name(default_backbone):
    named, read = find_backbone(None, None, None), read_backbone(default_backbone)
    assert (named.parameters, named.dim, named.precision) == (read.parameters, read.dim, read.precision)
    assert named.file_bytes == pytest.approx(read.file_bytes, rel=0.005)


def test_it_loads_no_runtime_and_works_without_the_host_libraries(tmp_path, tiny_backbone):
    Learner.create(tmp_path, tiny_backbone).close()
    absent = ("onnxruntime", "ai_edge_litert", "onnx", "safetensors", "huggingface_hub", "scipy", "matplotlib")
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); from pelm_host.cli import main; main()"
    for flags in (["--board", "pi4"], ["--store", str(tmp_path)]):
        done = subprocess.run([sys.executable, "-c", script, "budget", *flags], capture_output=True, text=True)
        assert done.returncode == 0 and "~ marks an estimate" in done.stdout, done.stderr


def test_the_plot_draws_the_limits(tmp_path):
    import matplotlib

    with matplotlib.rc_context({"svg.fonttype": "none"}):
        budget("--ram", "1G", "--flash", "100M", "--plot", tmp_path / "plot.svg")
    drawn = (tmp_path / "plot.svg").read_text()
    assert "limit: 768 MiB" in drawn and "limit: 90.0 MiB" in drawn and "AR1" in drawn


@pytest.mark.parametrize(
    "line",
    [
        "--hidden -1", "--hidden 1000000000000", "--hidden 0 --no-direct-link", "--classes 0", "--classes -3",
        "--classes 99999999", "--samples 0", "--samples 5 --classes 6", "--samples 99999999999999999999",
        "--backbone-params 0", "--backbone-params -5", "--backbone-params 99999999999999999999",
        "--backbone-params 5 --backbone none", "--backbone no/such", "--backbone ''", "--backbone none",
        "--dim 0 --backbone none", "--dim -1 --backbone-params 1000000", "--dim 7", "--raw", "--depth 0",
        "--runtime tflite --backbone none --dim 4", "--ar1-hidden 0", "--ar1-hidden 900000 --classes 50",
        "--ram 0", "--ram -1G", "--ram lots", "--flash 0M", "--ram 100M --board pi4", "--ram-reserve 1G",
        "--flash-reserve 2G --flash 1G", "--board pi9", "--keep -1", "--threads 0", "--per-day 0", "--per-day nan",
        "--per-day inf", "--batch 0", "--endurance 0", "--baud 99999999999999", "--plot x.doc", "--plot no/x.png",
        "--hidden 5 --store s", "--backbone none --store s", "--c 0", "--seed -1", "--divide-by 255",
        "--dtype int8 --weights uniform", "--store nowhere", "--removed -1",
        "--keep-pictures --backbone none --dim 4",
    ],
)  # fmt: skip
def test_bad_input_names_the_flag(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert line.split()[0] in running.run("budget", *shlex.split(line), status=1).stderr


def test_a_file_that_is_no_backbone(tmp_path, tiny_backbone):
    shutil.copy(tiny_backbone, tmp_path / "whole.onnx")
    (tmp_path / "cut.onnx").write_bytes(tiny_backbone.read_bytes()[:5000])
    with pytest.raises(PelmError, match=r"--backbone.*cut\.onnx"):
        run("--backbone", tmp_path / "cut.onnx")
    with pytest.raises(PelmError, match="leave out --runtime"):
        run("--backbone", tmp_path / "whole.onnx", "--runtime", "tflite")


def test_flash_grows_with_every_embedding_kept_and_levels_off_under_a_limit():
    flash = {(point["keep"], point["years"]): point["flash_bytes"] for point in budget("--keep", 5000)["growth"]}
    seven_years = 7 * 365.25 * 100
    assert (
        (flash["all", 10] - flash["all", 3]) / seven_years > 1632 > 4 * (flash[5000, 10] - flash[5000, 3]) / seven_years
    )
    assert "with --keep all" in (shown := run().stdout) and "with --keep 20000" in shown


def test_a_server_that_listens_needs_more_memory():
    plain, listening = (budget("--board", "pi4", *flags)["limits"]["ram"] for flags in ((), ("--listen",)))
    assert 0 < listening["needed_bytes"] - plain["needed_bytes"] < 20 * 2**20


@pytest.mark.parametrize("task", ["inspect", "find"])
def test_a_store_of_cells_is_budgeted_as_it_is_and_as_it_will_be(tmp_path, task):
    with Learner.create(tmp_path, backbone_file("random-cnn", task), task=task, hidden=64) as learner:
        learner.learn([scenes.tray(n) if task == "find" else (scenes.part(n), "good") for n in range(6)])
        learner.solve()
    real, predicted = budget("--store", tmp_path), budget("--store", tmp_path, "--samples", 6)
    # What a mark takes depends on its size, which the budget does not know.
    error = 0.3 if task == "find" else 0.05
    assert real["flash_bytes"] == folder_bytes(tmp_path) == pytest.approx(predicted["flash_bytes"], rel=error)
    assert (real["plan"]["task"], real["plan"]["samples"]) == (task, 6)
    assert budget("--task", task, "--board", "pi-zero-2w")["fits"]


@pytest.mark.parametrize("task", ["inspect", "find"])
def test_the_default_backbones_maps_are_known_by_name(default_backbone, task):
    named, read = find_backbone(None, None, None, task=task), read_backbone(backbone_file(task=task))
    assert (named.parameters, named.maps) == (read.parameters, read.maps)
