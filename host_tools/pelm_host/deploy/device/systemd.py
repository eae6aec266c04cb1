"""The service: its systemd unit, and starting it.

The unit must mean the same from systemd 237 (JetPack 4) on. That version ignores keys that it does not know, but an
allow-list of system calls that names a newer group would allow next to nothing. So calls are denied, not allowed.

Left open on purpose:
- Devices. An allow-list is resolved at start, and would shut out an adapter, a camera or a GPU whose driver loads
  later. ProtectClock= makes such a list. The user's groups decide.
- Memory that is both written and run, which CUDA and GStreamer need.
- Other processes' names, so that the log can say that a getty holds the port.
"""

import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import SplitResult, urlsplit

from pelm_host.deploy.device.flags import ServeFlags
from pelm_host.deploy.device.manifest import DeployError, Manifest
from pelm_host.deploy.device.paths import CACHE, DEFAULT_USER, HOME, STATE, STORE, UNIT

GROUPS = ("dialout", "video")
GPIO_GROUP = "gpio"
_PORT_TIMEOUT_S = 10.0
_STEADY_S = 3.0

_TEMPLATE = """\
# Each install writes this file anew. To change it for good, run `sudo systemctl edit pelm`.
[Unit]
Description=pelm: learns and recognises things
RequiresMountsFor={release} {store}
# Whatever stops it may be mended hours later, so never give up.
StartLimitIntervalSec=0

[Service]
Type=notify
{commands}
SyslogIdentifier=pelm
Restart=always
RestartSec=3
# TensorRT may take minutes to build its engine.
TimeoutStartSec=900
WatchdogSec=60
# The watchdog ends it with SIGABRT, and a core would hold the key.
LimitCORE=0
UMask=0077
User={user}
SupplementaryGroups={groups}

ProtectSystem=strict
ProtectHome=read-only
ReadWritePaths={writable}
# Backups pass through the temporary folder, and /tmp may be RAM.
Environment={environment} TMPDIR=/var/tmp
TemporaryFileSystem=/dev/shm:mode=1777
{temporary_folders}

{network}

NoNewPrivileges=yes
{capabilities}
ProtectKernelTunables=yes
ProtectKernelModules=yes
ProtectKernelLogs=yes
ProtectControlGroups=yes
ProtectHostname=yes
LockPersonality=yes
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=~@clock @cpu-emulation @debug @module @mount @obsolete @privileged @raw-io @reboot @swap
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
"""
_OWN_TEMPORARY_FOLDERS = "PrivateTmp=yes"
_SHARED_TEMPORARY_FOLDERS = """\
# A Jetson's camera daemon makes /tmp/argus_socket anew at each of its starts, which a private /tmp would miss.
ReadWritePaths=/tmp /var/tmp"""
# libcamera finds its cameras through udev, which speaks netlink.
_NO_NETWORK = "RestrictAddressFamilies=AF_UNIX AF_NETLINK\nIPAddressDeny=any"
_NETWORK = "RestrictAddressFamilies=AF_UNIX AF_NETLINK AF_INET AF_INET6"
_NO_CAPABILITIES = "CapabilityBoundingSet="
_LOW_PORT = "CapabilityBoundingSet=CAP_NET_BIND_SERVICE\nAmbientCapabilities=CAP_NET_BIND_SERVICE"


def _word(text: str) -> str:
    """One word of a unit file, in which no quote or % acts."""
    if not text.isprintable():
        raise DeployError(f"{text!r} holds a character that a unit file cannot; leave it out.")
    if re.fullmatch(r"[\w/.:=,+-]+", text, re.ASCII):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def command_line(words: list[str]) -> str:
    """For ExecStart=, where $ acts too. It starts with sh, since systemd takes no odd character in a program's path."""
    return " ".join(_word(word).replace("$", "$$") for word in ["/bin/sh", *words])


