"""Whole watches, from Python and from the command line."""

import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from pelm import BackboneError, Event, InputError, Learner, PelmError
from pelm.cameras import Camera
from pelm.watching import Watcher, WatchOptions
from pelm.watching.outputs import command, queued
from pelm.watching.outputs.log import LogOutput
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.watch import WatchCamera, WatchFlags
from pelm_host.doctor.outputs import check_outputs
from tests.host.running import run
from tests.watching.rig import (
    HOSTILE_LABEL,
    Recorder,
    Stream,
    free_port,
    noisy,
    running,
    scene,
    started,
    wait_for,
    write_clip,
)

SEEN = ["empty", "red", "empty", "red", HOSTILE_LABEL, "empty"]


def opened(store, source):
    return Learner.open(store, threads=1, cameras={0: Camera(str(source))})


def python(code, *arguments):
    return shlex.join([sys.executable, "-S", "-c", code, *map(str, arguments)])


def test_a_video_gives_one_event_for_each_change_in_its_own_time(store, clip):
    with opened(store, clip) as learner:
        events = list(learner.watch("camera:0"))
    assert [event.label or event.state for event in events] == SEEN
    assert [(event.number, event.time) for event in events] == list(enumerate([0.4, 1.8, 2.8, 3.8, 4.8, 5.8], 1))


def test_only_the_crop_is_watched(store, tmp_path):
    frames = [np.hstack([scene("red"), scene("blue", left % 40)]) for left in range(0, 300, 15)]
    with opened(store, write_clip(tmp_path / "two.avi", frames)) as learner:
        assert [(event.time, event.label) for event in learner.watch(crop="0,0,0.5,1")] == [(0.4, "red")]


def test_teaching_by_another_is_picked_up_on_a_still_scene(store, tmp_path):
    with opened(store, write_clip(tmp_path / "still.avi", [scene("red")] * 30)) as learner:
        events = learner.watch()
        assert next(events).label == "red"
        with Learner.open(store) as other:
            other.rename("red", "crimson")
        assert [event.label for event in events] == ["crimson"]


def test_a_still_scene_is_hardly_asked_about_yet_a_slow_change_is_seen(store, tmp_path):
    fading = [(scene("red") * (1 - share) + scene("blue") * share).astype(np.uint8) for share in np.linspace(0, 1, 200)]
    frames = noisy(scene("red"), 200) + fading + [scene("blue")] * 50
    with opened(store, write_clip(tmp_path / "slow.avi", frames)) as learner:
        asked, predict = [], learner.predict
        learner.predict = lambda frames, **options: asked.append(frames[-1][48, 48]) or predict(frames, **options)
        seen = [event.label or event.state for event in learner.watch()]
    # Half way it is neither, but nothing is said twice.
    assert (seen[0], seen[-1]) == ("red", HOSTILE_LABEL) and len(set(seen)) == len(seen)
    assert sum(red > 245 for red, _, _ in asked) == 1 and len(asked) < 30


