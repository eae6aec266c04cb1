"""Makes a backbone of a user's own classifier or feature extractor. A backbone always takes and gives float32."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from pelm.backbone.description import MAX_SIDE, METADATA_KEY, PREPROCESSING_HELP, Description, Part, Triple, one_line
from pelm.backbone.model_file import check_file
from pelm.backbone.tflite_metadata import is_tflite, stated_scaling
from pelm.errors import Argument, InputError, PelmError
from pelm_export.choices import MEAN_AND_STD, STAGES, Choices, one_of, scaling
from pelm_export.convert import Backbone
from pelm_export.graph import INPUT, Graph, Shape, shape_of
from pelm_export.network import Input, Network, Survey
from pelm_export.onnx_network import OnnxNetwork
from pelm_export.taps import MapLayout, TapFinder, pooling_piece

# ITU-R BT.601, as Pillow and OpenCV make grey.
_LUMA = (0.299, 0.587, 0.114)


def read_network(path: Path) -> Network:
    """Read an ONNX or TFLite file, going by its content."""
    check_file(path)
    if is_tflite(path):
        from pelm_export.tflite.network import TfliteNetwork

        return TfliteNetwork.read(path)
    return OnnxNetwork.read(path)


def adopt(path: Path, choices: Choices) -> tuple[Backbone, bool]:
    """Read a model file, and cut it down to its features unless it is a backbone already.

    Also return whether pelm chose the tap, in a network whose stages could be tapped instead.
    """
    network = read_network(path)
    if METADATA_KEY in network.metadata:
        choices.refuse_all_but([], f"{path} is a backbone already, and only its format and precision can change")
        return Backbone(network, Description.from_metadata(network.metadata[METADATA_KEY], str(path))), False
    if choices.task:
        raise InputError(Argument("task", choices.task), " needs the maps of a MobileNetV3 from the hub, not a file.")
    mean, std = _scaling(path, choices)
    end = network.input
    layout, channels, height, width = _input_form(end.shape, choices)
    _check_range(end, mean, std)
    shape = (1, channels, height, width) if layout == "nchw" else (1, height, width, channels)
    survey = _survey(network, path, shape, f"{width} × {height}")
    maps = MapLayout(height, width, usually_channels_last=network.format == "tflite")
    finder = TapFinder(survey, maps)
    by_stages = choices.taps == (STAGES,) and STAGES not in survey.shapes
    pooling = one_of("pooling", choices.pooling, ("centre", "average")) or ("centre" if by_stages else "average")
    if by_stages:
        taps = finder.stage_ends()
    else:
        taps = finder.named(choices.taps) if choices.taps else [finder.before_classifier(pooling)]
    piece = pooling_piece({tap: survey.shapes[tap] for tap in taps}, pooling, maps)
    network.cut(taps)
    network.append(piece)
    if channels == 1 or end.dtype != np.float32:
        network.prepend(_input_piece(end, shape, layout, choices.channels == "bgr"))
    description = Description(
        name=path.name,
        source=network.source,
        format=network.format,
        precision=network.precision,
        height=height,
        width=width,
        layout=layout,
        channels=choices.channels or "rgb",
        mean=mean,
        std=std,
        parts=tuple(Part(output.name, shape_of(output)[1]) for output in piece.graph.output),
        pooling=pooling,
    )
    return Backbone(network, description), not choices.taps and finder.has_stages()


def _scaling(path: Path, choices: Choices) -> tuple[Triple, Triple]:
    if choices.mean and choices.std:
        return choices.mean, choices.std
    if stated := stated_scaling(path):
        return stated
    raise InputError(
        f"{path} does not say how its pictures are prepared, and pelm does not guess; give ",
        *MEAN_AND_STD,
        f" ({PREPROCESSING_HELP}).",
    )


def _survey(network: Network, path: Path, shape: Shape, size: str) -> Survey:
    try:
        return network.survey(shape)
    except PelmError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} does not run on one picture of {size} ({one_line(error)}); check ",
            Argument("size"),
            ", or export it for a batch of one with standard operators.",
        ) from error


def _input_form(shape: Shape, choices: Choices) -> tuple[str, int, int, int]:
    """Return the layout, channels, height and width of the model's input."""
    if len(shape) not in (0, 4):
        raise InputError(f"The model's input is {list(shape)}, which is no picture; give an image model.")
    shape = shape or (0, 0, 0, 0)
    forms = {"nchw": (shape[1], shape[2], shape[3]), "nhwc": (shape[3], shape[1], shape[2])}
    fitting = [choices.layout] if choices.layout else [name for name in forms if forms[name][0] in (1, 3)]
    if len(fitting) != 1 or forms[fitting[0]][0] not in (0, 1, 3):
        raise InputError(
            f"The model's input {[side or '?' for side in shape]} does not show where its 3 channels are; give ",
            Argument("layout", "nchw"),
            " or ",
            Argument("layout", "nhwc"),
            ", for a model that takes colour or grey pictures.",
        )
    channels, height, width = forms[fitting[0]]
    height, width = choices.size or (height, width)
    if not height or not width:
        raise InputError(
            "The model leaves its input's size open; give the one it was trained at, like ", Argument("size", 224), "."
        )
    if max(height, width) > MAX_SIDE:
        raise InputError(f"The model's input is over {MAX_SIDE} pixels a side; give a smaller ", Argument("size"), ".")
    return fitting[0], channels or 3, height, width


def _check_range(end: Input, mean: Sequence[float], std: Sequence[float]) -> None:
    """Refuse a mean and deviation that do not fit the range of an integer input."""
    if end.dtype.kind not in "iu" or end.dtype.itemsize > 1:
        return
    (step, zero), integers = end.grid or (1.0, 0), np.iinfo(end.dtype)
    least, most = (integers.min - zero) * step, (integers.max - zero) * step
    values = (np.array([[0], [255]]) - mean) / std
    shared = min(values.max(), most) - max(values.min(), least)
    if shared < 0.8 * np.ptp(values) or shared < 0.25 * (most - least):
        raise InputError(
            f"The model's {end.dtype} input holds {least:.3g} to {most:.3g}, but its ",
            *MEAN_AND_STD,
            f" give {values.min():.3g} to {values.max():.3g}; if its ends are black and white, use ",
            *scaling(zero - integers.min, f"{1 / step:.6g}"),
            ".",
        )


def _input_piece(end: Input, shape: Shape, layout: str, bgr: bool) -> onnx.ModelProto:
    """Build the piece that turns three channels of float32 into the model's own input, short of quantising it."""
    graph, axis, x = Graph("pelm/input/"), layout.index("c"), INPUT
    if shape[axis] == 1:
        luma = np.reshape(_LUMA[:: -1 if bgr else 1], [3 if i == axis else 1 for i in range(4)])
        x = graph("ReduceSum", graph("Mul", x, luma), np.array([axis], np.int64))
    dtype: np.dtype[Any] = np.dtype(np.float32) if end.grid else end.dtype
    if dtype.kind in "iu":
        x = graph("Clip", graph("Round", x), float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
    x = graph("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(dtype))
    colour = [3 if i == axis else side for i, side in enumerate(shape)]
    return graph.to_model({INPUT: colour}, {x: shape}, {x: dtype})
