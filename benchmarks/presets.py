"""The default and the presets on four data sets, and with `--plot` accuracy against CPU time beside other models."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import stock_script
from benchmarks.accuracy import SETUPS, balanced_accuracies, halves, stock_backbone, with_pelm
from benchmarks.export_models import MODEL_FLAGS
from benchmarks.harness import arguments
from benchmarks.picture_speed import best_times
from pelm import Learner, Setup
from pelm_export import backbone_file, export_backbone
from pelm_host.output import show_table
from pelm_host.plots import COLOURS, GREY, figure, log_axis

OWN_MODELS = {
    "MobileNet V2": "mobilenet_v2_int8.tflite",
    "MobileNet V1 0.25": "mobilenet_v1_with_metadata.tflite",
    "Edge Impulse, 96 px": "edge_impulse_export.tflite",
}
STOCK = "stock pipeline"
STAGES = ", stages"
TIMED_PHOTOS = 40
ROUNDS = 3


@dataclass(frozen=True)
class Point:
    cpu_ms: float
    accuracy: float


def at_an_edge(photo: Path, number: int) -> Image.Image:
    """Put a photo against the left or the right side of a grey 16:9 frame, at three quarters of its height."""
    frame = Image.new("RGB", (640, 360), (150, 140, 130))
    frame.paste(Image.open(photo).resize((270, 270)), (number % 2 * 370, 45))
    return frame


def edge_accuracy(setup: Setup, data: Path) -> float:
    """Teach office things from their own square photos, and ask for others of them at the edge of a wide frame."""
    photos = sorted(data.glob("office/train/*/*"))
    file = backbone_file(str(setup.backbone))
    with tempfile.TemporaryDirectory() as folder, Learner.create(folder, file, setup=setup) as learner:
        learner.learn([(photo, photo.parent.name) for photo in photos[::2]])
        asked = [(at_an_edge(photo, number), photo.parent.name) for number, photo in enumerate(photos[1::2])]
        return learner.evaluate(asked).balanced_accuracy


def accuracy_column(name: str, data: Path, cache: Path) -> dict[str, str]:
    setup = SETUPS[name]
    file = backbone_file(str(setup.backbone))
    sets = partial(halves, file, data, cache / name)
    head = partial(with_pelm, backbone=file, hidden=setup.hidden)
    (x, y), test = sets("grocery")
    is_known = np.isin(y, np.unique(y)[::2])
    strangers = head((x[is_known], y[is_known]), test)
    figures = {
        "grocery: all / 5-shot / uneven": balanced_accuracies(head, *sets("grocery")),
        "clothing: all / 5-shot / uneven": balanced_accuracies(head, *sets("clothing")),
        "things": [100 * head(*sets("things"))["balanced_accuracy"]],
        "office": [100 * head(*sets("office", "catalogue"))["balanced_accuracy"]],
        "office at the edge of 16:9": [100 * edge_accuracy(setup, data)],
        "every other grocery class: AUROC / accepted / rejected": [
            100 * strangers[key] for key in ("auroc", "known_accepted", "unknown_rejected")
        ],
    }
    return {title: " / ".join(f"{figure:.1f}" for figure in own) for title, own in figures.items()}


def compared_backbones(data: Path, scratch: Path) -> dict[str, Path]:
    files = {name: backbone_file(str(setup.backbone)) for name, setup in SETUPS.items()}
    for name, model in OWN_MODELS.items():
        for title, taps in ((name, None), (name + STAGES, "stages")):
            files[title] = scratch / f"{title}.tflite"
            export_backbone(data / "models" / model, files[title], taps=taps, **MODEL_FLAGS[model])
    return {**files, STOCK: stock_backbone(scratch)}


def cpu_ms(files: Mapping[str, Path], photos: Sequence[Path], scratch: Path) -> dict[str, float]:
    """From a file to its embedding on one thread. They take turns, and each is given its best time."""
    with ExitStack() as stack:
        runners: dict[str, Callable[[], object]] = {}
        for name, file in files.items():
            if name == STOCK:
                embed = stock_script.embedder(file, threads=1)
                runners[name] = lambda embed=embed: [embed(Image.open(photo)) for photo in photos]
            else:
                learner = stack.enter_context(Learner.create(scratch / name, file, threads=1))
                runners[name] = partial(learner.embed, photos)
        return {name: 1000 * cpu_s / len(photos) for name, (_, cpu_s) in best_times(runners, ROUNDS).items()}


def draw(points: Mapping[str, Point], path: Path) -> None:
    with figure(path) as drawing:
        axes = drawing.subplots()

        def mark(names: Sequence[str], **style: Any) -> None:
            axes.plot([points[n].cpu_ms for n in names], [points[n].accuracy for n in names], **style)

        for name in OWN_MODELS:
            mark([name, name + STAGES], color=COLOURS[1], linewidth=0.8)
        mark(list(SETUPS), color=COLOURS[0], marker="o", markersize=8, label="pelm's default and presets")
        own = {"color": COLOURS[1], "marker": "s", "linestyle": ""}
        mark([name + STAGES for name in OWN_MODELS], **own, label="a user's model, with --taps stages")
        mark(list(OWN_MODELS), **own, markerfacecolor="white", label="the same, by its pooled features")
        mark([STOCK], color=GREY, marker="D", linestyle="", label="float32 ResNet-18's last layer")
        for name in (*SETUPS, *OWN_MODELS, STOCK):
            above = name in SETUPS
            place = points[name].cpu_ms, points[name].accuracy
            axes.annotate(name, place, (0, 9 if above else -16), textcoords="offset points", ha="center")
        log_axis(axes, "x", base=2)
        axes.margins(0.17, 0.1)
        axes.set_xlabel("CPU time for a picture, in ms on one x86-64 core")
        axes.set_ylabel("Balanced accuracy on grocery, in %")
        axes.legend(loc="lower right")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the embeddings between runs")
    parser.add_argument("--plot", type=Path, help="a PNG file for accuracy against CPU time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        cache = options.cache or scratch / "cache"
        columns = [accuracy_column(name, options.data, cache) for name in SETUPS]
        show_table([["", *SETUPS], *([title, *(own[title] for own in columns)] for title in columns[0])], "<>>>")
        if options.plot is None:
            return
        files = compared_backbones(options.data, scratch)
        photos = sorted(options.data.glob("grocery/test/*/*"))
        times = cpu_ms(files, photos[:: len(photos) // TIMED_PHOTOS], scratch)
        points = {}
        for name, file in files.items():
            hidden = SETUPS.get(name, Setup()).hidden
            result = with_pelm(*halves(file, options.data, cache / name, "grocery"), file, hidden=hidden)
            points[name] = Point(times[name], 100 * result["balanced_accuracy"])
    print()
    rows = [
        [name, f"{point.cpu_ms:.1f}", f"{point.cpu_ms / times['default']:.2f}", f"{point.accuracy:.1f}"]
        for name, point in points.items()
    ]
    show_table([["", "CPU ms", "× default", "grocery"], *rows], "<>>>")
    draw(points, options.plot)


if __name__ == "__main__":
    main()
