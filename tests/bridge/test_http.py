"""The HTTP API as curl meets it: its answers, who may call what, and its bounds."""

import base64
import http.client
import io
import json
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from importlib.util import find_spec

import jsonschema_rs
import msgspec
import numpy as np
import pytest
import requests
from PIL import Image

from pelm import Learner, Mark
from pelm.operations import OPERATIONS, Permission
from pelm_bridge import Client
from pelm_bridge.http import guard, listener, messages, tokens
from tests import scenes
from tests.bridge.rig import KEY, LiveCamera, ServerProcess, on_the_network, virtual_cable
from tests.helpers import clusters, need
from tests.host.running import run
from tests.watching.rig import write_clip


class Api:
    def __init__(self, url, secret=KEY.decode()):  # noqa: B008
        self.url, self.headers = url, {"Authorization": f"Bearer {secret}"} if secret else {}

    def send(self, method, path, headers=None, **options):
        with requests.Session() as session:
            session.trust_env = False
            path = path if path.startswith("/") else f"/api/v1/{path}"
            return session.request(
                method, self.url + path, headers=self.headers | (headers or {}), timeout=60, **options
            )

    def get(self, path, **options):
        return self.send("GET", path, **options)

    def post(self, path, data=None, **options):
        return self.send("POST", path, data=data, **options)


@pytest.fixture
def taught(picture_store, photos):
    with Learner.open(picture_store) as learner:
        learner.config(keep_pictures=True)
        learner.learn(photos)
    return picture_store


@pytest.fixture
def no_delay(monkeypatch):
    monkeypatch.setattr(guard, "GUESS_DELAY_S", 0)


def revision(store):
    with Learner.open(store) as learner:
        return learner.summary().revision


def printed(*arguments):
    return [json.loads(line) for line in run(*arguments, "--json").stdout.splitlines()]


def test_it_teaches_and_answers_with_the_commands_keys(picture_store, photos):
    red, blue = (sorted((photos / colour).iterdir()) for colour in ("red", "blue"))
    with on_the_network(picture_store) as site:
        api = Api(site.listener.url)
        assert api.post("predict", red[0].read_bytes()).json()["error"] == "EmptyStoreError"
        first = api.post("enroll?label=r%C3%B6d", red[0].read_bytes()).json()
        form = [("f", (file.name, file.read_bytes())) for file in red]
        assert api.post("enroll?label=r%C3%B6d", files=form).json().items() >= {"added": 5, "skipped": 1}.items()
        listed = {"images": [base64.b64encode(file.read_bytes()).decode() for file in blue]}
        assert api.post("enroll?label=blue", json=listed).json()["added"] == 6
        (answer,) = api.post("predict", red[1].read_bytes(), params={"top": 2, "name": red[1]}).json()
        info = api.get("info").json()
        assert api.get("classes").json() == {"blue": 6, "röd": 6}
        assert [answer] == printed("predict", picture_store, red[1], "--top", 2) and answer["label"] == "röd"
        assert {**info, "solved": 0, "flash_bytes": 0} == {
            **printed("info", picture_store)[0],
            "solved": 0,
            "flash_bytes": 0,
        }
    assert first.keys() == printed("enroll", picture_store, "green", photos / "green")[0].keys()


def test_arguments_come_in_the_query_or_as_json_and_a_retry_acts_once(vector_store):
    x = clusters(9)[0].tolist()
    with on_the_network(vector_store) as site:
        api = Api(site.listener.url)
        for label, vectors in (("a", x[:3]), ("b", x[3:5]), ("c", x[5:])):
            api.post(f"enroll?label={label}", json={"vectors": vectors})
        assert api.post("undo", headers={"Idempotency-Key": "7"}).json()["removed"] == {"c": 4}
        assert api.post("undo", headers={"Idempotency-Key": "7"}).ok
        assert api.post("rename?old=a&new=null").ok and api.post("rename", json={"old": "b", "new": "1"}).ok
        assert api.post("config", json={"set": {"strictness": 0.25}}).json()["strictness"] == 0.25
        ids = [sample["id"] for sample in api.get("history?label=null&samples=true").json()[0]["samples"]]
        assert api.post("remove", params={"ids": ids[:2]}).json()["removed"] == {"null": 2}
        assert api.get("classes").json() == {"1": 2, "null": 1}


