"""How long the teaching page keeps a person waiting, in Chromium, beside the same work through `Learner` alone.

The browser, its fake webcam and pelm share this machine's cores. Times are taken inside the page.
"""

import io
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, ImageOps
from playwright.sync_api import Browser, Page

from benchmarks.harness import arguments, seconds
from pelm import Learner, Setup
from pelm_export import backbone_file
from pelm_host.demo import SHAPES, draw_shape
from pelm_host.output import show_table
from tests.page.browser import chromium, write_webcam

ANSWERS = 60
NEW_CLASSES = 5
HELD_S = 3.5
OPENINGS = 5
CLASSES, PICTURES_A_CLASS = 100, 10

# From taking a frame to its answer standing in the page: answers.js marks that span.
TIME_ANSWERS = """(count) => new Promise((resolve) => {
    const times = [];
    new PerformanceObserver((list) => {
        times.push(...list.getEntries().map((entry) => entry.duration));
        if (times.length >= count) resolve(times);
    }).observe({ type: "measure" });
})"""
# From letting go to the new class having a live score.
TIME_RELEASE = """(label) => {
    const meter = document.querySelector(`[data-label="${label}"] .score`);
    window.timed = new Promise((resolve) => addEventListener("pointerup", ({ timeStamp }) => {
        new MutationObserver(() => meter.hidden || resolve(performance.now() - timeStamp))
            .observe(meter, { attributes: true });
    }, { once: true }));
}"""
# From the start of navigation to every class being listed, and the first one's pictures in.
TIME_OPENING = """window.timed = new Promise((resolve) => new MutationObserver(() => {
    if (document.querySelector("#things .thumbnail img")) resolve(performance.now());
}).observe(document, { childList: true, subtree: true }));"""


def pictures(count: int, seed: int) -> list[bytes]:
    rng, files = random.Random(seed), [io.BytesIO() for _ in range(count)]
    for file in files:
        draw_shape(list(SHAPES)[seed % len(SHAPES)], rng).resize((256, 256)).save(file, "JPEG", quality=92)
    return [file.getvalue() for file in files]


def make_store(folder: Path, classes: int) -> Path:
    if not folder.exists():
        with Learner.create(folder, backbone_file(), setup=Setup(keep_pictures=True)) as learner:
            for number in range(classes):
                learner.enroll(f"class {number}", pictures(PICTURES_A_CLASS, number))
    return folder


@contextmanager
def teaching(store: Path, threads: int) -> Iterator[str]:
    line = [sys.executable, "-m", "pelm_host", "teach", str(store), "--no-browser", "--threads", str(threads)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@contextmanager
def tab(browser: Browser, url: str) -> Iterator[Page]:
    with browser.new_context(permissions=["camera"], viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.add_init_script(TIME_OPENING)
        page.goto(url)
        yield page


def time_new_class(page: Page, label: str) -> float:
    page.get_by_label("Name of a new class").fill(label)
    page.keyboard.press("Enter")
    page.get_by_role("button", name=f"Hold to teach {label}").hover()
    page.evaluate(TIME_RELEASE, label)
    page.mouse.down()
    time.sleep(HELD_S)
    page.mouse.up()
    return page.evaluate("window.timed")


def time_learner(store: Path, threads: int) -> tuple[list[float], list[float]]:
    """In ms: an answer, and a class of 20 pictures with the answer after it."""
    with Learner.open(store, threads=threads) as learner:
        frames = pictures(20, -1)
        answers = [1000 * seconds(lambda frame=frame: learner.predict(frame)) for frame in frames]

        def teach(number: int, frames: list[bytes]) -> None:
            learner.enroll(f"plain {number}", frames)
            learner.predict(frames[0])

        lessons = [(number, pictures(20, 1000 + number)) for number in range(NEW_CLASSES)]
        return answers, [1000 * seconds(lambda lesson=lesson: teach(*lesson)) for lesson in lessons]


def time_listing(store: Path) -> float:
    def list_all() -> None:
        with Learner.open(store) as learner:
            learner.history(samples=True)

    return 1000 * seconds(list_all)


def row(what: str, page_ms: list[float], peer: str, peer_ms: list[float]) -> tuple[str, ...]:
    ours, theirs = statistics.median(page_ms), statistics.median(peer_ms)
    return what, f"{ours:.0f}", f"{max(page_ms):.0f}", peer, f"{theirs:.0f}", f"{ours / theirs:.2f}"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--large-store", type=Path, help="where to keep the store of 1,000 pictures between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        small = make_store(Path(scratch, "small"), 2)
        large = make_store(options.large_store or Path(scratch, "large"), CLASSES)
        frames = [ImageOps.pad(Image.open(io.BytesIO(picture)), (640, 480)) for picture in pictures(45, 7)]
        with chromium(write_webcam(Path(scratch, "webcam.y4m"), frames, 15)) as browser:
            with teaching(small, options.threads) as url, tab(browser, url) as page:
                answers = page.evaluate(TIME_ANSWERS, ANSWERS)
                releases = [time_new_class(page, f"new {number}") for number in range(NEW_CLASSES)]
            with teaching(large, options.threads) as url:
                openings = []
                for _ in range(OPENINGS):
                    with tab(browser, url) as page:
                        openings.append(page.evaluate("window.timed"))
                with tab(browser, url) as page:
                    large_answers = page.evaluate(TIME_ANSWERS, ANSWERS)
        plain_answers, plain_lessons = time_learner(small, options.threads)
        listings = [time_listing(large) for _ in range(OPENINGS)]
    show_table(
        [
            ("the page", "median ms", "worst ms", "Learner alone", "median ms", "ratio"),
            row("a frame's answer", answers, "predict", plain_answers),
            row("the same with 100 classes", large_answers, "predict", plain_answers),
            row("a new class, from letting go", releases, "enroll 20, predict", plain_lessons),
            row("opening with 1,000 pictures", openings, "open, history", listings),
        ],
        align="<>><>>",
    )


if __name__ == "__main__":
    main()
