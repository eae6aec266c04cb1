"""Turn the file of a picture or a video into samples. A video gives frames spread evenly over its length."""

import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from pelm.cameras.feed import CameraError
from pelm.cameras.video import Clip
from pelm.disk import scratch_folder
from pelm.errors import InputError, MissingExtraError
from pelm.inputs.data_source import DataSource
from pelm.inputs.files import Place, ending, is_file, is_video
from pelm.inputs.samples import Sample

_FAILURES = (CameraError, InputError, MissingExtraError)


def samples_of(sample: Sample, source: DataSource) -> Iterator[Sample]:
    """Yield a file's sample, or a video's frames. A video that cannot be read gives one sample, which fails to load."""
    if not isinstance(file := sample.source, Place) or not is_video(file):
        yield sample
        return
    try:
        with _opened(file) as clip:
            burst = ""
            for frame in clip.spread(source.frames):
                # Each take may be recorded under the same name.
                burst = burst or f"{sample.name} {zlib.crc32(frame.pixels.tobytes()):08x}"
                name = f"{sample.name}[{frame.time_s:.2f}s]"
                yield replace(sample, name=name, source=frame.pixels, burst=burst)
    except _FAILURES as error:
        yield replace(sample, source=InputError(str(error).rstrip(".")))


def count_samples(file: Place, source: DataSource) -> int:
    """Return how many samples `samples_of` will give."""
    if is_video(file):
        with suppress(*_FAILURES), _opened(file) as clip:
            return max(min(source.frames, clip.count), 1)
    return 1


@contextmanager
def _opened(video: Place) -> Iterator[Clip]:
    if not is_file(video):
        raise InputError("there is no such file; check the path")
    with ExitStack() as stack:
        if not isinstance(video, Path):
            # OpenCV seeks in a file, which a compressed member cannot stand in for.
            copy = Path(stack.enter_context(scratch_folder())) / f"video{ending(video)}"
            if shutil.disk_usage(copy.parent).free < video.size:
                raise InputError("the temporary folder has no room for it; unpack the archive, or set TMPDIR")
            with video.archive.open(video.inner) as packed, copy.open("wb") as file:
                shutil.copyfileobj(packed, file)
            video = copy
        yield stack.enter_context(Clip(video))
