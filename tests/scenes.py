"""Drawn pictures for the inspect and find tasks."""

import numpy as np
from PIL import Image, ImageDraw

from pelm import Mark

SIZE = 320, 240
COLOURS = {"nut": (210, 60, 40), "bolt": (40, 90, 220), "clip": (240, 220, 40)}


def _bench(rng):
    return Image.fromarray((rng.normal(70, 4, (SIZE[1], SIZE[0], 1)) * [1, 1.1, 1]).astype(np.uint8))


def empty(seed):
    return _bench(np.random.default_rng(seed))


def part(seed, defect=None, colour=(190, 190, 170)):
    """A plate with two holes, which lies a little differently each time. `defect` is the place of a red stain."""
    rng = np.random.default_rng(seed)
    picture = _bench(rng)
    pen, (x, y) = ImageDraw.Draw(picture), rng.uniform(-3, 3, 2)
    pen.rounded_rectangle((60 + x, 40 + y, 260 + x, 200 + y), 20, colour)
    for hole in (110, 210):
        pen.ellipse((hole + x - 14, 106 + y, hole + x + 14, 134 + y), (30, 30, 30))
    if defect:
        x, y = defect[0] * SIZE[0], defect[1] * SIZE[1]
        pen.ellipse((x - 16, y - 16, x + 16, y + 16), (255, 0, 0))
    return picture


def tray(seed, labels=("nut", "bolt"), count=5, radius=16):
    """Returns a picture of discs, squares and diamonds that do not touch, and their marks."""
    rng = np.random.default_rng(seed)
    picture, marks = _bench(rng), []
    pen = ImageDraw.Draw(picture)
    for index, place in enumerate(rng.permutation(12)[:count]):
        x, y = np.array([place % 4, place // 4]) * 80 + 40 + rng.uniform(-12, 12, 2)
        label = labels[index % len(labels)]
        sides, turn = {"nut": (24, 0), "bolt": (4, 0), "clip": (4, 45)}[label]
        pen.regular_polygon((x, y, radius), sides, turn, COLOURS[label])
        marks.append(Mark(label, x / SIZE[0], y / SIZE[1], 2 * radius / SIZE[0], 2 * radius / SIZE[1]))
    return picture, marks


def save_yolo(folder, pairs, labels=("nut", "bolt")):
    """Write (picture, marks) pairs as a YOLO export."""
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    (folder / "classes.txt").write_text("\n".join(labels))
    for number, (picture, marks) in enumerate(pairs):
        picture.save(folder / "images" / f"{number}.png")
        lines = (f"{labels.index(mark.label)} {mark.x} {mark.y} {mark.w} {mark.h}\n" for mark in marks)
        (folder / "labels" / f"{number}.txt").write_text("".join(lines))
    return folder
