"""Pictures a second in `learn` and `evaluate`, beside the stock pipeline."""

import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.accuracy import stock_backbone
from benchmarks.harness import arguments, race
from pelm import Learner, Setup
from pelm.backbone.onnx_session import import_onnxruntime
from pelm_export import DEFAULT_BACKBONE, backbone_file, preset
from pelm_host.output import show_table

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def stock(model: Path, threads: int) -> Callable[[Sequence[Path]], None]:
    """A full Pillow decode and resize, then float32 ResNet-18 at 224 px, a picture at a time. It has no head."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def run(photos: Sequence[Path]) -> None:
        for path in photos:
            picture = ImageOps.fit(Image.open(path).convert("RGB"), (224, 224), Image.Resampling.BICUBIC)
            tensor = (np.asarray(picture, np.float32) / 255 - MEAN) / STD
            session.run(None, {session.get_inputs()[0].name: tensor.transpose(2, 0, 1)[None]})

    return run


def run_stock(model: Path, folder: Path, threads: int) -> None:
    stock(model, threads)(sorted(folder.glob("*/*")))


def learn(store: Path, setup: Setup, folder: Path, threads: int) -> None:
    shutil.rmtree(store, ignore_errors=True)
    with Learner.create(store, setup=setup, threads=threads) as learner:
        learner.learn(folder)


def score(store: Path, folder: Path, threads: int) -> None:
    with Learner.open(store, threads=threads) as learner:
        learner.evaluate(folder)


def cpu_race(runners: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """As `race`, in CPU seconds, which a busy machine disturbs less."""
    best = dict.fromkeys(runners, np.inf)
    for _ in range(rounds):
        for name, run in runners.items():
            start = time.process_time()
            run()
            best[name] = min(best[name], time.process_time() - start)
    return best


def copy_photos(photos: list[Path], target: Path, enlarge: bool) -> None:
    """Enlarged ones are 12 megapixels, with enough grain to weigh what a phone's photo does."""
    grain = np.random.default_rng(0).normal(0, 5, (3000, 4000, 1)).astype(np.int16) if enlarge else None
    for photo in photos:
        (target / photo.parent.name).mkdir(parents=True, exist_ok=True)
        copy = target / photo.parent.name / photo.name
        if grain is None:
            shutil.copyfile(photo, copy)
        else:
            large = np.asarray(Image.open(photo).convert("RGB").resize((4000, 3000))) + grain
            Image.fromarray(large.clip(0, 255).astype(np.uint8)).save(copy, quality=90)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, not the clock's; use one thread")
    options = parser.parse_args()
    photos = sorted((options.data / "grocery" / "train").glob("*/*"))
    default = Setup(backbone_file(DEFAULT_BACKBONE))
    fast = replace(preset("fast"), backbone=backbone_file("preset:fast"))
    rows = []
    for name, chosen, enlarge in (("grocery", photos[::4], False), ("12 megapixels", photos[::41], True)):
        with tempfile.TemporaryDirectory() as scratch:
            folder, store = Path(scratch, "photos"), Path(scratch, "store")
            copy_photos(chosen, folder, enlarge)
            runners = {
                "stock": partial(run_stock, stock_backbone(Path(scratch)), folder, options.threads),
                "pelm learn": partial(learn, store, default, folder, options.threads),
                "pelm evaluate": partial(score, store, folder, options.threads),
                "pelm learn, fast": partial(learn, Path(scratch, "fast"), fast, folder, options.threads),
            }
            times = (cpu_race if options.cpu_time else race)(runners, 2)
            size = sum(path.stat().st_size for path in folder.glob("*/*")) / len(chosen)
        what = f"{name} ({len(chosen)} of {size / 1000:,.0f} kB)"
        rows += [(what, who, f"{len(chosen) / s:.1f}", f"{times['stock'] / s:.2f}") for who, s in times.items()]
    show_table([("pictures", "", "a second", "× stock"), *rows], "<<>>")


if __name__ == "__main__":
    main()
