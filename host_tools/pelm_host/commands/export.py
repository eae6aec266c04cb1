"""`export backbone` and `export model`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from pelm_export.choices import short_name
from pelm_export.exports import Exported, export_backbone, export_model
from pelm_host.commands import options
from pelm_host.commands.init import Dtype
from pelm_host.output import plural, say, show, show_json, show_table, warn

Format = Literal["onnx", "tflite"]
Pooling = Literal["centre", "average", "attention"]
Task = Literal["classify", "inspect", "find"]
Channels = Literal["rgb", "bgr"]
Layout = Literal["nchw", "nhwc"]
_FITS = {"whole": "the whole picture", "crop": "the centre of the picture", "pad": "the whole picture on grey"}
Output = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")]
FormatFlag = Annotated[Format | None, Option("--format", help="Default: as the output's name ends.")]
Calibrate = Annotated[
    Path | None,
    Option(
        metavar="DIR", help="Pictures from which int8 takes its ranges. ResNet-18, DINOv2 and preset:best need none."
    ),
]


def backbone(
    source: Annotated[
        str,
        Argument(
            metavar="NAME|FILE",
            help="A hub name, a folder of weights, preset:fast, preset:best, random-cnn, or an ONNX or TFLite model.",
        ),
    ],
    output: Output,
    file_format: FormatFlag = None,
    dtype: Annotated[Dtype | None, Option(help="Default: a file's own, a preset's, and else float32.")] = None,
    calibrate: Calibrate = None,
    size: Annotated[
        str | None, Option(metavar="N|WxH", help="The input's size. Default: a file's own, and 224 for hub weights.")
    ] = None,
    taps: Annotated[
        str | None,
        Option(
            "--taps",
            "--tensor",
            metavar="A,B",
            help="What makes the embedding: stages, for the ends of a network's last stages; blocks, such as a "
            "MobileNetV3's 5.0w, a ResNet's layer3.1 or DINOv2's block12; or a file's tensors, by any unique part "
            "of their names. Default for a file: the pooled features before its classifier.",
        ),
    ] = None,
    pooling: Annotated[
        Pooling | None,
        Option(
            help="centre favours the middle, and attention, for DINOv2, also the main thing. "
            "Default: attention for DINOv2, centre for other hub weights and for stages, and else average."
        ),
    ] = None,
    mean: Annotated[
        str | None,
        Option(
            metavar="R,G,B",
            help="The model gets (pixel - mean) / std, with pixels in 0..255. "
            "A file needs both, unless its TFLite metadata has them.",
        ),
    ] = None,
    std: Annotated[str | None, Option(metavar="R,G,B", help="As with --mean, one number serves all three.")] = None,
    channels: Annotated[
        Channels | None, Option(help="A file's order of colours, which --mean and --std follow. Default: rgb.")
    ] = None,
    layout: Annotated[Layout | None, Option(help="A file's order of axes, if its input's shape does not tell.")] = None,
    task: Annotated[Task | None, Option(help="Give the maps that this task needs.")] = None,
    as_json: options.Json = False,
) -> None:
    """Make a backbone file, for `init --backbone FILE`."""
    made = export_backbone(
        source,
        output,
        format=file_format,
        dtype=dtype,
        calibrate=calibrate,
        size=size,
        taps=taps,
        pooling=pooling,
        mean=mean,
        std=std,
        channels=channels,
        layout=layout,
        task=task,
    )
    means, deviations = (",".join(f"{value:g}" for value in values) for values in (made.mean, made.std))
    _report(
        made,
        as_json,
        input=f"{_size(made)} {made.channels.upper()} in {made.layout.upper()}, mean {means}, std {deviations}",
        taps=", ".join(f"{short_name(name)} ({width:,})" for name, width in made.taps.items()),
        pooling=made.pooling,
    )
    if made.suggests_stages:
        say("Add --taps stages to use the network's last three stages: that is usually more accurate, and no slower.")


def model(
    store: options.Store,
    output: Output,
    file_format: FormatFlag = None,
    dtype: Annotated[Dtype | None, Option(help="The backbone's precision. Default: as the store has it.")] = None,
    calibrate: Calibrate = None,
    size: Annotated[
        str | None, Option(metavar="WxH", help="The size of your pictures, which shapes the input. Default: a square.")
    ] = None,
    region: Annotated[
        str | None, Option(metavar="NAME", help="Export this region's kind, if the store has several kinds.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write what a store knows as one file that runs without pelm."""
    made = export_model(store, output, format=file_format, dtype=dtype, calibrate=calibrate, size=size, region=region)
    seen = f"the crop of a region, such as {next(iter(made.regions))}" if made.regions else _FITS[made.fit]
    _report(
        made,
        as_json,
        input=f"{_size(made)} uint8 RGB, {seen}",
        output=f"{plural(len(made.labels), 'score')}, named in {made.labels_file}; unknown below {made.strictness:g}",
    )


def _size(made: Exported) -> str:
    return "{} × {}".format(*made.input_size)


def _report(made: Exported, as_json: bool, **rows: str) -> None:
    warn(made.warnings)
    if as_json:
        show_json(made)
        return
    if made.cosine_to_float32 is not None:
        rows["cosine"] = f"{made.cosine_to_float32:.4f} to float32"
    show(f"Wrote {made.file}: {made.dtype} {made.format}, {made.bytes / 1e6:.1f} MB.")
    show_table(list(rows.items()))


def register(app: typer.Typer) -> None:
    group = typer.Typer(
        no_args_is_help=True, rich_markup_mode=None, help="Write a backbone or a learned model as ONNX or TFLite."
    )
    group.command()(backbone)
    group.command()(model)
    app.add_typer(group, name="export")