def test_a_find_store_is_taught_by_marks_and_answers_within_the_schema(grid_store):
    def png(picture):
        Image.fromarray(np.asarray(picture)).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    with on_the_network(grid_store("find")) as site:
        api = Api(site.listener.url)
        for picture, marks in (scenes.tray(seed) for seed in range(3)):
            given = {"image": base64.b64encode(png(picture)).decode(), "marks": list(map(asdict, marks))}
            assert api.post("mark", json=given).json()["added"] == 1
        (answer,) = api.post("predict?heat=true", png(scenes.tray(100, count=9)[0])).json()
        schema = {**api.get("openapi.json").json(), "$ref": "#/components/schemas/Prediction"}
    assert answer["counts"] == {"bolt": 4, "nut": 5} and "spots" not in answer
    assert len(base64.b64decode(answer["heat"]["values"])) == answer["heat"]["rows"] * answer["heat"]["columns"]
    jsonschema_rs.validate(schema, answer)


def test_bad_requests_name_their_cause_and_change_nothing(taught, photos):
    photo, before = (photos / "red/0.jpg").read_bytes(), revision(taught)
    Image.new("1", (9000, 9000)).save(huge := io.BytesIO(), "PNG")
    with on_the_network(taught, cameras={0: LiveCamera()}, snapshots=True) as site:
        api = Api(site.listener.url)
        for response, status, cause in [
            (api.post("enroll", photo), 400, "`label`"),
            (api.post("enroll?label=a&label=b", photo), 400, "given twice"),
            (api.post("enroll?label=a&colour=red", photo), 400, "`colour`"),
            (api.post("enroll?label=a"), 400, "--data-binary"),
            (api.post("enroll?label=a", str(photos / "red/0.jpg")), 400, "not a picture"),
            (
                api.post("enroll?label=a", files=[("f", ("ok.jpg", photo)), ("f", ("cut.jpg", photo[:900]))]),
                400,
                "cut.jpg",
            ),
            (api.post("enroll?label=a", huge.getvalue()), 400, "9000 × 9000"),
            (api.post("enroll?label=a", json={"vectors": [[1, 2]]}), 400, "picture 1"),
            (api.post("enroll?label=a&camera=1"), 400, "camera:1"),
            (api.get("preview?camera=1"), 400, "camera:1"),
            (api.post("forget", b'{"label": '), 400, "not valid"),
            (api.post("config", json={"set": {"request_id": "a"}}), 400, "no setting"),
            (api.post("forget", iter([bytes(2**20 + 1)])), 413, "1 MiB"),
            (api.get("forget?label=red"), 405, "POST"),
            (api.get("/api/v2/info"), 404, "openapi.json"),
            (api.post("undo", headers={"Origin": "https://other.example"}), 403, "Other sites"),
            (api.post("undo", headers={"Host": "other.example"}), 403, "not a name"),
        ]:
            assert (response.status_code, cause in response.json()["message"]) == (status, True), response.text
    assert revision(taught) == before


def attempts(site, sample):
    """A request for every route, each asking as much as the route can give, with the permission that that needs."""
    most = {"history": {"samples": True}, "config": {"set": {"keep": 0}}, "check": {"repair": True}}
    most |= {"tune": {"known": 0.9}}
    examples = {str: sample, int: 0, list[str]: [sample], list[Mark]: []}
    for endpoint in site.endpoints:
        name = endpoint.path.removeprefix("/api/v1/")
        if (operation := OPERATIONS.get(name)) is None:
            yield endpoint, {}, endpoint.permission
            continue
        fields = msgspec.structs.fields(operation.arguments)
        given = {field.name: examples.get(field.type, "0,0,1,1") for field in fields if field.required}
        given |= most.get(name, {})
        needed = operation.permission(msgspec.convert(given, operation.arguments))
        yield endpoint, {"params" if endpoint.method == "GET" else "json": given}, needed


def test_each_route_gives_no_key_a_wrong_one_and_the_asking_token_only_what_they_should(taught, no_delay):
    before, asked = revision(taught), set()
    with on_the_network(taught, share=True, snapshots=True) as site:
        url = site.listener.url
        token = Api(url).post("tokens", json={"name": "Node-RED"}).json()["secret"]
        for endpoint, options, needed in attempts(site, "red"):
            for secret in (None, "wrong", KEY.decode()[:-1], token[:-1]):
                refused = Api(url, secret).send(endpoint.method, endpoint.path, **options)
                assert refused.status_code == 401 and refused.json().keys() == {"error", "message"}
            status = Api(url, token).send(endpoint.method, endpoint.path, **options).status_code
            assert (status == 403) == (needed is not Permission.ASK), endpoint
            if status != 403 and endpoint.path.startswith(("/api/", "/page/")):
                asked.add(endpoint.path.removeprefix("/api/v1/"))
        assert Api(url, None).get("/no/such/page").status_code == 401
    assert asked == {
        "predict",
        "events",
        "classes",
        "summary",
        "info",
        "standings",
        "regions",
        "solve",
        "openapi.json",
        "/page/state",
    }
    assert revision(taught) == before


