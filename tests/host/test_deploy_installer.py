"""install.sh under a prefix and with no service. This Python's packages take the place of the wheels."""

import getpass
import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from pelm import Learner, PelmError
from pelm_host.boards import find_board
from pelm_host.deploy import bundle, ssh
from pelm_host.deploy.deployment import Deployment
from pelm_host.deploy.device import rehearsal
from pelm_host.deploy.device.flags import ServeFlags
from pelm_host.deploy.device.manifest import Manifest, Platform
from pelm_host.deploy.device.paths import InstallPaths
from tests.helpers import ROOT, need
from tests.host.deploy_support import make_wheel, script, vector_store
from tests.host.running import run

TAUGHT = {"c0": 4, "c1": 4, "c2": 4}
FORMAT_1 = ROOT / "tests/formats/v1/int8/store"
MANIFEST_OF_0_2 = {
    "version": "0.2.0",
    "board": "pi-4",
    "runtime": "onnxruntime",
    "serving": {
        "port": "/dev/ttyGS0",
        "baud": 115200,
        "cameras": ["0=rtsp://me:s3cret@door/1"],
        "read_only": False,
        "threads": None,
        "snapshots": False,
        "share": True,
        "private_files": ["key-file"],
        "watch": {"options": {}, "flags": ["--watch=camera:0", "--mqtt=mqtt://hub"]},
    },
    "camera_kinds": ["stream"],
}


class Device:
    def __init__(self, folder):
        self.folder, self.paths = folder, InstallPaths(folder / "a 100% root")
        self.store = vector_store(folder / "store")
        self.environment = {**os.environ, "PATH": f"{folder / 'bin'}:{os.environ['PATH']}", "TMPDIR": str(folder)}

    def bundle(self, name, platform=None, words=(), dropped=(), **private):
        flags = ServeFlags(tuple(words), tuple(private))
        manifest = Manifest("1", "pi-4", platform or Platform.here(), "onnxruntime", flags, "/dev/serial0", dropped)
        bundle.fill_bundle(self.folder / name, Deployment(self.store, find_board("pi4")), manifest, print)
        if private:
            bundle.add_private_files(self.folder / name, private)
        return self.folder / name

    def run(self, *command, status=0):
        done = subprocess.run(command, capture_output=True, text=True, env=self.environment, timeout=300)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    def install(self, folder, *flags, status=0):
        usual = [f"--prefix={self.paths.prefix}", f"--user={getpass.getuser()}", "--python", sys.executable]
        return self.run("sh", folder / "install.sh", "--no-service", *usual, *flags, status=status)


@pytest.fixture
def device(tmp_path, monkeypatch):
    need(sys.platform == "linux", "needs Linux")
    monkeypatch.setattr(bundle, "fetch_wheels", lambda *_: None)
    return Device(tmp_path)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.slow
def test_install_a_crashing_upgrade_a_replaced_store_and_uninstall(device):
    paths, good = device.paths, device.bundle("good", **{"key-file": b"a key of some length"})
    # A Mac leaves the first on a stick. The second would end the rehearsal, if it were unpacked.
    (good / "wheels/._pelm-0.1.0-py3-none-any.whl").write_bytes(b"\0\5\26\7")
    hidden = make_wheel(good / "wheels", "numpy", "9", files={"numpy.py": "import os; os.kill(os.getpid(), 9)"})
    hidden = hidden.rename(hidden.with_name(f"._{hidden.name}"))
    shutil.copytree(FORMAT_1, paths.store)
    serve = shlex.split(device.install(good).rpartition("To serve: ")[2])
    key = paths.current / "private/key-file"
    assert f"--key-file={key}" in serve and key.stat().st_mode & 0o777 == 0o400
    assert contents(paths.store) == contents(FORMAT_1)
    first = os.listdir(paths.releases)

    crashing = device.bundle("crashing")
    shutil.copy(hidden, crashing / "wheels" / hidden.name[2:])
    bundle.write_checksums(crashing)
    assert "crashed on this device" in device.install(crashing, "--replace-store", status=1)
    assert os.listdir(paths.releases) == first and contents(paths.store) == contents(FORMAT_1)

    device.install(device.bundle("keyless", dropped=("key-file",)), "--replace-store")
    assert not list(paths.prefix.rglob("key-file"))
    (backup,) = paths.backups.iterdir()
    with Learner.restore(device.folder / "restored", backup) as restored, Learner.open(FORMAT_1) as original:
        assert restored.info().digest == original.info().digest

    said = device.run(paths.commands / "pelm-uninstall")
    assert not paths.home.exists() and not os.listdir(paths.commands)
    with Learner.open(paths.store) as kept:
        assert kept.classes() == TAUGHT
    device.run(*shlex.split(said.split("`")[1].removeprefix("sudo ")))
    assert not paths.store.parent.exists()


def test_a_key_that_deploy_made_does_not_replace_the_devices(device, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(device.folder / "state"))
    old = Manifest("1", "pi-4", Platform.here(), "onnxruntime", ServeFlags((), ("key-file",)))
    (device.paths.current / "private").mkdir(parents=True)
    (device.paths.current / "private/key-file").write_bytes(b"a key of some length")
    (device.paths.current / "bundle.json").write_text(old.to_json())
    python = "--python={}.{}".format(*sys.version_info)
    run("deploy", device.store, "--board=pi4", python, "--listen=0.0.0.0:8443", "-o", device.folder / "new")
    assert "the device has another" in device.install(device.folder / "new", status=1)


