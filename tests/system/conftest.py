"""One guest serves all the tests. An install takes it minutes, so each is done once and kept as a snapshot.

    blank ─ `deploy --ssh` of a watching device ──────────────────────────────── watching
          └ `deploy --ssh` of a device on a line ─ a bundle ──────── on-trial ─ upgraded

Each test starts from a snapshot, so none depends on another.
"""

import os
import shutil
import sys
from contextlib import contextmanager

import pytest

from pelm import Learner
from pelm_bridge.cable import virtual_cable
from tests.helpers import need, pairs, pelm
from tests.system import device
from tests.system.guest import BUTTON_LINE, PATIENCE_S, Guest, wait_until

_TOOLS = ("qemu-system-aarch64", "qemu-img", "ssh", "apt-get", "cpio", "depmod", "mke2fs")
_BROKER = f"""\
printf 'listener 1883 127.0.0.1\\npassword_file /run/passwords\\nuser root\\n' >/run/broker.conf
mosquitto_passwd -c -b /run/passwords sorter '{device.MQTT_PASSWORD}'
systemd-run --quiet --unit=broker mosquitto -c /run/broker.conf
"""
# It holds the installer at the moment when the new release has started on trial, until it is told how that ends.
_GATE = f"""\
mkdir -p /run/systemd/system/pelm.service.d
cat >/run/gate <<'END'
[ -e /run/systemd/system/pelm.service ] || exit 0
until [ -s {device.VERDICT} ]; do sleep 1; done
exit "$(cat {device.VERDICT})"
END
printf '[Service]\\nExecStartPost=/bin/sh /run/gate\\n' >/run/systemd/system/pelm.service.d/gate.conf
"""


@pytest.fixture(scope="session")
def cable():
    """The guest's end of the serial line, and the host's."""
    with virtual_cable() as ends:
        yield ends


@pytest.fixture(scope="session")
def line(cable):
    return cable[1]


@contextmanager
def powered(guest, snapshot):
    try:
        guest.power_on(snapshot)
        yield guest
    finally:
        # pytest shows this only if the test has failed.
        print(guest.journal())
        guest.cut_power()


@pytest.fixture(scope="session")
def guest(tmp_path_factory, cable):
    ready = sys.platform == "linux" and os.geteuid() == 0 and all(map(shutil.which, _TOOLS))
    need(ready, "needs root on Debian, and what .ci/setup.d/deploy.sh installs")
    made = Guest(tmp_path_factory.mktemp("guest"), cable[0])
    with powered(made, None):
        made.save("blank")
    yield made
    # The card and its snapshots take gigabytes, and pytest keeps the folders of its last runs.
    (made.folder / "card.qcow2").unlink()


def over_ssh(guest):
    return ["--board=pi-zero-2w", "--ssh=maker@board", *(f"--ssh-option={option}" for option in guest.ssh_options())]


@pytest.fixture(scope="session")
def key_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("key") / "pelm.key"
    file.write_text(device.KEY + "\n")
    return file


@pytest.fixture(scope="session")
def first_install(guest, key_file, tiny_backbone, photos, tmp_path_factory):
    """What `deploy` printed as it installed a device that has everything, on a card with one fault."""
    folder = tmp_path_factory.mktemp("first-install")
    with Learner.create(folder / "store", tiny_backbone, hidden=64) as learner:
        learner.enroll("red", photos / "red")
    (folder / "password").write_text(device.MQTT_PASSWORD + "\n")
    flags = [
        *("--camera=0=/dev/video0", "--share", f"--key-file={key_file}", "--watch=camera:0", f"--log={device.LOG}"),
        *(f"--pin=gpiochip0:{device.PIN}=bars", f"--button=gpiochip0:{BUTTON_LINE},high=bars"),
        *(f"--pin=gpiochip0:{line}={name}/bars" for name, line in device.REGION_PINS.items()),
        *(f"--listen=0.0.0.0:{guest.web_port}", "--snapshots", "--port=/dev/serial0"),
        *("--mqtt=mqtt://sorter@127.0.0.1", f"--mqtt-password-file={folder / 'password'}"),
    ]
    with powered(guest, "blank"):
        guest.run_as_root(_BROKER + "mount -o remount,nobarrier /")
        environment = {**os.environ, "XDG_STATE_HOME": str(folder / "state")}
        done = pelm("deploy", folder / "store", *over_ssh(guest), *flags, env=environment, timeout=2 * PATIENCE_S)
        guest.run_as_root("mount -o remount,barrier /")
        guest.save("watching")
    return done


@pytest.fixture
def watching(guest, first_install):
    with powered(guest, "watching"):
        yield guest


@pytest.fixture(scope="session")
def before_upgrade(guest, line, tmp_path_factory):
    """The hashes of the store's files, as the first install left them."""
    folder = tmp_path_factory.mktemp("upgrade")
    Learner.create(folder / "store", dim=device.DIM, hidden=device.HIDDEN).close()
    pelm("deploy", folder / "store", "--board=pi-zero-2w", "-o", folder / "bundle.tar")
    with powered(guest, "blank"):
        pelm("deploy", folder / "store", *over_ssh(guest), "--share", timeout=2 * PATIENCE_S)
        with device.connect(line) as client:
            client.learn(pairs(device.TAUGHT))
        guest.run("tar -x", data=(folder / "bundle.tar").read_bytes())
        # A Mac leaves such files on a stick.
        guest.run("echo junk >bundle/wheels/._numpy-2.0-py3-none-any.whl")
        guest.run_as_root(_GATE + "systemctl stop pelm")
        hashes = device.store_hashes(guest)
        guest.run_as_root("systemctl start pelm")
        device.start_installer(guest)

        def on_trial():
            assert device.installer_status(guest) is None, guest.run("cat install.log")
            return device.service(guest)["SubState"] == "start-post" and device.is_on_trial(guest)

        wait_until(on_trial, "the new release is on trial", pause_s=10)
        guest.save("on-trial")
    return hashes


@pytest.fixture
def on_trial(guest, before_upgrade):
    with powered(guest, "on-trial"):
        yield guest


@pytest.fixture(scope="session")
def upgrade(guest, before_upgrade):
    """What the installer printed."""
    with powered(guest, "on-trial"):
        said = device.end_trial(guest, passes=True)
        guest.save("upgraded")
    return said


@pytest.fixture
def upgraded(guest, upgrade):
    with powered(guest, "upgraded"):
        yield guest
