"""A video file goes through the real OpenCV. Live cameras are stand-ins that queue frames as drivers do."""

import collections
import sys
import threading
import time
import types

import cv2
import numpy as np
import pytest

from pelm import InputError, MissingExtraError
from pelm.cameras import Camera, CameraError, camera_number, opencv, parse_cameras, picamera


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Three frames of 64 × 48: red on the left, and on the right a blue that grows."""
    path = tmp_path_factory.mktemp("video") / "a@b.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (64, 48))
    for blue in (80, 160, 240):
        writer.write(np.hstack([np.full((48, 32, 3), bgr, np.uint8) for bgr in ((0, 0, 255), (blue, 0, 0))]))
    writer.release()
    return path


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


def test_frames_keep_their_interval(video):
    with Camera(str(video)) as camera:
        waits = []
        list(camera.frames(3, 100, waits.append))
    assert waits == pytest.approx([0, 100, 100], abs=20)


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

    def open(self, source):
        self.opened += 1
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


def test_a_live_camera_is_opened_again_after_a_rest_or_a_fault(driver):
    with Camera("rtsp://me:secret@door/1", "camera:0") as camera:
        camera.frame()
        camera.rest(3600)
        assert not driver.released.is_set()
        camera.rest(0)
        assert driver.released.wait(10) and camera.frame().any()
        driver.plugged = False
        for cause in ("gives no frames", "does not open"):
            with pytest.raises(CameraError, match=f"camera:0: it {cause}") as caught:
                camera.frame()
            assert "secret" not in str(caught.value)
        driver.plugged = True
        assert camera.frame().any()


def test_picamera2s_rgb888_is_bgr_and_its_queue_is_off(monkeypatch):
    calls = []

    class Picamera2:
        sensor_resolution = 4608, 2592

        def __init__(self, index):
            if index > 1:
                raise IndexError("list index out of range")

        def create_preview_configuration(self, main, queue=True):
            return main["format"], main["size"], queue

        def configure(self, configuration):
            calls.append(configuration)

        def start(self):
            calls.append("start")

        def capture_array(self, stream, wait):
            return "job"

        def wait(self, job, timeout):
            return np.full((4, 6, 3), (10, 20, 30), np.uint8)

        def close(self):
            calls.append("close")

    monkeypatch.setitem(sys.modules, "picamera2", types.SimpleNamespace(Picamera2=Picamera2))
    monkeypatch.setattr(picamera, "WARM_UP_S", 0)
    with Camera("picamera:1") as camera:
        assert camera.frame()[0, 0].tolist() == [30, 20, 10]
    assert calls == [("RGB888", (1024, 576), False), "start", "close"]
    with pytest.raises(CameraError, match="rpicam-hello"):
        Camera("picamera:2").frame()