def test_the_command_prints_logs_and_runs_with_a_label_that_stays_text(store, clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PELM_MQTT_PASSWORD", "secret")
    (tmp_path / "x").touch()
    record = (
        "import json, os, sys; seen = [os.environ.get('PELM_' + n) for n in ('STATE', 'LABEL', 'MQTT_PASSWORD')];"
        "print(json.dumps([*seen, json.load(sys.stdin), sys.argv[1:]]), file=open('ran', 'a'))"
    )
    flags = [f"--camera=0={clip}", "--log=events", "--run", python(record, "$PELM_LABEL; rm x")]
    printed = run("watch", store, "camera:0", *flags, "--json").stdout
    events = [json.loads(line) for line in printed.splitlines()]
    assert [e["label"] or e["state"] for e in events] == SEEN and list(events[0]) == ["time", "state", "label", "score"]
    assert (tmp_path / "events").read_text() == printed
    ran = [json.loads(line) for line in (tmp_path / "ran").read_text().splitlines()]
    assert ran == [[event["state"], event["label"] or "", None, event, ["$PELM_LABEL; rm x"]] for event in events]
    assert (tmp_path / "x").exists() and not (tmp_path / "y").exists()
    assert run("watch", store, "camera:0", flags[0]).stdout.startswith("0:00.4  empty\n0:01.8  known: red ")


def test_an_output_that_is_stuck_or_failing_holds_up_no_other(store, clip, caplog):
    stuck, failing, sound, freed = Recorder(), Recorder(), Recorder(), threading.Event()
    stuck.send = lambda event: freed.wait(60) and Recorder.send(stuck, event)
    failing.send = lambda event: Recorder.send(failing, event) if event.number > 3 else 1 / 0
    with opened(store, clip) as learner, running(Watcher(learner, outputs=[stuck, failing, sound])):
        wait_for(lambda: sound.got == SEEN and failing.got == SEEN[3:])
        assert not stuck.got
        freed.set()
        wait_for(lambda: sound.closed)
    assert stuck.got == SEEN and caplog.text.count("ZeroDivisionError") == 1


def test_a_failure_ends_the_watch_of_a_video_rather_than_replaying_it(store, clip):
    with opened(store, clip) as learner:
        recorder, predict = Recorder(), learner.predict
        answers = iter([predict, predict])

        def failing(*given, **options):
            for answer in answers:
                return answer(*given, **options)
            raise BackboneError("The runtime failed.")

        learner.predict = failing
        with pytest.raises(BackboneError):
            Watcher(learner, outputs=[recorder]).run()
    assert recorder.got == SEEN[:2] and recorder.closed


def test_a_backlog_is_bounded_and_keeps_the_newest(monkeypatch, caplog):
    monkeypatch.setattr(queued, "BACKLOG", 3)
    output, entered, freed = Recorder(), threading.Event(), threading.Event()
    output.send = lambda event: entered.set() or (freed.wait(60) and Recorder.send(output, event))
    carrier = queued.QueuedOutput("The output", output)
    for label in "abcdefg":
        carrier.send(Event(0, "known", label, 1))
        entered.wait(60)
    freed.set()
    carrier.close(give_up=lambda: False)
    assert output.got == list("aefg") and caplog.text.count("the oldest are dropped") == 1


def test_the_log_stays_within_its_size_and_recovers(tmp_path):
    folder = tmp_path / "logs"
    folder.mkdir()
    log = LogOutput(str(folder / "events"), 2000, patient=False)
    for number in range(100):
        log.send(Event(number, "known", "bolt", 1))
        assert sum(file.stat().st_size for file in folder.iterdir()) <= 2000
    times = [json.loads(line)["time"] for name in ("events.1", "events") for line in (folder / name).open()]
    assert times == list(range(100 - len(times), 100)) and len(times) > 15
    folder.rename(tmp_path / "moved")
    with pytest.raises(PelmError, match="Cannot write the log"):
        log.send(Event(100, "empty", None, 0))
    folder.mkdir()
    log.send(Event(101, "empty", None, 0))
    assert json.loads((folder / "events").read_text())["time"] == 101


def test_a_command_that_hangs_or_fails_is_named(monkeypatch):
    event = Event(0, "empty", None, 0)
    with pytest.raises(PelmError, match="failed with status 3"):
        command.CommandOutput(python("raise SystemExit(3)")).send(event)
    monkeypatch.setattr(command, "TIMEOUT_S", 0.1)
    with pytest.raises(PelmError, match="was ended after"):
        command.CommandOutput(python("import time; time.sleep(600)")).send(event)


def test_sigterm_ends_a_watch_whose_stdout_and_command_are_stuck(store, tmp_path):
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(writing, b"x")
    os.set_blocking(writing, True)
    hang = python(
        "import os, sys, time; open(sys.argv[1], 'w').write(str(os.getpid())); time.sleep(600)", tmp_path / "pid"
    )
    with Stream(scene("red")) as stream:
        flags = [f"--camera=0={stream.url}", "--run", hang, "--threads=1"]
        with started("watch", store, "camera:0", *flags, stdout=writing, stderr=subprocess.PIPE) as process:
            child = int(wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0 and "did not take 1 of 1" in process.stderr.read()
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)
    os.close(reading)
    os.close(writing)


def test_a_live_watch_has_the_time_of_day_and_ends_when_nobody_reads(store):
    with Stream(scene("red")) as stream:
        flags, began = [f"--camera=0={stream.url}", "--json", "--threads=1"], time.time()
        with started("watch", store, "camera:0", *flags, stdout=subprocess.PIPE) as process:
            assert began < json.loads(process.stdout.readline())["time"] < time.time()
            process.stdout.close()
            stream.pixels = scene()
            assert process.wait(60) == 0


def test_a_camera_that_is_absent_at_the_start_is_an_error_unless_patient(store, caplog):
    source = f"http://127.0.0.1:{free_port()}/"
    assert "its stream does not open" in run("watch", store, "camera:0", f"--camera=0={source}", status=1).stderr
    with opened(store, source) as learner, running(Watcher(learner, outputs=[recorder := Recorder()], patient=True)):
        wait_for(lambda: recorder.got == ["paused"] and "its stream does not open" in caplog.text)


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--pin=GPIO17"], 2, "--pin takes LINE"),
        (["--pin=GPIO17,soon=bolt"], 2, "--pin takes LINE"),
        (["--pin=17=a", "--pin=GPIO17,low=b"], 2, "different options"),
        (["--pin=17=a", "--button=GPIO17=b"], 2, "a line of its own"),
        (["--mqtt=mqtt://me:secret@localhost"], 2, "--mqtt-password-file"),
        (["--mqtt=me:secret/x@localhost"], 2, "--mqtt-password-file"),
        (["--mqtt=http://localhost"], 2, "--mqtt takes"),
        (["--mqtt=localhost", "--mqtt-name=a/#"], 2, "--mqtt-name may hold"),
        (["--mqtt=localhost", "--mqtt-ca-file=ca.pem"], 2, "mqtts://"),
        (["--mqtt-name=a"], 2, "--mqtt-name needs --mqtt"),
        (["--settle=nan"], 2, "--settle must be"),
        (["--views=0"], 2, "--views must be"),
        (["--run=say 'hi"], 2, "mend its quotes"),
        (["--run=no-such-program"], 1, "There is no program"),
        (["--log=no/such/folder/log"], 1, "Cannot write the log"),
        (["--mqtt=me@localhost", "--mqtt-password-file=no-such-file"], 1, "Cannot read the password"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(store, clip, flags, status, cause):
    done = run("watch", store, "camera:0", f"--camera=0={clip}", *flags, status=status)
    assert cause in " ".join(done.stderr.split()) and "secret" not in done.stderr and not done.stdout


def test_it_says_what_the_store_lacks(store, clip, tmp_path):
    with Learner.open(store) as learner:
        learner.forget("tray")
    assert "enroll --background" in run("watch", store, "camera:0", f"--camera=0={clip}").stderr
    with Learner.create(tmp_path / "vectors", dim=4) as learner, pytest.raises(InputError, match="no backbone"):
        Watcher(learner)


def test_options_survive_being_flags_and_json():
    options = WatchOptions(
        (2, 3),
        "0,0,0.5,1",
        0.0,
        5,
        "-log",
        1.5,
        "mqtts://me@host",
        "belt",
        "pw",
        "ca",
        [f"1={HOSTILE_LABEL}"],
        ["2=b"],
        ["a 'b c'"],
        "0,0.5,1,0.5",
    )
    app, parsed = typer.Typer(), []

    @app.command()
    @expanded
    def serve(watching: WatchFlags, watch: WatchCamera = None):
        parsed.append(watching.options(watch))

    assert [CliRunner().invoke(app, flags).exit_code for flags in (options.flags(), [], ["--log=a"])] == [0, 0, 2]
    assert parsed == [options, None]


def test_doctor_checks_the_log_and_the_commands(tmp_path):
    findings = check_outputs(WatchOptions(log=str(tmp_path / "events"), run=[python("1 / 0"), "no-such-program"]))
    assert [(f.check, f.status) for f in findings] == [("log", "ok"), ("command", "ok"), ("command", "problem")]
    assert check_outputs(WatchOptions(log=str(tmp_path / "no" / "events")))[0].status == "problem"
    assert not list(tmp_path.iterdir())
