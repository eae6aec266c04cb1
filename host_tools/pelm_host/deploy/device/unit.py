"""The service's systemd unit.

It must mean the same from systemd 237 (JetPack 4) on. That passes over keys that it does not know, but would read an
allow-list of system calls that names a newer group as allowing next to nothing: so calls are denied, not allowed.

Left open on purpose:
- Devices. An allow-list is resolved at start, and would shut out an adapter, a camera or a GPU whose driver loads
  later. ProtectClock= makes such a list. The user's groups decide.
- Memory that is both written and run, which CUDA and GStreamer need.
- Other processes' names, so that the log can say that a getty holds the port.
"""

import re
from pathlib import PurePosixPath

from pelm_host.deploy.device.manifest import PRIVATE, DeployError, Manifest
from pelm_host.deploy.device.paths import CACHE, DEFAULT_USER, HOME, STORE

GROUPS = ("dialout", "video")
GPIO_GROUP = "gpio"

_TEMPLATE = """\
# Each install writes this file anew. To change it for good, run `sudo systemctl edit pelm`.
[Unit]
Description=pelm: learns and recognises things
RequiresMountsFor={release} {store}
# Whatever stops it may be mended hours later, so never give up.
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
SyslogIdentifier=pelm
Restart=always
RestartSec=3
# TensorRT may take minutes to build its engine.
TimeoutStartSec=900
WatchdogSec=60
# The watchdog ends it with SIGABRT, and a core would hold the key.
LimitCORE=0
User={user}
SupplementaryGroups={groups}

ProtectSystem=strict
ProtectHome=read-only
ReadWritePaths={writable}
# Backups pass through the temporary folder, and /tmp may be RAM.
Environment={cache} TMPDIR=/var/tmp
TemporaryFileSystem=/dev/shm:mode=1777
{temporary_folders}

{network}

NoNewPrivileges=yes
CapabilityBoundingSet=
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
    serving = manifest.serving.learning_nothing() if trial_store else manifest.serving
    watch, kinds = serving.watch, set(manifest.camera_kinds)
    writable = [store, *([trial_store] if trial_store else [])]
    if watch and watch.log_folder:
        # With the dash, a log's missing folder does not stop the service.
        writable.append(f"-{watch.log_folder}")
    needs_network = kinds & {"stream", "gstreamer"} or (watch and watch.needs_network)
    flags = serving.flags(f"{release}/{PRIVATE}")
    return _TEMPLATE.format(
        release=_word(release),
        store=_word(store),
        command=command_line([f"{release}/bin/pelm", "serve", trial_store or store, *flags]),
        user=user,
        groups=" ".join([*GROUPS, GPIO_GROUP] if watch and watch.needs_gpio else GROUPS),
        writable=" ".join(map(_word, writable)),
        cache=_word(f"PELM_CACHE={store}/{CACHE}"),
        temporary_folders=_SHARED_TEMPORARY_FOLDERS if "gstreamer" in kinds else _OWN_TEMPORARY_FOLDERS,
        network=_NETWORK if needs_network else _NO_NETWORK,
    )
