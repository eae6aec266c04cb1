"""Peak memory of `pelm serve`, child processes included, through everything that it does. Linux only.

    python -m benchmarks.serve_memory [--preset fast] [--camera] [--threads N]

Its peer is a stock script that loads the same backbone in onnxruntime and answers once. The exit status is 1 if the
peak, without a camera, is over the limit that a Pi Zero 2 W calls for.
"""

import argparse
import io
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.served import served
from pelm import Learner, Setup
from pelm.backbone.embedder import available_threads
from pelm_bridge import Client, DeviceCamera
from pelm_bridge.server.service import IDLE_S
from pelm_export import DEFAULT_BACKBONE, PRESETS, backbone_file, preset
from pelm_host.demo import SHAPES, draw_shape

LIMITS_MIB = {None: 130, "fast": 100}
CLASSES = 80
STOCK_SCRIPT = """
import sys, numpy, onnxruntime, PIL.Image
session = onnxruntime.InferenceSession(sys.argv[1])
picture = session.get_inputs()[0]
shape = [side or 224 for side in picture.shape]
session.run(None, {picture.name: numpy.zeros(shape, "u1" if "uint8" in picture.type else "f4")})
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def exercise(client: Client, checkpoint_rows: int, camera: bool, scratch: Path) -> Iterator[str]:
    """Yields the name of each step once it is done. Made-up embeddings stand in for most of the pictures."""
    rng, numbers = random.Random(0), np.random.default_rng(0)
    centres = numbers.random((CLASSES, client.device["input"]["dim"])) ** 4

    def embeddings(count: int) -> list[tuple[np.ndarray, str]]:
        labels = np.arange(count) % CLASSES
        return [((centres[i] + numbers.random(centres.shape[1]) ** 4).astype("f4"), f"class {i}") for i in labels]

    def enrol_and_predict() -> None:
        for shape in list(SHAPES)[:2]:
            client.enroll(shape, [draw_shape(shape, rng) for _ in range(18)], feedback=True)
            client.predict(draw_shape(shape, rng))

    enrol_and_predict()
    yield "enrol 36 pictures, predict"
    client.learn(embeddings(330))
    enrol_and_predict()
    yield "past 400 samples, predict"
    client.learn(embeddings(checkpoint_rows - 800))
    client.solve()
    client.learn(embeddings(300))
    client.predict(draw_shape("disc", rng))
    yield "solve with the longest log"
    enrol_and_predict()
    yield "across a checkpoint, predict"
    client.learn(embeddings(checkpoint_rows - 100))
    time.sleep(IDLE_S + 0.8)
    client.learn(embeddings(200))
    yield "another, during an idle solve"
    client.solve()
    file = io.BytesIO()
    Image.new("RGBA", (1920, 1088), "red").save(file, "PNG")
    client.predict(file.getvalue())
    yield "the largest picture allowed"
    client.info()
    client.check()
    client.forget("class 0")
    client.predict(draw_shape("disc", rng))
    yield "info, check, forget, predict"
    client.review()
    client.history(samples=True)
    yield "review, history"
    client.tune()
    yield "tune"
    client.backup(scratch / "backup", backbone=False)
    yield "backup"
    client.restore(scratch / "backup")
    client.predict(draw_shape("disc", rng))
    yield "restore, predict"
    if camera:
        client.enroll("camera", DeviceCamera(0, 20))
        client.predict("camera:0")
        yield "camera (640 × 480 video)"


def write_video(path: Path) -> None:
    import cv2

    writer, rng = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (640, 480)), random.Random(1)
    for _ in range(21):
        writer.write(np.asarray(draw_shape("sun", rng).resize((640, 480))))
    writer.release()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--preset", choices=PRESETS)
    parser.add_argument("--camera", action="store_true", help="serve a video file as a camera too")
    parser.add_argument("--threads", default=str(available_threads()), help="as on a board with this many cores")
    options = parser.parse_args()
    setup = preset(options.preset) if options.preset else Setup(backbone=DEFAULT_BACKBONE)
    backbone = backbone_file(setup.backbone)
    with tempfile.TemporaryDirectory() as scratch:
        store, video = Path(scratch, "store"), Path(scratch, "video.avi")
        with Learner.create(store, setup=replace(setup, backbone=backbone)) as learner:
            checkpoint_rows = learner.settings().checkpoint_rows
        flags = ["--threads", options.threads, "--share"]
        if options.camera:
            write_video(video)
            flags += ["--camera", f"0={video}"]
        with served(store, *flags) as device:
            print(f"{'after':32}{'resident':>10}{'peak MiB':>10}")
            for step in exercise(device.client, checkpoint_rows, options.camera, Path(scratch)):
                print(f"{step:32}{device.resident_mib():10.0f}{device.peak_mib():10.0f}", flush=True)
            peak_mib = device.peak_mib()
    stock_mib = int(subprocess.check_output([sys.executable, "-c", STOCK_SCRIPT, backbone])) / 1024
    print(f"peak {peak_mib:.0f} MiB: {peak_mib / stock_mib:.2f} times the stock script's {stock_mib:.0f}")
    return int(not options.camera and peak_mib > LIMITS_MIB.get(options.preset, peak_mib))


if __name__ == "__main__":
    sys.exit(main())
