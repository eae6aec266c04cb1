"""Something is wrong with the device, and its owner does just what pelm says."""

import time

from pelm_bridge.cable import virtual_cable
from pelm_host.deploy.device.flags import ServeFlags
from pelm_host.deploy.device.manifest import Manifest, Platform
from pelm_host.deploy.device.systemd import unit_text
from tests.helpers import clusters, pairs
from tests.system import device
from tests.system.guest import wait_until


def assert_it_works(port):
    with device.connect(port) as client:
        assert client.enroll("mended", clusters(2, seed=5)[0]).added == 2
        assert client.predict(clusters(1)[0])[0].best == "c0"


def test_a_getty_on_the_port(upgraded, line):
    upgraded.run_as_root("systemctl stop pelm; systemctl start serial-getty@ttyAMA0")
    wait_until(lambda: "agetty" in upgraded.run("cat /proc/[0-9]*/comm || true").split(), "the getty has the port")
    upgraded.run("sudo systemctl start pelm")
    started = device.service(upgraded)["MainPID"]
    port = device.doctor(upgraded, "pelm doctor")[0]["port"]
    assert port["status"] == "problem" and "A login console" in port["detail"]
    for command in device.commands_in(port["fix"]):
        upgraded.run(command)
    assert_it_works(line)
    assert device.service(upgraded)["MainPID"] == started
    assert device.log(upgraded).count("A login console") == 1


def test_a_port_that_is_absent_is_waited_for(upgraded):
    upgraded.run_as_root("sed -i s/ttyAMA0/ttyUSB0/ /etc/udev/rules.d/99-serial0.rules; udevadm control --reload")
    upgraded.run("sudo rm /dev/serial0; sudo systemctl restart pelm")
    waiting = device.service(upgraded)
    assert "check the cable" in waiting["StatusText"]
    # Longer than RestartSec, so that a service that gave up would be seen to have.
    time.sleep(5)
    with virtual_cable() as (adapter, far_end):
        upgraded.plug_in_adapter(adapter)
        assert_it_works(far_end)
    assert device.service(upgraded)["MainPID"] == waiting["MainPID"]
    assert device.log(upgraded).count("check the cable") == 1


def test_a_store_that_is_damaged_beyond_repair(upgraded, line):
    with device.connect(line) as client:
        client.learn(pairs(60))
    zero = f"dd if=/dev/zero of={device.STORE}/store.db bs=4096 count=1 conv=notrunc status=none"
    upgraded.run_as_root(f"systemctl stop pelm; for block in $(seq 0 2 14); do {zero} seek=$block; done")
    upgraded.run_as_root("systemctl start pelm", status=1)
    assert "is damaged" in device.log(upgraded).splitlines()[-1]
    checks, _ = device.doctor(upgraded)
    assert checks["service"]["status"] == checks["store"]["status"] == "problem"
    repair, salvage = device.commands_in(checks["store"]["fix"])
    upgraded.run(repair, status=1)
    upgraded.run(salvage)
    assert_it_works(line)


def test_a_user_outside_dialout_is_told_how_to_join(upgraded):
    assert "sudo usermod -aG dialout $USER" in upgraded.run("pelm ports")


def test_the_watchdog_restarts_a_service_that_hangs(upgraded, line):
    hung = device.service(upgraded)["MainPID"]
    upgraded.run(f"sudo kill -STOP {hung}")
    wait_until(lambda: device.service(upgraded)["MainPID"] not in (hung, "0"), "it is restarted", pause_s=5)
    assert_it_works(line)
    assert "Watchdog timeout" in upgraded.journal()


_LISTEN = (
    "import socket, time; s = socket.socket(socket.AF_UNIX); s.bind('/tmp/argus_socket'); s.listen(); time.sleep(900)"
)
_CONNECT = "import socket; socket.socket(socket.AF_UNIX).connect('/tmp/argus_socket')"


def test_a_pipeline_reaches_a_camera_daemon_that_starts_later_and_restarts(upgraded):
    """The daemon is a stand-in for a Jetson's nvargus-daemon, which listens on that socket."""
    serving = ServeFlags(("--port=/dev/serial0", "--camera=0=nvarguscamerasrc ! appsink"), camera_kinds=("gstreamer",))
    unit = unit_text(Manifest("0", "orin", Platform.here(), "onnxruntime", serving))
    idle = "[Service]\nType=exec\nWatchdogSec=0\nExecStart=\nExecStart=sleep 900\n"
    upgraded.run(
        "sudo tee /run/systemd/system/jetson.service; sudo systemctl start jetson", data=(unit + idle).encode()
    )
    inside = f'nsenter --mount -t "$(systemctl show jetson -P MainPID)" python3 -Sc "{_CONNECT}"'
    for start in ("first", "second"):
        upgraded.run_as_root(f'rm -f /tmp/argus_socket; systemd-run --quiet --unit={start} python3 -Sc "{_LISTEN}"')
        wait_until(
            lambda: upgraded.run_as_root(f'python3 -Sc "{_CONNECT}" 2>/dev/null && echo up || true'), "it listens"
        )
        upgraded.run_as_root(inside)
    assert device.exposure(upgraded, "jetson") < 3
