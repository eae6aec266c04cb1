"""Running an ONNX backbone."""

from collections.abc import Sequence
from pathlib import Path

from pelm.arrays import Array
from pelm.backbone.description import METADATA_KEY, advice, one_line
from pelm.backbone.devices import CPU, Placement, place, wanted_devices
from pelm.backbone.kept_graph import open_kept
from pelm.backbone.onnx_session import import_onnxruntime
from pelm.errors import InputError

__all__ = ["OnnxModel", "import_onnxruntime"]


class OnnxModel:
    """Threads may call `run` at once. Given the file's `sha256`, it keeps the optimised graph for the next start."""

    def __init__(self, path: Path, threads: int, gpu: bool = True, sha256: str | None = None) -> None:
        version = import_onnxruntime().__version__
        devices = wanted_devices() if gpu else [CPU]
        kept = open_kept(path, sha256, threads) if sha256 and devices == [CPU] else None
        try:
            placement = Placement(kept) if kept else place(path.read_bytes(), threads, devices)
        except (MemoryError, OSError):
            raise
        except Exception as error:
            raise InputError(
                f"onnxruntime cannot load {path} ({one_line(error)}); if it is a model of your own, "
                f"{advice(str(path), 'onnx')}."
            ) from error
        self._session = placement.session
        self.runtime = f"onnxruntime {version} ({placement})"
        self.takes_turns = placement.running != (CPU,)
        self.metadata: str | None = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        self._inputs = [end.name for end in self._session.get_inputs()]

    def run(self, tensor: Array, outputs: Sequence[str]) -> list[Array]:
        return list(self._session.run(list(outputs), {self._inputs[0]: tensor}))
