"""The memory that one very large picture takes to decode, against a stock Pillow script. Linux only.

Each is decoded in a process of its own. The figure is that process's peak above what it held before.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

_MEASURED = """
import re, sys, time
from pathlib import Path
from PIL import Image, ImageOps
from pelm.inputs.pictures.framing import Framing
from pelm.inputs.samples import Sample, load

def mib(key):
    return int(re.search(key + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) / 1024

path, before, start = Path(sys.argv[1]), mib("VmRSS"), time.process_time()
{}
print(mib("VmHWM") - before, time.process_time() - start)
"""
_PELM = "load(Sample('picture', path)).pixels(Framing(224, 224))"
_STOCK = "Image.MAX_IMAGE_PIXELS = None; ImageOps.fit(Image.open(path).convert('RGB'), (224, 224))"


def _scene(size: tuple[int, int], mode: str) -> Image.Image:
    colours = np.random.default_rng(0).integers(0, 256, (60, 80, len(mode)), np.uint8)
    return Image.frombytes(mode, (80, 60), colours.tobytes()).resize(size, Image.Resampling.NEAREST)


CASES: dict[str, Callable[[Path], None]] = {
    "50-megapixel PNG": lambda path: _scene((8160, 6120), "RGBA").save(path, "PNG", compress_level=1),
    "280-megapixel 1-bit PNG": lambda path: Image.new("1", (17_000, 16_500)).save(path, "PNG"),
    "200-megapixel JPEG": lambda path: _scene((16_320, 12_240), "RGB").save(path, "JPEG"),
    "The same, progressive": lambda path: _scene((16_320, 12_240), "RGB").save(path, "JPEG", progressive=True),
}


def measure(code: str, path: Path) -> tuple[float, float]:
    """MiB, and seconds of CPU."""
    command = [sys.executable, "-c", _MEASURED.format(code), str(path)]
    mib, cpu_s = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    return float(mib), float(cpu_s)


def main() -> None:
    print("| Picture | pelm, MiB | stock, MiB | ratio | CPU against stock |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, write in CASES.items():
            write(path := Path(folder) / "picture")
            (mib, cpu_s), (stock_mib, stock_s) = measure(_PELM, path), measure(_STOCK, path)
            print(
                f"| {name} | {mib:.0f} | {stock_mib:.0f} | {mib / stock_mib:.2f} | {cpu_s / stock_s:.2f} |", flush=True
            )


if __name__ == "__main__":
    main()
