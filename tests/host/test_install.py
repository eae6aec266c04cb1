"""Installed outside the checkout, pelm learns and predicts. The new environment borrows this one's dependencies."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from pelm_host.deploy.requirements import HOST_ONLY_PATHS, PACKAGES
from tests.helpers import ROOT, need


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the working tree as it is now, less what git ignores."""
    need(shutil.which("git") and (ROOT / ".git").exists(), "needs git and a clone")
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_pelm_learns_and_predicts(source, repository, tiny_weights, photos, tmp_path):
    home = tmp_path / "venv"
    venv.create(home)
    places = sysconfig.get_paths(
        "venv" if sys.version_info >= (3, 11) else sysconfig.get_default_scheme(), {"base": home}
    )
    python = shutil.which("python", path=places["scripts"])
    # A folder that a .pth file names is not searched for more of them, so an editable pelm stays out of sight.
    with open(os.path.join(places["purelib"], "borrowed.pth"), "w") as file:
        file.write(sysconfig.get_path("purelib"))
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, repository)
    what = next(tmp_path.glob("pelm-*.whl")) if source == "wheel" else f"git+{repository.as_uri()}"
    run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", "--no-compile", what)

    def pelm(*arguments):
        environment = {**os.environ, "PELM_CACHE": str(tmp_path / "cache")}
        return run(shutil.which("pelm", path=places["scripts"]), *arguments, cwd=tmp_path, env=environment)

    pelm("init", "s", "--backbone", tiny_weights, "--hidden", "64")
    pelm("learn", "s", photos)
    assert json.loads(pelm("predict", "s", photos / "blue/0.jpg", "--json"))["best"] == "blue"

    # What `deploy` packs from the installed files is all of the source's.
    (tmp_path / "packed").mkdir()
    code = (
        "import pathlib, pelm; from pelm_host.deploy.requirements import write_own_wheel; "
        "print(pelm.__file__); write_own_wheel(pathlib.Path('packed'), [])"
    )
    assert run(python, "-c", code, cwd=tmp_path).startswith(str(home))
    with zipfile.ZipFile(next(tmp_path.glob("packed/*.whl"))) as packed:
        names = {name for name in packed.namelist() if ".dist-info/" not in name}
    folders = [next(repository.glob(f"*/{package}/__init__.py")).parent for package in PACKAGES]
    source = {p.relative_to(f.parent).as_posix() for f in folders for p in f.rglob("*") if p.is_file()}
    assert names == {name for name in source if not name.startswith(HOST_ONLY_PATHS)} != source
