"""Each trouble with a port is named, with what mends it."""

import errno
import os
import random
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import serial
from serial.tools import list_ports

from pelm_bridge import Client, LineError, ports
from pelm_bridge.wire.framing import Decoder, encode
from tests.bridge.rig import BOOT_TEXT, FAST, open_service, running, served, virtual_cable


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


def test_a_getty_whose_arguments_name_no_port_is_found_without_root(tmp_path):
    """As systemd 257 starts it: with the port as its terminal, in a unit named after the port."""
    by_terminal, by_unit = (made_up_proc(tmp_path / name, "agetty", ["--keep-baud", "-", "vt220"]) for name in "ab")
    assert ports.diagnose("/dev/null", by_terminal) == []
    (by_terminal / "41/stat").write_text(f"41 (a) b) S 1 41 41 {os.stat('/dev/null').st_rdev} 41 4194560")
    (by_unit / "41/cgroup").write_text("0::/system.slice/system-serial\\x2dgetty.slice/serial-getty@null.service\n")
    for proc in (by_terminal, by_unit):
        (problem,) = ports.diagnose("/dev/null", proc)
        assert "mask --now serial-getty@null.service" in problem and problem.endswith("chmod 660 /dev/null`.")
        assert ports.diagnose("/dev/zero", proc) == []


def test_ports_that_pyserial_misses_are_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(list_ports, "comports", list)
    for name in ("ttyTHS1", "ttyGS0", "tty1"):
        (tmp_path / name).touch()
    assert [port.device for port in ports.list_ports(tmp_path)] == [str(tmp_path / "ttyGS0"), str(tmp_path / "ttyTHS1")]


@pytest.mark.parametrize(
    ("group", "mode", "fix"),
    [("dialout", 0o660, "usermod -aG dialout $USER"), ("tty", 0o620, "chmod 660"), ("dialout", 0o600, "chmod 660")],
)
def test_a_port_without_permission(port, tmp_path, monkeypatch, group, mode, fix):
    os.chmod(port, mode)
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr("grp.getgrgid", lambda _: SimpleNamespace(gr_name=group))
    (problem,) = ports.diagnose(port, tmp_path)
    assert fix in problem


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


def test_nothing_listening_may_be_a_board_that_is_starting(port):
    with pytest.raises(LineError, match=r"Nothing answers .* 115200 baud.*It may still be starting"):
        Client(port, connect_timeout_s=0.3)


def other_smp_device(data):
    return b"".join(encode(replace(m, op=3, body=b"\xa1\x62rc\x08"), kind) for m, kind in Decoder().feed(data))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda data: random.Random(0).randbytes(len(data) // 3), "only noise at 115200 baud; set --baud.*starting"),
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
