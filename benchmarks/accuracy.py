"""Accuracy beside other heads on the same backbone."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import arguments
from benchmarks.splits import training_sets
from pelm import Learner, Setup
from pelm.arrays import Array
from pelm_export import DEFAULT_BACKBONE, backbone_file, export_backbone, preset
from pelm_export.hub import RESNET_18
from pelm_host.embeddings import save_embeddings
from pelm_host.output import show_table
from pelm_host.research.baselines import Imprinting, NearestNeighbour, StreamingLDA

Set = tuple[Array, Array]
SETUPS = {"fast": preset("fast"), "default": Setup(backbone=DEFAULT_BACKBONE), "best": preset("best")}


def with_pelm(train: Set, test: Set, backbone: Path, **options: Any) -> dict[str, Any]:
    """Teach and evaluate a store of that backbone on its embeddings."""
    with tempfile.TemporaryDirectory() as folder, Learner.create(folder, backbone, **options) as learner:
        learner.learn(zip(*train, strict=True))
        return vars(learner.evaluate(list(zip(*test, strict=True))))


def with_baseline(kind: Any, train: Set, test: Set) -> dict[str, Any]:
    right = np.asarray(kind().learn(*train).predict(test[0])) == test[1]
    return {"balanced_accuracy": np.mean([right[test[1] == label].mean() for label in np.unique(test[1])])}


def heads(backbone: Path) -> dict[str, Callable[[Set, Set], dict[str, Any]]]:
    pelm = partial(with_pelm, backbone=backbone)
    return {
        "imprinting": partial(with_baseline, Imprinting),
        "nearest neighbour": partial(with_baseline, NearestNeighbour),
        "streaming LDA": partial(with_baseline, StreamingLDA),
        "the thesis's ridge": partial(pelm, hidden=4096, direct_link=False, weights="uniform", readout="ridge"),
        "pelm": pelm,
    }


def stock_backbone(scratch: Path) -> Path:
    """Float32 ResNet-18's pooled last layer, as a stock pipeline takes it."""
    file = scratch / "stock.onnx"
    export_backbone(RESNET_18, file, taps=["layer4.1"], pooling="average")
    return file


def embedded(backbone: Path, data: Path, file: Path) -> Set:
    if not file.exists():
        with tempfile.TemporaryDirectory() as folder, Learner.create(folder, backbone) as learner:
            save_embeddings(learner, str(data), file, None, lambda *_: None)
    with np.load(file) as saved:
        return saved["x"], saved["y"]


def halves(backbone: Path, data: Path, cache: Path, name: str, taught: str = "train") -> tuple[Set, Set]:
    """The embeddings of a data set's photos to teach, and of those to test."""
    cache.mkdir(parents=True, exist_ok=True)
    train, test = (embedded(backbone, data / name / half, cache / f"{name}_{half}.npz") for half in (taught, "test"))
    return train, test


def balanced_accuracies(head: Callable[[Set, Set], dict[str, Any]], train: Set, test: Set) -> list[float]:
    """In percent: all, 5-shot and uneven."""
    x, y = train
    return [100 * head((x[chosen], y[chosen]), test)["balanced_accuracy"] for chosen in training_sets(y).values()]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the embeddings between runs")
    options = parser.parse_args()
    names = ("grocery", "clothing")
    rows = [("embedding", "head", *(f"{name} {split}" for name in names for split in ("all", "5-shot", "uneven")))]
    with tempfile.TemporaryDirectory() as scratch:
        cache = options.cache or Path(scratch)
        for kind, file in (("stock pipeline", stock_backbone(Path(scratch))), ("default", backbone_file())):
            sets = [halves(file, options.data, cache / kind, name) for name in names]
            for title, head in heads(file).items():
                figures = [figure for pair in sets for figure in balanced_accuracies(head, *pair)]
                rows.append((kind, title, *(f"{figure:.1f}" for figure in figures)))
    show_table(rows, "<<>>>>>>")


if __name__ == "__main__":
    main()
