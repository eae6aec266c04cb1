"""A page on a thread, a device at the end of a slow line, and a person at a tab."""

import re
import threading
import time
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect

from pelm import Learner
from pelm.inputs.samples import Sample
from pelm_host.commands.options import Line
from pelm_host.commands.teach import teaching_site
from tests.bridge.rig import open_service, running, virtual_cable
from tests.helpers import wait_until
from tests.page import scenes

BAUD = 115200
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def page_server(target, cameras=(), listen="127.0.0.1:0", key_file=None):
    """Yields the page's link."""
    with teaching_site(str(target), Line(BAUD, key_file), listen, cameras=cameras, threads=1) as site:
        thread = threading.Thread(target=site.run)
        thread.start()
        try:
            yield site.link(once=False)
        finally:
            site.stop()
            thread.join()


class Device(ExitStack):
    """A server at the end of a cable that carries 115200 baud. It can be unplugged, stopped and started."""

    def __init__(self, store, **options):
        super().__init__()
        self.store, self.options, self.is_plugged, self.bytes_sent = store, options, True, 0
        self.unplug_when = lambda: False
        self._end, self.port = self.enter_context(virtual_cable(self._carry))
        self._server = self.enter_context(ExitStack())
        self.start()

    def start(self):
        service = self._server.enter_context(open_service(self.store, **self.options))
        self._server.enter_context(running(service, self._end))

    def stop(self):
        self._server.close()

    def _carry(self, end, data):
        time.sleep(len(data) * 10 / BAUD)
        if end == 0:
            self.bytes_sent += len(data)
            self.is_plugged = self.is_plugged and not self.unplug_when()
        return data if self.is_plugged else b""


def teach(store, label, name=None, steps=range(0, 24, 2), **options):
    """Behind the page's back, as a command would."""
    name = name or label
    with Learner.open(store, threads=1) as learner:
        learner.enroll(label, [Sample(f"{name}-{step}.jpg", scenes.jpeg(name, step)) for step in steps], **options)


def summary(store):
    with Learner.open(store, threads=1) as learner:
        return learner.summary()


def kept_scenes(store, label):
    """The name of the scene in each picture that the class keeps."""
    with Learner.open(store, threads=1) as learner:
        ids = [sample.id for enrolment in learner.history(label=label, samples=True) for sample in enrolment.samples]
        return [scenes.name_of(learner.picture(id)) for id in ids]


def upload(name, content):
    return {"name": name, "mimeType": "image/jpeg", "buffer": content}


class Tab:
    """Finds things as a person or a screen reader does, and notes console errors and outside requests."""

    def __init__(self, context, url):
        self.page = context.new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.faults = []
        own = re.compile(rf"(blob:)?https?://{re.escape(urlsplit(url).netloc)}/")
        self.page.on("console", lambda message: self._hear(message))
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("request", lambda request: own.match(request.url) or self.faults.append(request.url))
        self.page.goto(url)
        self._devtools = context.new_cdp_session(self.page)
        self.answer = self.page.locator("#answer-label")
        self.square = self.page.locator("#square .box")
        self.notices = self.page.locator("#notices")

    def _hear(self, message):
        # The browser itself logs each request that is refused or cut off.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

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
        question = self.page.locator("dialog:not([id])").last
        if label is not None:
            question.get_by_label("Class").fill(label)
        self.button(action, question).click()

    def add_class(self, label):
        self.page.get_by_label("Name of a new class").fill(label)
        self.page.keyboard.press("Enter")
        expect(self.card(label)).to_be_visible()

    def look_at(self, name):
        """Drags the square over one of the webcam's scenes."""
        self.square.hover()
        view, (x, y) = self.page.locator("#view").bounding_box(), scenes.centre_of(name)
        self.page.mouse.down()
        self.page.mouse.move(view["x"] + x * view["width"], view["y"] + y * view["height"])
        self.page.mouse.up()

    def wait_for_camera(self):
        expect(self.page.locator("#view:visible, #stage-title:visible:has-text('No preview')")).to_have_count(1)

    def press(self, label):
        self.wait_for_camera()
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

    def expect_recent_picture(self, name):
        picture = self.page.locator("#recent img").first
        wait_until(lambda: scenes.name_of(picture.screenshot()) == name)

    def drag(self, over, box):
        """Draws a box, given as X, Y, W and H in fractions of an element."""
        area, (x, y, width, height) = over.bounding_box(), box
        self.page.mouse.move(area["x"] + x * area["width"], area["y"] + y * area["height"])
        self.page.mouse.down()
        self.page.mouse.move(
            area["x"] + (x + width) * area["width"], area["y"] + (y + height) * area["height"], steps=3
        )
        self.page.mouse.up()

    def touch(self, kind, point=None):
        self._devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point] if point else []})

    def choose(self, button, files):
        with self.page.expect_file_chooser() as chooser:
            self.button(button).click()
        chooser.value.set_files(files)

    def drop(self, where, *paths):
        """Real files and folders, as a file manager drops them."""
        where.scroll_into_view_if_needed()
        box = where.bounding_box()
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            self._devtools.send(
                "Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 9, "y": box["y"] + 9, "data": data}
            )

    def download(self, button, path):
        with self.page.expect_download() as download:
            self.button(button).click()
        download.value.save_as(path)
        return path
