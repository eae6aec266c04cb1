"""The script that a user writes without pelm: Pillow, a stock runtime, and a mean embedding for each class.

python stock_script.py learn|predict MODEL THREADS PATH
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def embedder(model: Path, threads: int) -> Callable[[Image.Image], np.ndarray]:
    if model.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(str(model), num_threads=threads)
        interpreter.allocate_tensors()
        first, last = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

        def run(pixels: np.ndarray) -> np.ndarray:
            interpreter.set_tensor(first, pixels[None])
            interpreter.invoke()
            return interpreter.get_tensor(last)
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

        def run(pixels: np.ndarray) -> np.ndarray:
            tensor = (pixels / np.float32(255) - MEAN) / STD
            return session.run(None, {"picture": tensor.transpose(2, 0, 1)[None]})[0]

    def embed(picture: Image.Image) -> np.ndarray:
        vector = run(np.asarray(ImageOps.fit(picture.convert("RGB"), (224, 224), Image.Resampling.BICUBIC))).ravel()
        return vector / np.linalg.norm(vector)

    return embed


def learn(model: Path, threads: int, folder: Path) -> None:
    embed = embedder(model, threads)
    means = np.array([sum(embed(Image.open(file)) for file in own.iterdir()) for own in sorted(folder.iterdir())])
    np.save(model.with_suffix(".npy"), means / np.linalg.norm(means, axis=1, keepdims=True))


def answerer(model: Path, threads: int) -> Callable[[np.ndarray], int]:
    embed, means = embedder(model, threads), np.load(model.with_suffix(".npy"))
    return lambda pixels: int((means @ embed(Image.fromarray(pixels))).argmax())


if __name__ == "__main__":
    verb, model_file, thread_count, path = sys.argv[1:]
    if verb == "learn":
        learn(Path(model_file), int(thread_count), Path(path))
    else:
        print(answerer(Path(model_file), int(thread_count))(np.asarray(Image.open(path))))
