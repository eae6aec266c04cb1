"""How often exported models, run by Pillow and the stock runtime alone, answer on grocery as pelm does."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

from benchmarks.harness import arguments
from pelm import Learner
from pelm.arrays import Array
from pelm.backbone.onnx_session import import_onnxruntime
from pelm_export import DEFAULT_BACKBONE, export_backbone, export_model
from pelm_host.output import percent, show_table

MODEL_FLAGS: dict[str, dict[str, Any]] = {
    "edge_impulse_export.tflite": {"mean": 0, "std": 255},
    "mobilenet_v1_with_metadata.tflite": {},
    "mobilenet_v2_int8.tflite": {},
    "mobilenet_v2_uint8.tflite": {},
    "squeezenet_fp16.onnx": {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)},
}
"""The files of the data folder's `models`, with the preprocessing that they do not state themselves."""


@dataclass(frozen=True)
class Agreement:
    accuracy: float
    """pelm's own."""
    same_best: dict[str, float]
    """For each format."""


def prepared(file: Path, width: int, height: int) -> Array:
    """(1, height, width, 3) uint8, by the recipe in docs/export.md."""
    photo = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    return np.array(photo.resize((width, height), Image.Resampling.BICUBIC))[None]


def stock_runtime(file: Path, threads: int) -> Callable[[Array], Array]:
    if file.suffix == ".onnx":
        runtime = import_onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        session = runtime.InferenceSession(file, options)
        return lambda pixels: session.run(None, {"picture": pixels})[0]
    runner = Interpreter(str(file), num_threads=threads).get_signature_runner()
    return lambda pixels: runner(picture=pixels)["scores"]


def agreement(
    source: str | Path,
    flags: Mapping[str, Any],
    taught: Sequence[tuple[Path, str]],
    asked: Sequence[Path],
    scratch: Path,
    threads: int = 1,
) -> Agreement:
    backbone = scratch / f"backbone{source.suffix if isinstance(source, Path) else '.onnx'}"
    export_backbone(source, backbone, **flags)
    with Learner.create(scratch / "store", backbone, threads=threads) as learner:
        learner.learn(taught)
        best = np.array([answer.best for answer in learner.predict(asked)])
    same_best = {}
    for format in ("onnx", "tflite"):
        made = export_model(scratch / "store", scratch / f"model.{format}")
        run = stock_runtime(Path(made.file), threads)
        found = [made.labels[run(prepared(photo, *made.input_size)).argmax()] for photo in asked]
        same_best[format] = float(np.mean(best == found))
    return Agreement(float(np.mean(best == [photo.parent.name for photo in asked])), same_best)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use only every Nth photo")
    parser.add_argument("names", nargs="*", default=[*MODEL_FLAGS, DEFAULT_BACKBONE, "preset:fast", "preset:best"])
    options = parser.parse_args()
    train, asked = (sorted(options.data.glob(f"grocery/{half}/*/*"))[:: options.every] for half in ("train", "test"))
    taught = [(photo, photo.parent.name) for photo in train]
    rows = [("backbone", "accuracy", "ONNX agrees", "TFLite agrees")]
    for name in options.names:
        source = options.data / "models" / name if name in MODEL_FLAGS else name
        with tempfile.TemporaryDirectory() as scratch:
            result = agreement(source, MODEL_FLAGS.get(name, {}), taught, asked, Path(scratch), options.threads)
        rows.append((name, percent(result.accuracy), *map(percent, result.same_best.values())))
    show_table(rows, "<>>>")


if __name__ == "__main__":
    main()
