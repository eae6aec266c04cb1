"""Each trouble with a port is named, with what mends it."""

import errno
import os
import random
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import serial

from pelm_bridge import Client, LineError, ports
from pelm_bridge.wire.framing import Decoder, encode
from tests.bridge.rig import BOOT_TEXT, FAST, open_service, running, served, virtual_cable
from tests.helpers import need


@pytest.fixture
def port():
    with virtual_cable() as (device, _):
        yield device


def made_up_proc(root, program, arguments=(), holds=None, kernel="quiet"):
    (root / "41/fd").mkdir(parents=True)
    (root / "41/comm").write_text(f"{program}\n")
    (root / "41/cmdline").write_text("\0".join([program, *arguments]))
    (root / "cmdline").write_text(kernel)
    if holds:
        (root / "41/fd/3").symlink_to(holds)
    return root


@pytest.mark.parametrize(
    ("program", "fix"),
    [
        ("agetty", "sudo systemctl mask --now serial-getty@"),
        ("ModemManager", "sudo systemctl disable --now ModemManager"),
        ("brltty", "sudo apt remove brltty"),
        ("minicom", "kill 41"),
    ],
)
def test_who_holds_the_port(port, tmp_path, program, fix):
    (problem,) = ports.diagnose(port, made_up_proc(tmp_path, program, holds=port))
    assert port in problem and fix in problem


def test_what_a_user_who_is_not_root_can_see(tmp_path):
    proc = made_up_proc(tmp_path / "a", "agetty", ["115200", "null"], kernel="console=null,115200 root=/dev/sda")
    getty, console = ports.diagnose("/dev/null", proc)
    assert "serial-getty@null.service" in getty and "do_serial_cons" in console
    assert ports.diagnose("/dev/zero", proc) == []
    absent = str(tmp_path / "ttyUSB0")
    assert "There is no port" in ports.diagnose(absent, proc)[0]
    assert "apt remove brltty" in ports.diagnose(absent, made_up_proc(tmp_path / "b", "brltty"))[0]
    busy = OSError(errno.EBUSY, "busy")
    assert "in use by another program" in ports._explain(absent, busy, proc)
    assert "--now ModemManager" in ports._explain(absent, busy, made_up_proc(tmp_path / "c", "ModemManager"))


def test_not_in_dialout(port):
    import grp

    need(os.geteuid() == 0, "needs root, to become another user")
    os.chown(port, 0, grp.getgrnam("dialout").gr_gid)
    os.chmod(port, 0o660)
    code = (
        "import grp, os, sys; from pelm_bridge.ports import *; os.setgroups([]); os.setgid(65534); os.setuid(65534)\n"
        "try: open_port(sys.argv[1], 9600, 1, 1)\nexcept LineError as error: print(error)"
    )
    done = subprocess.run([sys.executable, "-c", code, port], capture_output=True, text=True, check=True)
    assert "sudo usermod -aG dialout $USER" in done.stdout


def test_a_port_in_use_names_the_process(port):
    code = "import serial, sys; port = serial.Serial(sys.argv[1], exclusive=True); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", code, port], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(LineError, match=f"in use by .*process {other.pid}"):
            Client(port)


def test_what_is_no_port(tmp_path, port):
    (tmp_path / "file").touch()
    with pytest.raises(LineError, match="not a working serial port"):
        Client(tmp_path / "file")
    with pytest.raises(LineError, match="There is no port"):
        Client(tmp_path / "absent")
    with pytest.raises(LineError, match="cannot run at"):
        Client(port, 10**12)
    assert all(map(ports.is_port, [port, "/dev/ttyUSB99", "COM3", "com12", r"\\.\COM12"]))
    assert not any(map(ports.is_port, [str(tmp_path), "shelf", "COM3x", "/dev/shm/shelf"]))


def test_nothing_listening_is_said_within_seconds(port):
    started = time.monotonic()
    with pytest.raises(LineError, match=r"Nothing answers .* 115200 baud"):
        Client(port)
    assert time.monotonic() - started < 15


def other_smp_device(data):
    return b"".join(encode(replace(m, op=3, body=b"\xa1\x62rc\x08"), kind) for m, kind in Decoder().feed(data))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda data: random.Random(0).randbytes(len(data) // 3), "only noise at 115200 baud; set --baud"),
        (lambda data: b"\r\nraspberrypi login: ", "A login console answers"),
        (lambda data: data, "only echoes"),
        (other_smp_device, "speaks SMP but is not pelm"),
    ],
)
def test_what_answers_instead(answer, cause):
    def carry(end, data):
        if end == 0:
            return data
        far.write(answer(data))
        return b""

    with virtual_cable(carry) as (device, host), serial.Serial(device) as far, pytest.raises(LineError, match=cause):
        Client(host, connect_timeout_s=1)


def test_stray_bytes_and_modem_probes_are_harmless_and_unanswered(vector_store):
    with served(vector_store) as host:
        for noise in (b"\xff", b"\0", BOOT_TEXT, b"\x06\x09AB"):
            with serial.Serial(host, timeout=0.1) as other:
                other.write(noise)
                assert other.read(1) == b""
            with Client(host, FAST) as client:
                assert client.classes() == {}


def test_a_device_that_resets_when_the_port_opens_is_waited_for(vector_store):
    """As an adapter that toggles DTR does to some boards."""
    tries = []

    def booting(end, data):
        tries.append(data)
        return BOOT_TEXT if len(tries) < 4 else data

    with (
        virtual_cable(booting) as (device, host),
        open_service(vector_store) as service,
        running(service, device),
        Client(host) as client,
    ):
        assert client.classes() == {}
