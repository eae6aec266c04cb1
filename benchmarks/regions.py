"""A car park of 40 regions: how well two taught frames answer other days, and what a frame costs."""

import csv
import itertools
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.harness import arguments, race
from pelm import Learner
from pelm.inputs.samples import Sample
from pelm_export import backbone_file
from pelm_export.hub import RESNET_18
from pelm_host.output import show_table

DRAWS = 20
FEWEST_OF_EACH_STATE = 15


def accepted_and_right(learner: Learner, rows: list[Sample]) -> list[float]:
    """Teach pairs of frames in turn, and return the share for each pair over the frames of the other days."""
    boxes = {region.name: region.box for region in learner.regions()}
    embeddings = learner.embed([Sample(row.name, row.source, crop=boxes[row.region or ""]) for row in rows])
    frames, labels = np.array([Path(row.name).name for row in rows]), np.array([row.label for row in rows])
    days = np.array([frame[:10] for frame in frames])
    pairs = [
        pair
        for pair in itertools.combinations(np.unique(frames), 2)
        if min(Counter(labels[np.isin(frames, pair)])[state] for state in ("free", "taken")) >= FEWEST_OF_EACH_STATE
    ]
    shares = []
    for pair in random.Random(0).sample(pairs, DRAWS):
        is_taught = np.isin(frames, pair)
        is_asked = ~np.isin(days, days[is_taught])
        learner.learn(zip(embeddings[is_taught], (f"space/{label}" for label in labels[is_taught]), strict=True))
        # Any region of the kind has the same classifier, which takes embeddings.
        answers = learner.classifier().regions[rows[0].region].predict(embeddings[is_asked], labels[is_asked])
        shares.append(float(np.mean([answer.label == answer.image for answer in answers])))
        learner.undo()
    return shares


def main() -> None:
    options = arguments(__doc__).parse_args()
    folder = options.data / "parking"
    boxes = json.loads((folder / "regions.json").read_text())
    with (folder / "labels.csv").open() as file:
        rows = [
            Sample(row["image"], folder / row["image"], row["label"], region=row["region"])
            for row in csv.DictReader(file)
        ]
    with (
        tempfile.TemporaryDirectory() as scratch,
        Learner.create(Path(scratch, "regions"), backbone_file(), threads=options.threads) as ours,
        Learner.create(Path(scratch, "crops"), backbone_file(RESNET_18), fit="crop", threads=options.threads) as peer,
    ):
        for name, box in boxes.items():
            ours.set_region(name, box, kind="space")
        shares = accepted_and_right(ours, rows)
        taught, frame = rows[:: len(rows) // 80], folder / rows[-1].name
        ours.learn(taught)
        peer.learn([Sample(row.name, row.source, row.label, tuple(boxes[row.region])) for row in taught])
        runners = {
            "one frame, by regions": lambda: ours.predict(frame),
            "a cropped prediction for each, on ResNet-18": lambda: [
                peer.predict(frame, crop=b) for b in boxes.values()
            ],
        }
        times = race(runners, 4)
    print(f"Accepted and right over {DRAWS} pairs of frames: mean {np.mean(shares):.1%}, ", end="")
    print(f"median {np.median(shares):.1%}, worst {min(shares):.1%}")
    show_table([(name, f"{1000 * time:.0f} ms", f"{time / max(times.values()):.2f}") for name, time in times.items()])


if __name__ == "__main__":
    main()
