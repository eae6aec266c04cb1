"""Videos through a noisy, shaking camera: of photos that a hand puts down on a counter, and of a running belt."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from pelm.arrays import Array

WIDTH, HEIGHT = 320, 240
_SKIN = (205, 150, 125)
_NOISE_FIELDS = 23


@dataclass(frozen=True)
class Conditions:
    rate: float = 30
    noise: float = 6
    """The sensor's, as a standard deviation in levels of 255."""
    shake: float = 1.5
    """A standard deviation in pixels, drawn anew for each frame."""
    drift: float = 0.3
    """The light swings by this share about its mean, and changes its colour and direction."""
    size: float = 0.8
    """A photo's side, as a share of the frame's height."""


@dataclass(frozen=True)
class Visit:
    """One thing's stay, in frames."""

    label: str | None
    """None for a stranger."""
    enters: int
    rests: int
    leaves: int
    gone: int


@dataclass
class Stage:
    conditions: Conditions
    seed: int
    visits: list[Visit] = field(default_factory=list)
    frame_count: int = 0

    def __post_init__(self) -> None:
        self._rng, wood = np.random.default_rng(self.seed), np.random.default_rng(0)
        grain = cv2.resize(wood.normal(0, 12, (60, 6)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
        self._counter = (grain[..., None] + (150, 130, 105)).astype(np.float32)
        cv2.rectangle(self._counter, (45, 8), (WIDTH - 45, HEIGHT - 8), (60, 60, 65), 3)
        self._noise = self._rng.normal(0, self.conditions.noise, (_NOISE_FIELDS, HEIGHT, WIDTH, 3)).astype(np.float32)

    def load(self, photo: Path) -> Array:
        side = round(self.conditions.size * HEIGHT)
        with Image.open(photo) as picture:
            return np.asarray(ImageOps.fit(picture.convert("RGB"), (side, side)))

    def film(self, thing: Array | None = None, at: Array | None = None, hand: Array | None = None) -> Array:
        """The next frame. `at` and `hand` are (x, y) in pixels from the centre."""
        scene, centre = self._counter.copy(), np.array([WIDTH, HEIGHT]) / 2
        if thing is not None:
            corner = centre - len(thing) / 2 + (0 if at is None else at)
            move = np.column_stack([np.eye(2), corner.round()])
            cv2.warpAffine(thing.astype(np.float32), move, (WIDTH, HEIGHT), scene, 0, cv2.BORDER_TRANSPARENT)
        if hand is not None:
            x, y = (centre + hand).round().astype(int).tolist()
            cv2.line(scene, (x, y), (x + 60, y + 400), _SKIN, 55)
            cv2.ellipse(scene, (x, y), (40, 52), 0, 0, 360, _SKIN, -1)
        return self._through_the_camera(scene)

    def _through_the_camera(self, scene: Array) -> Array:
        shake = np.column_stack([np.eye(2), self._rng.normal(0, self.conditions.shake, 2)])
        scene = cv2.warpAffine(scene, shake, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REFLECT)
        scene *= self._light()
        scene += self._noise[self._rng.integers(_NOISE_FIELDS)]
        self.frame_count += 1
        return np.asarray(scene.clip(0, 255), np.uint8)

    def play(self, things: list[tuple[str | None, Path]]) -> Iterator[Array]:
        """Each rests for 2 to 4 s, and one in ten for 12 s. Now and then a hand passes over and changes nothing."""
        rng, below = self._rng, np.array([0, HEIGHT / 2 + 60])
        yield from (self.film() for _ in self._steps(1.5))
        for label, photo in things:
            thing, place = self.load(photo), rng.uniform(-10, 10, 2)
            outside = np.array([rng.uniform(-150, 150), HEIGHT / 2 + len(thing) / 2])
            grip, enters = place + np.array([0, len(thing) / 3]), self.frame_count
            for done in self._steps(rng.uniform(0.4, 0.9)):
                at = outside + (place - outside) * done
                yield self.film(thing, at, at - place + grip)
            yield from (self.film(thing, place, grip + (below - grip) * done) for done in self._steps(0.3))
            rests = self.frame_count
            yield from self._wait(12 if rng.random() < 0.1 else rng.uniform(2, 4), thing, place)
            leaves = self.frame_count
            yield from (self.film(thing, place, below + (grip - below) * done) for done in self._steps(0.3))
            for done in self._steps(rng.uniform(0.4, 0.9)):
                at = place + (outside - place) * done
                yield self.film(thing, at, at - place + grip)
            self.visits.append(Visit(label, enters, rests, leaves, self.frame_count))
            yield from self._wait(rng.uniform(1.2, 2), None, None)

    def _wait(self, seconds: float, thing: Array | None, place: Array | None) -> Iterator[Array]:
        yield from (self.film(thing, place) for _ in self._steps(seconds))
        if self._rng.random() < 0.1:
            yield from (self.film(thing, place, np.array([500 * done - 280, 40])) for done in self._steps(0.8))
            yield from (self.film(thing, place) for _ in self._steps(1.2))

    def _steps(self, seconds: float) -> list[float]:
        """The share of a movement that is done at each frame. It starts and ends gently."""
        count = max(round(seconds * self.conditions.rate), 1)
        return [(1 - math.cos(math.pi * step / count)) / 2 for step in range(1, count + 1)]

    def _light(self) -> Array:
        """(1, width, 3) gains."""
        time_s, drift = self.frame_count / self.conditions.rate, self.conditions.drift
        level, warmth, slant = (drift * math.sin(2 * math.pi * time_s / period_s) for period_s in (47, 71, 101))
        across = 1 + slant * np.linspace(-0.5, 0.5, WIDTH)[None, :, None]
        return np.asarray((1 + level) * across * (1 + warmth / 4, 1, 1 - warmth / 4), np.float32)


@dataclass(frozen=True)
class Ride:
    """One thing's way through the view, in seconds."""

    label: str | None
    enters_s: float
    leaves_s: float
    """When its front reaches the far edge."""
    gone_s: float


class Belt(Stage):
    """A belt with a grain and slats, which runs from left to right between two rails."""

    def __post_init__(self) -> None:
        super().__post_init__()
        grain = cv2.resize(np.random.default_rng(0).normal(0, 5, (40, 2 * WIDTH // 8)), (2 * WIDTH, HEIGHT))
        grain[:, np.arange(2 * WIDTH) % 40 < 4] -= 22
        self._loop = (grain[..., None] + (70, 78, 74)).astype(np.float32)
        self.rides: list[Ride] = []
        self.boxes: list[tuple[float, float, float, float]] = []

    def still(self, *things: Array) -> Array:
        """A frame from some later moment, with the things side by side. `boxes` then holds their centres and sizes."""
        self.frame_count += 37
        room, placed = WIDTH / max(len(things), 1), []
        for index, thing in enumerate(things):
            placed.append(
                (thing, index * room + self._rng.uniform(0.3, 0.7) * (room - thing.shape[1]), self._lane(thing))
            )
        self.boxes = [
            ((left + len(thing) / 2) / WIDTH, (top + len(thing) / 2) / HEIGHT, len(thing) / WIDTH, len(thing) / HEIGHT)
            for thing, left, top in placed
        ]
        return self._show(self._rng.uniform(0, WIDTH), placed)

    def run(
        self, things: Sequence[tuple[str | None, Array]], speed: float, gaps: tuple[float, float] = (0.04, 0.8)
    ) -> Iterator[Array]:
        """`speed` is in widths a second. `gaps` bounds the distance from each thing to the next, in widths."""
        pixels_a_second, behind, placed = speed * WIDTH, 0.0, []
        for label, thing in things:
            front = behind + self._rng.uniform(*gaps) * WIDTH
            behind = front + thing.shape[1]
            placed.append((thing, behind, self._lane(thing)))
            self.rides.append(Ride(label, *(way / pixels_a_second for way in (front, front + WIDTH, behind + WIDTH))))
        for index in range(round((self.rides[-1].gone_s + 1) * self.conditions.rate)):
            way = index / self.conditions.rate * pixels_a_second
            yield self._show(
                way, [(thing, way - back, top) for thing, back, top in placed if -WIDTH < way - back < WIDTH]
            )

    def _lane(self, thing: Array) -> float:
        return float(self._rng.uniform(22, HEIGHT - 22 - len(thing)))

    def _show(self, way: float, things: Sequence[tuple[Array, float, float]]) -> Array:
        scene = np.roll(self._loop, round(way), axis=1)[:, :WIDTH].copy()
        scene[:14] = scene[-14:] = (170, 170, 175)
        for thing, left, top in things:
            move = np.array([[1, 0, round(left)], [0, 1, round(top)]], float)
            cv2.warpAffine(thing.astype(np.float32), move, (WIDTH, HEIGHT), scene, 0, cv2.BORDER_TRANSPARENT)
        return self._through_the_camera(scene)


def write(path: Path, frames: Iterator[Array], rate: float) -> None:
    writer = None
    for frame in frames:
        writer = writer or cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), rate, frame.shape[1::-1])
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    if writer is not None:
        writer.release()
