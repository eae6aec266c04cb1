"""Running an ONNX backbone: on a GPU where onnxruntime has one, and else on the CPU."""

import hashlib
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from pelm.arrays import Array
from pelm.backbone.cache import cache_folder
from pelm.backbone.description import METADATA_KEY, advice, one_line
from pelm.errors import InputError
from pelm.extras import require

_PROVIDERS = {"TensorRT": "TensorrtExecutionProvider", "CUDA": "CUDAExecutionProvider", "CPU": "CPUExecutionProvider"}


def import_onnxruntime() -> ModuleType:
    """The only place that imports it: its telemetry can be turned off only before the first import."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = require("onnxruntime", None, "An ONNX backbone")
    runtime.disable_telemetry_events()
    return runtime


def open_session(model: bytes, threads: int = 0, providers: Sequence[Any] = (_PROVIDERS["CPU"],)) -> Any:
    """From bytes, so that a model cannot name other files as its external data. 0 threads means all."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Idle threads that spin would take the cores from the decoder and from BLAS.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Its own fall-back is reported only on stdout, where results go, and keeps the model's bytes for good.
    session = runtime.InferenceSession(model, options, list(providers), enable_fallback=False)
    session.disable_fallback()
    session._model_bytes = None
    return session


def _devices(available: Sequence[str]) -> list[str]:
    """What to try, fastest first. PELM_DEVICE names where to start."""
    devices, chosen = list(_PROVIDERS), os.environ.get("PELM_DEVICE", "").lower()
    if not chosen:
        return [device for device in devices if _PROVIDERS[device] in available]
    names = [device.lower() for device in devices]
    if chosen not in names:
        raise InputError(f"PELM_DEVICE must be {' or '.join(names)}, not {chosen!r}.")
    return devices[names.index(chosen) :]


def _tensorrt_options(model: bytes) -> dict[str, Any]:
    """An engine takes minutes to build, so it is kept, in a folder that only these weights use."""
    folder = cache_folder() / f"tensorrt-{hashlib.sha256(model).hexdigest()[:16]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return {}
    return {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)} if os.access(folder, os.W_OK) else {}


class OnnxModel:
    """Threads may call `run` at once."""

    def __init__(self, path: Path, threads: int, gpu: bool = True) -> None:
        runtime, model = import_onnxruntime(), path.read_bytes()
        available = runtime.get_available_providers()
        devices = _devices(available) if gpu else ["CPU"]
        causes: list[str] = []
        while True:
            providers = [
                (_PROVIDERS[device], _tensorrt_options(model) if device == "TensorRT" else {})
                for device in devices[len(causes) :]
                if _PROVIDERS[device] in available
            ]
            try:
                if providers[0][0] != _PROVIDERS[devices[len(causes)]]:
                    raise RuntimeError("this build of onnxruntime lacks it")
                # Older builds fall back whatever they are told, and say so on stdout.
                with redirect_stdout(sys.stderr) if len(providers) > 1 else nullcontext():
                    self._session = open_session(model, threads, providers)
                break
            except Exception as error:
                causes.append(one_line(error))
                if len(causes) == len(devices):
                    raise InputError(
                        f"onnxruntime cannot load {path} ({causes[-1]}); if it is a model of your own, "
                        f"{advice(str(path), 'onnx')}."
                    ) from error
        # A provider whose libraries are missing is dropped without an error, so ask which are in use.
        used = next(device for device in devices if _PROVIDERS[device] in self._session.get_providers())
        failed = " and ".join(devices[: devices.index(used)])
        if failed:
            logging.getLogger("pelm").warning(
                f"warning: {failed} did not start ({causes[0] if causes else 'onnxruntime left it out'}), so the "
                f"backbone runs on {'the CPU' if used == 'CPU' else used}; install the onnxruntime that was built for "
                f"this system's CUDA, or set PELM_DEVICE={used.lower()}."
            )
        self.runtime = f"onnxruntime {runtime.__version__} ({used}{f'; {failed} did not start' if failed else ''})"
        self.takes_turns = used != "CPU"
        self.metadata: str | None = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        self._inputs = [end.name for end in self._session.get_inputs()]

    def run(self, tensor: Array, outputs: Sequence[str]) -> list[Array]:
        return list(self._session.run(list(outputs), {self._inputs[0]: tensor}))
