"""An upgrade by a bundle that names no flags. The device has learned something."""

import pytest

from pelm import StoreError
from tests.helpers import clusters, pairs
from tests.system import device

LATER = clusters(2, seed=5)[0]


def assert_the_old_release_serves(guest, line, hashes, tmp_path):
    with device.connect(line) as client:
        assert client.info().digest == device.digest_of(pairs(device.TAUGHT), tmp_path / "expected")
        assert device.store_hashes(guest) == hashes
        assert client.enroll("later", LATER).added == 2


def test_an_upgrade_keeps_the_store_and_the_flags(upgraded, upgrade, line, tmp_path):
    assert "--share" in upgraded.run("systemctl cat pelm")
    assert upgrade.splitlines()[-1].endswith("on /dev/serial0 at 115200 baud.")
    with device.connect(line) as client:
        before = client.info()
        assert before.digest == device.digest_of(pairs(device.TAUGHT), tmp_path / "a")
        client.enroll("later", LATER)
        after, everything = client.info(), pairs(device.TAUGHT) + [(x, "later") for x in LATER]
        assert after.digest == device.digest_of(everything, tmp_path / "b")
        assert [answer.best for answer in client.predict(clusters(device.TAUGHT)[0][:3])] == ["c0", "c1", "c2"]
    assert upgraded.run("ls /opt/pelm/releases/*").split() == ["bin", "bundle.json", "lib", "private"]


def test_an_upgrade_that_fails_leaves_the_old_release_serving(on_trial, before_upgrade, line, tmp_path):
    # A change now would be lost with the trial's copy of the store.
    with device.connect(line) as client, pytest.raises(StoreError, match="read-only"):
        client.enroll("during the trial", LATER)
    assert "the old release is back" in device.end_trial(on_trial, passes=False).splitlines()[-1]
    assert_the_old_release_serves(on_trial, line, before_upgrade, tmp_path)
    assert len(on_trial.run("ls /opt/pelm/releases").split()) == 1


def test_after_a_power_cut_in_an_upgrade_the_old_release_starts(on_trial, before_upgrade, line, tmp_path):
    on_trial.cut_power()
    on_trial.power_on()
    assert_the_old_release_serves(on_trial, line, before_upgrade, tmp_path)


def test_a_python_that_is_closed_to_the_service_is_refused(upgraded):
    upgraded.run("mkdir -m 700 mine; ln -s /usr/bin/python3 mine/python")
    assert "pelm may not run /home/maker/mine/python" in upgraded.run(
        "sudo sh bundle/install.sh --python mine/python", 1
    )


def test_uninstalling_keeps_the_store_and_says_how_to_purge(upgraded):
    (purge,) = device.commands_in(upgraded.run("sudo pelm-uninstall"))
    traces = "getent passwd pelm | cut -d : -f 1; find /opt /usr/local /etc /var/lib -name 'pelm*' -prune"
    assert upgraded.run_as_root(traces).split() == ["pelm", "/var/lib/pelm"]
    assert "store.db" in upgraded.run_as_root(f"ls {device.STORE}") and device.service(upgraded)["MainPID"] == "0"
    upgraded.run(purge)
    assert upgraded.run_as_root(traces) == ""
