"""Exported models of a float32 store, run on grocery by Pillow and the stock runtime alone, beside pelm's answers."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

from benchmarks.export_backbones import backbone, embeddings, parser
from pelm import Learner
from pelm.arrays import Array
from pelm.backbone.onnx_runtime import import_onnxruntime
from pelm_export import DEFAULT_BACKBONE, export_model
from pelm_host.output import percent, show_table


def stock_runtime(file: Path, threads: int) -> Callable[[Array], Array]:
    if file.suffix == ".onnx":
        runtime = import_onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        session = runtime.InferenceSession(file, options)
        return lambda pixels: session.run(None, {"picture": pixels})[0]
    runner = Interpreter(str(file), num_threads=threads).get_signature_runner()
    return lambda pixels: runner(picture=pixels)["scores"]


def main() -> None:
    options = parser(__doc__).parse_args()
    photos = sorted((options.data / "grocery/test").glob("*/*"))
    truth = np.array([photo.parent.name for photo in photos])
    with tempfile.TemporaryDirectory() as scratch:
        options.work, store = options.work or Path(scratch), Path(scratch, "store")
        source = backbone(DEFAULT_BACKBONE, "float32", "onnx", options)
        with Learner.create(store, source, threads=options.threads) as learner:
            learner.learn(embeddings(source, "train", options))
            answers = learner.predict(embeddings(source, "test", options))
        best, known = np.array([a.best for a in answers]), np.array([a.label is not None for a in answers])
        rows = [["pelm predict", "-", percent(np.mean(best == truth)), "-", "-"]]
        for name in ("float32.onnx", "float32.tflite", "int8.onnx", "int8.tflite"):
            made = export_model(store, Path(scratch, name), dtype=Path(name).stem)
            run = stock_runtime(Path(made.file), options.threads)
            pictures = (ImageOps.fit(Image.open(photo).convert("RGB"), made.input_size) for photo in photos)
            scores = np.concatenate([run(np.array(picture)[None]) for picture in pictures])
            found = np.array(made.labels)[scores.argmax(axis=1)]
            shares = found == truth, found == best, (scores.max(axis=1) >= made.strictness) == known
            rows.append([name, f"{made.bytes / 1e6:.1f}", *(percent(share.mean()) for share in shares)])
    show_table([["model", "MB", "accuracy", "same best", "same on unknown"], *rows], "<>>>>")


if __name__ == "__main__":
    main()
