"""Who is let in, and what a request may hold. No browser is needed."""

import http.client
import json
import shutil
import socket
import ssl
import subprocess
from contextlib import closing
from urllib.parse import urlencode, urlsplit

import pytest

from pelm_bridge.http.page import takes
from pelm_bridge.http.page.routes import MAX_JSON_BYTES, MAX_UPLOAD_BYTES
from pelm_bridge.http.page.server import is_our_name
from tests.bridge.rig import wait_for
from tests.helpers import need
from tests.host.running import run
from tests.page import scenes
from tests.page.rig import page_server, summary


@pytest.fixture
def url(store):
    with page_server(store) as url:
        wait_for(lambda: call(url, "state")["result"]["phase"] == "ready")
        yield url


def request(url, path, body=None, headers=None):
    """`path` is under the secret unless it starts with a slash."""
    address = urlsplit(url)
    with closing(http.client.HTTPConnection(address.netloc, timeout=60)) as connection:
        whole = path if path.startswith("/") else address.path + path
        connection.request("GET" if body is None else "POST", whole, body, headers or {})
        response = connection.getresponse()
        response.content = response.read()
        return response


def call(url, route, **fields):
    return json.loads(request(url, f"api/{route}", json.dumps(fields)).content)


def add(url, take, picture):
    return json.loads(request(url, f"api/add?{urlencode({'take': take, 'name': 'a.jpg'})}", picture).content)


def test_every_request_needs_the_secret(url, taught):
    secret = urlsplit(url).path.strip("/")
    for prefix in ("/", f"/{secret[:-1]}/", f"/{secret}x/", f"/x/{secret}/", "/%C3%A9%FF/"):
        for path, body in (("", None), ("main.js", None), ("api/forget", '{"label": "red"}')):
            assert request(url, prefix + path, body).status == 403
    assert "red" in summary(taught).classes
    assert call(url, "forget", label="red")["result"]["removed"] == {"red": 12}


def test_other_sites_and_host_names_are_refused_even_with_the_secret(url):
    port = urlsplit(url).port
    for headers in (
        {"Host": f"pelm.example:{port}"},
        {"Host": f"localhost.example:{port}", "Origin": f"http://localhost.example:{port}"},
        {"Host": "["},
        {"Origin": "http://pelm.example"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ):
        assert request(url, "api/state", "{}", headers).status == 403, headers
    assert request(url, "main.js", None, {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"}).status == 403
    assert request(url, "", None, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}).status == 200
    # As through an SSH tunnel from another port.
    assert request(url, "api/state", "{}", {"Host": "localhost:9", "Origin": "http://localhost:9"}).status == 200


def test_beyond_loopback_only_addresses_and_the_machines_own_names_are_ours():
    machine = socket.gethostname().lower()
    assert all(is_our_name(name, "0.0.0.0") for name in ("192.0.2.7", "::1", machine, f"{machine}.local"))
    assert not any(is_our_name(name, "0.0.0.0") for name in ("pelm.example", f"{machine}.example", ""))
    assert not is_our_name("192.0.2.7", "127.0.0.1")


def test_only_the_pages_own_files_are_served_and_under_a_strict_policy(url):
    for path in ("../routes.py", "..%2Froutes.py", "%2E%2E/routes.py", "types.d.ts", "static/main.js"):
        assert request(url, path).status == 404
    assert request(url, "main.js").getheader("Content-Type").startswith("text/javascript")
    policy = request(url, "").getheader("Content-Security-Policy")
    assert "default-src 'none'" in policy and "unsafe" not in policy and "frame-ancestors 'none'" in policy
    assert call(url, "picture", id="../store.db")["failure"]["kind"] == "InputError"


def test_a_body_is_bounded_whether_or_not_it_states_its_length(url):
    assert request(url, "api/answer?name=a&top=1", b"", {"Content-Length": str(MAX_UPLOAD_BYTES + 1)}).status == 413
    assert request(url, "api/state", iter([b"{}".ljust(MAX_JSON_BYTES)])).status == 200
    assert request(url, "api/state", iter([b"{}".ljust(MAX_JSON_BYTES + 1)])).status == 413


def test_malformed_fields_are_refused_and_change_nothing(url, taught):
    before = summary(taught)
    for route, body in (
        ("forget", "red"),
        ("forget", "[" * 100_000),
        ("forget", '{"label": ["red"]}'),
        ("rename", '{"old": "red", "new": "\\ud800"}'),
        ("remove", '{"ids": [1]}'),
        ("config", '{"strictness": NaN}'),
        ("config", '{"strictness": true}'),
        ("preview", '{"camera": "/dev/video0", "side": 320}'),
        ("model", '{"format": "../x"}'),
    ):
        assert request(url, f"api/{route}", body).status == 400, body[:40]
    assert summary(taught) == before


def test_a_take_whose_tab_went_silent_is_dropped_and_takes_are_bounded(url, store, monkeypatch):
    begun = [call(url, "begin", label="red", kind="thing")["result"] for _ in range(takes.MAX_TAKES)]
    assert add(url, begun[0], scenes.jpeg("red", 0)) == {"result": "kept"}
    assert "under way already" in call(url, "begin", label="red", kind="thing")["failure"]["message"]
    with monkeypatch.context() as patch:
        patch.setattr(takes, "ABANDONED_AFTER_S", 0)
        wait_for(lambda: not any(activity["take"] for activity in call(url, "state")["result"]["activities"]))
    assert call(url, "finish", take=begun[0])["failure"]["kind"] == "CancelledError"
    assert summary(store).classes == {}


def test_with_a_certificate_the_page_is_served_over_https(store, tmp_path):
    need(shutil.which("openssl"), "needs openssl")
    pem = tmp_path / "pelm.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    with page_server(store, "localhost:0", certificate=pem) as url:
        address = urlsplit(url)
        trust = ssl.create_default_context(cafile=pem)
        with closing(http.client.HTTPSConnection(address.netloc, timeout=60, context=trust)) as connection:
            connection.request("POST", f"{address.path}api/state", "{}", {"Origin": f"https://{address.netloc}"})
            assert connection.getresponse().status == 200


def test_flags_that_can_never_work_are_refused_at_the_start(store, tmp_path):
    def refusal(*flags):
        done = run("teach", store, "--no-browser", *flags, status=1)
        assert done.stdout == ""
        return done.stderr

    for address in ("8000", "localhost", "localhost:http", "localhost:99999", "http://localhost:80"):
        assert "--listen takes HOST:PORT" in refusal("--listen", address)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "a free port" in refusal("--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert "--certificate" in refusal("--certificate", tmp_path / "absent.pem")
    assert "no video file" in refusal("--camera", f"0={tmp_path / 'absent.avi'}")
