"""Ribbon cameras, against a stand-in that behaves as Picamera2's, libcamera's and the sensors' sources say."""

import concurrent.futures
import enum
import sys
import time
import types

import numpy as np
import pytest

from pelm.cameras import Camera, CameraError, picamera

AfMode = enum.IntEnum("AfMode", "Manual Auto Continuous", start=0)
AfState = enum.IntEnum("AfState", "Idle Scanning Focused Failed", start=0)
# Each sensor's modes: the size, and whether it sees the whole view.
SENSORS = {
    "imx708": {(1536, 864): False, (2304, 1296): True, (4608, 2592): True},
    "imx219": {(640, 480): False, (1640, 1232): True, (1920, 1080): False, (3280, 2464): True},
    "ov5647": {(640, 480): True, (1296, 972): True, (1920, 1080): False, (2592, 1944): True},
    "imx477": {(1332, 990): False, (2028, 1080): False, (2028, 1520): True, (4056, 3040): True},
}


def misfit(wanted, mode):
    """How Picamera2 ranks modes: falling short costs eight times as much as excess, and shape counts most."""

    def cost(desired, actual):
        return 2 * (desired - actual) if desired > actual else (actual - desired) / 4

    return cost(wanted[0], mode[0]) + cost(wanted[1], mode[1]) + 1500 * cost(wanted[0] / wanted[1], mode[0] / mode[1])


class Ribbon:
    """Its lens stays where it is unless told otherwise, and then finds its focus after `scan_frames`."""

    def __init__(self, sensor, scan_frames=20):
        self.modes, self.scan_frames = SENSORS[sensor], scan_frames
        self.sensor_resolution = max(self.modes)
        self.camera_controls = {"FrameDurationLimits": (), **({"AfMode": ()} if sensor == "imx708" else {})}
        self.frames = self.held = self.jobs = 0
        self.connected, self.closed = True, False
        self.attached = ["/base/i2c@88000/imx708@1a", "/base/i2c@80000/imx708@1a", "/base/usb@200000-1:1.0-046d:0825"]
        self.is_busy, self.format, self.leaks = False, None, 0

    def global_camera_info(self):
        return [{"Id": name} for name in self.attached]

    def __call__(self, index):
        """Each call that fails leaks a pipe."""
        if index >= len(self.attached) or self.is_busy:
            self.leaks += 1
            raise RuntimeError("Camera __init__ sequence did not complete.")
        return self

    def camera_configuration(self):
        return {"main": {"format": self.format or self.configuration["main"]["format"]}}

    def create_preview_configuration(self, main, raw=None, controls=None, queue=True):
        controls = {"FrameDurationLimits": (100, 83333), **(controls or {})}
        return {"main": main, "raw": {"size": main["size"], **(raw or {})}, "controls": controls, "queue": queue}

    def configure(self, configuration):
        if configuration["controls"].keys() - self.camera_controls.keys():
            raise RuntimeError("Control is not advertised by libcamera")
        if any(side % 2 for stream in ("main", "raw") for side in configuration[stream]["size"]):
            raise RuntimeError("width and height should be even")
        self.configuration = configuration
        self.mode = min(self.modes, key=lambda mode: misfit(configuration["raw"]["size"], mode))

    def start(self):
        pass

    def capture_request(self, wait):
        self.jobs += 1

    def wait(self, job, timeout):
        time.sleep(0.002)
        if not self.connected or self.held == 4:
            raise concurrent.futures.TimeoutError
        self.frames, self.held, self.jobs = self.frames + 1, self.held + 1, self.jobs - 1
        state = AfState.Idle
        if self.configuration["controls"].get("AfMode") == AfMode.Continuous:
            state = AfState.Focused if self.frames > self.scan_frames else AfState.Scanning
        # Blue comes first. Green tells the test whether the frame is sharp.
        pixels = np.full((4, 6, 3), (10, state, 30), np.uint8)
        return types.SimpleNamespace(
            get_metadata=lambda: {"AfState": int(state)}, make_array=lambda stream: pixels, release=self.release
        )

    def release(self):
        self.held -= 1

    def cancel_all_and_flush(self):
        self.jobs = 0

    def close(self):
        # The real one would hang here, since its stop waits behind the jobs.
        self.closed = not self.jobs


@pytest.fixture
def attach(monkeypatch):
    def attach(*arguments):
        ribbon, controls = Ribbon(*arguments), types.SimpleNamespace(AfModeEnum=AfMode, AfStateEnum=AfState)
        monkeypatch.setitem(sys.modules, "picamera2", types.SimpleNamespace(Picamera2=ribbon))
        monkeypatch.setitem(sys.modules, "libcamera", types.SimpleNamespace(controls=controls))
        monkeypatch.setattr(picamera, "WARM_UP_S", 0)
        return ribbon

    return attach


@pytest.mark.parametrize("sensor", SENSORS)
def test_it_gives_the_whole_view_in_rgb_at_30_frames_a_second_at_most(attach, sensor):
    ribbon = attach(sensor)
    with Camera("picamera:1") as camera:
        assert [frame[0, 0, ::2].tolist() for frame in camera.frames(6)] == [[30, 10]] * 6
    configuration = ribbon.configuration
    assert ribbon.modes[ribbon.mode] and ribbon.mode != ribbon.sensor_resolution and not configuration["queue"]
    assert 1e6 / configuration["controls"]["FrameDurationLimits"][0] == pytest.approx(30, abs=0.01)


def test_the_stand_in_would_crop_a_camera_module_3_if_left_to_choose():
    assert min(SENSORS["imx708"], key=lambda mode: misfit((1024, 576), mode)) == (1536, 864)


def test_the_first_frame_waits_for_the_focus(attach, monkeypatch):
    attach("imx708")
    monkeypatch.setattr(picamera, "FOCUS_TIMEOUT_S", 60)
    with Camera("picamera") as camera:
        assert camera.frame()[0, 0, 1] == AfState.Focused


def test_a_lens_that_finds_no_focus_is_not_waited_for_long(attach, monkeypatch):
    attach("imx708", 10**9)
    monkeypatch.setattr(picamera, "FOCUS_TIMEOUT_S", 0.1)
    with Camera("picamera") as camera:
        assert camera.frame()[0, 0, 1] == AfState.Scanning


def test_a_loose_cable_and_a_missing_camera_are_named(attach):
    ribbon = attach("imx219")
    ribbon.connected = False
    with pytest.raises(CameraError, match="it gives no frames; check that its ribbon cable"):
        Camera("picamera").frame()
    assert ribbon.closed
    for source in ("picamera:2", "picamera:3"):
        with pytest.raises(CameraError, match=r"no ribbon camera . is attached"):
            Camera(source).frame()
    assert not ribbon.leaks


def test_a_camera_that_does_not_open_is_tried_ever_more_seldom(attach, monkeypatch):
    ribbon, now = attach("imx219"), [0]
    monkeypatch.setattr(picamera, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    ribbon.is_busy, opener = True, picamera.Ribbon(0)
    for now[0] in range(0, 24 * 3600, 5):
        with pytest.raises(CameraError, match="no other program has it"):
            opener.open()
    ribbon.is_busy, now[0] = False, 25 * 3600
    assert ribbon.leaks < 40 and opener.open().grab()


def test_another_format_is_refused(attach):
    ribbon = attach("imx219")
    ribbon.format = "MJPEG"
    with pytest.raises(CameraError, match="MJPEG in place of RGB888"):
        Camera("picamera").frame()
    assert ribbon.closed
