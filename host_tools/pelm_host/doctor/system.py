"""The operating system, Python, the runtimes and RAM. `root` is the folder that holds proc and etc."""

import platform
import re
import sys
from concurrent.futures.process import BrokenProcessPool
from importlib.util import find_spec
from pathlib import Path

from pelm.backbone.description import Description
from pelm.backbone.devices import suits_tensorrt
from pelm_host.boards import format_size
from pelm_host.deploy.device import jetson
from pelm_host.deploy.device.jetson import board_model, read_text
from pelm_host.doctor.findings import Finding, Status, apart

_AGAIN = "deploy again, or run `pip install {}` in pelm's folder"
_RUNTIMES = {
    "onnx": ("onnxruntime", ("onnxruntime",), _AGAIN.format(".")),
    "tflite": ("LiteRT", ("ai_edge_litert", "tflite_runtime"), _AGAIN.format('".[tflite]"')),
}


def check_system(root: Path, bits: int = sys.maxsize.bit_length() + 1) -> list[Finding]:
    named = re.search(r'^PRETTY_NAME="?([^"\n]+)', read_text(root / "etc/os-release"), re.MULTILINE)
    parts = (board_model(root), named[1] if named else platform.platform(terse=True), platform.machine())
    system, python = ", ".join(filter(None, parts)), f"{platform.python_version()} at {sys.executable}"
    if bits < 64:
        fix = "write the 64-bit OS to the card, since no runtime has 32-bit wheels"
        return [Finding("system", "problem", f"{system}, 32-bit", fix), Finding("python", "ok", python)]
    return [Finding("system", "ok", f"{system}, 64-bit"), Finding("python", "ok", python)]


def _load_runtime(backbone_format: str) -> tuple[bool, str]:
    try:
        if backbone_format == "tflite":
            from pelm.backbone.tflite_runtime import import_interpreter

            return True, f"{import_interpreter()[1]} (CPU)"
        from pelm.backbone.onnx_session import import_onnxruntime

        runtime = import_onnxruntime()
        providers = " ".join(runtime.get_available_providers()).lower()
        offered = [name for name in ("TensorRT", "CUDA", "CPU") if name.lower() in providers]
        return True, f"onnxruntime {runtime.__version__} ({', '.join(offered)})"
    except Exception as error:
        return False, f"does not load ({error.__cause__ or error})"


def check_runtimes(root: Path, backbone: Description | None) -> list[Finding]:
    """`backbone` is the store's, if it has one."""
    needed = backbone.format if backbone else None
    findings = []
    for backbone_format, (name, modules, fix) in _RUNTIMES.items():
        if not any(map(find_spec, modules)):
            if backbone_format == needed:
                findings.append(Finding("runtime", "problem", f"The store needs {name}, which is not installed", fix))
            continue
        try:
            loads, detail = apart(_load_runtime, backbone_format)
        except BrokenProcessPool:
            loads, detail = False, "crashes as it loads"
            on_jetson = jetson.advice_after_crash(root) if backbone_format == "onnx" else None
            fix = on_jetson or "install another version of it, or deploy one with --wheel"
        if not loads:
            status: Status = "problem" if needed in (None, backbone_format) else "warning"
            findings.append(Finding("runtime", status, f"{name} {detail}", fix))
        elif backbone_format == "onnx" and "CUDA" not in detail and jetson.is_jetson(root):
            fix = (
                "for the GPU, deploy with --runtime onnxruntime-gpu on JetPack 7, or with --wheel and the "
                "onnxruntime-gpu that was built for this JetPack"
            )
            findings.append(Finding("runtime", "warning", f"{detail} leaves the GPU idle", fix))
        elif "TensorRT" in detail and backbone and needed == backbone_format and not suits_tensorrt(backbone):
            detail = f"{detail}: TensorRT cannot run the store's {backbone.precision} backbone"
            findings.append(Finding("runtime", "warning", detail, jetson.FOR_TENSORRT))
        else:
            findings.append(Finding("runtime", "ok", detail))
    return findings or [Finding("runtime", "warning", "None is installed, so only vectors work", _AGAIN.format("."))]


def _sizes(path: Path) -> dict[str, int]:
    return {key: int(kib) * 1024 for key, kib in re.findall(r"^(\w+):\s+(\d+) kB", read_text(path), re.MULTILINE)}


def check_ram(root: Path, needed_bytes: int | None, service_pid: int = 0) -> Finding:
    sizes = _sizes(root / "proc/meminfo")
    if "MemAvailable" not in sizes:
        return Finding("ram", "skipped", "This system does not say how much is free")
    # What pelm itself holds now is there for it.
    own = sum(_sizes(root / f"proc/{pid}/status").get("RssAnon", 0) for pid in ("self", service_pid))
    total, free = sizes["MemTotal"], sizes["MemAvailable"] + own
    detail = f"{format_size(free)} free of {format_size(total)}"
    if needed_bytes is None:
        return Finding("ram", "ok", detail)
    detail += f", and the store needs up to about {format_size(needed_bytes)}"
    if needed_bytes > total:
        return Finding("ram", "problem", detail, "make a store with a smaller --hidden; `pelm budget` finds what fits")
    if needed_bytes > free:
        fix = "stop other programs, or boot without the desktop: `sudo systemctl set-default multi-user.target`"
        return Finding("ram", "warning", detail, fix)
    return Finding("ram", "ok", detail)
