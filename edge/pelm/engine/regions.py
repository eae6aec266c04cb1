"""Named regions in teaching and answering.

A region's samples are its crop of the picture, under the class KIND/LABEL. It is answered only with the classes of its
kind, and with the bare label.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pelm.cameras import DeviceCamera
from pelm.engine.frontend import Question, Source
from pelm.errors import Argument, InputError
from pelm.inputs.intake import Intake
from pelm.inputs.pictures.framing import Crop
from pelm.inputs.samples import Sample, Samples, load
from pelm.results import Prediction, Region

RegionArgument = str | Sequence[str] | None
_ALL_OF_IT = (0.0, 0.0, 1.0, 1.0)


class FramedSample(Sample):
    """Its source is the pixels that the backbone sees, so it needs no more decoding."""


def region_named(intake: Intake, name: str) -> Region:
    for region in intake.regions:
        if region.name == name:
            return region
    have = ", ".join(repr(region.name) for region in intake.regions) or "none"
    raise InputError(f"The store has no region {name!r} (it has {have}); add it with `pelm region`.")


def class_in(region: Region, label: str) -> str:
    """Return the class that a label means in a region. The label may have the kind before it already."""
    return f"{region.kind}/{label.removeprefix(f'{region.kind}/')}"


def in_its_region(sample: Sample, intake: Intake) -> Sample:
    """Crop a sample that names a region, unless it has a crop of its own, and give it that kind's class."""
    if sample.region is None:
        return sample
    region = region_named(intake, sample.region)
    return replace(sample, crop=sample.crop or region.box, label=sample.label and class_in(region, sample.label))


def with_classes(answer: Prediction, intake: Intake) -> Prediction:
    """Put the whole names of the classes in a region's answer, in place of the bare labels."""
    kind = region_named(intake, answer.region or "").kind
    return replace(answer, label=answer.label and f"{kind}/{answer.label}", best=f"{kind}/{answer.best}")


def check_names(samples: Iterable[Sample], intake: Intake) -> None:
    """Refuse a list that names an unknown region, before any of its rows is learned."""
    if not intake.regions:
        raise InputError(
            "The list has a region column, and the store has no regions; add them with `pelm region`, or give ",
            Argument("ignore", "region"),
            ".",
        )
    for name in {sample.region for sample in samples if sample.region is not None}:
        region_named(intake, name)


def check_camera(region: Region, source: Source) -> None:
    if isinstance(source, DeviceCamera) and source.number != region.camera:
        raise InputError(f"The region {region.name!r} is on camera:{region.camera}, not {source.name}; give that one.")


def regions_for(source: Source, intake: Intake, asked: RegionArgument, crop: Crop | None) -> tuple[Region, ...]:
    """Choose the regions to answer. By default they are all those of the source's camera, unless it is cropped."""
    if asked is not None:
        regions = tuple(
            region_named(intake, name) for name in dict.fromkeys([asked] if isinstance(asked, str) else asked)
        )
        for region in regions:
            check_camera(region, source)
        return regions
    regions = () if crop else intake.regions
    if isinstance(source, DeviceCamera):
        return tuple(region for region in regions if region.camera == source.number)
    if len({region.camera for region in regions}) > 1:
        raise InputError(
            "The store's regions are on several cameras, and a file is from none of them; choose some with ",
            Argument("region"),
            ".",
        )
    return regions


def would_split(source: Source, intake: Intake, crop: Crop | None) -> bool:
    """Tell whether `predict` would answer such a source by regions, and not whole."""
    return not crop and any(isinstance(source, Samples) or each.camera == source.number for each in intake.regions)


def split(question: Question, pictures: Iterable[Sample], intake: Intake) -> Iterator[Question]:
    """Turn a question about regions into a plain question for each picture, whose samples are its crops."""
    for views in question.things(pictures):
        crops = []
        for view in views:
            try:
                crops.append(_crops(view, question.regions, intake))
            except InputError as error:
                if question.on_error is None:
                    raise
                question.on_error(view.name, error)
        if by_region := [crop for of_region in zip(*crops, strict=True) for crop in of_region]:
            yield replace(question, sources=[Samples(by_region.__iter__, len(by_region))], views=len(crops), regions=())


def _crops(picture: Sample, regions: Sequence[Region], intake: Intake) -> list[Sample]:
    """Decode a picture once, and return each region as the backbone will see it."""
    assert intake.framing is not None
    # Nothing is learned here, so the picture need not be hashed.
    loaded = load(replace(picture, id=bytes(16)))
    crops = loaded.crops(intake.framing, [picture.crop or region.box for region in regions])
    return [
        FramedSample(picture.name, pixels, crop=_ALL_OF_IT, id=loaded.id, region=region.name)
        for region, pixels in zip(regions, crops, strict=True)
    ]
