"""`pelm budget`'s predictions from flags alone, against real stores and processes. It exits 1 on a miss.

Each store learns as many samples as the grocery photos number. To save minutes, only --pictures of them are
photos, and the rest arrive as embeddings.
"""

import csv
import itertools
import shutil
import subprocess
import sys
import tempfile
from dataclasses import astuple
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.budget_workload import (
    command_peaks,
    folder_bytes,
    made_up_embeddings,
    peak_bytes,
    pelm_json,
    serve_peak,
)
from pelm_export import DEFAULT_BACKBONE
from pelm_host.budget import ram
from pelm_host.budget.ram import MIB

FLASH_ERROR, RAM_ERROR = 0.05, 0.15
DIM, SIDE = 1408, 224
# How far the peak and the resident size rise when an open store first embeds pictures.
_PROBE = """
import re, sys
from pelm import Learner
def size(key): return 1024 * int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
with Learner.open(sys.argv[1], threads=int(sys.argv[2])) as learner:
    before = size("VmRSS")
    learner.embed(sys.argv[3:])
    print(size("VmHWM") - before, size("VmRSS") - before)
"""


class Bench:
    def __init__(self, folder: Path, photos: Path, pictures: int, samples: int | None) -> None:
        self.folder, self.store = folder, folder / "store"
        files = sorted(photos.resolve().glob("*/*.jpg"))
        self.labels, self.samples = sorted({file.parent.name for file in files}), samples or len(files)
        chosen = [files[i] for i in np.linspace(0, len(files) - 1, min(pictures, len(files))).astype(int)]
        self.questions, self.lessons = chosen[:32], [folder / "photos.csv"]
        with self.lessons[0].open("w", newline="") as listing:
            csv.writer(listing).writerows((file, file.parent.name) for file in chosen)
        if rest := self.samples - len(chosen):
            self.lessons.insert(0, folder / "embeddings.npz")
            np.savez(self.lessons[0], x=made_up_embeddings(rest, DIM), y=np.resize(self.labels, rest))

    def backbone(self, runtime: str, precision: str, name: str = DEFAULT_BACKBONE, *flags: object) -> Path:
        file = self.folder / f"{'-'.join(map(str, (Path(name).name, precision, *flags)))}.{runtime}"
        if not file.exists():
            pelm_json("export", "backbone", name, "--format", runtime, "--dtype", precision, *flags, "-o", file)
        return file

    def predict(self, runtime: str, precision: str, *flags: object) -> dict:
        """No file is named, so the backbone's size is predicted too."""
        counts = "--classes", len(self.labels), "--samples", self.samples
        return pelm_json("budget", "--runtime", runtime, "--backbone-dtype", precision, *counts, *flags)

    def init(self, backbone: Path, *flags: object) -> None:
        shutil.rmtree(self.store, ignore_errors=True)
        pelm_json("init", self.store, "--backbone", backbone, *flags)

    def run(self, runtime: str, precision: str, *flags: object) -> dict[str, int]:
        self.init(self.backbone(runtime, precision), *flags)
        return command_peaks(self.store, self.lessons, self.questions)


def compare(bench: Bench, runtimes: list[str], precisions: list[str], widths: list[int]) -> bool:
    print(f"{len(bench.labels)} classes, {bench.samples:,} samples. MiB measured, and the prediction's error.")
    print(f"{'backbone':16}{'head':9}hidden{'flash':>15}{'peak RAM':>15} |", end="")
    print("".join(f"{name:>15}" for name in ("learn", "solve", "predict", "solve+predict")))
    good = True
    for runtime, precision, dtype, hidden in itertools.product(runtimes, precisions, ("int8", "float32"), widths):
        flags = "--hidden", hidden, "--dtype", dtype
        said, peaks = bench.predict(runtime, precision, *flags), bench.run(runtime, precision, *flags)
        pairs = [(said["flash_bytes"], folder_bytes(bench.store)), (said["peak_ram_bytes"], max(peaks.values()))]
        pairs += [(said["ram"][key], peaks[key]) for key in said["ram"] if key in peaks]
        cells = [f"{real / MIB:8.1f}{guess / real - 1:+7.1%}" for guess, real in pairs]
        print(f"{f'{precision} {runtime}':16}{dtype:9}{hidden:6}{''.join(cells[:2])} |{''.join(cells[2:])}", flush=True)
        flash_error, ram_error = (abs(guess / real - 1) for guess, real in pairs[:2])
        good &= flash_error <= FLASH_ERROR and ram_error <= RAM_ERROR
    return good


