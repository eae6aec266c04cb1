"""Peak memory of `pelm serve` on a default store, through everything that it does. Linux only.

    python -m benchmarks.serve_memory [--camera] [--threads N]

The exit status is 1 if the peak, without a camera, is over the limit that a Pi Zero 2 W calls for.
"""

import argparse
import io
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from pelm import Learner
from pelm_bridge import Client, DeviceCamera
from pelm_bridge.cable import virtual_cable
from pelm_bridge.device.idle import IDLE_S
from pelm_bridge.wire.numbers import Command
from pelm_export import backbone_file
from pelm_host.demo.drawing import SHAPES, draw_shape

LIMIT_MIB = 220
CLASSES = 80


def memory_mib(pid: int) -> tuple[float, float]:
    """Resident now, and at its peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return tuple(int(re.search(rf"{key}:\s+(\d+)", status)[1]) / 1024 for key in ("VmRSS", "VmHWM"))


def exercise(client: Client, checkpoint_rows: int, camera: bool) -> Iterator[str]:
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
    Image.new("RGBA", (1920, 1088)).save(file, "PNG")
    client._call(Command.PREDICT, {"image": file.getvalue()})
    yield "the largest picture allowed"
    client.info()
    client.check()
    client.forget("class 0")
    client.predict(draw_shape("disc", rng))
    yield "info, check, forget, predict"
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
    parser.add_argument("--camera", action="store_true", help="serve a video file as a camera too")
    parser.add_argument("--threads", default="4", help="as on a board with this many cores")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, virtual_cable() as (device_end, host_end):
        store, video = Path(scratch, "store"), Path(scratch, "video.avi")
        with Learner.create(store, backbone_file()) as learner:
            checkpoint_rows = learner.settings().checkpoint_rows
        command = [sys.executable, "-m", "pelm_host", "serve", store, "--port", device_end]
        command += ["--threads", options.threads]
        if options.camera:
            write_video(video)
            command += ["--camera", f"0={video}"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                with Client(host_end, connect_timeout_s=60) as client:
                    print(f"{'after':32}{'resident':>10}{'peak MiB':>10}")
                    for step in exercise(client, checkpoint_rows, options.camera):
                        resident, peak = memory_mib(server.pid)
                        print(f"{step:32}{resident:10.0f}{peak:10.0f}", flush=True)
            finally:
                server.terminate()
    return int(peak > LIMIT_MIB and not options.camera)


if __name__ == "__main__":
    sys.exit(main())
