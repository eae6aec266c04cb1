"""The find task on the sets in DATA/finding, against a FOMO-style head.

    python -m benchmarks.find_things [accuracy|fomo|frame|memory] [--set NAME] [--threads N]

`fomo` needs torch. Its peer is a 1 × 1 convolution of 32 units and a softmax, trained by Adam to name the cell at each
box's centre, on pelm's own cells from 30 pictures. The peer is spared the backbone after the first epoch, and its
threshold is chosen on the test pictures. `frame` times an answer against the backbone's share of it, and `memory`
gives the peak of `pelm serve`, on Linux.
"""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from benchmarks.harness import arguments, race
from benchmarks.served import served
from pelm import Learner, Prediction, Thing
from pelm.arrays import Array
from pelm.backbone.embedder import run
from pelm.inputs.samples import Sample, Samples
from pelm.inputs.sources import find_data
from pelm.tasks.find.scorecard import FindingsTally
from pelm.tasks.grid import CENTRE, payload_of
from pelm_export import backbone_file

SIZES = {"blocks": (10, 30, 70), "cells": (70,), "screws": (30,)}
FOMO_EPOCHS = 60
FOMO_BATCH = 4
FOMO_OBJECT_WEIGHT = 100.0


def create(folder: Path, threads: int) -> Learner:
    return Learner.create(folder, backbone_file(task="find"), task="find", threads=threads)


def first(folder: Path, count: int, part: str = "train") -> list[Sample]:
    return list(find_data(folder, marks=True, part=part))[:count]


def as_data(samples: list[Sample]) -> Samples:
    return Samples(samples.__iter__, len(samples))


def accuracy(folder: Path, scratch: Path, threads: int) -> None:
    for count in SIZES.get(folder.name, (30,)):
        with create(scratch / f"{count}", threads) as learner:
            learner.learn(as_data(taught := first(folder, count)))
            result, digest = learner.evaluate(folder), learner.info().digest
        print(
            f"{folder.name}, {count} pictures: F1 {result.f1:.1%}, precision {result.precision:.1%}, "
            f"recall {result.recall:.1%}, error of a count {result.count_error:.2f}",
            flush=True,
        )
        if folder.name == "blocks" and count == 10:
            print(f"  each class's marks in turn give the same digest: {in_turn(taught, scratch, threads) == digest}")


def in_turn(taught: list[Sample], scratch: Path, threads: int) -> str:
    with create(scratch / "in turn", threads) as learner:
        for label in sorted({mark.label for sample in taught for mark in sample.marks or ()}):
            own = [replace(one, marks=tuple(mark for mark in one.marks or () if mark.label == label)) for one in taught]
            learner.learn(as_data([one for one in own if one.marks]))
        return learner.info().digest


def fomo_f1(chances: list[Array], asked: list[Sample], labels: list[str]) -> float:
    """Return the best F1 over some thresholds. Touching cells of one class are one thing, as in FOMO."""
    scores = []
    for threshold in (0.5, 0.7, 0.9, 0.97):
        tally = FindingsTally(frozenset(labels))
        for grid, sample in zip(chances, asked, strict=True):
            things = []
            for label, layer in zip(labels, grid.transpose(2, 0, 1)[1:], strict=True):
                blobs, count = ndimage.label(layer > threshold, np.ones((3, 3)))
                for row, column in ndimage.center_of_mass(layer, blobs, range(1, count + 1)):
                    things.append(Thing(label, 1, (column + CENTRE) / grid.shape[1], (row + CENTRE) / len(grid), 0, 0))
            tally.add(sample, Prediction("", None, "", 0, (), "empty", things=tuple(things)))
        scores.append(tally.result((), ()).f1 or 0)
    return max(scores)


