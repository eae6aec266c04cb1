"""The device on the network, reached by just the lines that `deploy --listen` printed."""

import json
import re
import shlex
import subprocess
import threading

import pytest
from playwright.sync_api import expect

from pelm import Learner
from tests.helpers import need, pelm, pelm_json
from tests.page import scenes
from tests.page.browser import CHROMIUM, chromium, write_webcam
from tests.page.rig import Tab
from tests.system.guest import PATIENCE_S, wait_until


class Curl:
    def __init__(self, deployed):
        self.line = re.search(r"^This asks the device: (.+)$", deployed.stdout, re.MULTILINE)[1]
        self.url = re.search(r"https://[^/]+", self.line)[0]

    def __call__(self, path="info", picture=None):
        """Return the device's reply, or None if there is none."""
        command = self.line.removesuffix("info") + shlex.quote(path) + " --silent --fail"
        command += f" --data-binary @{shlex.quote(str(picture))}" if picture else ""
        done = subprocess.run(["sh", "-c", command], capture_output=True, timeout=PATIENCE_S)
        return None if done.returncode else json.loads(done.stdout)


@pytest.fixture
def curl(watching, first_install):
    return Curl(first_install)


def test_a_power_cut_loses_nothing_and_then_curl_sync_and_the_page_work(
    watching, curl, first_install, key_file, tiny_backbone, photos, tmp_path
):
    acknowledged = []

    def teach():
        while curl(f"enroll?label=class+{len(acknowledged)}", photos / "green/0.jpg"):
            acknowledged.append(f"class {len(acknowledged)}")

    teacher = threading.Thread(target=teach)
    teacher.start()
    wait_until(lambda: len(acknowledged) >= 3 or not teacher.is_alive(), "some enrolments are done", pause_s=0.01)
    watching.cut_power()
    teacher.join()
    watching.power_on()
    classes = wait_until(curl, "the device answers again", pause_s=5)["classes"]
    assert len(acknowledged) >= 3
    assert set(acknowledged) <= classes.keys() <= {"red", *acknowledged, f"class {len(acknowledged)}"}

    for number in range(3):
        assert curl("enroll?label=blue", photos / f"blue/{number}.jpg")["added"] == 1
    assert curl("predict", photos / "blue/5.jpg")[0]["best"] == "blue"

    with Learner.create(tmp_path / "host", tiny_backbone, hidden=64) as host:
        host.enroll("green", photos / "green")
    pelm("sync", tmp_path / "host", curl.url, "--key-file", key_file, timeout=PATIENCE_S)
    assert pelm_json("info", tmp_path / "host")["digest"] == curl()["digest"]

    need(CHROMIUM, "needs chromium on PATH")
    link = re.search(r"https://\S+ticket=\S+", first_install.stdout)[0]
    expect.set_options(timeout=1000 * PATIENCE_S)
    with chromium(write_webcam(tmp_path / "unused.y4m", [scenes.scene("red", 0)], 1)) as browser:
        tab = Tab(browser.new_context(ignore_https_errors=True), link)
        tab.page.set_default_timeout(1000 * PATIENCE_S)
        tab.add_class("test card")
        tab.hold("test card")
    # The browser was refused its own webcam, so the frames can only have been the board's.
    assert pelm_json("predict", curl.url, "camera:0", "--key-file", key_file)["best"] == "test card"
