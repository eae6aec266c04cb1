"""A picture's or a video's file → its samples."""

from collections.abc import Iterator

from pelm.inputs.data_source import DataSource
from pelm.inputs.folders import is_video
from pelm.inputs.framing import Crop
from pelm.inputs.places import Place
from pelm.inputs.samples import Sample


def samples_of(file: Place, label: str | None, crop: Crop | None, source: DataSource) -> Iterator[Sample]:
    sample = Sample(str(file), file, label, crop, levels=source.black_and_white)
    if not is_video(file):
        return iter([sample])
    from pelm.inputs.videos import frames_of

    return frames_of(file, sample, source.frames)


def count_samples(file: Place, source: DataSource) -> int:
    if not is_video(file):
        return 1
    from pelm.inputs.videos import count_frames

    return count_frames(file, source.frames)
