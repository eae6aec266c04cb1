"""Runs an ONNX backbone: on a GPU where onnxruntime has one that suits it, and otherwise on the CPU."""

import hashlib
import json
import logging
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from pelm.arrays import Array
from pelm.backbone.cache import cache_folder, open_kept
from pelm.backbone.description import METADATA_KEY, USUAL_SIDE, Description, advice, one_line
from pelm.backbone.onnx_session import CPU_PROVIDER, import_onnxruntime, open_session, session_options
from pelm.errors import InputError

Sides = tuple[int, ...]
"""The least, the usual and the most pixels on a side of the input. Empty if they are fixed or not known."""
CPU = "CPU"
_PROVIDERS = {"TensorRT": "TensorrtExecutionProvider", "CUDA": "CUDAExecutionProvider", CPU: CPU_PROVIDER}
# The operator that keeps a model from each GPU provider. TensorRT takes only symmetric int8, and pelm's activations
# are asymmetric. CUDA has no kernel for int8 whose ranges are found while it runs.
_UNSUITED = {"TensorRT": b"QuantizeLinear", "CUDA": b"DynamicQuantizeLinear"}


class OnnxModel:
    """An ONNX backbone in a session. Given the file's `sha256`, it keeps the optimised graph for the next start."""

    def __init__(self, path: Path, threads: int, gpu: bool, sha256: str | None, sides: Sides) -> None:
        version = import_onnxruntime().__version__
        devices = wanted_devices() if gpu else [CPU]
        kept = open_kept(path, sha256, threads) if sha256 and devices == [CPU] else None
        try:
            self._session, running, remarks = (
                (kept, (CPU,), ()) if kept else _place(path.read_bytes(), threads, devices, sides)
            )
        except (MemoryError, OSError):
            raise
        except Exception as error:
            raise InputError(
                f"onnxruntime cannot load {path} ({one_line(error)}); if it is a model of your own, "
                f"{advice(str(path), 'onnx')}."
            ) from error
        self.runtime = f"onnxruntime {version} ({'; '.join([' and '.join(running), *remarks])})"
        self.takes_turns = running != (CPU,)
        self.metadata: str | None = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        self._inputs = [end.name for end in self._session.get_inputs()]

    def run(self, tensor: Array, outputs: Sequence[str]) -> list[Array]:
        return list(self._session.run(list(outputs), {self._inputs[0]: tensor}))


def suits_tensorrt(description: Description) -> bool:
    return description.format == "onnx" and description.precision != "int8"


def wanted_devices() -> list[str]:
    """List the devices to try, fastest first. PELM_DEVICE names the one to start with."""
    devices, chosen = list(_PROVIDERS), os.environ.get("PELM_DEVICE", "").lower()
    if not chosen:
        available = import_onnxruntime().get_available_providers()
        return [device for device in devices if _PROVIDERS[device] in available]
    names = [device.lower() for device in devices]
    if chosen not in names:
        raise InputError(f"PELM_DEVICE must be {' or '.join(names)}, not {chosen!r}.")
    return devices[names.index(chosen) :]


def _place(
    model: bytes, threads: int, devices: Sequence[str], sides: Sides
) -> tuple[Any, tuple[str, ...], tuple[str, ...]]:
    """Open the model on the first of `devices` that takes it, and warn of any that should have and did not.

    Return the session, the devices that were seen to run a part of it, and why each faster device is not used.
    """
    unsuited = [device for device in devices if device != CPU and _UNSUITED[device] in model]
    offered = [device for device in devices if device not in unsuited]
    causes = []
    for first in range(len(offered) - 1):
        try:
            session, running = _open_on_gpu(model, threads, offered[first:], sides)
            break
        except Exception as error:
            causes.append(one_line(error))
    else:
        session, running = open_session(model, session_options(threads)), (CPU,)
    passed_over = offered[: offered.index(running[0])]
    idle = [device for device in passed_over if _PROVIDERS[device] in session.get_providers()]
    # A provider whose libraries are missing is dropped without an error.
    failed = [device for device in passed_over if device not in idle]
    if failed:
        _warn(
            f"{' and '.join(failed)} did not start ({causes[0] if causes else 'onnxruntime left it out'})",
            running[0],
            "install the onnxruntime that was built for this system's CUDA",
        )
    if idle:
        _warn(f"{' and '.join(idle)} took no part of the model", running[0], "use a float32 backbone")
    reasons = {"cannot run this int8 backbone": unsuited, "did not start": failed, "took no part": idle}
    remarks = tuple(f"{' and '.join(names)} {reason}" for reason, names in reasons.items() if names)
    return session, running, remarks


def _open_on_gpu(model: bytes, threads: int, devices: Sequence[str], sides: Sides) -> tuple[Any, tuple[str, ...]]:
    """Return a session and the devices that run it. A provider may start and do nothing, so one run is profiled."""
    available = import_onnxruntime().get_available_providers()
    if _PROVIDERS[devices[0]] not in available:
        raise RuntimeError("this build of onnxruntime lacks it")
    providers = [
        (_PROVIDERS[device], _tensorrt_options(model) | _tensorrt_profile(sides) if device == "TensorRT" else {})
        for device in devices
        if _PROVIDERS[device] in available
    ]
    # Older builds fall back whatever they are told, and say so on stdout.
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        options = session_options(threads)
        options.enable_profiling = True
        options.profile_file_prefix = os.path.join(folder, "profile")
        session = open_session(model, options, providers)
        end = session.get_inputs()[0]
        session.run(None, {end.name: np.zeros([side or USUAL_SIDE for side in end.shape], np.float32)})
        events = json.loads(Path(session.end_profiling()).read_bytes())
    seen = {event.get("args", {}).get("provider") for event in events}
    return session, tuple(device for device in devices if _PROVIDERS[device] in seen) or (CPU,)


def _tensorrt_options(model: bytes) -> dict[str, Any]:
    """Have TensorRT keep its engine, which takes minutes to build, in a folder that only these weights use."""
    folder = cache_folder() / f"tensorrt-{hashlib.sha256(model).hexdigest()[:16]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return {}
    return {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)} if os.access(folder, os.W_OK) else {}


def _tensorrt_profile(sides: Sides) -> dict[str, Any]:
    """Have one engine serve every shape. Otherwise the first frame of a new shape waits for another to be built."""
    limits = zip(("min", "opt", "max"), sides, strict=False)
    return {f"trt_profile_{limit}_shapes": f"picture:1x3x{side}x{side}" for limit, side in limits}


def _warn(cause: str, used: str, fix: str) -> None:
    where = "the CPU" if used == CPU else used
    logging.getLogger("pelm").warning(
        f"warning: {cause}, so the backbone runs on {where}; {fix}, or set PELM_DEVICE={used.lower()}."
    )
