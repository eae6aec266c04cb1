"""The page, from a wheel that is installed outside the checkout."""

import os
import re
import subprocess
import sys

import pytest
import starlette
from playwright.sync_api import expect

from pelm import Learner
from tests.helpers import ROOT
from tests.page import scenes
from tests.page.rig import summary


@pytest.mark.slow
def test_an_installed_pelm_makes_the_default_store_and_is_taught(visit, stack, default_backbone, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True)
    # With -S no .pth file is read, so the checkout's editable pelm is out of sight, and its dependencies are not.
    libraries = os.path.dirname(starlette.__path__[0])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), libraries])}
    line = [sys.executable, "-S", "-m", "pelm_host", "teach", "--no-browser"]
    process = stack.enter_context(
        subprocess.Popen(line, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True)
    )
    stack.callback(process.kill)

    url = process.stdout.readline().strip()
    assert url.startswith("http://127.0.0.1:")
    tab = visit(url)
    tab.button("Make the store").click()
    tab.wait_for_camera()
    with Learner.open(tmp_path / "my-store") as learner:
        learner.set_square("browser", scenes.SQUARE)
    expect(tab.square).to_have_attribute("style", re.compile("width: 30%"))
    for label in ("red", "green"):
        tab.add_class(label)
        tab.look_at(label)
        tab.hold(label)
    expect(tab.answer).to_have_text("green")
    assert set(summary(tmp_path / "my-store").classes) == {"red", "green"}
