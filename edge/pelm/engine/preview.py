"""Show what `learn` would make of some data, without teaching it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pelm.batches import Progress, counted
from pelm.engine import regions
from pelm.errors import InputError
from pelm.inputs.intake import Intake
from pelm.inputs.sources import Data, find_data


@dataclass(frozen=True)
class DataPreview:
    samples: int
    """How many can be read. Those that the store already holds count too."""
    classes: dict[str, int]
    """The number of samples of each label, or of marks if the store learns from those."""
    columns: tuple[str, ...]
    """A table's columns of measurements in the store's order, if they have names."""
    failed: tuple[str, ...]
    """A sentence for each picture that cannot be used."""
    warnings: tuple[str, ...]
    """What was left out and why, and what was assumed."""


def preview_data(
    data: Data, intake: Intake, strict: bool, crop: str | Sequence[float] | None, progress: Progress | None
) -> DataPreview:
    """Read and decode every sample. Whatever would make `learn` refuse the data in reading it is raised here too."""
    samples = find_data(data, features=intake.features, marks=intake.marks, crop=crop)
    readable, classes, failed = 0, Counter[str](), []
    for listed in counted(iter(samples), samples.total, progress):
        if listed.region is not None:
            regions.check_names([listed], intake)
        sample = regions.in_its_region(listed, intake)
        try:
            loaded = intake.load(sample)
            if intake.framing is not None and intake.is_picture(sample):
                loaded.pixels(intake.framing)
        except InputError as error:
            if strict or not intake.pictures:
                raise
            failed.append(str(error))
        else:
            readable += 1
            classes.update([sample.label] if sample.label else [mark.label for mark in sample.marks or ()])
    return DataPreview(readable, dict(sorted(classes.items())), samples.features, tuple(failed), samples.warnings)
