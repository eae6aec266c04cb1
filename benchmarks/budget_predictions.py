"""`pelm budget`'s predictions from flags alone, against real stores and processes. It exits 1 on a miss.

To save minutes, a store with a backbone learns only some photos, and the rest of its samples as made-up embeddings.
The photos come last, and a checkpoint falls in their midst, which is the most that a `learn` of photos takes.
"""

import csv
import itertools
import math
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.budget_workload import (
    classify_session,
    command_peaks,
    folder_bytes,
    made_up_embeddings,
    pelm_json,
    serve_peak,
)
from pelm.limits import BATCH_ROWS
from pelm_bridge import Client
from pelm_export import DEFAULT_BACKBONE
from pelm_host.budget.ram import MIB

FLASH_ERROR, RAM_ERROR = 0.05, 0.15
PHOTOS, PHOTOS_ASKED = 880, 40
COMMANDS = {
    "learn": "enrol_bytes",
    "solve": "solve_bytes",
    "predict": "predict_bytes",
    "solve+predict": "solve_and_predict_bytes",
}


@dataclass(frozen=True)
class Case:
    flags: str
    """`init`'s."""
    classes: int = 81
    samples: int = 0
    """At least. A store with a backbone gets more, up to its next checkpoint."""
    is_tflite: bool = False
    is_served: bool = False
    marks: float = 0
    data: str = ""
    """For a task that works on cells, the shared data set whose training part it learns."""


CASES = {
    "default": Case("", is_served=True),
    "fast": Case("--preset fast", is_served=True),
    "best": Case("--preset best", is_served=True),
    "inspect": Case("--task inspect", 1, data="inspection/bottle"),
    "find": Case("--task find", 20, data="finding/blocks", marks=5.4),
    "tflite": Case("", is_tflite=True, is_served=True),
    "wide": Case("--hidden 4096 --dtype float32", is_served=True),
    "1,000 classes": Case("", 1000, 5000),
    "10,000 classes": Case("", 10_000, 20_000),
    "vectors, 1,000 classes": Case("--backbone none --dim 1408", 1000, 2000),
    "vectors, 10,000 classes": Case("--backbone none --dim 1408", 10_000, 20_000),
    "short vectors, 1,000 classes": Case("--backbone none --dim 64", 1000, 10_000),
    "short vectors, 10,000 classes": Case("--backbone none --dim 64", 10_000, 50_000),
}


def predicted(case: Case, samples: int) -> dict:
    """No file is named, so the backbone's size is predicted too."""
    runtime = ["--runtime", "tflite"] if case.is_tflite else []
    counts = "--classes", case.classes, "--samples", samples, "--marks", case.marks
    return pelm_json("budget", *case.flags.split(), *runtime, *counts)


def write_lessons(folder: Path, case: Case, plan: dict, photos: list[Path]) -> tuple[list[Path], int]:
    """The files to learn in turn, and the samples in them."""
    vectors, interval = case.samples, plan["checkpoint_every"]
    if photos:
        every = math.ceil(interval / BATCH_ROWS) * BATCH_ROWS
        vectors = case.samples // every * every + interval - PHOTOS_ASKED // 2
    labels = [f"class {number}" for number in range(case.classes)]
    np.savez(folder / "vectors.npz", x=made_up_embeddings(vectors, plan["dim"]), y=np.resize(labels, vectors))
    with (folder / "photos.csv").open("w", newline="") as listing:
        csv.writer(listing).writerows(zip(photos, itertools.cycle(labels)))
    return [folder / "vectors.npz", *([folder / "photos.csv"] if photos else [])], vectors + len(photos)


def compare(case: Case, photos: list[Path], folder: Path) -> dict[str, tuple[int, int]]:
    """What was predicted and what was measured, in bytes."""
    store, plan = folder / "store", predicted(case, case.classes)["plan"]
    photos = photos if plan["backbone"] else []
    lessons, samples = write_lessons(folder, case, plan, photos)
    backbone = []
    if case.is_tflite:
        backbone = ["--backbone", folder / "backbone.tflite"]
        pelm_json("export", "backbone", DEFAULT_BACKBONE, "--dtype", "int8", "-o", backbone[1])
    pelm_json("init", store, *case.flags.split(), *backbone)
    np.save(folder / "questions.npy", made_up_embeddings(512, plan["dim"], seed=1))
    asked = photos[:PHOTOS_ASKED]
    said = predicted(case, samples)
    pairs = measured(said, store, lessons, asked or [folder / "questions.npy"])
    if case.is_served:
        session = partial(classify_session, pictures=asked, dim=plan["dim"], interval=plan["checkpoint_every"])
        pairs["serve"] = said["ram"]["serve_bytes"], serve_peak(store, session)
    return pairs


def compare_grid(case: Case, data: Path, folder: Path) -> dict[str, tuple[int, int]]:
    store, asked = folder / "store", sorted(data.glob("test/*/*.[jp][pn]g"))[:PHOTOS_ASKED]
    pelm_json("init", store, *case.flags.split())
    said = predicted(case, len(list(data.glob("train/*/*.[jp][pn]g"))))
    pairs = measured(said, store, [data], asked)
    pelm_json("undo", store, "--yes")

    def session(client: Client) -> None:
        client.learn(data)
        client.predict(asked[:5])

    return pairs | {"serve": (said["ram"]["serve_bytes"], serve_peak(store, session))}


def measured(said: dict, store: Path, lessons: list[Path], asked: list[Path]) -> dict[str, tuple[int, int]]:
    peaks = command_peaks(store, lessons, asked)
    return {
        "flash": (said["flash_bytes"], folder_bytes(store)),
        "peak RAM": (said["peak_ram_bytes"], max(peaks.values())),
        **{command: (said["ram"][key], peaks[key]) for command, key in COMMANDS.items()},
    }


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="NAME")
    options = parser.parse_args()
    files = sorted(options.data.resolve().glob("grocery/train/*/*.jpg"))
    photos = files[:: len(files) // PHOTOS][:PHOTOS]
    print("MiB measured, and the prediction's error.")
    print(f"{'':30}" + "".join(f"{title:>16}" for title in ("flash", "peak RAM", *COMMANDS, "serve")))
    missed = []
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            case, data = CASES[name], options.data.resolve() / CASES[name].data
            pairs = compare_grid(case, data, Path(folder)) if case.data else compare(case, photos, Path(folder))
        errors = {title: said / real - 1 for title, (said, real) in pairs.items()}
        print(
            f"{name:30}" + "".join(f"{pairs[title][1] / MIB:8.1f}{error:+8.1%}" for title, error in errors.items()),
            flush=True,
        )
        # A solve is predicted for the longest log, and is measured here with the shortest, so it is only shown.
        ram_errors = [errors[title] for title in ("peak RAM", "learn", "serve") if title in errors]
        if abs(errors["flash"]) > FLASH_ERROR or max(map(abs, ram_errors)) > RAM_ERROR:
            missed.append(name)
    sys.exit(f"Missed: {'; '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main()
