"""Real `pelm` commands, and the most memory that each one's process held."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pelm_bridge import Client
from pelm_bridge.cable import virtual_cable

PELM = [sys.executable, "-m", "pelm_host"]
# A child's peak starts from its parent's size, so a small parent stands in between. It passes SIGTERM on.
_METER = """
import os, signal, sys
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
signal.signal(signal.SIGTERM, lambda *_: os.kill(pid, signal.SIGTERM))
_, status, usage = os.wait4(pid, 0)
print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(os.waitstatus_to_exitcode(status))
"""


def _start(command: Sequence[object]) -> "subprocess.Popen[str]":
    """With BLAS on all cores, as a user has it."""
    environment = {key: value for key, value in os.environ.items() if key != "OPENBLAS_NUM_THREADS"}
    line = [sys.executable, "-S", "-c", _METER, *map(str, command)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment)


def _finish(process: "subprocess.Popen[str]") -> int:
    peak, said = process.communicate()
    if process.returncode:
        raise RuntimeError(said)
    return int(peak)


def peak_bytes(*arguments: object) -> int:
    return _finish(_start([*PELM, *arguments]))


def pelm_json(*arguments: object) -> dict:
    done = subprocess.run([*PELM, *map(str, arguments), "--json"], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return json.loads(done.stdout)


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def made_up_embeddings(count: int, dim: int, seed: int = 0) -> np.ndarray:
    x = np.random.default_rng(seed).random((count, dim), np.float32)
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def command_peaks(store: Path, lessons: Sequence[Path], questions: Sequence[Path]) -> dict[str, int]:
    """Under the names of `pelm budget`'s `ram`."""
    peaks = {"enrol_bytes": max(peak_bytes("learn", store, lesson) for lesson in lessons)}
    peaks["solve_and_predict_bytes"] = peak_bytes("predict", store, *questions)
    (store / "solution.bin").unlink()
    peaks["solve_bytes"] = peak_bytes("solve", store)
    peaks["predict_bytes"] = peak_bytes("predict", store, *questions)
    return peaks


def serve_peak(store: Path, session: Callable[[Client], None]) -> int:
    """Return the peak of a server over one client's session."""
    with virtual_cable() as (device_end, host_end):
        server = _start([*PELM, "serve", store, "--port", device_end])
        try:
            assert server.stderr is not None and "Serving" in server.stderr.readline()
            with Client(host_end) as client:
                session(client)
        finally:
            server.send_signal(signal.SIGTERM)
        return _finish(server)


def classify_session(client: Client, pictures: Sequence[Path], dim: int, interval: int) -> None:
    """Answer and enrol by turns, fill the solver's spare rows, and then make the server write a checkpoint."""
    for seed, count in enumerate([1, 190, 190, interval, 190, 190], 1):
        x = made_up_embeddings(count, dim, seed)
        client.learn([(vector, f"class {i % 3}") for i, vector in enumerate(x)])
        client.predict(pictures[:2] or x[:2])
        if pictures and seed == 3:
            client.enroll("pictures", pictures)
    client.info()
