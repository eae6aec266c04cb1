"""An arm64 Debian in QEMU: a Cortex-A53 with 512 MB, a UART, a V4L2 camera, GPIO pins and a plug to pull.

It can reach nothing, and only its ssh port and one for pelm can be reached, on 127.0.0.1.
"""

import hashlib
import json
import random
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tests.helpers import ROOT

PATIENCE_S = 900
"""For any one step. The longest, an install, takes a fifth of it on an idle core."""
BUTTON_LINE = 3
"""The line of the GPIO chip that QEMU wires to its power button."""
_GPIO_DATA_REGISTER = 0x0903_03FC
_BUILDER = Path(__file__).with_name("build-image.sh")


def image():
    """The folder of the kernel and a blank card, which are built once for each version of their script."""
    folder = ROOT / ".ci-cache" / f"board-{hashlib.sha256(_BUILDER.read_bytes()).hexdigest()[:12]}"
    if not folder.exists():
        for stale in folder.parent.glob("board-*"):
            shutil.rmtree(stale)
        draft = folder.with_name("board-draft")
        draft.mkdir(parents=True)
        subprocess.run(["bash", _BUILDER, draft], check=True)
        draft.rename(folder)
    return folder


def wait_until(condition, what, pause_s=0.5):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(pause_s)
    return result


