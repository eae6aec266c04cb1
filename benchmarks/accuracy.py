"""Accuracy beside other heads on the same backbone, and how well unknown things are rejected."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import arguments
from benchmarks.splits import few_classes, training_sets
from pelm import Learner
from pelm.arrays import Array
from pelm_export import DEFAULT_BACKBONE, backbone_file, export_backbone
from pelm_host.embeddings import save_embeddings
from pelm_host.evaluation.scoring import evaluate
from pelm_host.output import show_table
from pelm_host.research.studies.baselines import Imprinting, NearestNeighbour, StreamingLDA

Set = tuple[Array, Array]
DRAWS = 100


def with_pelm(train: Set, test: Set, **options: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, Learner.create(folder, dim=train[0].shape[1], **options) as learner:
        learner.learn(zip(*train, strict=True))
        return evaluate(learner, list(zip(*test, strict=True))).summary()


def with_baseline(kind: Any, train: Set, test: Set) -> dict[str, Any]:
    right = np.asarray(kind().learn(*train).predict(test[0])) == test[1]
    return {"balanced_accuracy": np.mean([right[test[1] == label].mean() for label in np.unique(test[1])])}


HEADS: dict[str, Callable[[Set, Set], dict[str, Any]]] = {
    "imprinting": partial(with_baseline, Imprinting),
    "nearest neighbour": partial(with_baseline, NearestNeighbour),
    "streaming LDA": partial(with_baseline, StreamingLDA),
    "the thesis's ridge": partial(with_pelm, hidden=4096, direct_link=False, weights="uniform", readout="ridge"),
    "pelm": with_pelm,
}


def backbones(scratch: Path) -> dict[str, Path]:
    files = {"last layer": scratch / "last.onnx", "pelm's, float32": scratch / "float.onnx"}
    export_backbone(DEFAULT_BACKBONE, files["last layer"], taps=["layer4.1"], pooling="average")
    export_backbone(DEFAULT_BACKBONE, files["pelm's, float32"])
    return {**files, "pelm's": backbone_file()}


def embedded(backbone: Path, data: Path, file: Path) -> Set:
    if not file.exists():
        with tempfile.TemporaryDirectory() as folder, Learner.create(folder, backbone) as learner:
            save_embeddings(learner, str(data), file, None, lambda *_: None)
    with np.load(file) as saved:
        return saved["x"], saved["y"]


def rejection(train: Set, test: Set) -> list[tuple[str, ...]]:
    x, y = train
    cases = {
        "every other class": [np.flatnonzero(np.isin(y, np.unique(y)[::2]))],
        "1 class of 10": few_classes(y, 1, DRAWS),
        "3 classes of 10": few_classes(y, 3, DRAWS),
    }
    rows = []
    for case, draws in cases.items():
        results = [with_pelm((x[chosen], y[chosen]), test) for chosen in draws]
        known, unknown, auroc = (
            np.mean([r[key] for r in results]) for key in ("known_accepted", "unknown_rejected", "auroc")
        )
        rows.append((case, f"{100 * known:.1f}", f"{100 * unknown:.1f}", f"{auroc:.3f}"))
    return rows


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the embeddings between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cache, sets = options.cache or Path(scratch), {}
        for kind, backbone in backbones(Path(scratch)).items():
            for name in ("grocery", "clothing"):
                sets[kind, name] = [
                    embedded(backbone, options.data / name / half, cache / f"{backbone.stem[:8]}-{name}-{half}.npz")
                    for half in ("train", "test")
                ]
    rows = [("embedding", "head", *(f"{n} {s}" for n in ("grocery", "clothing") for s in ("all", "5-shot", "uneven")))]
    pairs = [(kind, name, head) for kind in ("last layer", "pelm's") for name, head in HEADS.items()]
    pairs += [("pelm's", "pelm, float32", partial(with_pelm, dtype="float32")), ("pelm's, float32", "pelm", with_pelm)]
    for kind, name, head in pairs:
        figures = [
            f"{100 * head((x[chosen], y[chosen]), test)['balanced_accuracy']:.1f}"
            for (x, y), test in (sets[kind, "grocery"], sets[kind, "clothing"])
            for chosen in training_sets(y).values()
        ]
        rows.append((kind, name, *figures))
    show_table(rows, "<<>>>>>>")
    print()
    rows = [(name, *row) for name in ("grocery", "clothing") for row in rejection(*sets["pelm's", name])]
    show_table([("data", "known", "% known accepted", "% unknown rejected", "AUROC"), *rows], "<<>>>")


if __name__ == "__main__":
    main()