@pytest.mark.parametrize(
    ("flags", "withheld", "flag"),
    [
        ({"read_only": True, "share": True, "snapshots": True}, Permission.CHANGE, "--read-only"),
        ({"snapshots": True}, Permission.SHARE, "--share"),
        ({"share": True}, Permission.CAMERA, "--snapshots"),
    ],
)
def test_the_flags_of_serve_hold_for_every_route(taught, flags, withheld, flag):
    before = revision(taught)
    with on_the_network(taught, cameras={0: LiveCamera()}, **flags) as site:
        forbidden = [(endpoint, options) for endpoint, options, needed in attempts(site, "red") if withheld in needed]
        for endpoint, options in forbidden:
            refused = Api(site.listener.url).send(endpoint.method, endpoint.path, **options)
            assert refused.status_code == 403 and flag in refused.json()["message"], endpoint
    assert forbidden and revision(taught) == before


def test_pelms_own_client_can_only_ask_with_the_asking_token(taught, photos, key_file, tmp_path):
    with on_the_network(taught, share=True) as site:
        url = site.listener.url
        (token := tmp_path / "token").write_text(run("token", url, "--key-file", key_file, "--ask", "script").stdout)
        assert printed("predict", url, photos / "red/0.jpg", "--key-file", token)[0]["label"] == "red"
        for command in (["forget", url, "red"], ["review", url], ["backup", url, tmp_path / "b"], ["token", url]):
            assert "key" in run(*command, "--key-file", token, status=1).stderr


def test_a_link_signs_one_browser_in_until_its_token_is_revoked(taught, key_file, no_delay, monkeypatch):
    with on_the_network(taught) as site:
        url = site.listener.url
        link = run("token", url, "--key-file", key_file).stdout.strip().removeprefix(url)
        signed_in = Api(url, None).get(link, headers={"User-Agent": "Mozilla/5.0 (iPhone) Safari"})
        (cookie,) = signed_in.cookies
        assert KEY.decode() not in link + cookie.value and "HttpOnly" in signed_in.headers["Set-Cookie"]
    with on_the_network(taught, url.removeprefix("http://")):
        phone = Api(url, None)
        assert "has been used" in phone.get(link).json()["message"]
        phone.headers["Cookie"] = f"{cookie.name}={cookie.value}"
        assert phone.post("forget?label=red").ok and phone.post("ticket").status_code == 403
        (listed,) = printed("token", url, "--key-file", key_file, "--list")[0]["tokens"]
        assert listed["name"] == "iPhone"
        run("token", url, "--key-file", key_file, "--revoke", listed["id"])
        assert phone.get("info").status_code == 401
        monkeypatch.setattr(tokens, "TICKET_LIFE_S", -1)
        for ticket in (tokens.make_ticket(KEY), KEY.decode(), "9999999999.a.b"):
            assert phone.get(f"/?ticket={ticket}").status_code == 401
    kept = [file for file in (taught.parent / "state").rglob("*") if file.is_file()]
    assert [file.stat().st_mode & 0o777 for file in kept] == [0o600]


def test_guesses_are_slowed_even_in_parallel(vector_store, monkeypatch):
    monkeypatch.setattr(guard, "GUESS_DELAY_S", 0.02)
    with on_the_network(vector_store) as site, ThreadPoolExecutor(8) as pool:
        started = time.monotonic()
        statuses = set(pool.map(lambda guess: Api(site.listener.url, guess).get("info").status_code, "abcdefgh"))
        assert statuses == {401} and time.monotonic() - started >= 0.02 * sum(range(9))
        assert Api(site.listener.url).get("info").ok


def test_uploads_and_connections_are_bounded(vector_store):
    with on_the_network(vector_store) as site, ExitStack() as stack:
        address = ("127.0.0.1", int(site.listener.url.rpartition(":")[2]))
        idle = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(listener.MAX_CONNECTIONS + 5)]
        assert [connection.recv(1) for connection in idle[:5]] == [b""] * 5
        large = http.client.HTTPConnection(*address, timeout=60)
        stack.callback(large.close)
        large.request(
            "POST", "/api/v1/predict", headers={**Api("").headers, "Content-Length": messages.MAX_BODY_BYTES + 1}
        )
        assert large.getresponse().status == 413