def _free_port():
    """One below the range that the kernel hands out, so that no other test takes it while the guest is off."""
    for port in random.sample(range(20_000, 30_000), 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


class Guest:
    def __init__(self, folder, uart):
        """`uart` is the host's port that the guest's is wired to. `folder` holds the card, snapshots and logs."""
        self.folder, self._uart, self._image, self._qemu = folder, uart, image(), None
        self._card = folder / "card.qcow2"
        self.web_port = _free_port()
        """It has the same number on the host and in the guest, so that a URL which pelm prints works on both."""
        if not self._card.exists():
            backing = ["-b", self._image / "card.img", "-F", "raw"]
            subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", *backing, self._card], check=True)

    def power_on(self, snapshot=None):
        """Boot from the card as it is, or go back to the moment of a `save`. Returns once ssh answers."""
        self._port = _free_port()
        with socket.socket(socket.AF_UNIX) as listener:
            (self.folder / "qmp").unlink(missing_ok=True)
            listener.bind(str(self.folder / "qmp"))
            listener.listen()
            listener.settimeout(120)
            self._qemu = subprocess.Popen(self._command(snapshot), stdin=subprocess.DEVNULL)
            with listener.accept()[0] as connection:
                self._monitor = connection.makefile("rw")
        self._monitor.readline()
        self._ask_qemu("qmp_capabilities")
        wait_until(self._log_in, "ssh answers", pause_s=1)

    def _command(self, snapshot):
        options = {
            "-machine": "virt",
            "-cpu": "cortex-a53",
            "-m": "512",
            # Its clock counts instructions, as if at 1 GHz, so no time-out there depends on how busy the host is.
            "-icount": "shift=0",
            "-display": "none",
            "-kernel": self._image / "vmlinuz",
            "-initrd": self._image / "initrd",
            # Without panic=-1 and -no-reboot, a panic would spin a core for good.
            "-append": "console=hvc0 quiet panic=-1 mitigations=off audit=0 cryptomgr.notests init_on_alloc=0",
            # The guest's syncs reach the host's page cache, which outlives the emulator, and need go no further.
            "-drive": f"file={self._card},if=none,id=card,cache=unsafe",
            "-netdev": f"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{self._port}-:22,"
            f"hostfwd=tcp:127.0.0.1:{self.web_port}-:{self.web_port}",
            "-serial": self._uart,
            "-chardev": f"file,id=console,path={self.folder / 'console.log'},append=on",
            "-qmp": f"unix:{self.folder / 'qmp'}",
            **({"-loadvm": snapshot} if snapshot else {}),
        }
        devices = [
            "virtio-blk-pci,drive=card",
            "virtio-net-pci,netdev=net,romfile=",
            "virtio-serial-pci",
            "virtconsole,chardev=console",
            "virtio-rng-pci",
            "qemu-xhci",
        ]
        pairs = [*options.items(), *(("-device", device) for device in devices)]
        return ["qemu-system-aarch64", "-nodefaults", "-no-reboot", *(str(word) for pair in pairs for word in pair)]

    def cut_power(self):
        """Whatever the guest has not synced is lost."""
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self._qemu = None
            self._log_out()
            self._monitor.close()

    def save(self, snapshot):
        self._log_out()
        assert self._ask_qemu("human-monitor-command", **{"command-line": f"savevm {snapshot}"}) == ""
        wait_until(self._log_in, "ssh answers")

    def _ask_qemu(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self._monitor, flush=True)
        while "event" in (reply := json.loads(self._monitor.readline())):
            pass
        assert "return" in reply, reply
        return reply["return"]

    def press_button(self):
        """QEMU raises the line, and lowers it again after 0.1 s."""
        self._ask_qemu("system_powerdown")

    def pin(self, line):
        """The level of an output, read from the GPIO controller's own register."""
        shown = self._ask_qemu("human-monitor-command", **{"command-line": f"xp /1wx {_GPIO_DATA_REGISTER}"})
        return int(shown.split()[-1], 16) >> line & 1

    def plug_in_adapter(self, port):
        """A USB serial adapter, /dev/ttyUSB0 in the guest, wired to the host's `port`."""
        self._ask_qemu("chardev-add", id="adapter", backend={"type": "serial", "data": {"device": port}})
        self._ask_qemu("device_add", driver="usb-serial", chardev="adapter")

    def ssh_options(self):
        """With these, ssh finds the guest under any host name, and uses none of the user's keys."""
        return [
            "HostName=127.0.0.1",
            f"Port={self._port}",
            "HostKeyAlias=board",
            f"UserKnownHostsFile={self._image / 'known_hosts'}",
            f"IdentityFile={self._image / 'user_key'}",
            "IdentitiesOnly=yes",
            "IdentityAgent=none",
            "ProxyCommand=none",
            "BatchMode=yes",
            # The default exchange is post-quantum, and takes the guest seconds.
            "KexAlgorithms=curve25519-sha256",
        ]

    def _ssh(self, *arguments):
        options = [*self.ssh_options(), f"ControlPath={self.folder / 'ssh'}"]
        return ["ssh", "-F", "none", *(f"-o{option}" for option in options), "root@board", *arguments]

    def _log_in(self):
        """One connection carries all later commands, since each login takes the guest seconds."""
        assert self._qemu.poll() is None, (self.folder / "console.log").read_text(errors="replace")
        command = self._ssh("-M", "-N", "-f", "-oConnectTimeout=10")
        return subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode == 0

    def _log_out(self):
        subprocess.run(self._ssh("-Oexit"), capture_output=True)

    def run_as_root(self, script, status=0, data=b""):
        """All that a shell script prints, run in maker's home. A `status` of None allows any."""
        command = self._ssh(f"cd /home/maker && exec {shlex.join(['sh', '-ec', script])}")
        done = subprocess.run(command, input=data, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=PATIENCE_S)
        said = done.stdout.decode(errors="replace")
        assert status in (None, done.returncode) and "Traceback" not in said, said
        return said

    def run(self, script, status=0, data=b""):
        """The same as `maker`, the board's owner, who has sudo."""
        as_maker = ["setpriv", "--reuid=maker", "--regid=maker", "--init-groups", "--reset-env"]
        return self.run_as_root(shlex.join([*as_maker, "sh", "-ec", script]), status, data)

    def journal(self):
        """The end of what the service and systemd have said about it. Empty if the power is off."""
        command = self._ssh("journalctl --unit=pelm --lines=80")
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S).stdout if self._qemu else ""
