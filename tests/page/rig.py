"""A page server on a thread, and a person at a tab."""

import json
import re
import threading
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect

from pelm import Learner
from pelm.inputs.samples import Sample
from pelm_bridge.http.page.routes import Routes
from pelm_bridge.http.page.server import PageServer
from pelm_bridge.http.page.session import Session
from pelm_host.commands.options import Line
from pelm_host.exports import Exports
from pelm_host.targets import open_target
from tests.page import scenes

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def page_server(target, listen="127.0.0.1:0", baud=115200, certificate=None, **options):
    """Its URL."""
    with closing(Session(str(target), lambda: open_target(str(target), Line(baud), threads=1, **options))) as session:
        server = PageServer(Routes(session, Exports(session).handlers), listen, certificate)
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            yield server.url
        finally:
            server.stop()
            thread.join()


def teach(store, label, name=None, steps=range(0, 24, 2), **options):
    """Behind the page's back, as a command would."""
    name = name or label
    with Learner.open(store, threads=1) as learner:
        learner.enroll(label, [Sample(f"{name}-{step}.jpg", scenes.jpeg(name, step)) for step in steps], **options)


def summary(store):
    with Learner.open(store, threads=1) as learner:
        return learner.summary()


def upload(name, content):
    return {"name": name, "mimeType": "image/jpeg", "buffer": content}


class Tab:
    """Finds things as a person or a screen reader does, and notes console errors and outside requests."""

    def __init__(self, context, url):
        self.page = context.new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.faults = []
        own = re.compile(rf"(blob:)?https?://{re.escape(urlsplit(url).netloc)}/")
        self.page.on("console", lambda message: message.type == "error" and self.faults.append(message.text))
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("request", lambda request: own.match(request.url) or self.faults.append(request.url))
        # A region small enough to hold one scene.
        region = json.dumps({"x": 0.5, "y": 0.5, "size": 0.46})
        self.page.add_init_script(f"localStorage['pelm region'] ??= '{region}'")
        self.page.goto(url)
        self.answer = self.page.locator("#answer-label")
        self.notices = self.page.locator("#notices")

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def card(self, label):
        return self.page.locator(".class").filter(has=self.page.get_by_role("heading", name=label, exact=True))

    def expect_classes(self, *labels):
        expect(self.page.locator("#things h3")).to_have_text(list(labels))

    def open_tab(self, name):
        self.page.get_by_role("tab", name=name).click()

    def open_class(self, label):
        self.page.get_by_role("button", name=f"Open {label}:").click()
        return self.page.get_by_role("dialog", name=label, exact=True)

    def agree(self, action, label=None):
        """Answers the topmost question."""
        question = self.page.locator("dialog:not([id])")
        if label is not None:
            question.get_by_label("Class").fill(label)
        self.button(action, question).click()

    def add_class(self, label):
        self.page.get_by_label("Name of a new class").fill(label)
        self.page.keyboard.press("Enter")
        expect(self.button(f"Hold to teach {label}")).to_be_focused()

    def look_at(self, name):
        region = self.page.locator("#region")
        region.hover()
        view, (x, y) = self.page.locator("#view").bounding_box(), scenes.centre_of(name)
        self.page.mouse.down()
        self.page.mouse.move(view["x"] + x * view["width"], view["y"] + y * view["height"])
        self.page.mouse.up()

    def press(self, label):
        expect(self.page.locator("#stage-title:visible", has_text="Starting")).to_have_count(0)
        self.button(f"Hold to teach {label}").hover()
        self.page.mouse.down()

    def wait_for_frames(self, label):
        """Four or more."""
        expect(self.card(label).locator(".tally")).to_contain_text(re.compile(r"\b([4-9]|\d\d+) frames"))

    def hold(self, label):
        self.press(label)
        self.wait_for_frames(label)
        self.page.mouse.up()
        self.expect_learned(label)

    def expect_learned(self, label):
        expect(self.card(label).locator("header")).to_contain_text(re.compile(r"\d+ pictures?"))

    def choose(self, button, files):
        with self.page.expect_file_chooser() as chooser:
            self.button(button).click()
        chooser.value.set_files(files)

    def drop(self, where, *paths):
        """Real files and folders, as a file manager drops them."""
        where.scroll_into_view_if_needed()
        box, devtools = where.bounding_box(), self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            devtools.send("Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 9, "y": box["y"] + 9, "data": data})

    def download(self, button, path):
        with self.page.expect_download() as download:
            self.button(button).click()
        download.value.save_as(path)
        return path
