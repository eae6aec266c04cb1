"""Pictures of shapes, drawn so that the demo needs no data set."""

import math
import random

from PIL import Image, ImageDraw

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
