"""The inspect task on the sets in DATA/inspection, against PatchCore. Needs torch.

    python -m benchmarks.inspect_parts [accuracy|speed|memory] [--threads N]

`accuracy` also scores each cell by its nearest taught cell, which is PatchCore's rule. `speed` races PatchCore's whole
method as anomalib sets it up: ResNet-18's layers 2 and 3 at 256 px, and a greedy coreset of a tenth of the cells.
`memory` gives the peak of `pelm serve` after 30 pictures and after 300, on Linux.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional

from benchmarks.harness import arguments, race
from benchmarks.served import served
from pelm import Learner
from pelm.inputs.sources import find_images
from pelm.quality.evaluate import auroc
from pelm.tasks.grid import payload_of
from pelm_export import backbone_file
from pelm_export.hub import RESNET_18, find_weights

CORESET = 0.1
PROJECTED = 255
"""anomalib picks the coreset among so many random projections, for the cells of 30 pictures."""


def create(folder: Path, threads: int) -> Learner:
    return Learner.create(folder, backbone_file(task="inspect"), task="inspect", threads=threads)


def nearest_distances(cells: torch.Tensor, bank: torch.Tensor) -> torch.Tensor:
    squares = torch.addmm(bank.square().sum(1), cells, bank.T, alpha=-2).amin(1) + cells.square().sum(1)
    return squares.clamp(min=0).sqrt()


def nearest_cell_auroc(learner: Learner, folder: Path) -> float:
    recipe = learner.settings().recipe

    def cells(part: str) -> Iterator[torch.Tensor]:
        for encoded in learner.engine.encoder.encode(learner.settings(), find_images(folder / part, learner.intake())):
            yield torch.tensor(payload_of(recipe, encoded).cells.joined(), dtype=torch.float32)

    bank = torch.cat(list(cells("train/good")))
    good, bad = ([-float(nearest_distances(one, bank).max()) for one in cells(f"test/{x}")] for x in ("good", "bad"))
    return auroc(good, bad)


def accuracy(sets: list[Path], scratch: Path, threads: int) -> None:
    print("set         AUROC  nearest cell  caught  false alarms  spot on mask")
    rows = []
    for folder in sets:
        with create(scratch / folder.name, threads) as learner:
            learner.learn(folder)
            result = learner.evaluate(folder)
            rows.append(
                (result.auroc, nearest_cell_auroc(learner, folder), result.unknown_rejected, 1 - result.known_accepted)
            )
        spots = f"{result.spot_on_mask:14.1%}" if result.masks else ""
        print("{:10}{:7.1%}{:14.1%}{:8.1%}{:14.1%}".format(folder.name, *rows[-1]) + spots, flush=True)
    print("{:10}{:7.1%}{:14.1%}{:8.1%}{:14.1%}".format("mean", *map(fmean, zip(*rows, strict=True))))


class PatchCore:
    def __init__(self, pictures: list[Path]) -> None:
        self._weights = load_file(find_weights(RESNET_18).file)
        cells = torch.cat([self._cells(Image.open(path)) for path in pictures])
        projected = cells @ torch.randn(cells.shape[1], PROJECTED)
        gaps, chosen = torch.full((len(cells),), torch.inf), [0]
        while len(chosen) < CORESET * len(cells):
            gaps = torch.minimum(gaps, functional.pairwise_distance(projected, projected[chosen[-1]]))
            chosen.append(int(gaps.argmax()))
        self._bank = cells[chosen]

    def score(self, picture: Image.Image) -> float:
        return float(nearest_distances(self._cells(picture), self._bank).max())

    def _convolve(self, x: torch.Tensor, name: str, norm: str, stride: int = 1) -> torch.Tensor:
        kernel = self._weights[f"{name}.weight"]
        mean, variance, gain, bias = (
            self._weights[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")
        )
        return functional.batch_norm(
            functional.conv2d(x, kernel, None, stride, kernel.shape[2] // 2), mean, variance, gain, bias
        )

    def _cells(self, picture: Image.Image) -> torch.Tensor:
        pixels = np.asarray(picture.convert("RGB").resize((256, 256), Image.Resampling.BILINEAR)) / 255
        x = torch.tensor((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225), dtype=torch.float32)
        x = functional.max_pool2d(self._convolve(x.permute(2, 0, 1)[None], "conv1", "bn1", 2).relu(), 3, 2, 1)
        maps = []
        for layer in (1, 2, 3):
            for block, stride in ((f"layer{layer}.0", min(layer, 2)), (f"layer{layer}.1", 1)):
                y = self._convolve(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
                if stride > 1:
                    x = self._convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
                x = (x + self._convolve(y, f"{block}.conv2", f"{block}.bn2")).relu()
            maps += [functional.interpolate(functional.avg_pool2d(x, 3, 1, 1), 32)] if layer > 1 else []
        return torch.cat(maps, 1)[0].flatten(1).T


def speed(folder: Path, scratch: Path, threads: int) -> None:
    taught = sorted((folder / "train" / "good").iterdir())
    frames = [Image.open(path).convert("RGB") for path in sorted((folder / "test" / "bad").iterdir())[:10]]
    learners: list[Learner] = []
    peers: list[PatchCore] = []

    def teach_pelm() -> None:
        learners.append(create(scratch / str(len(learners)), threads))
        learners[-1].enroll("good", taught)
        learners[-1].predict(frames[0])

    def teach_peer() -> None:
        peers.append(PatchCore(taught))
        peers[-1].score(frames[0])

    first = race({"pelm": teach_pelm, "peer": teach_peer}, 1)
    ten = race(
        {
            "pelm": lambda: [learners[-1].predict(one) for one in frames],
            "peer": lambda: [peers[-1].score(one) for one in frames],
        },
        5,
    )
    for name, times, scale in (("to the first answer, s", first, 1), ("one answer, ms", ten, 1000 / len(frames))):
        ours, theirs = times["pelm"] * scale, times["peer"] * scale
        print(f"{name}: pelm {ours:.1f}, PatchCore {theirs:.1f}; {theirs / ours:.1f} times as quick")
    for learner in learners:
        learner.close()


def memory(folder: Path, scratch: Path, threads: int) -> None:
    pictures = [Image.open(path) for path in sorted((folder / "train" / "good").iterdir())]
    create(scratch / "store", threads).close()
    with served(scratch / "store", "--threads", str(threads)) as device:
        for turn in range(10):
            device.client.enroll("good", [picture.rotate(turn / 2) for picture in pictures])
            if turn in (0, 9):
                device.client.predict(pictures[0], heat=True)
                print(f"{(turn + 1) * len(pictures)} pictures: a peak of {device.peak_mib():.0f} MiB")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("what", nargs="?", choices=("accuracy", "speed", "memory"), default="accuracy")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    sets = sorted(path for path in (options.data / "inspection").iterdir() if path.is_dir())
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        if options.what == "accuracy":
            accuracy(sets, Path(scratch), options.threads)
        else:
            (speed if options.what == "speed" else memory)(sets[0], Path(scratch), options.threads)


if __name__ == "__main__":
    main()
