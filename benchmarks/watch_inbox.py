"""Whether teaching what the inbox offers beats teaching as many frames at random, over a week of changing light.

The frames are the parking lot's, lit by a made sun, cloud and lamp. Both stores start from one frame at noon. Each
evening, one is taught its inbox and the other as many crops at random. The labels are the data
set's. Both are then asked about the next day.
"""

import csv
import json
import math
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import arguments
from pelm import Learner
from pelm.arrays import Array
from pelm.cameras import Camera
from pelm.cameras.video import Frame
from pelm_export import backbone_file
from pelm_host.output import percent, show_table

DAYS, SCENES_A_DAY, SPACES = 7, 8, 10
RATE = 10


@dataclass(frozen=True)
class Scene:
    pixels: Array
    labels: dict[str, str]


def lit(photo: Path, hour: float, rng: np.random.Generator) -> Array:
    """The photo by day, in the warm light of dusk, or under a lamp through a noisy sensor."""
    sun = max(math.sin(math.pi * (hour - 6) / 14), 0) * rng.uniform(0.6, 1)
    pixels = np.asarray(Image.open(photo).convert("RGB"), np.float32)
    lamp = np.linspace(0.35, 0.1, pixels.shape[1])[None, :, None] * (1.0, 0.75, 0.35) * (sun < 0.2)
    light = sun * np.array([1, 0.8 + 0.2 * sun, 0.55 + 0.45 * sun]) + lamp
    return np.asarray(
        (pixels * light + (6 - 4 * sun) * rng.standard_normal(pixels.shape, np.float32)).clip(0, 255), np.uint8
    )


def days(photos: dict[Path, dict[str, str]], rng: np.random.Generator) -> Iterator[list[Scene]]:
    for _ in range(DAYS + 1):
        hours = (np.arange(SCENES_A_DAY) + rng.random()) * 24 / SCENES_A_DAY
        chosen = [list(photos)[index] for index in rng.integers(len(photos), size=SCENES_A_DAY)]
        yield [Scene(lit(photo, hour, rng), photos[photo]) for photo, hour in zip(chosen, hours, strict=True)]


def share_right(learner: Learner, day: list[Scene]) -> float:
    answers = [(answer, scene) for scene in day for answer in learner.predict(scene.pixels)]
    return sum(answer.label == scene.labels[answer.region or ""] for answer, scene in answers) / len(answers)


class MadeCamera(Camera):
    """Shows each of a day's scenes for a second."""

    def __init__(self) -> None:
        super().__init__("made")
        self.day: list[Scene] = []
        self.after_scene: Callable[[Scene], None] = lambda scene: None

    def stream(self, interval_s: Callable[[], float], sleep: Callable[[float], object] = time.sleep) -> Iterator[Frame]:
        for number, scene in enumerate(self.day):
            for index in range(number * RATE, (number + 1) * RATE):
                yield Frame(scene.pixels, index / RATE, index)
            self.after_scene(scene)


def teach_the_inbox(learner: Learner, camera: MadeCamera, day: list[Scene]) -> int:
    """Watch the day, and teach all that enters the inbox. Returns how many frames that was."""
    labels: dict[str, str] = {}

    def note_labels(scene: Scene) -> None:
        for frame in learner.inbox():
            labels.setdefault(frame.id, scene.labels[frame.region or ""])

    camera.day, camera.after_scene = day, note_labels
    list(learner.watch())
    for id, label in labels.items():
        learner.teach_inbox(label, id)
    return len(labels)


def week(parking: Path, folder: Path, seed: int, threads: int) -> tuple[int, float, float, float]:
    """The frames taught, and the share of right answers over the week: untaught, by the inbox, and at random."""
    rng, photos = random.Random(seed), dict[Path, dict[str, str]]()
    with (parking / "labels.csv").open() as file:
        for row in csv.DictReader(file):
            photos.setdefault(parking / row["image"], {})[row["region"]] = row["label"]
    boxes = dict(rng.sample(sorted(json.loads((parking / "regions.json").read_text()).items()), SPACES))
    noon = min(photos, key=lambda photo: abs(sum(photos[photo][name] == "free" for name in boxes) - SPACES / 2))
    with Learner.create(folder / "untaught", backbone_file(), keep_pictures=True, threads=threads) as learner:
        for name, box in boxes.items():
            learner.set_region(name, box, kind="space")
            learner.enroll(photos[noon][name], noon, region=name)
    for name in ("inbox", "random"):
        shutil.copytree(folder / "untaught", folder / name)
    camera, taught, shares = MadeCamera(), 0, []
    with (
        Learner.open(folder / "untaught", threads=threads) as untaught,
        Learner.open(folder / "inbox", threads=threads, cameras={0: camera}) as by_inbox,
        Learner.open(folder / "random", threads=threads) as at_random,
    ):
        for number, day in enumerate(days(photos, np.random.default_rng(seed))):
            if number:
                shares.append([share_right(learner, day) for learner in (untaught, by_inbox, at_random)])
            if number < DAYS:
                taught += (count := teach_the_inbox(by_inbox, camera, day))
                for scene, name in rng.sample([(scene, name) for scene in day for name in boxes], count):
                    at_random.enroll(scene.labels[name], scene.pixels, region=name)
    return taught, *np.mean(shares, axis=0).tolist()


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--weeks", type=int, default=3, help="each with its own seed")
    given = parser.parse_args()
    rows = [("week", "frames taught", "right with none", "with the inbox's", "with random ones")]
    for seed in range(given.weeks):
        with tempfile.TemporaryDirectory() as folder:
            taught, *shares = week(given.data / "parking", Path(folder), seed, given.threads)
        rows.append((str(seed + 1), str(taught), *map(percent, shares)))
    show_table(rows, ">>>>>")


if __name__ == "__main__":
    main()
