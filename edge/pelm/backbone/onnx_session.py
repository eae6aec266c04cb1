"""Opens onnxruntime sessions with pelm's settings."""

import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from pelm.errors import require

CPU_PROVIDER = "CPUExecutionProvider"


def import_onnxruntime() -> ModuleType:
    """Import onnxruntime. Nothing else may, since its telemetry can be turned off only before the first import."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = require("onnxruntime", None, "An ONNX backbone")
    runtime.disable_telemetry_events()
    return runtime


def session_options(threads: int) -> Any:
    """Return the options for a session with so many threads, where 0 means all cores."""
    options = import_onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Idle threads that spin would take the cores from the decoder and from BLAS.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # A pattern gives each concurrent picture one large block: 9 MiB more for ResNet-18 on four cores, and no faster.
    options.enable_mem_pattern = False
    return options


def open_session(model: bytes | Path, options: Any = None, providers: Sequence[Any] = ((CPU_PROVIDER, {}),)) -> Any:
    """Open a session, which has one thread unless `options` say otherwise.

    Give a model from elsewhere as bytes, so that it cannot name other files as its external data.
    """
    # Its own fall-back is reported only on stdout, where results go.
    session = import_onnxruntime().InferenceSession(
        model if isinstance(model, bytes) else os.fspath(model),
        options or session_options(1),
        list(providers),
        enable_fallback=False,
    )
    session.disable_fallback()
    # Only that fall-back reads this copy, which nothing public frees: 11 MiB for ResNet-18, and 34 for preset `best`.
    session._model_bytes = None
    return session
