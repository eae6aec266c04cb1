"""Scenes, and cameras that show them: a video file, or a live MJPEG stream on loopback for the real FFmpeg."""

import io
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import cv2
import numpy as np
from PIL import Image

HOSTILE_LABEL = "a/#; rm x $(touch y) `id` \"'+\\ é{{ 1 }}"
SIDE = 96


def wait_for(condition, seconds=60):
    until = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < until, "waited in vain"
        time.sleep(0.02)
    return result


def scene(colour=None, left=16):
    """A grey tray, with a square of this colour on it."""
    pixels = np.full((SIDE, SIDE, 3), 120, np.uint8)
    pixels[::16] = pixels[:, ::16] = 90
    if colour:
        pixels[16:80, left : left + 64] = Image.new("RGB", (1, 1), colour).getpixel((0, 0))
    return pixels


def noisy(pixels, count, seed=0):
    rng = np.random.default_rng(seed)
    return [(pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8) for _ in range(count)]


def write_clip(path, frames, rate=10):
    height, width, _ = frames[0].shape
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), rate, (width, height))
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


class Stream:
    """Sends `pixels` 25 times a second to whoever connects, unless `stalled`. `url` is a camera's source."""

    def __init__(self, pixels):
        self.pixels, self.stalled, self.connections, self._generation = pixels, False, 0, 0
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._serve)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}/camera.mjpg"

    def hang_up(self):
        self._generation += 1

    def _serve(self, connection, *_):
        self.connections += 1
        generation, rng = self._generation, np.random.default_rng(0)
        with suppress(OSError):
            connection.recv(4096)
            connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
            while generation == self._generation:
                time.sleep(0.04)
                if not self.stalled:
                    # With noise, so that no two frames are the same sample.
                    jpeg = io.BytesIO()
                    Image.fromarray(noisy(self.pixels, 1, rng)[0]).save(jpeg, "JPEG", quality=90)
                    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
                    connection.sendall(head + jpeg.getvalue() + b"\r\n")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self.hang_up()
        self._server.server_close()


class Recorder:
    """An output that keeps what it is given."""

    def __init__(self):
        self.got, self.closed = [], False

    def send(self, event):
        self.got.append(event.label or event.state)

    def pause(self):
        self.got.append("paused")

    def close(self):
        self.closed = True


@contextmanager
def running(watcher):
    thread = threading.Thread(target=watcher.run)
    thread.start()
    try:
        yield watcher
    finally:
        watcher.stop()
        thread.join()


@contextmanager
def started(*arguments, **options):
    """The command, in a process that is ended afterwards."""
    with subprocess.Popen([sys.executable, "-m", "pelm_host", *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
