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
from pelm.arrays import Array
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


def filmed(folder: Path, frames: Sequence[Array]) -> list[Array]:
    """The frames as they come out of a video, so that teaching and watching see through the same codec."""
    made_video.write(folder / "frames.avi", iter(frames), 30)
    with Camera(str(folder / "frames.avi")) as camera:
        return list(camera.frames(len(frames)))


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
    rows = [("speed, widths a second", "one event", "other events", "right label", "by `predict`", "CPU ms a frame")]
    with tempfile.TemporaryDirectory() as name, Learner.create(Path(name, "store"), backbone_file()) as teacher:
        belt = Belt(replace(conditions, size=0.75) if given.taught == "near" else conditions, given.seed + 1)
        pairs = [(label, photo) for label, photos in taught.items() for photo in photos]
        frames = filmed(Path(name), [belt.still(belt.load(photo)) for _, photo in pairs])
        pictures = [photo for _, photo in pairs] if given.taught == "photos" else frames
        teacher.learn([(picture, label) for picture, (label, _) in zip(pictures, pairs, strict=True)])
        teacher.enroll("belt", filmed(Path(name), [belt.still() for _ in range(20)]), background=True)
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
            answers = teacher.predict(filmed(Path(name), [belt.still(belt.load(photo)) for _, photo in things]))
            singly = sum(answer.label == label for answer, (label, _) in zip(answers, things, strict=True))
            right = percent(outcome.right / outcome.things), percent(singly / outcome.things)
            rows.append(
                (str(speed), f"{outcome.once} of {outcome.things}", str(outcome.others), *right, f"{cost_ms:.1f}")
            )
    show_table(rows, ">>>>>>")


if __name__ == "__main__":
    main()
