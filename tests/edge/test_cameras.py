"""Videos and streams go through the real OpenCV. A USB camera is a stand-in that queues frames as drivers do."""

import collections
import http.server
import io
import os
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image

from pelm import CancelledError, InputError, MissingExtraError
from pelm.cameras import Camera, CameraError, camera_number, feed, opencv, parse_cameras, read_camera_file
from pelm.cameras.video import Clip
from pelm.redaction import mask_passwords
from tests.watching.rig import Stream, free_port, scene, wait_for, write_clip


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Three frames of 64 × 48: red on the left, and on the right a blue that grows."""
    halves = [[np.full((48, 32, 3), rgb, np.uint8) for rgb in ((255, 0, 0), (0, 0, blue))] for blue in (80, 160, 240)]
    return write_clip(tmp_path_factory.mktemp("video") / "a@b.avi", [np.hstack(pair) for pair in halves])


def numbered(path, count, rate=30):
    """Each frame shows its index in binary, as ten bars."""
    bars = [np.repeat((index >> np.arange(10) & 1) * 255, 8).astype(np.uint8) for index in range(count)]
    return write_clip(path, [np.broadcast_to(row[None, :, None], (16, 80, 3)) for row in bars], rate)


def index_of(frame):
    return int((frame[8, 4::8, 0] > 128) @ (1 << np.arange(10)))


@pytest.fixture(scope="module")
def ten_seconds(tmp_path_factory):
    return str(numbered(tmp_path_factory.mktemp("video") / "ten.avi", 300))


def test_a_video_gives_rgb_frames_in_turn_and_starts_again(video):
    with Camera(str(video)) as camera:
        frames = list(camera.frames(4))
        camera.rest(0)
        frames.append(camera.frame())
    assert frames[0].shape == (48, 64, 3) and np.allclose(frames[0][24, 8], [255, 0, 0], atol=6)
    assert np.allclose([frame[24, 56, 2] for frame in frames], [80, 160, 240, 80, 160], atol=6)


def test_a_crop_comes_with_the_source(video):
    with Camera(f"{video}@0.75,0.5,0.25,0.5") as camera, Camera(f"{video}@0.999,0,0.001,1") as sliver:
        frame = camera.frame()
        assert frame.shape == (24, 16, 3) and np.allclose(frame, [0, 0, 80], atol=6)
        assert sliver.frame().shape == (48, 1, 3)
        assert {frame.pixels.shape for frame in camera.stream(lambda: 0.1)} == {(24, 16, 3)}


def test_a_videos_interval_is_in_its_own_time(ten_seconds):
    waits = []
    with Camera(ten_seconds) as camera:
        assert [index_of(frame) for frame in camera.frames(5, 3, waits.append)] == [0, 90, 180, 270, 60]
        # As over the line, where each frame is a request of its own.
        assert [index_of(next(camera.frames(1, 0.25))) for _ in range(4)] == [150, 158, 165, 173]
    assert not any(waits)


def test_frames_are_spread_over_a_whole_video(ten_seconds, video):
    assert [index_of(frame) for frame in Camera(ten_seconds).frames(5, 0.2, spread=True)] == [30, 90, 150, 210, 270]
    assert len(list(Camera(str(video)).frames(7, spread=True))) == 7
    with Clip(ten_seconds) as clip:
        assert clip.count == 300
        assert [(frame.index, frame.time_s) for frame in clip.spread(2)] == [(75, 2.5), (225, 7.5)]


def test_a_long_video_is_sought_in_and_one_cut_short_is_counted(tmp_path):
    whole = numbered(tmp_path / "whole.avi", 1000)
    with Clip(whole) as clip:
        assert [(frame.index, index_of(frame.pixels)) for frame in clip.spread(2)] == [(250, 250), (750, 750)]
    (tmp_path / "cut.avi").write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    with Clip(tmp_path / "cut.avi") as clip:
        assert 400 < clip.count < 600 and len(list(clip.spread(10))) == 10


def test_a_video_is_streamed_once_without_moving_the_camera_on(ten_seconds):
    with Camera(ten_seconds) as camera:
        seen = [(index_of(frame.pixels), frame.time_s) for frame in camera.stream(lambda: 0.1)]
        assert seen == [(index, pytest.approx(index / 30)) for index in range(0, 300, 3)]
        assert index_of(camera.frame()) == 0


def test_sources_and_names():
    sources = ["0", "/dev/video2", "picamera:1@0,0,1,0.5", "rtsp://me:secret@door/1", "videotestsrc ! appsink", "a.mp4"]
    cameras = parse_cameras(f"{number}={source}" for number, source in enumerate(sources))
    assert [c.kind for c in cameras.values()] == ["device", "device", "picamera", "stream", "gstreamer", "file"]
    assert (cameras[2].crop, cameras[3].crop, cameras[3].source) == ((0, 0, 1, 0.5), None, sources[3])
    assert [camera_number(name) for name in ("camera:12", "camera.jpg", b"camera:0")] == [12, None, None]
    for bad in (["0"], ["a=0"], ["0=1", "0=2"], ["0=1@0,0,2,2"], ["0=1@0,0"]):
        with pytest.raises(InputError):
            parse_cameras(bad)


def test_what_cannot_be_filmed_is_named(tmp_path, monkeypatch):
    (tmp_path / "notes.avi").write_text("no video")
    with pytest.raises(CameraError, match="Cannot use camera:3: it is not a video"):
        Camera(str(tmp_path / "notes.avi"), "camera:3").frame()
    with pytest.raises(InputError, match="There is no video file"):
        Camera(str(tmp_path / "absent.avi")).frame()
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: False)
    with pytest.raises(MissingExtraError, match="python3-opencv"):
        Camera("videotestsrc ! appsink").check()
    for module, source, fix in (("cv2", "0", r"\[camera\]"), ("picamera2", "picamera", "python3-picamera2")):
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(MissingExtraError, match=fix):
            Camera(source).frame()


class Driver:
    """Like V4L2, it holds the four oldest unread frames. A frame's blue is the scene when its exposure began."""

    def __init__(self):
        self.scene, self.plugged, self.opened, self.released = 0, True, 0, threading.Event()

    def open(self, *arguments):
        self.opened += 1
        self.arguments = arguments
        self.queue, self.exposing = collections.deque([self.scene] * 4), self.scene
        return self

    def isOpened(self):
        return self.plugged

    def grab(self):
        if not self.queue:
            time.sleep(0.005)
            self.queue.append(self.exposing)
            self.exposing = self.scene
        self.grabbed = self.queue.popleft()
        return self.plugged

    def retrieve(self):
        return True, np.full((4, 6, 3), (self.grabbed, 0, 200), np.uint8)

    def get(self, _property):
        return 0

    def release(self):
        self.released.set()


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()
    monkeypatch.setattr(cv2, "VideoCapture", driver.open)
    monkeypatch.setattr(opencv, "WARM_UP_S", 0.05)
    return driver


