"""The work of `export backbone` and `export model`. Nothing heavy is imported until one is called."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pelm import disk
from pelm.backbone.description import FORMATS
from pelm.errors import Argument, EmptyStoreError, InputError, require
from pelm.inputs.intake import Intake
from pelm.inputs.sources import PathName
from pelm.results import Box, Region
from pelm_export.backbones import read_backbone
from pelm_export.choices import Choices, Numbers, one_of, parse_scaling, parse_size, parse_taps, parse_task
from pelm_export.presets import find_preset, is_preset

if TYPE_CHECKING:
    from pelm_export.convert import Backbone

_LARGEST_PICTURE = 99_999


@dataclass(frozen=True)
class Exported:
    file: str
    bytes: int
    format: str
    dtype: str
    input_size: tuple[int, int]
    """Width and height."""
    cosine_to_float32: float | None
    """After a conversion to int8, the mean cosine to the float32 embeddings of a few pictures."""
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class ExportedBackbone(Exported):
    name: str
    taps: dict[str, int]
    """Each tap with its width."""
    pooling: str
    layout: str
    channels: str
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    suggests_stages: bool = False
    """Whether the model has stages that `taps="stages"` would tap, which is usually more accurate."""


@dataclass(frozen=True)
class ExportedModel(Exported):
    labels: list[str]
    labels_file: str
    strictness: float
    fit: str
    regions: dict[str, Box]
    """If there are any, the model takes the crop of one of these, and not the whole picture."""


def export_backbone(
    source: PathName,
    output: PathName,
    *,
    format: str | None = None,
    dtype: str | None = None,
    calibrate: PathName | None = None,
    size: int | str | None = None,
    taps: str | Sequence[str] | None = None,
    pooling: str | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    channels: str | None = None,
    layout: str | None = None,
    task: str | None = None,
) -> ExportedBackbone:
    """Write a backbone file from a hub name, a folder of weights, a preset's, or an ONNX or TFLite model.

    The arguments are the flags of `pelm export backbone`.
    """
    name, path, format = os.fspath(source), Path(output), _check(output, format, dtype)
    if os.path.exists(source) and path.exists() and path.samefile(source):
        raise InputError(f"{path} is the model itself, which would be lost; name another output.")
    choices = Choices(
        parse_size(size),
        parse_taps(taps),
        pooling,
        *parse_scaling(mean, std),
        one_of("channels", channels, ("rgb", "bgr")),
        one_of("layout", layout, ("nchw", "nhwc")),
        parse_task(task),
    )
    from pelm_export.convert import convert

    original, suggests_stages = read_backbone(name, choices)
    if dtype is None and is_preset(name) and choices.task is None:
        dtype = find_preset(name).precision
    made = convert(original, format, dtype, calibrate)
    description = made.description
    data = made.to_bytes()
    _write(path, data)
    return ExportedBackbone(
        **_summary(path, data, made),
        name=description.name,
        taps={part.output: part.width for part in description.parts},
        pooling=description.pooling,
        layout=description.layout,
        channels=description.channels,
        mean=description.mean,
        std=description.std,
        suggests_stages=suggests_stages,
    )


def export_model(
    store: PathName,
    output: PathName,
    *,
    format: str | None = None,
    dtype: str | None = None,
    calibrate: PathName | None = None,
    size: int | str | None = None,
    region: str | None = None,
) -> ExportedModel:
    """Write what a store has learned as one model that runs without pelm, and its labels beside it.

    `dtype` is the backbone's, and by default stays as the store has it. `size` is that of the pictures that the model
    will be shown, like `1280x720`: its input then has the shape at which the store sees those. A store with regions
    gives a model for the crops of one kind of them, which `region` chooses if there are several.
    """
    path, format = Path(output), _check(output, format, dtype)
    from pelm import Learner
    from pelm_export.adopt import read_network
    from pelm_export.convert import Backbone, convert
    from pelm_export.grid_heads import find_piece, inspect_piece
    from pelm_export.head import STATES, head_piece, preprocessing_piece

    picture_size = parse_size(size, _LARGEST_PICTURE)
    with Learner.open(store) as learner:
        if path.parent.samefile(learner.name) or (path.exists() and path.samefile(learner.name)):
            raise InputError(f"{path} is inside the store; name a file outside it.")
        settings, file = learner.settings(), learner.backbone_path()
        if settings.backbone is None or file is None or (framing := settings.framing) is None:
            raise InputError(
                f"{os.fspath(store)} takes vectors, so there is no picture model to export; "
                "teach a store that has a backbone, or use this one through pelm."
            )
        predictor, regions = learner.classifier(), _regions_of_one_kind(learner.intake(), region)
        source, taught_size = Backbone(read_network(file), settings.backbone), learner.taught_size()
    if regions and (predictor := predictor.regions.get(regions[0].name)) is None:
        raise EmptyStoreError(f"Nothing has been taught in the region {regions[0].name!r}; use `pelm enroll --region`.")
    width, height = taught_size or (framing.width, framing.height)
    if picture_size:
        _, _, across, down = regions[0].box if regions else (0, 0, 1, 1)
        width, height = framing.size_for(across * picture_size[1], down * picture_size[0])
    made = convert(source, format, dtype, calibrate, settings.fit)
    made = replace(made, description=replace(made.description, width=width, height=height))
    pieces: dict[str, Any] = {"classify": head_piece, "inspect": inspect_piece, "find": find_piece}
    piece, labels = pieces[settings.task](made.description, predictor)
    made.network.prepend(preprocessing_piece(made.description))
    made.network.append(piece)
    # A file that its own runtime cannot run is never written.
    made.network.run([np.zeros((1, height, width, 3), np.uint8)])
    boxes = {each.name: each.box for each in regions}
    facts = {"labels": labels, "states": STATES, "strictness": settings.strictness} | (
        {"regions": boxes} if boxes else {}
    )
    data = made.network.to_bytes({key: json.dumps(value) for key, value in facts.items()} | {"fit": framing.fit})
    labels_file = Path(f"{path}.labels.txt")
    _write(labels_file, "".join(f"{label}\n" for label in labels).encode())
    _write(path, data)
    return ExportedModel(
        **_summary(path, data, made),
        labels=labels,
        labels_file=str(labels_file),
        strictness=settings.strictness,
        fit=framing.fit,
        regions=boxes,
    )


def _regions_of_one_kind(intake: Intake, name: str | None) -> list[Region]:
    """List the regions that the model will answer for: the named one first, and then the rest of its kind."""
    from pelm.engine.regions import region_named

    if name is None and len(kinds := {region.kind: region.name for region in intake.regions}) > 1:
        raise InputError(
            "Each kind of region has classes of its own, and so a model of its own; give ",
            Argument("region"),
            f" one of {', '.join(map(repr, kinds.values()))}.",
        )
    if name is None:
        return list(intake.regions)
    named = region_named(intake, name)
    return [named, *(region for region in intake.regions if region.kind == named.kind and region != named)]


def _summary(path: Path, data: bytes, made: "Backbone") -> dict[str, Any]:
    """Return the fields of `Exported`."""
    return {
        "file": str(path),
        "bytes": len(data),
        "format": made.description.format,
        "dtype": made.description.precision,
        "input_size": (made.description.width, made.description.height),
        "cosine_to_float32": made.cosine,
        "warnings": made.warnings,
    }


def _check(output: PathName, format: str | None, dtype: str | None) -> str:
    """Check the arguments before the slow work begins, and return the format."""
    path = Path(output)
    ending = path.suffix.lower()[1:]
    one_of("dtype", dtype, ("float32", "int8"))
    format = one_of("format", format, FORMATS) or ending
    if format not in FORMATS:
        raise InputError(f"{path} does not end in .onnx or .tflite; give ", Argument("format"), ".")
    if ending in FORMATS and ending != format:
        raise InputError(f"{path} would hold {format}; end its name in .{format}, or change ", Argument("format"), ".")
    if not os.path.isdir(path.parent) or (os.path.exists(path) and not os.path.isfile(path)):
        raise InputError(f"Cannot write {path}; name a file in a folder that exists.")
    require("onnx", None, "Exporting")
    return format


def _write(path: Path, data: bytes) -> None:
    try:
        disk.replace(path, [data])
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}; choose another place.") from error
