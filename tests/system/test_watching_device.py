"""A device with a camera, pins, a broker and a key, installed by `deploy --ssh` as a user who has sudo."""

import json
import re

import pytest

from pelm import Learner, StoreError
from tests.system import device
from tests.system.guest import PATIENCE_S, wait_until


def test_the_last_line_names_what_doctor_found(first_install):
    assert re.findall(r"^problem +(\w+)", first_install.stderr, re.MULTILINE) == ["disk"], first_install.stderr
    assert "problems with: disk;" in first_install.stdout.splitlines()[-1]
    assert {"pins", "broker", "log", "port", "service"} <= set(re.findall(r"^ok +(\w+)", first_install.stderr, re.M))


def test_it_learns_over_the_uart_and_from_its_camera_and_syncs(
    watching, line, key_file, tiny_backbone, photos, tmp_path
):
    with device.connect(line) as keyless, pytest.raises(StoreError, match="key"):
        keyless.forget("red")
    with device.connect(line, key_file=key_file) as client:
        assert client.enroll("blue", sorted(photos.glob("blue/[0-3].jpg"))).added == 4
        assert client.enroll("test card", ["camera:0"] * 3).added == 3
        answers = client.predict([photos / "red/0.jpg", photos / "blue/5.jpg", "camera:0"])
        assert [answer.best for answer in answers] == ["red", "blue", "test card"]

        with Learner.create(tmp_path / "host", tiny_backbone, hidden=64) as host:
            host.enroll("green", photos / "green")
            host.sync(client)
            assert client.classes() == host.classes() == {"red": 6, "blue": 4, "test card": 3, "green": 6}
            assert client.info().digest == host.info().digest


def test_a_button_teaches_and_the_watch_sets_a_pin(watching):
    wait_until(
        lambda: watching.run_as_root(f"cat {device.LOG} 2>/dev/null || true"), "the first event is logged", pause_s=3
    )
    assert watching.pin(device.PIN) == 0

    def taught():
        # QEMU's press is short, and a guest that is kept from running for that long misses it.
        watching.press_button()
        return "The button" in device.log(watching)

    wait_until(taught, "the button has taught", pause_s=10)
    wait_until(lambda: watching.pin(device.PIN), "the pin is set")
    wait_until(lambda: "bars" in watching.run_as_root(f"cat {device.LOG}"), "the event is logged", pause_s=2)
    event = json.loads(watching.run_as_root(f"tail -n 1 {device.LOG}"))
    assert (event["state"], event["label"]) == ("known", "bars")
    subscribe = f"mosquitto_sub -u sorter -P '{device.MQTT_PASSWORD}' -t 'pelm/#' --retained-only -W 5 || true"
    wait_until(lambda: "bars" in watching.run(subscribe), "the broker has the event")

    watching.run("sudo systemctl stop pelm")
    assert watching.pin(device.PIN) == 0


def test_one_service_watches_two_regions_and_a_kill_leaves_their_pins_safe(watching, line, key_file):
    with device.connect(line, key_file=key_file) as client:
        for name, box in {"left": (0, 0.5, 0.5, 0.5), "right": (0.5, 0.5, 0.5, 0.5)}.items():
            client.set_region(name, box)
            client.enroll("bars", ["camera:0"] * 3, region=name)
    pins = device.REGION_PINS.values()
    wait_until(lambda: all(map(watching.pin, pins)), "each region has set its pin")
    # A restart would lower the pins too.
    once = "/run/systemd/system/pelm.service.d"
    watching.run_as_root(f"mkdir {once}; printf '[Service]\\nRestart=no\\n' >{once}/once.conf; systemctl daemon-reload")
    watching.run(f"sudo kill -KILL {device.service(watching)['MainPID']}")
    wait_until(lambda: device.service(watching)["SubState"] == "failed", "the service has ended", pause_s=2)
    assert not any(map(watching.pin, pins))


def test_only_the_service_can_read_the_key_and_the_password(watching):
    patterns = f"{device.KEY}\n{device.MQTT_PASSWORD}\n".encode()
    places = (
        "/etc /home /run /tmp /var /dev/shm /usr/local /opt/pelm/current/ /proc/[0-9]*/cmdline /proc/[0-9]*/environ"
    )
    # The journal holds the test's own command that gave the broker its password.
    search = f"sudo grep -rlsF -D skip --exclude-dir=lib --exclude-dir=journal -f - {places} || true"
    copies = watching.run(search, data=patterns).split()
    assert sorted(copies) == ["/opt/pelm/current/private/key-file", "/opt/pelm/current/private/mqtt-password-file"]
    assert set(watching.run(f"sudo stat -c '%U %a' {' '.join(copies)}").splitlines()) == {"pelm 400"}
    assert watching.run_as_root("find /var/lib/pelm/* -perm /077") == ""
    assert watching.run("find /var/tmp /run/lock /dev/shm -maxdepth 1 -name 'pelm-*'") == ""
    said = device.log(watching)
    assert device.KEY not in said and device.MQTT_PASSWORD not in said


def test_the_sandbox_is_tight_even_with_a_network(watching):
    assert device.exposure(watching) < 3


def test_doctor_tries_the_camera_under_the_sandbox_and_times_the_board(watching):
    watching.run("sudo systemctl stop pelm")
    checks, speed = device.doctor(watching, "sudo pelm doctor --speed")
    assert checks["camera"]["status"] == "ok" and "under the service's sandbox" in checks["camera"]["detail"]
    assert 0 < speed["picture_s"] < PATIENCE_S and speed["runtime"].startswith("onnxruntime")

    closed = "/run/systemd/system/pelm.service.d"
    watching.run_as_root(f"mkdir {closed}; printf '[Service]\\nPrivateDevices=yes\\n' >{closed}/closed.conf")
    watching.run("sudo systemctl daemon-reload")
    camera = device.doctor(watching)[0]["camera"]
    assert camera["status"] == "problem" and "works, but not under the service's sandbox" in camera["detail"]
