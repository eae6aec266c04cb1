"""The page's own routes and its command, with no browser. tests/bridge has who is let in."""

import http.client
import json
import socket
import webbrowser
import zipfile
from contextlib import closing
from io import BytesIO
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest

from pelm_bridge.http.app import Site
from pelm_bridge.http.page import takes
from tests import scenes as parts
from tests.helpers import wait_until
from tests.host.running import run
from tests.page import scenes
from tests.page.rig import page_server, summary


@pytest.fixture
def link(store):
    with page_server(store) as link:
        wait_until(lambda: call(link, "state")["phase"] == "ready")
        yield link


def request(link, path, body=None):
    address = urlsplit(link)
    headers = {"Authorization": f"Bearer {parse_qs(address.query)['ticket'][0]}"}
    with closing(http.client.HTTPConnection(address.netloc, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        response.content = response.read()
        return response


def call(link, route, file=None, **fields):
    query = urlencode({"fields": json.dumps(fields)}) if file else ""
    return json.loads(request(link, f"/page/{route}?{query}", file or json.dumps(fields)).content)


def test_only_the_pages_own_files_are_served(link):
    for path in ("/../routes.py", "/..%2Froutes.py", "/types.d.ts", "/static/main.js"):
        assert request(link, path).status == 404
    assert request(link, "/main.js").getheader("Content-Type").startswith("text/javascript")


def test_malformed_fields_are_refused(link):
    for route, body in (
        ("check_label", "red"),
        ("check_label", '{"label": ["red"]}'),
        ("begin_hold", '{"label": "red", "kind": "thing", "camera": "camera"}'),
        ("add", "a file with no fields"),
        ("model", '{"format": "../x"}'),
    ):
        assert request(link, f"/page/{route}", body).status == 400, body


def test_a_dropped_list_names_only_the_files_that_came_with_it(link, store, photos):
    take = call(link, "begin_drop", count=2)
    rows = f"image,label\n{photos / 'red' / '0.jpg'},red\nown.jpg,green\n"
    call(link, "add", rows.encode(), take=take, name="labels.csv")
    call(link, "add", scenes.jpeg("green", 0), take=take, name="own.jpg")
    call(link, "learn_drop", take=take)
    assert summary(store).classes == {"green": 1}


def test_files_of_one_name_are_all_taught(link):
    take = call(link, "begin_drop", count=3)
    for step in range(3):
        call(link, "add", scenes.jpeg("red", step), take=take, name="image.jpg")
    assert call(link, "enroll_drop", take=take, label="red", kind="thing")["added"] == 3


@pytest.mark.parametrize("task", ["inspect", "find"])
def test_a_new_store_is_made_for_the_task_that_was_chosen(task, tmp_path, monkeypatch):
    monkeypatch.setenv("PELM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("pelm_export.DEFAULT_BACKBONE", "random-cnn")
    with page_server(tmp_path / "new") as link:
        wait_until(lambda: call(link, "state")["phase"] == "absent")
        call(link, "make", task=task)
        wait_until(lambda: call(link, "state")["phase"] == "ready")
    assert summary(tmp_path / "new").task == task


def test_a_dropped_export_teaches_its_boxes(create, tmp_path):
    create(store := tmp_path / "tray", "find").close()
    export = parts.save_yolo(tmp_path / "export", [parts.tray(seed) for seed in range(2)])
    files = [file for file in export.rglob("*") if file.is_file()]
    with page_server(store) as link:
        call(link, "state", fresh=True)
        take = call(link, "begin_drop", count=len(files))
        for file in files:
            call(link, "add", file.read_bytes(), take=take, name=file.relative_to(tmp_path).as_posix())
        assert call(link, "read_drop", take=take)["classes"] == {"bolt": 4, "nut": 6}
        call(link, "learn_drop", take=take)
    assert summary(store).classes == {"bolt": 4, "nut": 6}


def test_a_bad_archive_is_named_as_it_was_dropped(link):
    zipfile.ZipFile(empty := BytesIO(), "w").close()
    for content in (b"no zip", empty.getvalue()):
        take = call(link, "begin_drop", count=1)
        call(link, "add", content, take=take, name="photos.zip")
        message = call(link, "enroll_drop", take=take, label="red", kind="thing")["message"]
        assert "photos.zip" in message and "files.zip" not in message


def test_a_take_whose_tab_went_silent_is_dropped_and_takes_are_bounded(link, store, monkeypatch):
    begun = [call(link, "begin_hold", label="red", kind="thing") for _ in range(takes.MAX_TAKES)]
    assert "under way already" in call(link, "begin_drop", count=1)["message"]
    monkeypatch.setattr(takes, "ABANDONED_AFTER_S", 0)
    call(link, "add", scenes.jpeg("red", 0), take=begun[0], name="a.jpg")
    wait_until(lambda: len(call(link, "state")["activities"]) == takes.MAX_TAKES - 1)
    assert call(link, "finish", take=begun[0])["error"] == "CancelledError"
    assert summary(store).classes == {}


def test_the_link_on_the_browsers_command_line_works_once(store, monkeypatch):
    opened, redeemed = [], []

    def redeem_twice(site):
        wait_until(lambda: opened)
        ticket = parse_qs(urlsplit(opened[0]).query)["ticket"][0]
        redeemed.extend([site.tokens.find(ticket), *(site.tokens.redeem(ticket, "browser") for _ in range(2))])

    monkeypatch.setenv("BROWSER", "any")
    monkeypatch.setattr(webbrowser, "open", opened.append)
    monkeypatch.setattr(Site, "run", redeem_twice)
    printed = run("teach", store, "--listen", "127.0.0.1:0").stdout.strip()
    assert printed != opened[0] and list(map(bool, redeemed)) == [False, True, False]


def test_what_can_never_work_is_refused_at_the_start(store, photos, tmp_path):
    def refusal(target, *flags):
        done = run("teach", target, "--no-browser", *flags, status=1)
        assert done.stdout == ""
        return done.stderr

    assert "--listen takes HOST:PORT" in refusal(store, "--listen", "8000")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "a free port" in refusal(store, "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert "absent.pem" in refusal(store, "--certificate", tmp_path / "absent.pem")
    assert "no video file" in refusal(store, "--camera", f"0={tmp_path / 'absent.avi'}")
    assert "holds other files" in refusal(photos)
