"""The plug is pulled: the emulator is killed, and whatever its kernel had not written is lost."""

import itertools
import multiprocessing
import shlex
from contextlib import contextmanager

from tests.helpers import clusters, pairs
from tests.system import device
from tests.system.guest import wait_until

# With a real-time priority on the only core, it runs the moment that the file is closed, and before the service does.
_FREEZE_AT_CHECKPOINT = f"""
import ctypes, os, signal, sys
libc, close_after_write = ctypes.CDLL(None), 8
events = libc.inotify_init()
libc.inotify_add_watch(events, b"{device.STORE}", close_after_write)
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
open("/run/waiting", "w").close()
while b"checkpoint" not in os.read(events, 4096):
    pass
os.kill(int(sys.argv[1]), signal.SIGSTOP)
open("/run/frozen", "w").close()
"""


def lesson(number, size):
    return [(x, f"class {number}") for x in clusters(size, seed=number + 1)[0]]


def _teach(line, size, acknowledged):
    with device.connect(line) as client:
        for number in itertools.count():
            client.enroll(f"class {number}", [x for x, _ in lesson(number, size)])
            acknowledged.value += 1


@contextmanager
def teaching(line, size):
    """Enrols class after class, from a process that can be ended at once. Gives the count of those done."""
    context = multiprocessing.get_context("fork")
    acknowledged = context.RawValue("i")
    teacher = context.Process(target=_teach, args=(line, size, acknowledged))
    teacher.start()
    try:
        yield acknowledged
    finally:
        teacher.kill()
        teacher.join()


def assert_it_comes_back_whole(guest, line, acknowledged, size, tmp_path):
    """The enrolment that was under way is wholly there or wholly absent."""
    guest.power_on()
    with device.connect(line) as client:
        info = client.info()
        kept = sum(label.startswith("class ") for label in info.classes)
        assert kept in (acknowledged, acknowledged + 1)
        taught = pairs(device.TAUGHT) + [sample for number in range(kept) for sample in lesson(number, size)]
        assert info.digest == device.digest_of(taught, tmp_path / "expected")
        assert client.enroll("later", clusters(size, seed=999)[0]).added == size
    assert device.service(guest)["NRestarts"] == "0"


def test_a_cut_among_enrolments(upgraded, line, tmp_path):
    with teaching(line, size=3) as acknowledged:
        wait_until(lambda: acknowledged.value >= 5, "some enrolments are done", pause_s=0.01)
        upgraded.cut_power()
    assert_it_comes_back_whole(upgraded, line, acknowledged.value, 3, tmp_path)


def test_a_cut_in_a_checkpoint(upgraded, line, tmp_path):
    freeze = ["systemd-run", "--quiet", "python3", "-c", _FREEZE_AT_CHECKPOINT, device.service(upgraded)["MainPID"]]
    upgraded.run_as_root(shlex.join(freeze))
    wait_until(lambda: "waiting" in upgraded.run("ls /run").split(), "the trap is set")
    with teaching(line, size=300) as acknowledged:
        wait_until(lambda: "frozen" in upgraded.run("ls /run").split(), "a checkpoint is being written", pause_s=3)
        upgraded.cut_power()
    assert acknowledged.value > 0
    assert_it_comes_back_whole(upgraded, line, acknowledged.value, 300, tmp_path)