def test_a_live_frame_is_taken_after_it_is_asked_for(driver):
    with Camera("0") as camera:
        for driver.scene in range(1, 8):
            assert camera.frame()[0, 0].tolist() == [200, 0, driver.scene]
            time.sleep(0.01)
    assert driver.opened == 1 and driver.released.wait(10)


def test_live_frames_keep_their_interval(driver):
    waits = []
    with Camera("0") as camera:
        list(camera.frames(3, 100, waits.append))
    assert [wait for wait in waits if wait] == pytest.approx([100, 100], abs=20)


def test_threads_share_one_open_camera_and_get_frames_of_their_own(driver):
    with Camera("0") as camera, ThreadPoolExecutor(4) as pool:
        watch = camera.stream(lambda: 0.01)
        streamed = pool.submit(lambda: [next(watch).pixels for _ in range(10)])
        frames = list(pool.map(lambda _: camera.frame(), range(12))) + streamed.result()
    assert driver.opened == 1 and not any(np.shares_memory(a, b) for i, a in enumerate(frames) for b in frames[:i])


def test_a_live_camera_is_opened_again_after_a_rest_or_a_fault(driver, monkeypatch):
    with Camera("0", "camera:0") as camera:
        camera.frame()
        camera.rest(3600)
        assert not driver.released.is_set()
        camera.rest(0)
        assert driver.released.wait(10) and camera.frame().any()
        driver.grab = lambda: False
        with pytest.raises(CameraError, match="camera:0: it gives no frames"):
            list(camera.frames(3))
        driver.plugged = False
        for platform, is_advised in (("linux", True), ("darwin", False), ("win32", False)):
            monkeypatch.setattr(sys, "platform", platform)
            with pytest.raises(CameraError, match="camera:0: it does not open") as caught:
                camera.frame()
            assert ("`video` group" in str(caught.value)) == is_advised
        driver.plugged = True
        del driver.grab
        assert camera.frame().any()


