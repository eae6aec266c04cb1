"""The unit, as this machine's systemd reads it. tests/system runs it."""

import os
import re
import shutil
import subprocess

import pytest

from pelm.watching import WatchOptions
from pelm_host.deploy.device.flags import ServeFlags
from pelm_host.deploy.device.manifest import Manifest, Platform
from pelm_host.deploy.device.paths import InstallPaths
from pelm_host.deploy.device.systemd import unit_text
from tests.helpers import need


def unit_for(camera_kinds=(), cameras=(), options=None, listen=None, **where):
    words = ["--port=/dev/serial0", "--baud=115200", *(f"--camera={camera}" for camera in cameras)]
    words += [*(options.flags() if options else ()), *([f"--listen={listen}"] if listen else ())]
    flags = ServeFlags(tuple(words), camera_kinds=camera_kinds)
    return unit_text(Manifest("1", "pi-4", Platform("aarch64", (3, 13), (2, 41)), "onnxruntime", flags), **where)


def analyze(*arguments, **environment):
    need(shutil.which("systemd-analyze"), "needs systemd-analyze")
    command = ["systemd-analyze", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})
    assert done.returncode == 0, done.stderr
    return done


def test_systemd_accepts_the_unit_and_reads_users_text_as_text(tmp_path):
    camera = """0=videotestsrc ! a="b c" 'd' %h $HOME \\n ; é"""
    unit, options = tmp_path / "pelm.service", WatchOptions(pins=("GPIO17=a/#; rm x",), log="/var/log/my %logs/events")
    unit.write_text(unit_for(("gstreamer",), (camera,), options, store="/data/my 100% store"))
    done = analyze("verify", unit)
    assert done.stdout + done.stderr == ""

    lines = [line.strip() for line in analyze("verify", unit, SYSTEMD_LOG_LEVEL="debug").stdout.splitlines()]
    for line in ("User: pelm", "ProtectSystem: strict", "Restart: always", "Type: notify", "WatchdogSec: 1min"):
        assert line in lines
    assert "UMask: 0077" in lines
    assert "ReadWritePaths: /data/my 100% store -/var/log/my %logs /tmp /var/tmp" in lines
    # systemd shows the command quoted for sh, and turns $$ into $ only as it runs it.
    command = next(line for line in lines if line.startswith("Command Line: ")).removeprefix("Command Line: ")
    words = subprocess.run(["sh", "-c", f"printf '%s\\0' {command}"], capture_output=True, text=True).stdout
    assert words.split("\0")[3:-1] == [
        *("/data/my 100% store", "--port=/dev/serial0", "--baud=115200", "--camera=" + camera.replace("$", "$$")),
        *("--watch=camera:0", "--log=/var/log/my %logs/events", "--pin=GPIO17=a/#; rm x"),
    ]


def test_a_trial_outranks_the_lasting_unit_and_an_owners_outranks_both():
    paths, order = InstallPaths.under("/"), analyze("unit-paths").stdout.split()
    places = [order.index(str(unit.parent)) for unit in (paths.own_unit, paths.trial_unit, paths.unit)]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("kinds", "options", "network"),
    [
        ((), None, False),
        (("picamera",), WatchOptions(pins=("GPIO17=known",)), False),
        (("device",), WatchOptions(mqtt="mqtt://hub"), True),
        (("stream",), None, True),
        (("gstreamer",), WatchOptions(buttons=("GPIO27=nut",), run=("beep",)), True),
    ],
)
def test_the_sandbox_opens_only_what_is_needed_and_scores_under_3(tmp_path, kinds, options, network):
    text = unit_for(kinds, options=options)
    assert ("AF_INET" in text) == network and ("IPAddressDeny=any" in text) != network
    assert ("dialout video gpio" in text) == bool(options and (options.pins or options.buttons))
    (tmp_path / "pelm.service").write_text(text)
    said = analyze("security", "--offline=true", tmp_path / "pelm.service").stdout
    assert float(re.search(r"exposure level for \S+ ([0-9.]+)", said)[1]) < 3


@pytest.mark.parametrize("listen", ["0.0.0.0:8443", "127.0.0.1:8443", "[::]:443"])
def test_listening_opens_one_port_and_no_more(tmp_path, listen):
    text, port = unit_for(listen=listen), listen.rpartition(":")[2]
    assert f"SocketBindDeny=any\nSocketBindAllow=tcp:{port}\n" in text and "/var/lib/pelm/state\n" in text
    assert ("IPAddressDeny=any" in text) == listen.startswith("127") and ("CAP_NET_BIND" in text) == (port == "443")
    (tmp_path / "pelm.service").write_text(text)
    assert not analyze("verify", tmp_path / "pelm.service").stderr
    said = analyze("security", "--offline=true", tmp_path / "pelm.service").stdout
    assert float(re.search(r"exposure level for \S+ ([0-9.]+)", said)[1]) < 3


def test_pins_are_made_safe_however_the_service_ends():
    text = unit_for(options=WatchOptions(pins=("GPIO17,low=bolt", "GPIO22=nut")))
    assert re.search(r"^ExecStopPost=-\S+ \S+/pelm safe-pins -- GPIO17,low=bolt GPIO22=nut$", text, re.MULTILINE)
    assert "ExecStopPost" not in unit_for()


def test_nothing_can_teach_a_release_on_trial():
    text = unit_for(("device",), options=WatchOptions(buttons=("GPIO27=nut",)), trial_store="/opt/copy")
    (command,) = re.findall("^ExecStart=(.*)", text, re.MULTILINE)
    assert "serve /opt/copy " in command and "--read-only" in command and "--button" not in command
