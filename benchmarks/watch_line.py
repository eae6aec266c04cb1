"""Whether `watch --line` counts each thing on a belt once, with several in view at a time."""

import random
import tempfile
import time
from pathlib import Path

from benchmarks import made_video
from benchmarks.harness import arguments
from benchmarks.made_video import WIDTH, Belt, Conditions
from pelm import Learner, Mark
from pelm.cameras import Camera
from pelm_export import backbone_file
from pelm_host.output import show_table

CLASSES, TAUGHT_PHOTOS, TAUGHT_FRAMES = 3, 12, 20


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--part", choices=["train", "test"], default="test", help="whose photos the video shows")
    parser.add_argument("--things", type=int, default=200)
    parser.add_argument("--speed", type=float, default=0.5, help="in widths of the view a second")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    rng, grocery = random.Random(given.seed), given.data / "grocery"
    labels = rng.sample(sorted(path.name for path in (grocery / "train").iterdir()), CLASSES)
    taught = [
        (label, photo) for label in labels for photo in sorted((grocery / "train" / label).iterdir())[:TAUGHT_PHOTOS]
    ]
    shown = [(label, photo) for label in labels for photo in sorted((grocery / given.part / label).iterdir())]
    conditions = Conditions(rate=15, size=0.2, shake=0.5)
    with tempfile.TemporaryDirectory() as name:
        store, video, belt, marked = Path(name, "store"), Path(name, "belt.avi"), Belt(conditions, given.seed + 1), []
        for things in (rng.sample(taught, 4) for _ in range(TAUGHT_FRAMES)):
            frame = belt.still(*(belt.load(photo) for _, photo in things))
            marked.append((frame, [Mark(label, *box) for (label, _), box in zip(things, belt.boxes, strict=True)]))
        with Learner.create(store, backbone_file(), task="find", threads=given.threads) as learner:
            learner.learn(marked)
        belt, things = (
            Belt(conditions, given.seed),
            rng.choices([each for each in shown if each not in taught], k=given.things),
        )
        loaded = [(label, belt.load(photo)) for label, photo in things]
        made_video.write(video, belt.run(loaded, given.speed, gaps=(0.02, 0.25)), conditions.rate)
        with Learner.open(store, threads=given.threads, cameras={0: Camera(str(video))}) as learner:
            began = time.process_time()
            events = list(learner.watch(line="0.5,0,0.5,1"))
            cost_ms = 1000 * (time.process_time() - began) / belt.frame_count
    # An event comes a little after the thing's centre has crossed.
    crossed_s = [(ride.enters_s + ride.gone_s) / 2 + 12 / WIDTH / given.speed for ride in belt.rides]
    got: list[list[str | None]] = [[] for _ in things]
    for event in events:
        got[min(range(len(got)), key=lambda index: abs(crossed_s[index] - event.time))].append(event.label)
    show_table(
        [
            ("Counted once", f"{sum(len(own) == 1 for own in got)} of {len(got)}"),
            ("Counted twice", sum(len(own) > 1 for own in got)),
            ("Under the right label", sum(own == [label] for own, (label, _) in zip(got, things, strict=True))),
            ("CPU ms a frame", f"{cost_ms:.1f}"),
        ]
    )


if __name__ == "__main__":
    main()
