"""The first release, unpacked from git's history, for tests that run it beside today's code."""

import atexit
import functools
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from tests.helpers import ROOT, need

COMMIT = "152822c"
PARTS = ("edge", "export", "firmware_bridge", "host_tools")


@dataclass(frozen=True)
class Release:
    folder: Path

    @property
    def environment(self):
        """For a process in which the release's packages hide the installed ones."""
        return {**os.environ, "PYTHONPATH": os.pathsep.join(str(self.folder / part) for part in PARTS)}

    @property
    def command(self):
        """Its `pelm`, to be started with `environment`."""
        return [sys.executable, "-m", "pelm_host"]

    def run(self, *command, status=0, **options):
        options = {"timeout": 600, "input": "", "env": self.environment, **options}
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def python(self, code, *arguments, **options):
        return self.run(sys.executable, "-c", code, *arguments, **options)

    def pelm(self, *arguments, **options):
        return self.run(*self.command, *arguments, **options)

    def pelm_json(self, *arguments, **options):
        return json.loads(self.pelm(*arguments, "--json", **options).stdout)


@functools.cache
def the_release():
    need(shutil.which("git"), "needs git")
    # The checkout may be another user's, as in CI, and git would then refuse to read it.
    git = ["git", "-c", "safe.directory=*", "-C", str(ROOT)]
    archive = subprocess.run([*git, "archive", "--format=zip", COMMIT], capture_output=True)
    need(archive.returncode == 0, f"needs the commit {COMMIT} in git's history")
    folder = Path(tempfile.mkdtemp(prefix="pelm-release-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    return Release(folder)