def unit_text(
    manifest: Manifest,
    release: str = str(PurePosixPath("/", HOME, "current")),
    store: str = str(PurePosixPath("/", STORE)),
    user: str = DEFAULT_USER,
    trial_store: str | None = None,
) -> str:
    """With `trial_store` it serves that instead, and learns nothing, since all that it learned would be lost."""
    flags = manifest.serving.read_only() if trial_store else manifest.serving
    pelm, state = f"{release}/bin/pelm", str(PurePosixPath(store).with_name(STATE))
    commands = [f"ExecStart={command_line([pelm, 'serve', trial_store or store, *flags.arguments(release)])}"]
    if pins := flags.values("pin"):
        # A Pi's kernel keeps an output driven after its program has been killed.
        commands.append(f"ExecStopPost=-{command_line([pelm, 'safe-pins', '--', *pins])}")
    writable = [store, *([trial_store] if trial_store else []), *([state] if flags.has("listen") else [])]
    if flags.log_folder:
        # With the dash, a log's missing folder does not stop the service.
        writable.append(f"-{flags.log_folder}")
    address = urlsplit(f"//{flags.value('listen') or ''}")
    return _TEMPLATE.format(
        release=_word(release),
        store=_word(store),
        commands="\n".join(commands),
        user=user,
        groups=" ".join([*GROUPS, GPIO_GROUP] if flags.needs_gpio else GROUPS),
        writable=" ".join(map(_word, writable)),
        environment=" ".join(map(_word, [f"PELM_CACHE={store}/{CACHE}", f"XDG_STATE_HOME={state}"])),
        temporary_folders=_SHARED_TEMPORARY_FOLDERS if "gstreamer" in flags.camera_kinds else _OWN_TEMPORARY_FOLDERS,
        network=_network_rules(flags, address),
        capabilities=_LOW_PORT if address.port and address.port < 1024 else _NO_CAPABILITIES,
    )


def _network_rules(flags: ServeFlags, address: SplitResult) -> str:
    if flags.reaches_out:
        return _NETWORK
    if not flags.has("listen"):
        return _NO_NETWORK
    rules = [_NETWORK, "SocketBindDeny=any", f"SocketBindAllow=tcp:{address.port}"]
    if address.hostname in ("localhost", "127.0.0.1", "::1"):
        rules += ["IPAddressDeny=any", "IPAddressAllow=localhost"]
    return "\n".join(rules)


def run(command: list[str], fix: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    except OSError as error:
        raise DeployError(f"Cannot run {command[0]} ({error.strerror}); {fix}.") from error
    if done.returncode:
        raise DeployError(f"`{' '.join(command)}` failed ({' '.join(done.stderr.split())}); {fix}.")
    return done.stdout


def systemctl(*arguments: str) -> str:
    return run(["systemctl", *arguments], "see `journalctl -u pelm`, or without systemd install with --no-service")


def service_properties(*names: str) -> dict[str, str]:
    lines = systemctl("show", f"--property={','.join(names)}", UNIT).splitlines()
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def main_pid() -> int:
    """0 if the service is not running."""
    return int(service_properties("MainPID").get("MainPID") or 0)


def holds(pid: int, port: str) -> bool:
    device = os.path.realpath(port)
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            if os.readlink(descriptor) == device:
                return True
    return False


def start_serving(port: str | None) -> None:
    """Start the unit that is on disk now. Returns once it has opened its store and its port, and stayed up."""
    systemctl("daemon-reload")
    try:
        systemctl("restart", UNIT)
    except DeployError as error:
        raise _stopped() from error
    pid = main_pid()
    if port:
        _await_port(pid, port)
    time.sleep(_STEADY_S)
    if not pid or main_pid() != pid:
        raise _stopped()


def _await_port(pid: int, port: str) -> None:
    if not os.path.exists(port):
        raise DeployError(f"The port {port} does not exist; turn it on or plug it in, or deploy with another --port.")
    deadline = time.monotonic() + _PORT_TIMEOUT_S
    while not holds(pid, port):
        if not os.path.exists(f"/proc/{pid}"):
            raise _stopped()
        if time.monotonic() > deadline:
            status = service_properties("StatusText").get("StatusText")
            raise DeployError(f"The service cannot open its port. {status}")
        time.sleep(0.5)


def _stopped() -> DeployError:
    line = ""
    with suppress(DeployError):
        line = run(["journalctl", "--identifier=pelm", "--lines=1", "--output=cat", "--quiet"], "").strip()
    saying = f", saying {line!r}" if line else ""
    return DeployError(f"The service stopped as it started{saying}; see `journalctl -u pelm`.")
