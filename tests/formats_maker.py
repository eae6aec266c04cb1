"""`python -m tests.formats_maker` writes tests/formats/vN/ for a new format version. It never overwrites."""

import json
import platform
from dataclasses import asdict

import numpy as np
from PIL import Image

from pelm import Learner
from pelm.store.db.database import FORMAT_VERSION
from pelm_export import random_cnn_file
from tests.edge.stores import checkpoint_every
from tests.helpers import ROOT, clusters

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
        learner.enroll("mug", samples[32:40:4], request_id=b"request")
        answers = learner.predict(samples[40:42])
        best, history = [answer.best for answer in answers], list(map(asdict, learner.history(samples=True)))
        learner.backup(folder / "backup.pelm")
        info = learner.info()
    (folder / "store" / "reserve.bin").unlink(missing_ok=True)
    keys = "classes", "background", "digest", "residue", "embeddings_kept", "strictness", "keep", "fingerprint"
    expected = {
        "info": {key: getattr(info, key) for key in keys},
        "backbone": "backbone" in options,
        "probes": values[40:42],
        "best": best,
        "scores": [answer.score for answer in answers],
        "history": history,
        "undone": {"mug": 2},
    }
    assert best == LABELS[:2]
    (folder / "expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    platform.node = lambda: "shelf"
    for name, options in HEADS.items():
        make(ROOT / "tests" / "formats" / f"v{FORMAT_VERSION}" / name, options)
