"""`predict --draw`: saves each picture with its answers drawn on it."""

import io
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from PIL import Image

from pelm import disk
from pelm.errors import InputError
from pelm.inputs.intake import Intake
from pelm.inputs.pictures.framing import parse_crop
from pelm.inputs.samples import Sample, Samples
from pelm.inputs.sources import find_images
from pelm.results import Prediction
from pelm_host.evaluation.drawings import annotate, whole_picture
from pelm_host.files import replacing

_LONGEST_SIDE = 2048
_COMMENT = b"Drawn by pelm predict"
_MOST_NAME_BYTES = 100


class DrawnFiles:
    """A folder of drawings. It replaces an earlier run's drawings, and no other file."""

    def __init__(self, folder: Path, intake: Intake, crop: str | None) -> None:
        if not intake.pictures:
            raise InputError("This store takes vectors, so there are no pictures to draw on; leave out --draw.")
        self._intake = intake
        self._folder = folder
        self._crop = parse_crop(crop)
        self._waiting: deque[Sample] = deque()
        self._last: tuple[Sample, Path, list[Prediction]] | None = None
        self._written: set[Path] = set()
        folder.mkdir(disk.PRIVATE_FOLDER, parents=True, exist_ok=True)

    def noting(self, images: Any) -> Samples:
        """Find the pictures to ask about. Each is remembered until its answer is added."""
        samples = find_images(images, self._intake, crop=self._crop)

        def walk() -> Iterator[Sample]:
            for sample in samples:
                self._waiting.append(sample)
                yield sample

        return replace(samples, walk=walk)

    def add(self, answer: Prediction) -> None:
        """Draw the next answer. Those for one picture's regions go on one drawing."""
        if self._last is None or self._last[0].name != answer.image:
            self.finish()
            # Answers come in order, so any sample before this one's has failed, or was another view.
            while (sample := self._waiting.popleft()).name != answer.image:
                pass
            self._last = sample, self._path_for(sample.name), []
        self._last[2].append(answer)
        if answer.region is None:
            self.finish()

    def finish(self) -> None:
        """Save the drawing of the last picture, all of whose answers have been added."""
        if self._last is None:
            return
        (sample, path, answers), self._last = self._last, None
        annotate(whole_picture(sample, _LONGEST_SIDE), answers, self._crop, self._intake.regions).save(
            jpeg := io.BytesIO(), "JPEG", quality=90, comment=_COMMENT
        )
        with replacing(path, disk.PRIVATE_FILE) as file:
            file.write(jpeg.getvalue())

    def _path_for(self, name: str) -> Path:
        """Name a drawing after its picture. If that is taken, its folder's name and then a number are added."""
        source = Path(name)
        stem, parent = (
            part.encode(errors="replace")[:_MOST_NAME_BYTES].decode(errors="ignore")
            for part in (source.stem, source.parent.name)
        )
        stems = chain([stem, f"{parent or 'drawn'}-{stem}"], (f"{stem}-{number}" for number in count(2)))
        paths = (self._folder / f"{one}.jpg" for one in stems)
        self._written.add(path := next(one for one in paths if one not in self._written and _is_free(one)))
        return path


def _is_free(path: Path) -> bool:
    with suppress(OSError), Image.open(path) as picture:
        return picture.info.get("comment") == _COMMENT
    return not path.exists()
