"""`python -m tests.formats_maker` writes tests/formats/vN/ for a new format version. It never overwrites."""

import json
import platform
from dataclasses import asdict

import numpy as np
from PIL import Image

from pelm import Learner
from pelm.results import as_json
from pelm.store import Store
from pelm.store.db.database import FORMAT_VERSION
from pelm_export import backbone_file, random_cnn_file
from tests import scenes
from tests.edge.stores import checkpoint_every
from tests.helpers import ROOT, clusters

FOLDER = ROOT / "tests" / "formats" / f"v{FORMAT_VERSION}"
HEADS = {
    "int8": {"dim": 12, "hidden": 8, "depth": 2, "activation": "tanh", "keep": 10},
    "float32": {"dim": 12, "hidden": 8, "raw": True, "weights": "uniform", "readout": "ridge", "c": 10.0},
    "pictures": {"backbone": random_cnn_file(filters=(2,), size=8), "hidden": 8, "fit": "pad", "keep_pictures": True},
}
LABELS = ["mug", "café", "nothing", "forgotten"]


def make(folder, options):
    if "backbone" in options:
        values = (255 * np.eye(4, 3))[np.arange(44) % 4] * 0.8 + np.arange(44)[:, None]
        values = values.astype(int).tolist()
        samples = [Image.new("RGB", (40, 30), tuple(colour)) for colour in values]
    else:
        values = samples = clusters(44, classes=4, dim=12)[0].tolist()
    with Learner.create(folder / "store", **options) as learner:
        checkpoint_every(folder / "store", 12)
        for i in (3, 0, 1, 2):
            learner.enroll(LABELS[i], samples[i:32:4], background=LABELS[i] == "nothing")
        learner.forget("forgotten")
        learner.enroll("typo", samples[43:])
        learner.rename("typo", "not a mug")
        learner.relabel("nothing", learner.history(samples=True)[0].samples[0].id)
        learner.enroll("mug", samples[42:43])
        learner.undo()
        learner.config(strictness=0.4)
        if "backbone" in options:
            add_regions(learner)
        learner.enroll("mug", samples[32:40:4], request_id=b"request")
        expected = record(learner, folder, samples[40:42], {"mug": 2})
    assert expected["best"] == LABELS[:2]
    save(folder, expected | {"backbone": "backbone" in options, "probes": values[40:42]})


def make_grid(folder, task):
    """Its probes are files, so that the fixture does not depend on how scenes are drawn."""
    with Learner.create(folder / "store", backbone_file("random-cnn", task), task=task, hidden=32) as learner:
        if task == "inspect":
            learner.learn([(scenes.part(seed), "plate") for seed in range(5)])
            learner.set_square(0, (0.25, 0.25, 0.5, 0.5))
            last, probes = [(scenes.part(5), "plate")], [scenes.part(6), scenes.part(7, (0.5, 0.5))]
        else:
            learner.learn([scenes.tray(seed, radius=30, count=3) for seed in range(3)])
            learner.remove(learner.history(label="nut", samples=True)[0].samples[0].id)
            learner.rename("bolt", "screw")
            last, probes = (
                [scenes.tray(3, labels=("nut",), radius=30, count=2)],
                [scenes.tray(4, radius=30, count=3)[0]],
            )
        with Store(folder / "store") as store, store.write() as change:
            change.write_checkpoint(change.sums())
        learner.learn(last)
        for number, probe in enumerate(probes):
            probe.reduce(2).save(folder / f"{number}.jpg")
        expected = record(learner, folder, sorted(folder.glob("*.jpg")), learner.undo(dry_run=True).removed)
    save(folder, expected | {"backbone": True, "probes": None})


def add_regions(learner):
    learner.set_region("left", (0, 0, 0.5, 1), kind="shelf", camera=1)
    learner.set_region("gone", (0.5, 0, 0.5, 1))
    learner.remove_region("gone")
    learner.set_square("browser", (0.25, 0.25, 0.5, 0.5))


def record(learner, folder, probes, undone):
    answers = learner.predict(probes, region=[])
    learner.backup(folder / "backup.pelm")
    info, summary = learner.info(), as_json(learner.summary())
    keys = "classes", "background", "digest", "residue", "embeddings_kept", "strictness", "keep", "fingerprint", "task"
    return {
        "info": {key: getattr(info, key) for key in keys},
        "summary": {key: summary[key] for key in ("regions", "squares")},
        "best": [answer.label for answer in answers],
        "scores": [answer.score for answer in answers],
        "history": list(map(asdict, learner.history(samples=True))),
        "undone": undone,
    }


def save(folder, expected):
    (folder / "store" / "reserve.bin").unlink(missing_ok=True)
    (folder / "expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    platform.node = lambda: "shelf"
    for name, options in HEADS.items():
        make(FOLDER / name, options)
    for task in ("inspect", "find"):
        make_grid(FOLDER / task, task)
