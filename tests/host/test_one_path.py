"""A folder, a port and the cluster take the same inputs by one path, so they must agree in everything."""

import itertools
import re
import shutil
from contextlib import ExitStack

import numpy as np
import pytest

import pelm_export
from pelm import InputError, Learner, Setup
from pelm_host.cluster.connection import open_cluster
from tests.bridge.rig import FAST, served
from tests.helpers import clusters
from tests.host.running import run, run_json


@pytest.fixture(scope="module")
def scheduler():
    with open_cluster(1, None) as cluster:
        yield cluster.client.scheduler.address


@pytest.fixture
def everywhere(tmp_path, scheduler):
    """Gives `learn` the same arguments for three new stores, and returns what they agree on."""
    names = (tmp_path / f"store{number}" for number in itertools.count())

    def learn(init, *arguments, status=0):
        outcomes = []
        for way in ("folder", "port", "cluster"):
            run("init", store := next(names), *init)
            with ExitStack() as stack:
                target = stack.enter_context(served(store)) if way == "port" else store
                flags = {"folder": (), "port": ("--baud", FAST), "cluster": ("--scheduler", scheduler)}[way]
                done = run("learn", target, *arguments, *flags, "--json", status=status)
            without_ids = re.sub(r"\b[0-9a-f]{16}\b", "", done.stdout)
            outcomes.append((run_json("info", store)["digest"], without_ids, done.stderr))
        assert outcomes[0] == outcomes[1] == outcomes[2]
        return outcomes[0]

    return learn


def write_table(path, order, x, labels):
    rows = [["id", *"abc", "label"], *([n, *row, label] for n, (row, label) in enumerate(zip(x, labels, strict=True)))]
    path.write_text("".join(",".join(str(row[column]) for column in order) + "\n" for row in rows))
    return path


def test_a_folder_a_port_and_the_cluster_give_one_digest_and_the_same_warnings_and_errors(
    everywhere, tmp_path, tiny_backbone, photos
):
    x, labels = clusters(60, dim=3, noise=0.1)
    a = write_table(tmp_path / "a.csv", [0, 1, 2, 3, 4], x, labels)
    b = write_table(tmp_path / "b.csv", [3, 4, 0, 2, 1], x, labels)
    scaled = "--scale-from", a, "--hidden", 8
    digest, _, said = everywhere(scaled, a)
    assert "'id'" in said and everywhere(scaled, b)[0] == digest

    np.savez(tmp_path / "bad.npz", x=np.vstack([x, [np.nan] * 3]), y=[*labels, "c0"])
    assert "NaN" in everywhere(scaled, tmp_path / "bad.npz", status=1)[2]

    data = shutil.copytree(photos, tmp_path / "data")
    shutil.copy(data / "blue/0.jpg", data / "blue/again.jpg")
    shutil.copytree(data / "green", data / "Green")
    for name in ("cut.jpg", "cut again.jpg"):
        (data / "red" / name).write_bytes((data / "red/0.jpg").read_bytes()[:300])
    pictures = "--backbone", tiny_backbone, "--hidden", 8
    _, result, said = everywhere(pictures, data, "--mirror")
    assert '"added": 48, "skipped": 2' in result and said.count("skipped: ") == 2 and "'Green'" in said
    assert "cut again.jpg" in everywhere(pictures, data, "--strict", status=1)[2]


def test_enroll_gives_the_readers_warnings_over_a_port(tmp_path):
    table = write_table(tmp_path / "a.csv", [0, 1, 2, 3], *clusters(9, classes=1, dim=3))
    run("init", tmp_path / "store", "--scale-from", table)
    with served(tmp_path / "store") as port:
        assert "'id'" in " ".join(run_json("enroll", port, "idle", table, "--baud", FAST)["warnings"])


def test_a_keyword_overrides_a_setup_even_at_its_default(tmp_path, tiny_backbone):
    setup = Setup(tiny_backbone, keep_pictures=True, hidden=8, seed=3)
    with Learner.create(tmp_path / "a", setup=setup, keep_pictures=False, seed=0) as learner:
        info = learner.info()
    assert (info.keep_pictures, info.seed, info.hidden) == (False, 0, 8)
    with pytest.raises(InputError, match="'hiden' is not an option"):
        Learner.create(tmp_path / "b", dim=3, hiden=8)


def test_a_preset_sets_the_backbone_and_the_hidden_units_and_nothing_else(tmp_path, tiny_backbone, photos, monkeypatch):
    asked = []
    monkeypatch.setattr(pelm_export, "backbone_file", lambda name, task: asked.append(name) or tiny_backbone)
    with Learner.create(tmp_path / "a", preset="fast", fit="pad", seed=7, keep_pictures=True) as learner:
        assert (asked, learner.info().hidden) == (["preset:fast"], pelm_export.preset("fast").hidden)
        learner.learn(photos)
    run("rebuild", tmp_path / "a", tmp_path / "b", "--preset", "best")
    info = run_json("info", tmp_path / "b")
    assert (asked[1:], info["fit"], info["seed"], info["samples"]) == (["preset:best"], "pad", 7, 18)
