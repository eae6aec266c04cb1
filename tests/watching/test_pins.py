"""Pins and buttons, on a stand-in for a GPIO chip."""

import signal
import subprocess
import sys
import types

import pytest

from pelm import Event, Learner, PelmError
from pelm.cameras import Camera
from pelm.watching import Watcher, WatchOptions, gpio
from pelm.watching.options import parse_wiring
from pelm_host.doctor.outputs import check_outputs
from tests.helpers import ROOT, need
from tests.watching.rig import HOSTILE_LABEL, Recorder, Stream, running, scene, wait_for


@pytest.fixture
def board(tmp_path, monkeypatch):
    need(sys.platform == "linux", "needs gpiod")
    from tests.watching.gpio_chip import Board

    monkeypatch.setattr(gpio, "_RETRY_S", 0.02)
    return Board(tmp_path).install(monkeypatch)


def pin_output(text, patient=False):
    return gpio.PinOutput(parse_wiring([text], [])[0][0], patient)


def test_levels_follow_labels_and_states_and_end_safe(board, store, clip):
    pins = ["GPIO1=red", f"2={HOSTILE_LABEL}", "gpiochip0:3,low=empty", "pinctrl-rp1:4=red", "pinctrl-rp1:4=empty"]
    with Learner.open(store, threads=1, cameras={0: Camera(str(clip))}) as learner:
        Watcher(learner, WatchOptions(pins=[*pins, "GPIO5=label:empty"])).run()
    assert [board.levels(line) for line in range(1, 6)] == ["01010.", "010.", "1010101.", "01010.", "0."]


def test_a_pulse_ends_by_itself_and_not_at_the_next_event(board):
    short, long = pin_output("GPIO1,20ms=known"), pin_output("GPIO2,3600s=known")
    for output in (short, long):
        output.send(Event(0, "known", "red", 1))
        output.send(Event(1, "empty", None, 0))
    wait_for(lambda: board.levels(1) == "010")
    assert board.levels(2) == "01"
    long.pause()
    assert board.levels(2) == "010"
    short.close()
    long.close()


def test_a_line_that_cannot_be_had_is_named(board):
    board.requests[1] = types.SimpleNamespace(consumer="lights")
    for text, cause in (
        ("GPIO1=a", "held by lights"),
        ("GPIO9=a", "no GPIO line GPIO9"),
        ("gpiochip0:8=a", "gpioinfo"),
    ):
        with pytest.raises(PelmError, match=cause):
            pin_output(text)
    findings = check_outputs(WatchOptions(pins=["GPIO1=a", "GPIO2=a"], buttons=["GPIO9=a"]))
    assert [finding.status for finding in findings] == ["problem", "ok", "problem"] and findings[0].fix
    board.requests[1].consumer = "pelm"
    assert check_outputs(WatchOptions(pins=["GPIO1=a"]), service_running=True)[0].status == "ok"
    (board.folder / "gpiochip0").unlink()
    with pytest.raises(PelmError, match="no GPIO chip"):
        pin_output("GPIO2=a")


def test_a_service_waits_for_its_line_and_then_sets_the_level_that_is_due(board, caplog):
    board.requests[1] = types.SimpleNamespace(consumer="lights")
    output = pin_output("GPIO1=known", patient=True)
    output.send(Event(0, "known", "red", 1))
    del board.requests[1]
    wait_for(lambda: board.levels(1) == "01")
    output.close()
    assert caplog.text.count("held by lights") == 1


def test_a_pin_goes_safe_while_the_camera_is_gone(board, store):
    with Stream(scene("red")) as stream, Learner.open(store, threads=1, cameras={0: Camera(stream.url)}) as learner:
        with running(Watcher(learner, WatchOptions(pins=["GPIO1=red"]), outputs=[recorder := Recorder()])):
            wait_for(lambda: board.levels(1) == "01")
            stream.hang_up()
            wait_for(lambda: len(recorder.got) == 3 and board.levels(1) == "0101")
        assert recorder.got == ["red", "paused", "red"] and board.levels(1) == "01010."


def test_sigterm_makes_pins_safe_though_the_camera_stalls(board, store):
    code = (
        "import pathlib, sys, pytest; from tests.watching.gpio_chip import Board; from pelm_host.cli import main;"
        "Board(pathlib.Path(sys.argv[1])).install(pytest.MonkeyPatch()); main(sys.argv[2:])"
    )
    with Stream(scene("red")) as stream:
        arguments = ["watch", store, "camera:0", f"--camera=0={stream.url}", "--pin=GPIO1,low=red", "--threads=1"]
        with subprocess.Popen([sys.executable, "-c", code, board.folder, *arguments], cwd=ROOT) as process:
            try:
                wait_for(lambda: board.levels(1) == "10")
                stream.stalled = True
                process.send_signal(signal.SIGTERM)
                assert process.wait(60) == 0 and board.levels(1) == "101."
            finally:
                process.kill()


def test_buttons_teach_an_empty_store_with_no_host(board, tmp_path, tiny_backbone):
    Learner.create(tmp_path / "new", tiny_backbone, hidden=0).close()
    options, recorder = WatchOptions(buttons=["GPIO6,high,background=tray", "GPIO7=bolt"]), Recorder()
    with (
        Stream(scene()) as stream,
        Learner.open(tmp_path / "new", threads=1, cameras={0: Camera(stream.url)}) as learner,
        running(Watcher(learner, options, outputs=[recorder])),
    ):
        wait_for(lambda: recorder.got == ["unknown"])
        board.press(6, to_ground=False)
        wait_for(lambda: learner.summary().background == {"tray": 5})
        stream.pixels = scene("yellow")
        wait_for(lambda: learner.snapshot("camera:0")[112, 112, 2] < 60)
        board.press(7)
        wait_for(lambda: recorder.got[-1] == "bolt")
        stream.pixels = scene()
        wait_for(lambda: recorder.got[-1] == "empty")
        assert learner.classes() == {"bolt": 5}
    assert not board.requests
