"""Whether `watch` gives one event for each thing put down and one when it is taken away, how soon, and how right."""

import itertools
import random
import statistics
import tempfile
from dataclasses import dataclass, fields
from pathlib import Path

from benchmarks import made_video
from benchmarks.harness import arguments
from benchmarks.made_video import Conditions, Stage, Visit
from pelm import Event, Learner
from pelm.cameras import Camera
from pelm.cameras.video import Clip
from pelm_export import backbone_file
from pelm_host.output import percent, show_table

TAUGHT_PHOTOS = 10
SINGLE_FRAMES = 3
"""Of each stay, for the comparison."""


@dataclass(frozen=True)
class Outcome:
    things: int
    clean: int
    """Things with just one event when put down and one `empty` when taken away, each within a second."""
    other_events: int
    delays: list[int]
    """In frames, from the first still one."""
    right: float
    right_singly: float


def teach(learner: Learner, stage: Stage, photos: dict[str, list[Path]], on_the_counter: bool) -> None:
    def seen(photo: Path) -> object:
        return stage.film(stage.load(photo)) if on_the_counter else photo

    learner.learn([(seen(photo), label) for label, files in photos.items() for photo in files[:TAUGHT_PHOTOS]])
    learner.enroll("counter", [stage.film() for _ in range(20)], background=True)


def cast(
    known: dict[str, list[Path]], strangers: list[Path], count: int, rng: random.Random
) -> list[tuple[str | None, Path]]:
    """One in five is a stranger, and one in ten the last thing again."""
    things: list[tuple[str | None, Path]] = []
    while len(things) < count:
        label, draw = rng.choice(sorted(known)), rng.random()
        if things and draw < 0.1:
            things.append(things[-1])
        else:
            things.append((None, rng.choice(strangers)) if draw < 0.3 else (label, rng.choice(known[label])))
    return things


def judge(learner: Learner, video: Path, events: list[Event], visits: list[Visit], rate: float) -> Outcome:
    def between(first: float, last: float) -> list[Event]:
        return [event for event in events[1:] if first <= round(event.time * rate) < last]

    clean, wanted, right, delays = 0, 0, 0, []
    for visit, next_enters in zip(visits, [*(visit.enters for visit in visits[1:]), float("inf")], strict=True):
        put, taken = between(visit.enters, visit.leaves), between(visit.leaves, next_enters)
        arrivals = [event for event in put if event.state != "empty"][:1]
        departures = [event for event in taken if event.state == "empty"][:1]
        own = [round(e.time * rate) - visit.rests for e in arrivals] + [
            round(e.time * rate) - visit.gone for e in departures
        ]
        wanted, delays = wanted + len(own), delays + own
        clean += len(own) == len(put) + len(taken) == 2 and max(own) <= rate
        right += any(event.label == visit.label for event in arrivals)
    moments = {v.rests + (v.leaves - v.rests) * i // SINGLE_FRAMES: v for v in visits for i in range(SINGLE_FRAMES)}
    with Clip(video) as clip:
        frames = (
            clip.current().pixels for _ in itertools.takewhile(bool, iter(clip.advance, None)) if clip.index in moments
        )
        answers = zip(learner.predict_each(frames), moments.values(), strict=True)
        singly = statistics.mean(a.label == visit.label and a.state != "empty" for a, visit in answers)
    other_events = len(events) - (events[0].state == "empty") - wanted
    return Outcome(len(visits), clean, other_events, delays, right / len(visits), singly)


def measure(
    grocery: Path,
    folder: Path,
    conditions: Conditions,
    *,
    part: str,
    things: int,
    seed: int,
    staged: bool,
    threads: int,
) -> Outcome:
    """Half of the classes are taught. With `part` train, the video shows training photos that were not taught."""
    rng = random.Random(seed)
    labels = rng.sample(sorted(path.name for path in (grocery / "train").iterdir()), 60)
    training = {label: rng.sample(f := sorted((grocery / "train" / label).iterdir()), len(f)) for label in labels}
    shown = {
        label: training[label][TAUGHT_PHOTOS:] if part == "train" else sorted((grocery / part / label).iterdir())
        for label in labels
    }
    known = {label: shown[label] for label in labels[:30] if shown[label]}
    strangers = [photo for label in labels[30:] for photo in shown[label]]
    video, stage = folder / "counter.avi", Stage(conditions, seed)
    made_video.write(video, stage.play(cast(known, strangers, things, rng)), conditions.rate)
    with Learner.create(folder / "store", backbone_file(), threads=threads) as learner:
        teach(learner, Stage(conditions, seed + 1), {label: training[label] for label in known}, staged)
    with Learner.open(folder / "store", threads=threads, cameras={0: Camera(str(video))}) as learner:
        return judge(learner, video, list(learner.watch()), stage.visits, conditions.rate)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--part", choices=["train", "test"], default="test", help="whose photos the video shows")
    parser.add_argument("--things", type=int, default=120)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bare", action="store_true", help="teach the photos as they are, not lying on the counter")
    for condition in fields(Conditions):
        parser.add_argument(f"--{condition.name}", type=float, default=condition.default)
    given = parser.parse_args()
    conditions = Conditions(**{condition.name: getattr(given, condition.name) for condition in fields(Conditions)})
    with tempfile.TemporaryDirectory() as folder:
        outcome = measure(
            given.data / "grocery",
            Path(folder),
            conditions,
            part=given.part,
            things=given.things,
            seed=given.seed,
            staged=not given.bare,
            threads=given.threads,
        )
    show_table(
        [
            ("Things with one event and one empty, each within 1 s", f"{outcome.clean} of {outcome.things}"),
            ("Other events", outcome.other_events),
            ("Delay in frames, median and most", f"{statistics.median(outcome.delays):g}, {max(outcome.delays)}"),
            ("Right label, or unknown for a stranger", percent(outcome.right)),
            ("The same for single frames", percent(outcome.right_singly)),
        ]
    )


if __name__ == "__main__":
    main()
