"""The CPU that `watch` takes on a still scene, beside answering every frame, and its memory over a long run."""

import itertools
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import made_video
from benchmarks.harness import arguments
from benchmarks.made_video import Conditions, Stage
from benchmarks.watch_events import cast, teach
from pelm import DeviceCamera, Learner
from pelm.cameras import Camera
from pelm.cameras.video import Frame
from pelm.watching import Watcher, WatchOptions
from pelm.watching.scene_change import LOOK_S
from pelm_export import backbone_file
from pelm_host.output import show_table

STILL_S = 120
ANSWERED_FRAMES = 200
READINGS = 10


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def cpu_s(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


class LoopedVideo(Camera):
    """Plays a video over and over, and reads this process's memory at even steps."""

    def __init__(self, path: Path, frames: int) -> None:
        super().__init__(str(path))
        self._frames = frames
        self.readings: list[tuple[int, float]] = []

    def stream(self, interval_s: Callable[[], float], sleep: Callable[[float], object] = time.sleep) -> Iterator[Frame]:
        rounds = (Camera.stream(self, interval_s, sleep) for _ in itertools.count())
        for count, frame in enumerate(itertools.islice(itertools.chain.from_iterable(rounds), self._frames), 1):
            yield Frame(frame.pixels, count * LOOK_S, count)
            if count % (self._frames // READINGS) == 0:
                self.readings.append((count, resident_mib()))


def still_scene(folder: Path, photo: Path | None, rate: float, threads: int) -> tuple[float, float]:
    """CPU seconds for each frame: watching, and answering every one. Both decode the same video."""
    stage, count = Stage(Conditions(rate=rate), seed=2), round(STILL_S * rate)
    thing = stage.load(photo) if photo else None
    made_video.write(folder / "still.avi", (stage.film(thing) for _ in range(count)), rate)
    with Learner.open(folder / "store", threads=threads, cameras={0: Camera(str(folder / "still.avi"))}) as learner:
        learner.predict("camera:0")
        answering_s = cpu_s(lambda: learner.predict(DeviceCamera(0, ANSWERED_FRAMES)))
        return cpu_s(Watcher(learner).run) / count, answering_s / ANSWERED_FRAMES


def long_run(folder: Path, photos: dict[str, list[Path]], frames: int, threads: int) -> list[tuple[int, float]]:
    """Every frame is looked at, and the scene changes about every 30."""
    stage = Stage(Conditions(rate=10), seed=3)
    things = cast(photos, next(iter(photos.values())), 10, random.Random(0))
    made_video.write(folder / "busy.avi", stage.play(things), stage.conditions.rate)
    camera = LoopedVideo(folder / "busy.avi", frames)
    with Learner.open(folder / "store", threads=threads, cameras={0: camera}) as learner:
        Watcher(learner, WatchOptions(log=str(folder / "events"))).run()
    return camera.readings


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--frames", type=int, default=100_000, help="for the memory; 0 leaves that out")
    given = parser.parse_args()
    photos = {path.name: sorted(path.iterdir()) for path in sorted((given.data / "grocery/train").iterdir())[:10]}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Learner.create(folder / "store", backbone_file(), threads=given.threads) as learner:
            teach(learner, Stage(Conditions(), seed=1), photos, on_the_counter=True)
        rows = [("scene", "frames a second", "watching, ms a frame", "answering each, ms", "ratio")]
        for photo, rate in itertools.product((next(iter(photos.values()))[-1], None), (30, 10)):
            watching_s, answering_s = still_scene(folder, photo, rate, given.threads)
            figures = f"{watching_s * 1000:.2f}", f"{answering_s * 1000:.1f}", f"{watching_s / answering_s:.3f}"
            rows.append(("a thing" if photo else "empty", str(rate), *figures))
        show_table(rows, "<>>>>")
        if given.frames:
            readings = long_run(folder, photos, given.frames, given.threads)
            show_table([("frames", "resident MiB"), *((f"{count:,}", f"{mib:.1f}") for count, mib in readings)], ">>")


if __name__ == "__main__":
    main()
