"""Faults that only Jetsons have, from their users' reports. `root` is the folder that holds proc, sys and etc."""

import re
from pathlib import Path

FOR_TENSORRT = "for that use the default backbone, or your own from `pelm export backbone --dtype float32`"
_HEADER_UART_DMA = "proc/device-tree/bus@0/serial@3100000/dmas"


def read_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def board_model(root: Path) -> str:
    return read_text(root / "proc/device-tree/model")


def is_jetson(root: Path) -> bool:
    return re.search("Jetson|Orin", board_model(root)) is not None


def advice_after_crash(root: Path) -> str | None:
    """onnxruntime can abort as it is imported where a power mode has turned cores off (its issues 24092, 25103)."""
    if not is_jetson(root):
        return None
    offline = read_text(root / "sys/devices/system/cpu/offline")
    return (
        f"onnxruntime can abort on a Jetson that has cores turned off{f', as {offline} are here' if offline else ''}, "
        "so choose a power mode that uses them all with `sudo nvpmodel -m N` (/etc/nvpmodel.conf lists the modes), or "
        "make the store from a TFLite backbone (`pelm export backbone --format tflite`)"
    )


def header_uart_loses_bytes(root: Path) -> bool:
    """Under JetPack 6.2.2, which is L4T 36.5, an Orin's ttyTHS1 reads zeros for as long as it uses DMA."""
    version = re.match(r"# R36 \(release\), REVISION: (\d+)", read_text(root / "etc/nv_tegra_release"))
    return version is not None and int(version[1]) >= 5 and (root / _HEADER_UART_DMA).exists()
