"""Running an ONNX backbone."""

import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from pelm.arrays import Array
from pelm.backbone.description import METADATA_KEY
from pelm.errors import InputError
from pelm.extras import require


def import_onnxruntime() -> ModuleType:
    """The only place that imports it: its telemetry can be turned off only before the first import."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = require("onnxruntime", None, "An ONNX backbone")
    runtime.disable_telemetry_events()
    return runtime


class OnnxModel:
    """Threads may call `run` at once."""

    def __init__(self, path: Path, threads: int) -> None:
        runtime = import_onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        # Idle threads that spin would take the cores from the decoder and from BLAS.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            # From bytes, so that a model cannot name other files as its external data.
            self._session = runtime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"onnxruntime cannot load {path} ({cause}); export the backbone again.") from error
        # The session would hold those bytes for a fall-back that it does not need on the CPU.
        self._session.disable_fallback()
        self._session._model_bytes = None
        self._input = self._session.get_inputs()[0].name
        self.runtime = f"onnxruntime {runtime.__version__} (CPU)"
        self.metadata: str | None = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)

    def run(self, tensor: Array, outputs: Sequence[str]) -> list[Array]:
        return list(self._session.run(list(outputs), {self._input: tensor}))