class HeavyStream:
    """100 frames a second arrive, and queue. Decoding one takes 25 ms of a thread. A frame shows when it arrived."""

    def __init__(self, _url, _backend, settings):
        self.threads = dict(zip(settings[::2], settings[1::2], strict=True))[cv2.CAP_PROP_N_THREADS]
        self.opened_at, self.index = time.monotonic(), 0

    def isOpened(self):
        return True

    def get(self, name):
        return 10 * self.index if name == cv2.CAP_PROP_POS_MSEC else 0

    def grab(self):
        self.index += 1
        time.sleep(max(self.opened_at + self.index / 100 - time.monotonic(), 0.025 if self.threads == 1 else 0))
        return True

    def retrieve(self):
        return True, np.full((2, 2, 3), self.threads, np.uint8)

    def release(self):
        pass


@pytest.mark.parametrize(("busy_share", "threads"), [(1, 4), (0, 1)], ids=["decoding", "made-up time stamps"])
def test_a_stream_that_outruns_one_thread_gets_more(monkeypatch, busy_share, threads):
    monkeypatch.setattr(cv2, "VideoCapture", HeavyStream)
    monkeypatch.setattr(opencv, "WARM_UP_S", 0)
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(time, "thread_time", lambda: busy_share * time.monotonic())
    with Camera("rtsp://door/1") as camera:
        used = [frame[0, 0, 0] for frame in camera.frames(16, 0.1)]
    assert (used[0], used[-1]) == (1, threads)


def test_jpeg_frames_that_nobody_wants_are_not_decoded(monkeypatch):
    decoded, decode = [], cv2.imdecode
    monkeypatch.setattr(cv2, "imdecode", lambda *given: decoded.append(1) or decode(*given))
    with Stream(scene("red")) as stream, Camera(stream.url) as camera:
        assert [frame[48, 48].argmax() for frame in camera.frames(2, 0.3)] == [0, 0]
    assert len(decoded) == 2 and stream.connections == 1


@pytest.mark.parametrize(("path", "kind"), [("/capture", "JPEG"), ("/shot.jpg?n=1", "JPEG"), ("/view", "PNG")])
def test_a_still_pictures_url_is_fetched_for_each_frame(path, kind):
    shown, fetches = ["red"], []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            Image.fromarray(scene(shown[0])).save(file := io.BytesIO(), kind)
            fetches.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(file.tell()))
            self.end_headers()
            self.wfile.write(file.getvalue())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            with Camera(f"http://127.0.0.1:{server.server_port}{path}") as camera:
                for shown[0], channel in (("red", 0), ("blue", 2), ("lime", 1)):
                    assert camera.frame()[48, 48].argmax() == channel
                count = len(fetches)
                time.sleep(0.2)
                assert len(fetches) == count
        finally:
            server.shutdown()


def test_a_videos_wide_pixels_are_made_square(tmp_path):
    writer = cv2.VideoWriter(str(path := tmp_path / "wide.mp4"), cv2.VideoWriter_fourcc(*"mp4v"), 10, (96, 96))
    writer.write(scene("red"))
    writer.release()
    # The track's header gives the size at which it is shown.
    path.write_bytes(
        path.read_bytes().replace(struct.pack(">2I", 96 << 16, 96 << 16), struct.pack(">2I", 192 << 16, 96 << 16))
    )
    with Clip(path) as clip:
        assert [frame.pixels.shape for frame in clip.spread(1)] == [(96, 192, 3)]


