"""The manual's examples run, and its links lead somewhere.

A page's `sh` and `python` blocks run in order, in a folder that holds the `photos` fixture. Blocks that need a
device or a data set are marked `console` or `py`: their commands and flags must at least exist.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from pelm_host.cli import build_app
from tests.helpers import ROOT, need

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


def blocks(page, *languages):
    return [(kind, code) for kind, code in BLOCK.findall(page.read_text("utf-8")) if kind in languages]


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.mark.slow
@each([page for page in PAGES if blocks(page, "sh", "python")])
def test_the_examples_run(page, photos, default_backbone, tmp_path):
    need(shutil.which("bash"), "needs bash")
    shutil.copytree(photos, tmp_path / "photos")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for kind, code in blocks(page, "sh", "python"):
        command = ["bash", "-euo", "pipefail", "-c", code] if kind == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, input="", capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"


@each([page for page in PAGES if any(" pelm " in code for _, code in blocks(page, "console"))])
def test_commands_that_cannot_run_here_exist_with_their_flags(page):
    text = "".join(code for _, code in blocks(page, "console")).replace("\\\n", " ")
    for line in re.findall(r"\$\s+(?:sudo )?pelm (.*)", text):
        command, words = typer.main.get_command(build_app()), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts}
        assert {word for word in words if word.startswith("-")} <= flags, line


@each(PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}, link


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(([\w/-]+\.md)\)", prose(PAGES[0])))
    assert listed == {page.relative_to(ROOT).as_posix() for page in PAGES[1:]}
