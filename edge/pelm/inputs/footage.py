"""Turn the file of a picture or a video into samples. A video gives frames spread evenly over its length."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from pelm.cameras.feed import CameraError
from pelm.cameras.video import Clip
from pelm.errors import InputError, MissingExtraError
from pelm.inputs.data_source import DataSource
from pelm.inputs.files import Place, ending, is_file, is_video
from pelm.inputs.pictures.framing import Crop
from pelm.inputs.samples import Sample


def samples_of(file: Place, label: str | None, crop: Crop | None, source: DataSource) -> Iterator[Sample]:
    sample = Sample(str(file), file, label, crop, levels=source.black_and_white)
    if not is_video(file):
        return iter([sample])
    return frames_of(file, sample, source.frames)


def count_samples(file: Place, source: DataSource) -> int:
    if not is_video(file):
        return 1
    return count_frames(file, source.frames)


_FAILURES = (CameraError, InputError, MissingExtraError)


def count_frames(video: Place, most: int) -> int:
    """How many samples `frames_of` gives."""
    try:
        with _opened(video) as clip:
            return max(min(most, clip.count), 1)
    except _FAILURES:
        return 1


def frames_of(video: Place, like: Sample, most: int) -> Iterator[Sample]:
    """`like` gives their name, label and crop. A video that cannot be read is one sample, which fails to load."""
    try:
        with _opened(video) as clip:
            for frame in clip.spread(most):
                yield replace(like, name=f"{like.name}[{frame.time_s:.2f}s]", source=frame.pixels)
    except _FAILURES as error:
        yield replace(like, source=InputError(str(error).rstrip(".")))


@contextmanager
def _opened(video: Place) -> Iterator[Clip]:
    if not is_file(video):
        raise InputError("there is no such file; check the path")
    with ExitStack() as stack:
        if not isinstance(video, Path):
            # OpenCV seeks in a file, which a compressed member cannot stand in for.
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pelm-"))) / f"video{ending(video)}"
            if shutil.disk_usage(copy.parent).free < video.size:
                raise InputError("the temporary folder has no room for it; unpack the archive, or set TMPDIR")
            with video.archive.open(video.inner) as packed, copy.open("wb") as file:
                shutil.copyfileobj(packed, file)
            video = copy
        yield stack.enter_context(Clip(video))
