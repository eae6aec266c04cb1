"""Accuracy on grocery of each exported backbone, and the cosine of its embeddings to float32 ONNX's."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import arguments
from pelm import Learner, Setup
from pelm_export import export_backbone
from pelm_export.hub import RESNET_18
from pelm_host.embeddings import save_embeddings
from pelm_host.output import percent, show_table


def parser(description: str | None) -> argparse.ArgumentParser:
    made = arguments(description)
    made.add_argument("--work", type=Path, help="a folder in which files and embeddings are kept for the next run")
    return made


def backbone(name: str, dtype: str, format: str, options: argparse.Namespace) -> Path:
    file = options.work / f"{Path(name).name}-{dtype}.{format}"
    if not file.exists():
        needs_pictures = dtype == "int8" and name != RESNET_18
        export_backbone(name, file, dtype=dtype, calibrate=options.data / "grocery/train" if needs_pictures else None)
    return file


def embeddings(file: Path, split: str, options: argparse.Namespace) -> Path:
    saved = Path(f"{file}-{split}.npz")
    if not saved.exists():
        with tempfile.TemporaryDirectory() as store, Learner.create(store, file, threads=options.threads) as learner:
            save_embeddings(learner, str(options.data / "grocery" / split), saved, None, lambda *_: None)
    return saved


def measure(name: str, options: argparse.Namespace) -> list[list[str]]:
    reference = np.load(embeddings(backbone(name, "float32", "onnx", options), "test", options))["x"]
    photos, rows = sorted((options.data / "grocery/test").glob("*/*")), []
    for dtype, format in (("float32", "onnx"), ("float32", "tflite"), ("int8", "onnx"), ("int8", "tflite")):
        file, scores = backbone(name, dtype, format, options), ["-", "-"]
        setup = Setup(backbone=file)
        with (
            tempfile.TemporaryDirectory() as store,
            Learner.create(store, setup=setup, threads=options.threads) as learner,
        ):
            if (dtype, format) == ("float32", "tflite"):
                # It differs only by rounding, which every 25th photo shows.
                cosines = (learner.embed(photos[::25]) * reference[::25]).sum(axis=1, dtype=float)
            else:
                train, test = (embeddings(file, split, options) for split in ("train", "test"))
                learner.learn(train)
                result = vars(learner.evaluate(test))
                scores = [percent(result["accuracy"]), percent(result["balanced_accuracy"])]
                cosines = (np.load(test)["x"] * reference).sum(axis=1, dtype=float)
        sizes = f"{file.stat().st_size / 1e6:.1f}", f"{cosines.mean():.6f}", f"{cosines.min():.6f}"
        rows.append([name, dtype, format, *sizes, *scores])
    return rows


def main() -> None:
    wanted = parser(__doc__)
    wanted.add_argument("names", nargs="*", default=[RESNET_18, "timm/resnet50.a1_in1k"])
    options = wanted.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.work = options.work or Path(scratch)
        rows = [row for name in options.names for row in measure(name, options)]
    show_table(
        [["weights", "dtype", "format", "MB", "mean cosine", "least", "accuracy", "balanced"], *rows], "<<<>>>>>"
    )


if __name__ == "__main__":
    main()
