"""As much of systemctl as the installer uses: `stand_in_systemctl.py PREFIX VERB ...`.

It runs the unit's ExecStart as its User, with none of its sandbox, and never restarts it. `reboot` is a power cut
and a start. If PREFIX/run/cut-power exists, the next start of a trial kills the installer too.
"""

import grp
import os
import pwd
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

prefix, verb = Path(sys.argv[1]), next(word for word in sys.argv[2:] if not word.startswith("-"))
loaded, pid_file, cut = (prefix / "run" / name for name in ("loaded.service", "pelm.pid", "cut-power"))
enabled = prefix / "etc/systemd/system/multi-user.target.wants/pelm.service"
units = [prefix / folder / "systemd/system/pelm.service" for folder in ("etc", "run", "usr/local/lib")]


def main_pid():
    try:
        pid = int(pid_file.read_text())
        return pid if b"serve" in Path(f"/proc/{pid}/cmdline").read_bytes() else 0
    except OSError:
        return 0


def stop(number=signal.SIGTERM):
    if pid := main_pid():
        os.kill(pid, number)
    while main_pid():
        time.sleep(0.02)
    pid_file.unlink(missing_ok=True)


def reload():
    loaded.parent.mkdir(parents=True, exist_ok=True)
    loaded.write_text(next((unit.read_text() for unit in units if unit.exists()), ""))


def start():
    fields = dict(re.findall(r"^(\w+)=(.*)$", loaded.read_text(), re.MULTILINE))
    user, identity = pwd.getpwnam(fields["User"]), {}
    if user.pw_uid != os.geteuid():
        groups = [grp.getgrnam(name).gr_gid for name in fields["SupplementaryGroups"].split()]
        identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
    command = shlex.split(fields["ExecStart"].replace("%%", "%").replace("$$", "$"))
    with (prefix / "run/journal").open("a") as journal:
        streams = {"stdin": subprocess.DEVNULL, "stdout": journal, "stderr": journal}
        environment = {"PATH": "/usr/bin:/bin", "OPENBLAS_NUM_THREADS": "1"}
        service = subprocess.Popen(command, cwd="/", env=environment, start_new_session=True, **streams, **identity)
    pid_file.write_text(str(service.pid))
    # The process shows no command line while it changes from sh to Python.
    time.sleep(0.2)


if verb == "show":
    print(f"MainPID={main_pid()}")
elif verb == "daemon-reload":
    reload()
elif verb == "stop":
    stop()
elif verb == "restart":
    stop()
    start()
    if cut.exists() and units[1].exists():
        cut.unlink()
        os.kill(os.getppid(), signal.SIGKILL)
elif verb == "enable":
    enabled.parent.mkdir(parents=True, exist_ok=True)
    enabled.unlink(missing_ok=True)
    enabled.symlink_to(next(unit for unit in units if unit.exists()))
elif verb == "disable":
    enabled.unlink()
elif verb == "reboot":
    stop(signal.SIGKILL)
    units[1].unlink(missing_ok=True)
    reload()
    if enabled.exists():
        start()
else:
    sys.exit(f"The stand-in does not know {verb}.")
