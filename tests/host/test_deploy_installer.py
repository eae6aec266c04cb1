"""install.sh under a prefix, with a stand-in systemctl. This Python's packages take the place of the wheels."""

import getpass
import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from pelm import Learner, StoreDamagedError
from pelm_bridge.cable import virtual_cable
from pelm_host.deploy import bundle
from pelm_host.deploy.device import rehearsal
from pelm_host.deploy.device.layout import Layout
from pelm_host.deploy.device.manifest import Platform, Serving
from tests.helpers import clusters, need
from tests.host.deploy_support import STAND_IN, alias, connect, make_wheel, script, vector_store

TAUGHT = {"c0": 4, "c1": 4, "c2": 4}


class Device:
    def __init__(self, folder, port, far_end):
        self.folder, self.port, self.far_end = folder, port, far_end
        self.layout = Layout(folder / "a 100% root")
        self.store = vector_store(folder / "store")
        alias(folder / "bin/systemctl", sys.executable, "-IS", STAND_IN, self.layout.prefix)
        self.environment = {**os.environ, "PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}

    def bundle(self, name, platform=None, **serving):
        serving = Serving(**{"port": self.port, "baud": 115200, **serving})
        bundle.fill_bundle(self.folder / name, self.store, "test", platform or Platform.here(), serving)
        return self.folder / name

    def run(self, *command, status=0):
        done = subprocess.run(command, capture_output=True, text=True, env=self.environment, timeout=300)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    def systemctl(self, verb):
        # By its full path, so that `reboot` can never reach the machine's own.
        return self.run(self.folder / "bin/systemctl", verb)

    def install(self, folder, *flags, status=0):
        usual = [f"--prefix={self.layout.prefix}", f"--user={getpass.getuser()}", "--python", sys.executable]
        return self.run("sh", folder / "install.sh", *usual, *flags, status=status)

    def classes(self):
        with connect(self.far_end) as client:
            return client.classes()

    def releases(self):
        return sorted(os.listdir(self.layout.releases))


@pytest.fixture
def device(tmp_path, monkeypatch):
    need(sys.platform == "linux", "needs Linux")
    monkeypatch.setattr(bundle, "fetch_wheels", lambda *_: None)
    with virtual_cable() as ends:
        made = Device(tmp_path, *ends)
        yield made
        made.systemctl("stop")


@pytest.mark.slow
def test_the_old_release_and_its_data_outlive_every_failed_upgrade(device):
    good = device.bundle("good")
    assert "is serving" in device.install(good)
    with connect(device.far_end) as client:
        client.enroll("on the device", clusters(2, seed=5)[0])
    learned, first, unit = {**TAUGHT, "on the device": 2}, device.releases(), device.layout.unit.read_text()

    def assert_as_before():
        assert device.classes() == learned
        assert device.layout.unit.read_text() == unit and device.layout.current.resolve().name == first[0]
        pid = device.systemctl("show").strip().removeprefix("MainPID=")
        with open(f"/proc/{pid}/cmdline") as command:
            assert first[0] in command.read()

    crashing = device.bundle("crashing")
    make_wheel(
        crashing / "wheels", "numpy", "9", files={"numpy-9.data/platlib/numpy.py": "import os; os.kill(os.getpid(), 9)"}
    )
    bundle.write_checksums(crashing)
    said = device.install(crashing, status=1)
    assert "crashed on this device" in said and "the old release is back" in said
    assert_as_before()

    # It passes its rehearsal and replaces the store, and only then fails, on trial.
    said = device.install(device.bundle("not serving", port="/dev/null"), "--replace-store", status=1)
    assert "will with --port=/dev/null" in said and "Installed the bundle's store" in said and "stopped as it" in said
    assert_as_before()
    assert device.releases() == first

    (device.layout.prefix / "run/cut-power").touch()
    device.install(good, status=-signal.SIGKILL)
    device.systemctl("reboot")
    assert_as_before()

    device.install(good, "--replace-store")
    assert device.classes() == TAUGHT
    assert len(device.releases()) == 1 and device.releases() != first and not device.layout.trial_unit.exists()
    newest = max(device.layout.backups.iterdir(), key=os.path.getmtime)
    with Learner.restore(device.folder / "from backup", newest) as old:
        assert old.classes() == learned

    device.run(device.layout.commands / "pelm-uninstall")
    assert device.systemctl("show") == "MainPID=0\n"
    assert not any(path.exists() for path in (device.layout.home, device.layout.unit))
    assert not os.listdir(device.layout.commands)
    with Learner.open(device.layout.store) as kept:
        assert kept.classes() == TAUGHT


def test_a_first_install_stays_when_the_port_is_not_there_yet(device):
    said = device.install(device.bundle("b", port="/dev/ttyUSB99"), status=1)
    assert "/dev/ttyUSB99 does not exist" in said and "installed all the same" in said
    assert (device.layout.prefix / "etc/systemd/system/multi-user.target.wants/pelm.service").exists()
    device.run(device.layout.commands / "pelm-uninstall", "--purge")
    assert not device.layout.store.parent.exists()


def test_refusals_come_before_any_change(device):
    good, here = device.bundle("good"), Platform.here()
    for name, other in {
        "machine": replace(here, machine="riscv64"), "python": replace(here, python=(3, 99)),
        "glibc": replace(here, glibc=(2, 99)),
    }.items():  # fmt: skip
        assert f"This bundle is for {other}" in device.install(device.bundle(name, other), status=1)

    old = script(device.folder / "old", "case $* in -V) echo Python 3.8.10 ;; *version_info*) exit 1 ;; esac")
    assert "Python 3.8.10 is too old" in device.install(good, f"--python={old}", status=1)
    assert "Cannot run /nowhere" in device.install(good, "--python", "/nowhere", status=1)
    assert "a user's name" in device.install(good, "--user=a\nb", status=1)

    getconf = script(device.folder / "bin/getconf", "echo 32")
    assert "32-bit system" in device.install(good, status=1)
    getconf.unlink()

    stale = make_wheel(good / "wheels", "numpy", "1")
    assert "no part of this bundle" in device.install(good, status=1)
    stale.unlink()

    with (good / "store.pelm").open("r+b") as file:
        file.truncate(100)
    assert "damaged (store.pelm: FAILED)" in device.install(good, status=1)
    assert not device.layout.prefix.exists()


def test_a_python_that_is_closed_to_the_service_is_refused(device):
    need(os.geteuid() == 0, "needs root")
    private = alias(device.folder / "home/python", sys.executable)
    private.parent.chmod(0o700)
    said = device.install(device.bundle("b"), "--no-service", "--user=nobody", f"--python={private}", status=1)
    assert f"nobody may not run {private}" in said


def test_without_systemd_it_installs_for_the_present_user(device):
    good = device.bundle("good")
    script(device.folder / "bin/systemctl", '[ "$1" = stop ] || { echo Not booted with systemd >&2; exit 1; }')
    assert "--no-service" in device.install(good, status=1)
    device.install(good, "--no-service")
    assert "c2" in device.run(device.layout.commands / "pelm", "info", device.layout.store)
    assert not device.layout.unit.exists()


@pytest.mark.parametrize("state", ["cut short", "damaged"])
def test_a_store_that_is_not_whole_is_copied_aside_before_it_is_replaced(tmp_path, state):
    with Learner.open(vector_store(tmp_path / "source")) as source:
        source.backup(tmp_path / "bundled")
    store, checkpoint = tmp_path / "store", f"checkpoint-{'0' * 16}.bin"
    store.mkdir()
    (store / "store.db").write_bytes(b"" if state == "cut short" else b"no database" * 500)
    (store / checkpoint).write_bytes(b"all that is left")
    arguments = store, tmp_path / "bundled", tmp_path / "backups/old.pelm"
    if state == "damaged":
        with pytest.raises(StoreDamagedError, match="damaged"):
            rehearsal._prepare_store(*arguments, replace=False)
    rehearsal._prepare_store(*arguments, replace=state == "damaged")
    assert (tmp_path / "backups/old" / checkpoint).read_bytes() == b"all that is left"
    with Learner.open(store) as learner:
        assert learner.classes() == TAUGHT