@pytest.mark.parametrize(
    "source",
    [
        "rtsp://me:SECRET@door/1",
        "rtsp:/me:SECRET@door/1@0,0,1,1",
        "rtsp//me:SECRET@door",
        "rtsp:me:SECRET@door",
        " rtsp://me:SECRET@door",
        "me:SECRET@192.168.1.9:554",
        "rtsp://me@home:a@SECRET/#:?@door",
        "rtsp://me:/SECRET@door",
        "rtsp://me:SECRET two SECRET@door",
        "rtsp://:SECRET@door",
        "rtsp://door/user=me_password=SECRET_channel=1",
        "http://door/cgi?user=me&pwd=SECRET&x=1",
        "https://door/live?token=SECRET",
        'rtspsrc location=rtsp://door user-pw="a SECRET" ! appsink',
    ],
)
def test_a_password_is_masked_however_it_is_typed(source):
    assert "SECRET" not in mask_passwords(f"Cannot use {source!r}: no such file.")
    with pytest.raises(InputError) as caught:
        parse_cameras([source])
    assert "SECRET" not in str(caught.value) and "***" in str(caught.value)


def test_text_with_no_password_is_left_alone():
    texts = ["maker@pi.local:/opt", "mqtt://me@hub:1883", "0=picamera:1@0.2,0,0.5,1", "rtsp://door:554/1@0,0,1,1"]
    texts += [r"C:\photos\a@2x.png", "http://pi:8080 is down; ask me@home", "warning: me@home"]
    assert [mask_passwords(text) for text in texts] == texts


def test_cameras_come_from_a_file_as_an_editor_saves_it(tmp_path):
    (file := tmp_path / "cameras").write_bytes(b"\xef\xbb\xbf# door\r\n0 = rtsp://me:a#b@door/1 \r\n\r\n2=picamera")
    sources = {number: camera.source for number, camera in parse_cameras(read_camera_file(file)).items()}
    assert sources == {0: "rtsp://me:a#b@door/1", 2: "picamera"}
    file.write_text("0=1\nSECRET")
    with pytest.raises(InputError, match="Line 2 of") as caught:
        read_camera_file(file)
    assert "SECRET" not in str(caught.value)


def test_a_stream_that_is_not_there_has_its_own_message_without_the_password():
    with pytest.raises(CameraError, match="camera:0: its stream does not open") as caught:
        Camera(f"http://me:secret@127.0.0.1:{free_port()}/1", "camera:0").frame()
    assert "secret" not in str(caught.value) and "group" not in str(caught.value)


def test_a_stream_that_has_come_back_does_not_fail_first(monkeypatch):
    monkeypatch.setattr(opencv, "WARM_UP_S", 0.2)
    with Stream(scene("red")) as stream, Camera(stream.url) as camera:
        assert camera.frame()[48, 48].argmax() == 0
        stream.pixels = scene("blue")
        stream.hang_up()
        wait_for(lambda: camera.frame()[48, 48].argmax() == 2 and stream.connections > 1)


def test_a_stalled_stream_times_out_and_can_be_given_up_sooner(monkeypatch):
    calls = iter(range(3))

    def give_up_once_waiting(_seconds):
        if next(calls, None) is None:
            raise CancelledError

    monkeypatch.setattr(opencv, "WARM_UP_S", 0)
    monkeypatch.setattr(feed, "FRAME_TIMEOUT_S", 2.0)
    with Stream(scene()) as stream, Camera(stream.url) as camera:
        frames = camera.stream(lambda: 0.01)
        next(frames)
        stream.stalled = True
        with pytest.raises(CancelledError):
            list(camera.stream(lambda: 0.01, give_up_once_waiting))
        with pytest.raises(CameraError, match="its stream has stopped"):
            list(frames)
        stream.stalled = False
        assert camera.frame().shape == (96, 96, 3)
