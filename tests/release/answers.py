"""What whichever pelm is imported answers from a format-1 store."""

import itertools
import json
import shutil

import numpy as np
from PIL import Image

from pelm import Learner
from tests.helpers import ROOT, clusters

STORES = sorted((ROOT / "tests" / "formats" / "v1").iterdir())
FORMS = ("store", "store without its solution", "backup")


def open_copy(folder, form, place):
    if form == "backup":
        return Learner.restore(place, folder / "backup.pelm")
    shutil.copytree(folder / "store", place)
    if form != "store":
        (place / "solution.bin").unlink()
    return Learner.open(place)


def probes(folder):
    """Samples of each class, of the forgotten one and of nothing known, and some that lie between two classes."""
    if json.loads((folder / "expected.json").read_text(encoding="utf-8"))["backbone"]:
        # This backbone of two filters sees nothing in a dull colour.
        colours = [colour for colour in itertools.product((20, 130, 240), repeat=3) if {20, 240} <= set(colour)]
        return [Image.new("RGB", (40, 30), colour) for colour in colours]
    taught = clusters(12, classes=4, dim=12, seed=7)[0]
    strangers = np.random.default_rng(7).normal(size=(6, 12))
    return list(np.float32([*taught, *(taught[:6] + taught[1:7]) / 2, *strangers]))


def _answers(learner, samples):
    return [[each.label, each.best, each.score, dict(each.top)] for each in learner.predict(samples, top=5)]


def answers(folder, form, place):
    """`label`, `best`, `score` and `top` of each probe: as the store stands, and with one more class."""
    samples = probes(folder)
    with open_copy(folder, form, place) as learner:
        before = _answers(learner, samples)
        learner.enroll("later", samples[-3:])
        return {"as stored": before, "taught more": _answers(learner, samples)}
