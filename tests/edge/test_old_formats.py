"""Stores and backups that released versions wrote. Never change or remake those under tests/formats/."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

from pelm import Learner
from pelm.results import as_json
from tests.helpers import ROOT

STORES = sorted(path.parent for path in (ROOT / "tests" / "formats").glob("*/*/expected.json"))


def probes(folder, expected):
    if expected["probes"] is None:
        return sorted(folder.glob("*.jpg"))
    if expected["backbone"]:
        return [Image.new("RGB", (40, 30), tuple(colour)) for colour in expected["probes"]]
    return list(np.float32(expected["probes"]))


def test_every_format_version_has_stores(tmp_path):
    with Learner.create(tmp_path / "store", dim=2) as learner:
        newest = learner.info().format_version
    assert {folder.parent.name for folder in STORES} == {f"v{n}" for n in range(1, newest + 1)}


@pytest.mark.parametrize("folder", STORES, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
@pytest.mark.parametrize("form", ["store", "store without its solution", "backup"])
def test_it_opens_whole_and_goes_on_learning(tmp_path, folder, form):
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    if form == "backup":
        Learner.restore(tmp_path / "store", folder / "backup.pelm").close()
    else:
        shutil.copytree(folder / "store", tmp_path / "store")
        if form != "store":
            (tmp_path / "store" / "solution.bin").unlink()
    with Learner.open(tmp_path / "store") as learner:
        info = learner.info()
        assert learner.check().ok
        # The default of older formats has become `all`.
        expected["info"] |= {"keep": "all"} if expected["info"].get("keep") == 20_000 else {}
        assert {key: getattr(info, key) for key in expected["info"]} == expected["info"]
        answers = learner.predict(probes(folder, expected), region=[])
        assert as_json(learner.summary()).items() >= expected.get("summary", {}).items()
        assert [answer.label for answer in answers] == expected["best"]
        # Format 1 has no history, and its scores were those of an older rule.
        if folder.parent.name != "v1":
            # A refit may move a score, but not so far that a strictness loses its meaning.
            assert [answer.score for answer in answers] == pytest.approx(expected["scores"], abs=0.1)
            assert json.loads(json.dumps(list(map(asdict, learner.history(samples=True))))) == expected["history"]
        later = probes(folder, expected)
        assert learner.enroll("later", later, background=info.task == "find").added == len(later)
        learner.undo()
        assert learner.info().digest == expected["info"]["digest"]
        if form != "backup":
            assert learner.undo().removed == expected["undone"]
