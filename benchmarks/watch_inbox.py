"""Whether teaching what the inbox offers beats teaching as many frames at random, over a week of changing light.

The frames are the parking lot's, lit by a made sun, cloud and lamp. Both stores start from one frame at noon. Each
evening, one is taught the first frames of its inbox and the other as many crops at random. The labels are the data
set's. Both are then asked about the next day.
"""

import csv
import json
import math
import random
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import made_video
from benchmarks.harness import arguments
from pelm import Learner
from pelm.arrays import Array
from pelm.cameras import Camera
from pelm_export import backbone_file
from pelm_host.output import percent, show_table

DAYS, SCENES_A_DAY, SPACES = 7, 8, 10
TAUGHT_A_DAY = 8
RATE, FRAMES_A_SCENE = 10, 6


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
    return np.asarray((pixels * light + rng.normal(0, 6 - 4 * sun, pixels.shape)).clip(0, 255), np.uint8)


def days(photos: dict[Path, dict[str, str]], rng: np.random.Generator) -> Iterator[list[Scene]]:
    for _ in range(DAYS + 1):
        hours = (np.arange(SCENES_A_DAY) + rng.random()) * 24 / SCENES_A_DAY
        chosen = [list(photos)[index] for index in rng.integers(len(photos), size=SCENES_A_DAY)]
        yield [Scene(lit(photo, hour, rng), photos[photo]) for photo, hour in zip(chosen, hours, strict=True)]


def share_right(learner: Learner, day: list[Scene]) -> float:
    answers = [(answer, scene) for scene in day for answer in learner.predict(scene.pixels)]
    return sum(answer.label == scene.labels[answer.region or ""] for answer, scene in answers) / len(answers)


def teach_the_inbox(learner: Learner, day: list[Scene], rng: random.Random) -> int:
    """Watch the day's video, teach some of the inbox and dismiss the rest. Returns how many were taught."""
    labels, frames_seen = {}, [0]

    def note(count: int, _: object) -> None:
        # What entered the inbox since the last call came from the last frame.
        for frame in learner.inbox():
            labels.setdefault(frame.id, day[max(frames_seen[0] - 1, 0) // FRAMES_A_SCENE].labels[frame.region or ""])
        frames_seen[0] = count

    list(learner.watch(progress=note))
    note(0, None)
    chosen = rng.sample(list(labels), min(TAUGHT_A_DAY, len(labels)))
    for id in chosen:
        learner.teach_inbox(labels[id], id)
    learner.dismiss(*(frame.id for frame in learner.inbox()))
    return len(chosen)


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
    video, taught, shares = folder / "day.avi", 0, []
    with (
        Learner.open(folder / "untaught", threads=threads) as untaught,
        Learner.open(folder / "inbox", threads=threads, cameras={0: Camera(str(video))}) as by_inbox,
        Learner.open(folder / "random", threads=threads) as at_random,
    ):
        for number, day in enumerate(days(photos, np.random.default_rng(seed))):
            if number:
                shares.append([share_right(learner, day) for learner in (untaught, by_inbox, at_random)])
            if number < DAYS:
                made_video.write(video, (scene.pixels for scene in day for _ in range(FRAMES_A_SCENE)), RATE)
                taught += (count := teach_the_inbox(by_inbox, day, rng))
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
