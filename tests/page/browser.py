"""Chromium, with a made video as its webcam. The benchmark uses it too."""

import shutil
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def write_webcam(path, frames, fps):
    """PIL images of one even size, as the Y4M file that Chromium plays in a loop."""
    width, height = frames[0].size
    with open(path, "wb") as file:
        file.write(f"YUV4MPEG2 W{width} H{height} F{fps}:1 Ip A1:1 C420jpeg\n".encode())
        for frame in frames:
            luma, *chromas = frame.convert("YCbCr").split()
            file.write(b"FRAME\n" + luma.tobytes() + b"".join(chroma.reduce(2).tobytes() for chroma in chromas))
    return path


@contextmanager
def chromium(webcam):
    """A context that is not given the "camera" permission has its camera refused."""
    from playwright.sync_api import sync_playwright

    fake = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={webcam}"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=[*_QUIET, *fake, "--deny-permission-prompts"]) as it,
    ):
        yield it
