"""Checks a model file before any runtime opens it, so that a wrong file is refused with a useful message."""

import os
from pathlib import Path

from pelm import limits
from pelm.errors import InputError

_ARCHIVE = "a packed archive, not a model; unpack it, and give the .onnx or .tflite file inside"
# How files start that people take for models. Neither format can start so.
_LOOKALIKES = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself; run `git lfs pull` where you cloned it",
    b"/annex/objects/": "a git-annex pointer, not the model itself; run `git annex get` on it",
    b"<!doctype": "a web page, not a model; download the raw file that the page shows",
    b"<html": "a web page, not a model; download the raw file that the page shows",
    b"\x89hdf": "a Keras model; convert it to TFLite with `tf.lite.TFLiteConverter`",
    b"\x1f\x8b": _ARCHIVE,
    b"bzh": _ARCHIVE,
    b"\xfd7zxz": _ARCHIVE,
    b"7z\xbc\xaf": _ARCHIVE,
    b"rar!": _ARCHIVE,
    b"(\xb5/\xfd": _ARCHIVE,
}
_TAR_MARK = slice(257, 262)


def check_file(path: Path) -> None:
    """Refuse a file that is missing, too large, or something other than a model."""
    if not os.path.isfile(path):
        raise InputError(f"There is no backbone file {path}; `pelm export backbone` makes one from a hub name.")
    if path.stat().st_size > limits.MAX_BACKBONE_BYTES:
        raise InputError(f"{path} is over the limit of {limits.MAX_BACKBONE_BYTES >> 30} GiB; use a smaller model.")
    refuse_lookalike(path)


def refuse_lookalike(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(_TAR_MARK.stop)
    if start[4:8] == b"TFL3":
        return
    if start.startswith(b"PK\x03\x04"):
        raise InputError(f"{path} is {_zip_kind(path)}.")
    if start[_TAR_MARK] == b"ustar":
        raise InputError(f"{path} is {_ARCHIVE}.")
    for mark, kind in _LOOKALIKES.items():
        if start.lstrip().lower().startswith(mark):
            raise InputError(f"{path} is {kind}.")


def _zip_kind(path: Path) -> str:
    """Say what a zip file holds. PyTorch and Keras save their own models as zip files too."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
    except zipfile.BadZipFile:
        return "a zip archive that is cut short or damaged; fetch it again, and unpack it"
    if models := [name for name in names if name.lower().endswith((".onnx", ".tflite", ".lite"))]:
        return f"a zip archive, not a model; unpack it, and give {models[0]!r}"
    if any(name.endswith("data.pkl") for name in names):
        return "a PyTorch checkpoint; write the model as ONNX with `torch.onnx.export`, and give that file"
    if any(name.endswith((".h5", "saved_model.pb")) for name in names):
        return "a zipped Keras or TensorFlow model; convert it to TFLite with `tf.lite.TFLiteConverter`"
    return "a zip archive that holds no .onnx or .tflite file; give a model in one of those formats"
