"""`pelm serve` in a process of its own, with its line and its memory measured. Linux only."""

import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pelm_bridge import Client
from pelm_bridge.cable import virtual_cable

_SAMPLE_EVERY_S = 0.02


class Device:
    client: Client
    pid: int
    url: str
    """Set if it listens."""

    def __init__(self) -> None:
        self.crossed = 0
        """Bytes in both directions."""
        self._family_peak_mib = 0.0

    def count(self, end: int, data: bytes) -> bytes:
        self.crossed += len(data)
        return data

    def resident_mib(self) -> float:
        return sum(_status_mib(pid, "VmRSS") for pid in _family(self.pid))

    def peak_mib(self) -> float:
        """The kernel keeps the server's own peak. That with any children is sampled."""
        return max(_status_mib(self.pid, "VmHWM"), self._family_peak_mib)

    def sample_until(self, stop: threading.Event) -> None:
        while not stop.wait(_SAMPLE_EVERY_S):
            self._family_peak_mib = max(self._family_peak_mib, self.resident_mib())


@contextmanager
def served(store: Path, *flags: str, key_file: Path | None = None) -> Iterator[Device]:
    device, stop = Device(), threading.Event()
    with ExitStack() as stack:
        device_end, host_end = stack.enter_context(virtual_cable(device.count))
        command = [sys.executable, "-m", "pelm_host", "serve", str(store), "--port", device_end, *flags]
        command += ["--key-file", str(key_file)] if key_file else []
        server = stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        )
        stack.callback(server.terminate)
        device.pid = server.pid
        if "--listen" in flags:
            device.url = server.stdout.readline().strip()
        threading.Thread(target=device.sample_until, args=(stop,)).start()
        stack.callback(stop.set)
        device.client = stack.enter_context(Client(host_end, key_file=key_file, connect_timeout_s=60))
        device.crossed = 0
        yield device


def _family(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                yield from _family(int(child))


def _status_mib(pid: int, key: str) -> float:
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith(f"{key}:"):
                return int(line.split()[1]) / 1024
    return 0.0