def test_sixteen_clients_teach_ask_and_back_up_at_once(vector_store, key_file, tmp_path):
    def work(number):
        vectors = np.random.default_rng(number).normal(size=24) + np.random.default_rng(0).normal(0, 0.05, (300, 24))
        with Client(url, key_file=key_file) as client:
            assert client.enroll(f"class {number}", vectors).added == 300
            assert (
                Api(url).post("predict", json={"vectors": vectors[:1].tolist()}).json()[0]["best"] == f"class {number}"
            )
            if number % 8 == 0:
                client.backup(tmp_path / f"{number}.pelm")

    with on_the_network(vector_store, share=True) as site, ThreadPoolExecutor(16) as pool:
        url = site.listener.url
        list(pool.map(work, range(16)))
        (tmp_path / "all.pelm").write_bytes(Api(url).get("backup").content)
    with Learner.open(tmp_path / "all.pelm") as copy:
        assert list(copy.classes().values()) == [300] * 16


def test_an_enrolment_goes_on_after_the_server_is_killed(vector_store, key_file):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    kills = []

    def kill_once(done, total):
        if done and not kills:
            kills.append(done)
            server.kill()
            server.start()

    with (
        ServerProcess(vector_store, None, "--listen", address, "--key-file", key_file) as server,
        Client(f"http://{address}", key_file=key_file, timeout_s=120) as client,
    ):
        assert client.enroll("a", clusters(600)[0], progress=kill_once).added == 600
        assert 0 < kills[0] < 600 and client.classes() == {"a": 600}


def test_events_are_streamed_and_resumed(taught, photos, tmp_path):
    frames = [
        np.asarray(Image.open(photos / colour / "0.jpg")) for colour in ("red", "green", "blue") for _ in range(6)
    ]
    clip = write_clip(tmp_path / "clip.avi", frames)

    def field(response, name):
        return [line.removeprefix(name) for line in response.text.splitlines() if line.startswith(name)]

    with on_the_network(taught, cameras=[f"0={clip}"]) as site:
        whole = Api(site.listener.url).get("events")
    events = [json.loads(data) for data in field(whole, "data: ")]
    assert whole.headers["Content-Type"].startswith("text/event-stream")
    assert events == printed("watch", taught, "camera:0", "--camera", f"0={clip}") and len(events) == 3
    with on_the_network(taught, cameras=[f"0={clip}"]) as site:
        first = field(Api(site.listener.url).get("events"), "id: ")[0]
        rest = Api(site.listener.url).get("events", headers={"Last-Event-ID": first})
    assert [json.loads(data) for data in field(rest, "data: ")] == events[1:]


def test_one_process_serves_the_line_and_the_network(taught, photos, key_file, tmp_path):
    other = shutil.copytree(taught, tmp_path / "other")
    run("enroll", other, "pink", photos / "red/0.jpg", "--mirror")
    flags = ["--listen", "127.0.0.1:0", "--key-file", key_file, "--share"]
    with virtual_cable() as (device, host), ServerProcess(taught, device, *flags) as server:
        url = server.process.stdout.readline().strip()
        run("sync", other, url, "--key-file", key_file)
        run("forget", host, "blue", "--key-file", key_file)
        assert printed("info", url, "--key-file", key_file)[0]["classes"] == {"green": 6, "pink": 2, "red": 6}
        assert "--key-file" in run("info", url, status=1).stderr
        server.process.terminate()
        assert server.process.wait(60) == 0 and KEY.decode() not in url + server.said()
    assert "Cannot reach" in run("info", url, "--key-file", key_file, status=1).stderr
    assert "--key-file" in run("serve", taught, "--listen", "127.0.0.1:0", status=2).stderr


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_or_breach_of_the_schema(taught, tmp_path):
    need(find_spec("schemathesis"), "needs schemathesis")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    with on_the_network(taught, share=True, snapshots=True) as site:
        command = [
            *(sys.executable, "-m", "schemathesis.cli"),
            "run",
            f"{site.listener.url}/api/v1/openapi.json",
            "--checks",
            f"{checks},unsupported_method",
        ]
        command += ["-H", f"Authorization: Bearer {KEY.decode()}", "--seed", "0", "--max-examples", "5"]
        done = subprocess.run([*command, "--phases", "fuzzing"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
