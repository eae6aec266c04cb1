"""Whole commands, from start to exit, beside two stock scripts, and one camera frame's answer beside theirs.

The scripts learn by imprinting, as Coral's users do. One runs float32 ResNet-18 in onnxruntime, and the other the int8
MobileNet V2 of the data folder's `models` in LiteRT.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import stock_script
from benchmarks.accuracy import SETUPS, stock_backbone
from benchmarks.harness import arguments
from pelm import Learner
from pelm_export import backbone_file
from pelm_export.adopt import read_network
from pelm_host.output import show_table

STOCK, PEER = "stock ResNet-18", "MobileNet V2, LiteRT"
PHOTOS, LARGE_PHOTOS, FRAMES = 1200, 60, 20
Runners = Mapping[str, Callable[[], object]]


def peer_backbone(data: Path, scratch: Path) -> Path:
    """Cut the classifier off MobileNet V2, and keep its uint8 input."""
    network, file = read_network(data / "models" / "mobilenet_v2_int8.tflite"), scratch / "peer.tflite"
    shapes = network.survey(network.input.shape).shapes
    network.cut([name for name, shape in shapes.items() if shape == (1, 1, 1, 1280)][-1:])
    file.write_bytes(network.to_bytes({}))
    return file


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def best_times(runners: Runners, rounds: int) -> dict[str, np.ndarray]:
    """Return each one's least seconds by the clock and of CPU. They take turns, so a busy spell falls on them all."""
    best = dict.fromkeys(runners, np.full(2, np.inf))
    for _ in range(rounds):
        for name, run in runners.items():
            start = np.array([time.perf_counter(), _cpu_seconds()])
            run()
            best[name] = np.minimum(best[name], [time.perf_counter(), _cpu_seconds()] - start)
    return best


def python(*words: object) -> None:
    # An installed program has its bytecode at hand.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True, env=environment)


def copy_photos(photos: Sequence[Path], count: int, target: Path, enlarge: bool) -> None:
    """Enlarged ones are 12 megapixels, with enough grain to weigh what a phone's photo does."""
    grain = np.random.default_rng(0).normal(0, 5, (3000, 4000, 1)).astype(np.int16) if enlarge else None
    shutil.rmtree(target, ignore_errors=True)
    for photo in (photos[number * len(photos) // count] for number in range(count)):
        (target / photo.parent.name).mkdir(parents=True, exist_ok=True)
        copy = target / photo.parent.name / photo.name
        if grain is None:
            shutil.copyfile(photo, copy)
        else:
            large = np.asarray(Image.open(photo).convert("RGB").resize((4000, 3000))) + grain
            Image.fromarray(large.clip(0, 255).astype(np.uint8)).save(copy, quality=90)


def report(title: str, runners: Runners, rounds: int, count: int = 1) -> None:
    times = best_times(runners, rounds)
    rows = [
        [name, f"{1000 * own[0] / count:.1f}", *(f"{ratio:.2f}" for ratio in times[STOCK] / own)]
        for name, own in times.items()
    ]
    show_table([[title, "ms", "× stock's speed", "by CPU time"], *rows], "<>>>")
    print(flush=True)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--setups", nargs="*", default=list(SETUPS), choices=list(SETUPS))
    parser.add_argument("--large", action="store_true", help=f"learn {LARGE_PHOTOS} photos of 12 megapixels")
    options = parser.parse_args()
    photos, threads = sorted(options.data.glob("grocery/train/*/*")), options.threads
    with tempfile.TemporaryDirectory() as scratch_name, ExitStack() as stack:
        scratch = Path(scratch_name)
        folder, count = scratch / "photos", LARGE_PHOTOS if options.large else PHOTOS
        copy_photos(photos, count, folder, options.large)
        peers = {STOCK: stock_backbone(scratch), PEER: peer_backbone(options.data, scratch)}
        for name in options.setups:
            file, hidden = backbone_file(str(SETUPS[name].backbone)), SETUPS[name].hidden
            Learner.create(scratch / f"empty {name}", file, hidden=hidden).close()

        def command(name: str, verb: str, data: Path) -> None:
            if name in peers:
                return python(stock_script.__file__, verb, peers[name], threads, data)
            if verb == "learn":
                shutil.rmtree(scratch / name, ignore_errors=True)
                shutil.copytree(scratch / f"empty {name}", scratch / name)
            return python("-m", "pelm_host", verb, scratch / name, data, "--threads", threads)

        names, photo = [*peers, *options.setups], next(folder.glob("*/*"))
        report(
            "learn, a photo", {name: partial(command, name, "learn", folder) for name in names}, options.rounds, count
        )
        report("one predict", {name: partial(command, name, "predict", photo) for name in names}, 5 * options.rounds)

        frames = [np.asarray(Image.open(photo).resize((1280, 720))) for photo in photos[:FRAMES]]
        answer = {name: stock_script.answerer(file, threads) for name, file in peers.items()}
        answer |= {
            name: stack.enter_context(Learner.open(scratch / name, threads=threads)).predict for name in options.setups
        }
        each_frame = {name: lambda one=one: [one(frame) for frame in frames] for name, one in answer.items()}
        report("a 1280 × 720 frame", each_frame, 2 * options.rounds, FRAMES)


if __name__ == "__main__":
    main()
