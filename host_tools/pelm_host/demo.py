"""`pelm demo`: learn some classes, restart, enrol one more, and score the old and the new before and after."""

import math
import random
import tempfile
import threading
from contextlib import closing
from pathlib import Path

from PIL import Image, ImageDraw

from pelm import InputError, Learner
from pelm.inputs.samples import Sample
from pelm.inputs.sources import find_data
from pelm_bridge import Client, cable
from pelm_bridge.policy import Policy
from pelm_bridge.server.line import Server
from pelm_bridge.server.service import Service
from pelm_export import backbone_file
from pelm_host.output import percent, plural, progress_bar, say, show, show_table

# The corners of each outline, and how far in every second one lies.
SHAPES = {"disc": (48, 1.0), "triangle": (3, 1.0), "square": (4, 1.0), "star": (10, 0.42), "sun": (32, 0.62)}
_SIDE = 448


def draw_shape(name: str, rng: random.Random) -> Image.Image:
    """The shape in any colour, size, place and angle, on a speckled ground. 224 × 224."""

    def colour(least: int, most: int) -> tuple[int, int, int]:
        return rng.randint(least, most), rng.randint(least, most), rng.randint(least, most)

    image = Image.new("RGB", (_SIDE, _SIDE), colour(190, 250))
    pen = ImageDraw.Draw(image)
    for _ in range(40):
        x, y = rng.uniform(0, _SIDE), rng.uniform(0, _SIDE)
        pen.line([x, y, x + rng.uniform(-12, 12), y + rng.uniform(-12, 12)], colour(140, 230), 3)
    corners, inset = SHAPES[name]
    x, y = (_SIDE * rng.uniform(0.42, 0.58) for _ in range(2))
    radius, turn = _SIDE * rng.uniform(0.26, 0.38), rng.uniform(0, math.tau)
    spokes = [(radius * (inset if i % 2 else 1), turn + math.tau * i / corners) for i in range(corners)]
    pen.polygon([(x + r * math.cos(angle), y + r * math.sin(angle)) for r, angle in spokes], colour(0, 160))
    return image.reduce(2)


_MOST_CLASSES = 6
_MOST_PICTURES = 30


def run_demo(data: str | None, backbone: str) -> None:
    pictures = _choose(data) if data else _drawn()
    *old, new = pictures
    taught = {label: samples[::2] for label, samples in pictures.items()}
    held_out = [sample for samples in pictures.values() for sample in samples[1::2]]
    show(f"The pictures are {f'from {data}' if data else 'drawn shapes, not photos'}. Half are kept back for scoring.")
    say(f"Preparing {backbone}; the first time, that takes a download.")
    with tempfile.TemporaryDirectory(prefix="pelm-demo-", ignore_cleanup_errors=True) as scratch:
        store = Path(scratch, "store")
        with Learner.create(store, backbone_file(backbone)) as learner, progress_bar("Learning") as progress:
            learned = learner.learn([sample for label in old for sample in taught[label]], progress=progress)
        show(f"1. Learned {', '.join(old)} from {plural(learned.added, 'picture')}, and closed the store.")
        before = _score(store, held_out, new)
        show("2. Opened it again, as after a restart, and scored it.")
        show(f"3. {_enrol(store, new, taught[new])}")
        after = _score(store, held_out, new)
    show()
    rows = zip(
        ("accuracy on the old classes", f"accuracy on {new}", f"{new} called unknown"),
        before,
        after,
        strict=True,
    )
    show_table([("", "before", "after"), *rows], "<>>")


def _enrol(store: Path, label: str, samples: list[Sample]) -> str:
    if cable.AVAILABLE:
        added, how = _enrol_over_a_line(store, label, samples), " over a serial line (a pseudo-terminal)"
    else:
        with Learner.open(store) as learner:
            added, how = learner.enroll(label, samples).added, ""
    return f"Enrolled {label} from {plural(added, 'picture')}{how}, without the old pictures."


def _enrol_over_a_line(store: Path, label: str, samples: list[Sample]) -> int:
    with (
        cable.virtual_cable() as (device_end, host_end),
        Learner.open(store) as learner,
        closing(Service(learner, {}, Policy())) as service,
    ):
        server = Server(service, device_end)
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            with Client(host_end) as client, progress_bar("Enrolling") as progress:
                return client.enroll(label, samples, progress=progress).added
        finally:
            server.stop()
            thread.join()


def _score(store: Path, held_out: list[Sample], new: str) -> list[str]:
    with Learner.open(store) as learner, progress_bar("Scoring") as progress:
        result = learner.evaluate(held_out, progress=progress)
    old = [recall for label, recall in result.per_class.items() if label != new]
    rejected = 1 - result.tally.accepted[new] / result.tally.totals[new] if result.tally.totals[new] else None
    return [
        percent(sum(old) / len(old) if old else None),
        percent(result.per_class.get(new, 0)),
        percent(rejected),
    ]


def _drawn() -> dict[str, list[Sample]]:
    rng = random.Random(0)
    return {name: [Sample(f"{name} {i}", draw_shape(name, rng), name) for i in range(24)] for name in SHAPES}


def _choose(data: str) -> dict[str, list[Sample]]:
    """A few classes from across the data, with a few pictures each, so that the demo stays short."""
    found: dict[str, list[Sample]] = {}
    for sample in find_data(Path(data, "train") if Path(data, "train").is_dir() else data):
        if len(samples := found.setdefault(sample.label or "", [])) < _MOST_PICTURES:
            samples.append(sample)
    labels = [label for label, samples in found.items() if len(samples) >= 2]
    if len(labels) < 2:
        raise InputError(f"The demo needs two classes of at least two pictures, and {data} has fewer; add some.")
    count = min(len(labels), _MOST_CLASSES)
    return {label: found[label] for label in (labels[i * len(labels) // count] for i in range(count))}
