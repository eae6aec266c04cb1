"""What the tests' webcam shows: six scenes side by side. A test chooses one by dragging the square over it."""

import io
import math

from PIL import Image, ImageDraw, ImageFilter, ImageOps

SIDE = 160
GRID = [["red", "green", "blue"], ["empty", "blurred", "still"]]
FRAMES = 24
SQUARE = (0.35, 0.275, 0.3, 0.45)
"""Small enough to hold one scene."""
_WALL = (205, 205, 200)
_COLOURS = {"red": (215, 30, 30), "green": (20, 170, 50), "blue": (30, 50, 220), "still": (240, 200, 0)}


def scene(name, step):
    """A square that turns and goes round, so that no two steps are alike. "still" does not, and "empty" has none."""
    if name == "blurred":
        return scene("red", step).filter(ImageFilter.GaussianBlur(5))
    image = Image.new("RGB", (SIDE, SIDE), _WALL)
    if name != "empty":
        turn = 0 if name == "still" else math.tau * step / FRAMES
        centre = SIDE / 2 + 16 * math.cos(turn), SIDE / 2 + 16 * math.sin(turn)
        ImageDraw.Draw(image).regular_polygon((*centre, 54), 4, rotation=17 * math.degrees(turn), fill=_COLOURS[name])
    return image


def jpeg(name, step):
    file = io.BytesIO()
    scene(name, step).save(file, "JPEG", quality=90)
    return file.getvalue()


def name_of(jpeg):
    """Tell a scene by the colour at its centre."""
    picture = Image.open(io.BytesIO(jpeg)).convert("RGB")
    centre, colours = picture.getpixel((picture.width // 2, picture.height // 2)), {**_COLOURS, "empty": _WALL}
    return min(colours, key=lambda name: math.dist(colours[name], centre))


def frames():
    """The page shows a webcam as a mirror does, so these are mirrored to put GRID on the screen."""
    for step in range(FRAMES):
        frame = Image.new("RGB", (SIDE * len(GRID[0]), SIDE * len(GRID)))
        for row, names in enumerate(GRID):
            for column, name in enumerate(names):
                frame.paste(scene(name, step), (SIDE * column, SIDE * row))
        yield ImageOps.mirror(frame)


def centre_of(name):
    """In fractions of the view."""
    row = next(row for row, names in enumerate(GRID) if name in names)
    return (GRID[row].index(name) + 0.5) / len(GRID[0]), (row + 0.5) / len(GRID)