def fomo(folder: Path, scratch: Path, threads: int) -> None:
    import torch

    torch.set_num_threads(threads)
    torch.manual_seed(0)
    taught, asked = first(folder, 30), first(folder, 1000, "test")
    with create(scratch / "store", threads) as learner:
        start = time.perf_counter()
        learner.learn(as_data(taught))
        learner.predict(as_data(asked[:1]))
        ours = time.perf_counter() - start
        print(
            f"{folder.name}: pelm takes {ours:.1f} s to a first answer, for an F1 of {learner.evaluate(folder).f1:.1%}"
        )
        recipe, labels = learner.settings().recipe, sorted(learner.classes())

        def cells(samples: list[Sample]) -> torch.Tensor:
            grids = [
                payload_of(recipe, one).cells for one in learner.engine.encoder.encode(learner.settings(), samples)
            ]
            return torch.tensor(np.array([one.joined().reshape(*one.shape, -1) for one in grids])) / 16

        x_asked, start = cells(asked), time.perf_counter()
        x = cells(taught)
    y = torch.zeros(x.shape[:3], dtype=torch.long)
    for grid, sample in zip(y, taught, strict=True):
        for mark in sample.marks or ():
            row, column = (
                min(round(at * count), count - 1) for at, count in zip((mark.y, mark.x), grid.shape, strict=True)
            )
            grid[row, column] = 1 + labels.index(mark.label)
    head = torch.nn.Sequential(torch.nn.Linear(recipe.dim, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1 + len(labels)))
    loss = torch.nn.CrossEntropyLoss(torch.tensor([1.0] + [FOMO_OBJECT_WEIGHT] * len(labels)))
    optimiser, epochs, spent = torch.optim.Adam(head.parameters(), 0.001), 0, 0.0
    # It goes on past its usual epochs, until it has had ten times pelm's time.
    while spent < 10 * ours:
        for _ in range(FOMO_EPOCHS):
            for batch in torch.randperm(len(x)).split(FOMO_BATCH):
                optimiser.zero_grad()
                loss(head(x[batch]).flatten(0, 2), y[batch].flatten()).backward()
                optimiser.step()
        epochs, spent = epochs + FOMO_EPOCHS, spent + time.perf_counter() - start
        f1 = fomo_f1(list(head(x_asked).softmax(3).detach().numpy()), asked, labels)
        print(f"  FOMO after {epochs} epochs: {spent:.1f} s, {spent / ours:.1f} times as long; F1 {f1:.1%}", flush=True)
        start = time.perf_counter()


def frame(folder: Path, scratch: Path, threads: int) -> None:
    picture = np.asarray(Image.open(first(folder, 1, "test")[0].name))
    with create(scratch / "store", threads) as learner:
        learner.learn(as_data(first(folder, 10)))
        learner.predict(picture)
        embedder, seen = learner.engine.encoder.embedder(learner.settings()), learner.snapshot(picture)
        assert embedder is not None
        network = partial(run, embedder.model(), embedder.description)
        actions = {
            "answer": lambda: learner.predict(picture),
            "pass": lambda: network(learner.snapshot(picture)),
            "network": lambda: network(seen),
        }
        times = race({name: lambda one=one: [one() for _ in range(10)] for name, one in actions.items()}, 4)
    print(
        f"{folder.name}, seen at {seen.shape[1]} × {len(seen)}: an answer takes {100 * times['answer']:.1f} ms, "
        f"{times['answer'] / times['pass']:.2f} times scaling the frame and running the network, "
        f"and {times['answer'] / times['network']:.2f} times the network alone"
    )


def memory(folder: Path, scratch: Path, threads: int) -> None:
    create(scratch / "store", threads).close()
    with served(scratch / "store", "--threads", str(threads)) as device:
        device.client.learn(folder)
        device.client.predict(as_data(first(folder, 3, "test")))
        print(f"{folder.name}: a peak of {device.peak_mib():.0f} MiB")


def main() -> None:
    measures = {"accuracy": accuracy, "fomo": fomo, "frame": frame, "memory": memory}
    parser = arguments(__doc__)
    parser.add_argument("what", nargs="?", choices=measures, default="accuracy")
    parser.add_argument("--set", action="append", help="a folder in DATA/finding; by default each in turn")
    options = parser.parse_args()
    for name in options.set or SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            measures[options.what](options.data / "finding" / name, Path(scratch), options.threads)


if __name__ == "__main__":
    main()
