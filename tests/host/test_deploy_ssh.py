"""`deploy --ssh` as a user who has sudo, against Debian's sshd on loopback, with real wheels.

The device is this machine in mount and process namespaces of its own. What it writes to /etc, /usr, /opt and /var
lands in a temporary folder, so useradd, sudo and every path are the real ones. Only systemctl is a stand-in.
"""

import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

from pelm import Learner
from pelm_bridge.cable import virtual_cable
from tests.helpers import need, pelm, pelm_json
from tests.host.deploy_support import CACHE, SET_UP, STAND_IN, alias, connect

BOOT = """\
set -eu
hostname localhost
for top in etc usr opt var; do
    mkdir -p "upper/$top" "work/$top"
    lower=/$top
    [ ! -d "$1/$top" ] || lower=$1/$top:$lower
    mount -t overlay overlay -o "lowerdir=$lower,upperdir=$PWD/upper/$top,workdir=$PWD/work/$top" "/$top"
done
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/sshd
id sshd || useradd --system sshd
useradd --home-dir / --shell /bin/sh --password '*' maker
echo 'maker ALL=NOPASSWD: ALL' >/etc/sudoers.d/maker
install -m 644 "$2" /usr/local/lib/stand_in.py
printf '#!/bin/sh\\nexec /usr/bin/python3 -IS /usr/local/lib/stand_in.py / "$@"\\n' >/usr/local/sbin/systemctl
chmod 755 /usr/local/sbin/systemctl
install -m 644 user_key.pub /etc/ssh/maker_keys
exec /usr/sbin/sshd -D -e -f "$PWD/sshd_config"
"""


@contextmanager
def device_with_sshd(folder):
    """The folder of an `ssh` that knows the host `board`, and no other configuration."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host_key.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nAuthorizedKeysFile /etc/ssh/maker_keys\n"
        "AllowUsers maker\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPidFile none\n"
    )
    (folder / "ssh_config").write_text(
        f"Host board\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user_key\nIdentitiesOnly yes\n"
        f"IdentityAgent none\nUserKnownHostsFile {folder}/known_hosts\nBatchMode yes\n"
    )
    alias(folder / "bin/ssh", shutil.which("ssh"), "-F", folder / "ssh_config")
    apart = ["unshare", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"]
    with (folder / "log").open("w") as log:
        boot = ["sh", "-c", BOOT, "sh", CACHE / "sshd", STAND_IN]
        sshd = subprocess.Popen([*apart, *boot], cwd=folder, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 60
        while "Server listening" not in (folder / "log").read_text():
            assert sshd.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.05)
        yield folder / "bin"
    finally:
        sshd.kill()
        sshd.wait()


@pytest.mark.slow
def test_ssh_installs_upgrades_and_keeps_the_data(tmp_path, tiny_backbone, photos, monkeypatch):
    need((CACHE / "sshd/done").exists() and os.geteuid() == 0, f"needs root and an sshd; {SET_UP}")
    store = tmp_path / "store"
    with Learner.create(store, tiny_backbone, hidden=64) as learner:
        learner.enroll("red", photos / "red")

    def on_device(command):
        return subprocess.run(["ssh", "maker@board", command], capture_output=True, text=True, check=True).stdout

    with device_with_sshd(tmp_path) as commands, virtual_cable() as (port, far_end):
        monkeypatch.setenv("PATH", f"{commands}:{os.environ['PATH']}")
        shutil.chown(port, "root", "dialout")
        os.chmod(port, 0o660)
        deploy = ["deploy", store, "--board", "pi-4", "--port", port, "--python", "/usr/bin/python3", "--ssh"]
        assert "cannot log in" in pelm(*deploy, "stranger@board", status=1).stderr

        assert pelm_json(*deploy, "maker@board")["machine"] == os.uname().machine
        with connect(far_end) as client:
            client.enroll("blue", photos / "blue")
            digest = client.info().digest
        first = on_device("ls /opt/pelm/releases").split()

        said = pelm(*deploy, "maker@board", "--baud", 230400).stderr
        assert "Kept the device's own store" in said
        # The doctor rightly finds this device's one fault.
        assert re.findall(r"^problem +(\w+) +The store is on (\w+)", said, re.MULTILINE) == [("disk", "overlay")]
        assert said.count("problem") == 1
        with connect(far_end) as client:
            assert client.info().digest == digest
            assert [p.best for p in client.predict([photos / "blue/0.jpg", photos / "red/0.jpg"])] == ["blue", "red"]
        (second,) = on_device("ls /opt/pelm/releases").split()
        running = on_device("pid=$(cat /run/pelm.pid); stat -c %U /proc/$pid; cat /proc/$pid/cmdline")
        assert [second] != first and running.startswith("pelm\n") and second in running and "--baud=230400" in running
        owned = on_device("find /opt/pelm /var/lib/pelm -user pelm -prune | sort")
        assert owned.split() == ["/var/lib/pelm/backups", "/var/lib/pelm/store"]
        assert on_device("systemd-analyze verify /usr/local/lib/systemd/system/pelm.service 2>&1") == ""
        assert not list((tmp_path / "upper/var/tmp").glob("pelm-*"))

        on_device("sudo pelm-uninstall --purge")
        assert on_device("getent passwd pelm; find /opt /var/lib /usr/local/bin -maxdepth 1 -name 'pelm*'") == ""
