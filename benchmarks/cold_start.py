"""One `pelm predict`, from start to exit, beside a stock script that loads float32 ResNet-18 and answers once."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import arguments
from pelm import Learner
from pelm_export import DEFAULT_BACKBONE, backbone_file
from pelm_export.backbones import read_backbone
from pelm_export.choices import Choices
from pelm_host.output import show_table

STOCK = """
import sys
import numpy as np
import onnxruntime
from PIL import Image, ImageOps

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
session = onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
picture = ImageOps.fit(Image.open(sys.argv[2]).convert("RGB"), (224, 224), Image.Resampling.BICUBIC)
tensor = (np.asarray(picture, np.float32) / 255 - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])
print(session.run(None, {session.get_inputs()[0].name: tensor.transpose(2, 0, 1)[None]})[0].argmax())
"""


def once(command: list[str]) -> tuple[float, float]:
    """Seconds by the clock, and of CPU."""
    # An installed program has its bytecode at hand.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env={**environment, "ORT_DISABLE_TELEMETRY": "1"})
    wall_s, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    classes = sorted((options.data / "grocery" / "train").iterdir())
    photos = [(photo, folder.name) for folder in classes for photo in sorted(folder.iterdir())[:2]]
    photo, threads = str(photos[0][0]), str(options.threads)
    with tempfile.TemporaryDirectory() as scratch:
        store, model = Path(scratch, "store"), Path(scratch, "resnet18.onnx")
        with Learner.create(store, backbone_file()) as learner:
            learner.learn(photos)
            learner.solve()
        network = read_backbone(DEFAULT_BACKBONE, Choices(taps=("layer4.1",), pooling="average"))[0]
        model.write_bytes(network.to_bytes())
        commands = {
            "stock": [sys.executable, "-c", STOCK, str(model), photo, threads],
            "pelm predict": [sys.executable, "-m", "pelm_host", "predict", str(store), photo, "--threads", threads],
        }
        # They take turns, so that a busy spell falls on both. The first round only fills the caches.
        rounds = [{name: once(command) for name, command in commands.items()} for _ in range(1 + options.rounds)][1:]
    wall = {name: statistics.median(each[name][0] for each in rounds) for name in commands}
    cpu = {name: statistics.median(each[name][1] for each in rounds) for name in commands}
    rows = [
        (name, f"{wall[name]:.3f}", f"{wall[name] / wall['stock']:.2f}", f"{cpu[name] / cpu['stock']:.2f}")
        for name in commands
    ]
    show_table([("", "median s", "× stock", "CPU × stock"), *rows], "<>>>")


if __name__ == "__main__":
    main()