def stay_under(bench: Bench, runtimes: list[str], limits: list[str]) -> bool:
    print("The widest head said to fit, with no reserve. Peaks in MiB.")
    print(f"{'runtime':9}{'limit':>6}{'hidden':>8}{'commands':>10}{'serve':>8}{'predicted':>11}")
    good = True
    for runtime, limit in itertools.product(runtimes, limits):
        said = bench.predict(runtime, "int8", "--ram", limit, "--ram-reserve", 0)
        commands = max(bench.run(runtime, "int8", "--hidden", said["largest_hidden"]).values())
        server = serve_peak(bench.store, bench.questions, DIM, said["plan"]["checkpoint_every"])
        print(
            f"{runtime:9}{limit:>6}{said['largest_hidden']:8}{commands / MIB:10.0f}{server / MIB:8.0f}"
            f"{said['ram']['serve_bytes'] / MIB:11.0f}",
            flush=True,
        )
        good &= max(commands, server) <= said["limits"]["ram"]["total_bytes"]
    return good


def measure_constants(bench: Bench, runtimes: list[str]) -> None:
    """Differences between processes that differ in one thing."""

    def embedding(backbone: Path, threads: int = 1) -> list[int]:
        bench.init(backbone, "--hidden", 0)
        command = [sys.executable, "-c", _PROBE, bench.store, str(threads), *bench.questions]
        return list(map(int, subprocess.run(command, capture_output=True, check=True).stdout.split()))

    few, many = bench.folder / "few.npz", bench.folder / "many.npz"
    for file, count in ((few, 8), (many, 500)):
        np.savez(file, x=made_up_embeddings(count, 512, count), y=np.arange(count) % 2)
    bench.init(Path("none"), "--dim", 512, "--hidden", 0)
    process = peak_bytes("learn", bench.store, few)
    peak_bytes("learn", bench.store, many)
    head = 12 * 512**2 / 2 + 5 * 500 * 512
    print(f"PROCESS_MIB = {process / MIB:.1f}  # now {ram.PROCESS_MIB}")
    print(f"SCIPY_MIB = {(peak_bytes('solve', bench.store) - process - head) / MIB:.1f}  # now {ram.SCIPY_MIB}")
    for runtime, precision in itertools.product(runtimes, ("int8", "float32")):
        library, file = (
            embedding(bench.backbone(runtime, "float32", "random-cnn"))[1],
            bench.backbone(runtime, precision),
        )
        peak, held = embedding(file)
        if runtime == "onnx":
            pixel = (embedding(file, 4)[1] - held) / (3 * SIDE**2)
        else:
            small = bench.backbone(runtime, precision, DEFAULT_BACKBONE, "--size", 64)
            pixel = (held - embedding(small)[1]) / (SIDE**2 - 64**2)
        size, rest = file.stat().st_size, held - library - pixel * SIDE**2
        copies = ((peak - library) if runtime == "onnx" else rest) / size, rest / size
        found = f"Runtime({library / MIB:.0f}, {copies[0]:.1f}, {copies[1]:.1f}, {pixel:.0f})"
        print(f"{runtime, precision}: {found},  # now {astuple(ram.RUNTIMES[runtime, precision])}", flush=True)


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--runtimes", nargs="+", default=["onnx", "tflite"])
    parser.add_argument("--precisions", nargs="+", default=["int8"], help="of the backbone")
    parser.add_argument("--widths", nargs="*", type=int, default=[256, 1024, 4096])
    parser.add_argument("--limits", nargs="*", default=["320M"])
    parser.add_argument("--pictures", type=int, default=32)
    parser.add_argument("--samples", type=int)
    parser.add_argument("--constants", action="store_true", help="measure those of pelm_host/budget/ram.py instead")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.data / "grocery" / "train", options.pictures, options.samples)
        if options.constants:
            return measure_constants(bench, options.runtimes)
        close = not options.widths or compare(bench, options.runtimes, options.precisions, options.widths)
        under = not options.limits or stay_under(bench, options.runtimes, options.limits)
    sys.exit(0 if close and under else "A prediction missed.")


if __name__ == "__main__":
    main()