def serve_flags(said):
    return set(shlex.split(said.rpartition("To serve: ")[2])[3:])


@pytest.mark.slow
def test_an_upgrade_from_0_2_keeps_the_flags_and_hides_the_cameras_password(device):
    paths, old = device.paths, device.paths.releases / "0.2.0-00000000"
    (old / "private").mkdir(parents=True)
    (old / "private/key-file").write_bytes(b"a key of some length")
    (old / "lib/paho/mqtt").mkdir(parents=True)
    (old / "lib/paho/mqtt/client.py").touch()
    here = json.loads(Manifest("", "", Platform.here(), "", ServeFlags()).to_json())["platform"]
    (old / "bundle.json").write_text(json.dumps({**MANIFEST_OF_0_2, "platform": here}))
    paths.current.symlink_to(old)
    shutil.copytree(ROOT / "tests/formats/v2/int8/store", paths.store)

    said = device.install(device.bundle("new", words=["--baud=9600", "--snapshots"]))
    private = paths.current / "private"
    kept = {"--port=/dev/ttyGS0", "--share", "--watch=camera:0", "--mqtt=mqtt://hub", f"--key-file={private}/key-file"}
    assert serve_flags(said) == kept | {"--baud=9600", "--snapshots", f"--camera-file={private}/camera-file"}
    assert "s3cret" not in said + (paths.current / "bundle.json").read_text()
    assert contents(private) == {"key-file": b"a key of some length", "camera-file": b"0=rtsp://me:s3cret@door/1\n"}
    assert (paths.current / "lib/paho/mqtt/client.py").exists() and paths.store.stat().st_mode & 0o077 == 0

    said = device.install(device.bundle("fewer", words=["--camera=0=/dev/video0"], dropped=("share", "mqtt")))
    changed = {"--baud=9600", "--snapshots", "--camera=0=/dev/video0"}
    assert serve_flags(said) == kept - {"--share", "--mqtt=mqtt://hub"} | changed
    assert contents(private).keys() == {"key-file"}


def test_a_bundle_that_clashes_with_a_kept_flag_is_refused(device):
    old = Manifest("1", "pi-4", Platform.here(), "onnxruntime", ServeFlags(("--watch=camera:0", "--button=27=nut")))
    device.paths.current.mkdir(parents=True)
    (device.paths.current / "bundle.json").write_text(old.to_json())
    assert "--without button" in device.install(device.bundle("new", words=["--read-only"]), status=1)


def test_a_host_command_on_a_board_names_the_cause(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pelm_host.cluster.sink", None)
    np.savez(tmp_path / "data.npz", x=np.eye(24), y=np.arange(24))
    said = run("learn", vector_store(tmp_path / "s"), tmp_path / "data.npz", "--workers=1", status=1).stderr
    assert "pelm_host.cluster" in said and "run the command on your computer" in said


def test_a_kept_flag_may_hold_a_backslash(device):
    host = ssh.SshHost("board", (str(script(device.folder / "ssh", 'eval "$(printf %s "$4" | sed s,/opt,./opt,)"')),))
    host = replace(host, ssh=("env", f"--chdir={device.folder}", *host.ssh))
    assert host.installed() is None
    manifest = Manifest("1", "pi-4", Platform.here(), "onnxruntime", ServeFlags((r"--run=grep a\.b\n",)))
    (device.folder / "opt/pelm/current").mkdir(parents=True)
    (device.folder / "opt/pelm/current/bundle.json").write_text(manifest.to_json())
    assert host.installed() == manifest


def test_refusals_come_before_any_change(device):
    good, here = device.bundle("good"), Platform.here()
    for other in (replace(here, machine="riscv64"), replace(here, python=(3, 99)), replace(here, glibc=(2, 99))):
        assert f"This bundle is for {other}" in device.install(device.bundle(str(other), other), status=1)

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
    assert not device.paths.prefix.exists()


@pytest.fixture
def bundled(tmp_path):
    with Learner.open(vector_store(tmp_path / "source")) as source:
        source.backup(tmp_path / "bundled")
    return tmp_path / "bundled"


def test_the_rehearsal_migrates_a_copy_and_only_reads_the_store(tmp_path, bundled):
    paths = InstallPaths(tmp_path / "root")
    shutil.copytree(FORMAT_1, paths.store)
    rehearsal.try_store(paths, bundled, tmp_path / "copy", own=True)
    assert contents(paths.store) == contents(FORMAT_1)
    with Learner.open(tmp_path / "copy") as copy, Learner.open(FORMAT_1) as original:
        assert copy.info().format_version > 1
        assert (copy.info().digest, copy.config()) == (original.info().digest, original.config())


@pytest.mark.parametrize("database", [b"", b"no database" * 500], ids=["cut short", "damaged"])
def test_a_store_that_is_not_whole_is_copied_aside_before_it_is_replaced(tmp_path, bundled, database):
    paths = InstallPaths(tmp_path / "root")
    paths.store.mkdir(parents=True)
    (paths.store / "store.db").write_bytes(database)
    (paths.store / f"checkpoint-{'0' * 16}.bin").write_bytes(b"all that is left")
    before = contents(paths.store)
    if database:
        with pytest.raises(PelmError, match=r"damaged.*--replace-store"):
            rehearsal.try_store(paths, bundled, tmp_path / "copy", own=True)
    rehearsal.replace_store(paths, bundled)
    (aside,) = paths.backups.iterdir()
    assert contents(aside) == before
    with Learner.open(paths.store) as learner:
        assert learner.classes() == TAUGHT
