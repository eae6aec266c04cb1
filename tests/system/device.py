"""pelm in the guest, as its user and the line's peer see it."""

import json
import re

from pelm import Learner
from pelm_bridge import Client
from tests.system.guest import PATIENCE_S, wait_until

STORE = "/var/lib/pelm/store"
LOG = "/var/log/pelm/events.jsonl"
VERDICT = "/run/verdict"
KEY = "the key of the emulated board"
MQTT_PASSWORD = "the password of its broker"
PIN = 5
REGION_PINS = {"left": 6, "right": 7}
DIM, HIDDEN = 24, 16
TAUGHT = 12
"""How many of `pairs` the device learned before its upgrade."""


def connect(port, **options):
    """Patient, since the board may be booting."""
    return Client(port, connect_timeout_s=PATIENCE_S, timeout_s=PATIENCE_S, **options)


def digest_of(samples, folder):
    """What this machine makes of (vector, label) pairs."""
    with Learner.create(folder, dim=DIM, hidden=HIDDEN) as learner:
        learner.learn(samples)
        return learner.info().digest


def service(guest):
    shown = guest.run("systemctl show pelm --property=MainPID,SubState,NRestarts,StatusText")
    return dict(line.split("=", 1) for line in shown.splitlines())


def log(guest):
    """The service's own lines."""
    return guest.run_as_root("journalctl --identifier=pelm --output=cat")


def store_hashes(guest):
    return guest.run_as_root(f"cd {STORE}; sha256sum *")


def doctor(guest, command="sudo pelm doctor"):
    """Its checks by name, the worst of each, and the figures of `--speed`."""
    said = guest.run(f"{command} --json", status=None)
    report = json.loads(said[said.index('{"ok"') :].splitlines()[0])
    checks = sorted(report["checks"], key=lambda check: check["status"] == "problem")
    return {check["check"]: check for check in checks}, report.get("speed")


def exposure(guest, unit="pelm"):
    """systemd's own judgement of a sandbox, from 0 to 10."""
    said = guest.run(f"systemd-analyze security {unit}")
    return float(re.search(r"Overall exposure level for \S+ ([0-9.]+)", said)[1])


def commands_in(advice):
    return re.findall(r"`([^`]+)`", advice)


def start_installer(guest):
    """Apart from ssh, whose connection a snapshot does not keep."""
    script = "sh bundle/install.sh >install.log 2>&1; echo $$? >install.status"
    guest.run_as_root(f"systemd-run --quiet --same-dir sh -c '{script}'")


def installer_status(guest):
    """None while it runs."""
    status = guest.run("cat install.status 2>/dev/null || true").strip()
    return int(status) if status else None


def is_on_trial(guest):
    return guest.run("ls /run/systemd/system").split().count("pelm.service") == 1


def end_trial(guest, passes):
    """All that the installer printed."""
    guest.run_as_root(f"echo {0 if passes else 1} >{VERDICT}")
    wait_until(lambda: installer_status(guest) is not None, "the installer ends", pause_s=5)
    said = guest.run("cat install.log")
    assert installer_status(guest) == (0 if passes else 1), said
    return said
