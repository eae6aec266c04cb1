"""Whether `watch` gives exactly one event for each small thing on a belt that never stops, and the right one."""

import random
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import made_video
from benchmarks.harness import arguments
from benchmarks.made_video import Belt, Conditions, Ride
from pelm import Event, Learner
from pelm.cameras import Camera
from pelm_export import backbone_file
from pelm_host.output import percent, show_table

CLASSES, TAUGHT_PHOTOS = 8, 10
SPEEDS = (0.25, 0.6, 1.5)
"""Widths of the view a second."""


@dataclass(frozen=True)
class Outcome:
    things: int
    once: int
    others: int
    right: int


def judge(events: Sequence[Event], rides: Sequence[Ride]) -> Outcome:
    """Each event that is not `empty` belongs to the thing in view that is nearest to leaving."""
    got: list[list[Event]] = [[] for _ in rides]
    others = 0
    for event in (event for event in events if event.state != "empty"):
        in_view = [index for index, ride in enumerate(rides) if ride.enters_s <= event.time <= ride.gone_s + 0.3]
        if in_view:
            got[min(in_view, key=lambda index: abs(rides[index].leaves_s - event.time))].append(event)
        else:
            others += 1
    right = sum(len(own) == 1 and own[0].label == ride.label for own, ride in zip(got, rides, strict=True))
    return Outcome(len(rides), sum(len(own) == 1 for own in got), others + sum(len(own[1:]) for own in got), right)


def is_right_singly(learner: Learner, belt: Belt, label: str, photo: Path) -> bool:
    """Whether `predict` is right for one frame, either whole or cut by hand to the very box of its thing."""
    frame, (x, y, w, h) = belt.still(belt.load(photo)), belt.boxes[0]
    return any(learner.predict(frame, crop=crop)[0].label == label for crop in (None, (x - w / 2, y - h / 2, w, h)))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--part", choices=["train", "test"], default="test", help="whose photos the video shows")
    parser.add_argument("--things", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--taught", choices=["far", "near", "photos"], default="far", help="on the belt, or bare")
    parser.add_argument("--size", type=float, default=0.25, help="of a thing, as a share of the height")
    parser.add_argument("--speeds", type=float, nargs="+", default=SPEEDS)
    given = parser.parse_args()
    rng, grocery = random.Random(given.seed), given.data / "grocery"
    labels = rng.sample(sorted(path.name for path in (grocery / "train").iterdir()), CLASSES)
    taught = {label: sorted((grocery / "train" / label).iterdir())[:TAUGHT_PHOTOS] for label in labels}
    shown = [
        (label, photo)
        for label in labels
        for photo in sorted((grocery / given.part / label).iterdir())
        if photo not in taught[label]
    ]
    conditions = Conditions(size=given.size, shake=0.5)
    rows = [("speed, widths a second", "one event", "other events", "right label", "by one frame", "CPU ms a frame")]
    with tempfile.TemporaryDirectory() as name, Learner.create(Path(name, "store"), backbone_file()) as teacher:
        belt = Belt(replace(conditions, size=0.75) if given.taught == "near" else conditions, given.seed + 1)
        seen = (lambda photo: photo) if given.taught == "photos" else (lambda photo: belt.still(belt.load(photo)))
        teacher.learn([(seen(photo), label) for label, photos in taught.items() for photo in photos])
        teacher.enroll("belt", [belt.still() for _ in range(20)], background=True)
        for speed in given.speeds:
            belt, video, things = (
                Belt(conditions, given.seed),
                Path(name, "belt.avi"),
                rng.choices(shown, k=given.things),
            )
            made_video.write(
                video, belt.run([(label, belt.load(photo)) for label, photo in things], speed), conditions.rate
            )
            with Learner.open(teacher.name, threads=given.threads, cameras={0: Camera(str(video))}) as learner:
                began = time.process_time()
                outcome = judge(list(learner.watch()), belt.rides)
                cost_ms = 1000 * (time.process_time() - began) / belt.frame_count
            singly = sum(is_right_singly(teacher, belt, label, photo) for label, photo in things)
            right = percent(outcome.right / outcome.things), percent(singly / outcome.things)
            rows.append(
                (str(speed), f"{outcome.once} of {outcome.things}", str(outcome.others), *right, f"{cost_ms:.1f}")
            )
    show_table(rows, ">>>>>>")


if __name__ == "__main__":
    main()
