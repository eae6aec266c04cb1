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
from tests.helpers import ROOT
from tests.host.running import run
from tests.watching.rig import HOSTILE_LABEL, Recorder, Stream, running, scene, wait_for


def pin_output(text, patient=False):
    return gpio.PinOutput(parse_wiring([text], [])[0][0], patient, {"left": "space", "right": "space"})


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


@pytest.mark.parametrize(
    ("when", "events", "levels"),
    [
        ("=left/free", ["left taken", "right free", "left free", "right taken", "left taken"], "010"),
        ("=space/free", ["left free", "right free", "left taken", "door free"], "01"),
        ("=free", ["left free", "right taken", "left taken"], "010"),
        ("=camera:1/a/b", ["0 a/b", "1 a/b", "0 c", "1 c"], "010"),
    ],
)
def test_a_level_holds_while_any_view_that_it_names_meets_it(board, when, events, levels):
    output = pin_output(f"GPIO1{when}")
    for view, label in map(str.split, events):
        where = {"camera": int(view)} if view.isdigit() else {"region": view}
        output.send(Event(0, "known", label, 1, **where))
    assert board.levels(1) == levels
    output.close()


def test_pins_follow_counts_and_crossings():
    def holds(text, label="nut", direction=None, **counts):
        event = Event(0, "known", label, 1, counts=counts, direction=direction)
        return parse_wiring([text], [])[0][0].conditions[0].holds(event, {})

    assert holds("1=bolt", nut=3, bolt=1) and not holds("1=bolt", nut=3, bolt=0)
    assert [holds("1,count:2-3=nut", nut=count) for count in range(5)] == [False, False, True, True, False]
    assert holds("1,count:0=bolt", nut=1, bolt=0) and holds("1,count:4=known", nut=3, bolt=1)
    assert holds("1,9ms=nut", "nut", "left", nut=1, bolt=5) and not holds("1,9ms=bolt", "nut", "left", nut=1, bolt=5)
    assert holds("1,count:5+=bolt", "nut", "left", nut=1, bolt=5)


@pytest.mark.parametrize("error", [ValueError(22, "Invalid argument"), NotImplementedError(95, "Not supported")])
def test_each_of_gpiods_errors_is_explained(board, monkeypatch, error):
    def refuse(*_, **__):
        raise error

    monkeypatch.setattr("gpiod.request_lines", refuse)
    with pytest.raises(PelmError, match=rf"GPIO1 cannot be used \({error.args[1]}\)"):
        pin_output("GPIO1=a")
    monkeypatch.setattr("tests.watching.gpio_chip.Chip.get_line_info", refuse)
    with pytest.raises(PelmError, match="JetPack 5 or newer"):
        gpio.find_line("GPIO1")


def test_a_jetsons_names_and_pinmux_are_explained(board):
    assert gpio.find_line("GPIO1").caveat is None
    board.label = "tegra234-gpio"
    assert "pinmux" in gpio.find_line("GPIO1").caveat
    with pytest.raises(PelmError, match=r"such as PR\.04"):
        gpio.find_line("GPIO17")


def test_pins_are_made_safe_after_a_kill_though_one_is_missing(board, tmp_path, monkeypatch):
    board.record(1, "1")
    board.record(2, "0")
    assert "GPIO9" in run("safe-pins", "GPIO9=a", "GPIO1=a", "GPIO2,low,1s=door/open", status=1).stderr
    assert (board.levels(1), board.levels(2)) == ("10.", "01.")
    monkeypatch.setattr(gpio, "MODULES", str(tmp_path))
    (setting := tmp_path / "pinctrl_rp1/parameters/persist_gpio_outputs").parent.mkdir(parents=True)
    for text in ("N\n", "Y\n"):
        setting.write_text(text)
        assert gpio.keeps_outputs_driven() == (text == "Y\n")


def test_a_service_waits_for_its_line_and_then_sets_the_level_that_is_due(board, caplog):
    board.requests[1] = types.SimpleNamespace(consumer="lights")
    output = pin_output("GPIO1=known", patient=True)
    output.send(Event(0, "known", "red", 1))
    del board.requests[1]
    wait_for(lambda: board.levels(1) == "01")
    output.close()
    assert caplog.text.count("held by lights") == 1


def test_a_pin_is_safe_while_the_camera_is_gone_and_is_restored_without_an_event(board, store):
    with Stream(scene("red")) as stream, Learner.open(store, threads=1, cameras={0: Camera(stream.url)}) as learner:
        with running(Watcher(learner, WatchOptions(pins=["GPIO1=red"]), outputs=[recorder := Recorder()])):
            wait_for(lambda: board.levels(1) == "01")
            stream.hang_up()
            wait_for(lambda: board.levels(1) == "0101")
            stream.hang_up()
            wait_for(lambda: board.levels(1) == "010101")
        assert recorder.got == ["red", "paused", "paused"] and board.levels(1) == "0101010."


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
