"""MQTT, against a real broker."""

import json
import re
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading

import pytest
from jinja2 import StrictUndefined
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pelm import Event
from pelm.watching import WatchOptions
from pelm.watching.outputs import mqtt
from pelm.watching.outputs.queued import QueuedOutput
from pelm_host.doctor.outputs import check_outputs
from tests.helpers import need
from tests.host.running import run
from tests.watching.broker import payloads, publisher
from tests.watching.rig import HOSTILE_LABEL, free_port, wait_for

AVAILABILITY = "pelm/belt/availability"


def times(messages):
    return [json.loads(payload)["time"] for payload in payloads(messages, "pelm/belt/event")]


def test_a_watch_publishes_what_it_prints_and_is_discovered(broker, store, clip):
    broker.start()
    with broker.listener() as messages:
        flags = [f"--camera=0={clip}", f"--mqtt=mqtt://127.0.0.1:{broker.port}", "--mqtt-name=belt", "--json"]
        printed = run("watch", store, "camera:0", *flags).stdout.splitlines()
        wait_for(lambda: payloads(messages, AVAILABILITY)[-2:] == ["online", "offline"])
    assert payloads(messages, "pelm/belt/event") == printed and json.loads(printed[4])["label"] == HOSTILE_LABEL
    assert all(re.fullmatch(r"[a-z_/]+", message.topic) for message in messages)

    with broker.listener() as retained:
        wait_for(lambda: len(retained) == 6)
    assert payloads(retained, "pelm/belt/state") == printed[-1:] and payloads(retained, AVAILABILITY) == ["offline"]
    configs = {m.topic: json.loads(m.payload) for m in retained if m.topic.startswith("homeassistant/")}
    assert len({config["unique_id"] for config in configs.values()}) == 4
    for topic, config in configs.items():
        # As Home Assistant's pages on MQTT discovery, MQTT Sensor and MQTT Event have it.
        component = re.fullmatch(r"homeassistant/(sensor|event)/[a-zA-Z0-9_-]+/config", topic)[1]
        assert config["device"]["identifiers"] and config["origin"]["name"] and config["name"]
        assert config.get("availability_topic") == (AVAILABILITY if component == "sensor" else None)
        shown = [render(config["value_template"], payload) for payload in payloads(messages, config["state_topic"])]
        if component == "event":
            assert {json.loads(text)["event_type"] for text in shown} <= set(config["event_types"])
            assert json.loads(shown[3])["label"] == HOSTILE_LABEL
        elif config["name"] == "Label":
            assert shown[-3:] == ["red", HOSTILE_LABEL, "empty"]
        else:
            assert shown and all(text in ("known", "empty") or 0 <= float(text) <= 1 for text in shown)


def render(template, payload):
    jinja = ImmutableSandboxedEnvironment(undefined=StrictUndefined)
    return jinja.from_string(template).render(value_json=json.loads(payload))


def test_events_keep_their_order_through_a_late_start_and_a_restart(broker, caplog):
    broker.start("persistence true")
    with broker.listener(lasting=True):
        pass
    broker.close()
    with publisher(broker.options) as output:
        for second in range(30):
            output.send(Event(second, "known", "bolt", 1))
        wait_for(lambda: "Cannot reach the broker" in caplog.text)
        broker.start("persistence true")
        with broker.listener(lasting=True) as before:
            wait_for(lambda: 29 in times(before))
        for second in range(30, 90):
            output.send(Event(second, "empty", None, 0))
            if second == 60:
                broker.close()
        broker.start("persistence true")
        with broker.listener(lasting=True) as after:
            wait_for(lambda: 89 in times(after))
    # One that was in flight may come twice.
    assert list(dict.fromkeys(times(before + after))) == list(range(90)) and times(after) == sorted(times(after))


def test_a_broker_that_has_forgotten_everything_is_told_again(broker):
    broker.start()
    with publisher(broker.options) as output:
        with broker.listener() as messages:
            output.send(event := Event(1, "known", "bolt", 1))
            wait_for(lambda: times(messages))
        broker.close()
        broker.start()
        with broker.listener() as messages:
            wait_for(lambda: len({message.topic for message in messages} - {"pelm/belt/event"}) >= 6)
            assert payloads(messages, "pelm/belt/state")[-1] == event.to_json()
            assert payloads(messages, AVAILABILITY)[-1] == "online"
            output.pause()
            wait_for(lambda: payloads(messages, AVAILABILITY)[-1] == "offline")


def test_the_will_tells_of_a_watch_that_died(broker, monkeypatch):
    clients, make_client = [], mqtt.make_client
    monkeypatch.setattr(mqtt, "make_client", lambda *given: clients.append(make_client(*given)) or clients[-1])
    broker.start()
    with broker.listener() as messages, publisher(broker.options) as output:
        output.send(Event(1, "empty", None, 0))
        wait_for(lambda: times(messages))
        earlier = len(messages)
        clients[0].socket().shutdown(socket.SHUT_RDWR)
        wait_for(lambda: payloads(messages[earlier:], AVAILABILITY)[:1] == ["offline"])


def test_a_video_fails_with_the_count_when_the_broker_is_down(store, clip, monkeypatch):
    monkeypatch.setattr(mqtt, "PATIENCE_S", 0.1)
    done = run("watch", store, "camera:0", f"--camera=0={clip}", f"--mqtt=127.0.0.1:{free_port()}", status=1)
    assert len(done.stdout.splitlines()) == 6 and "The broker did not take 6 of 6 events" in done.stderr


def test_a_denial_is_reported_and_fails_a_video_unless_it_is_only_of_the_discovery(broker, store, clip, tmp_path):
    flags = [f"--camera=0={clip}", f"--mqtt=127.0.0.1:{broker.port}"]
    (tmp_path / "acl").write_text("topic readwrite pelm/open/#\ntopic write pelm/shut/availability\n")
    broker.start("acl_file acl")
    said = run("watch", store, "camera:0", *flags, "--mqtt-name=shut", status=1).stderr
    assert "denies pelm/shut/event (Not authorized)" in said and "did not take 6 of 6" in said
    assert run("watch", store, "camera:0", *flags, "--mqtt-name=open").stderr.count("denies homeassistant/") == 1


@pytest.mark.parametrize("refusal", [b"\x20\x02\x00\x01", b""], ids=["refuses", "hangs up"])
def test_a_broker_that_lacks_version_5_is_spoken_to_in_3_1_1(refusal):
    topics = []

    def serve(connection, *_):
        file = connection.makefile("rb")
        while kind := file.read(1):
            length = shift = 0
            while (byte := file.read(1)[0]) > 127:
                length, shift = length + ((byte - 128) << shift), shift + 7
            body = file.read(length + (byte << shift))
            if kind == b"\x10" and body[6] != 4:
                return connection.sendall(refusal)
            if kind == b"\x10":
                connection.sendall(b"\x20\x02\x00\x00")
            elif kind[0] >> 4 == 3:
                end = 2 + int.from_bytes(body[:2], "big")
                topics.append(body[2:end].decode())
                connection.sendall(b"\x40\x02" + body[end : end + 2])

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), serve) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            with publisher(WatchOptions(mqtt=f"127.0.0.1:{server.server_address[1]}", mqtt_name="old")) as output:
                output.send(Event(1, "empty", None, 0))
                wait_for(lambda: "pelm/old/event" in topics)
        finally:
            server.shutdown()


def test_certificates_made_by_mosquittos_recipe_pass_under_python_3_13s_defaults(broker, tmp_path, monkeypatch):
    need(shutil.which("openssl"), "needs openssl")
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for step in (
        f"req -new -x509 -extensions v3_ca {key} -keyout ca.key -out ca.crt -subj /CN=authority",
        f"req -new {key} -keyout server.key -out server.csr -subj /CN=localhost",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt",
    ):
        subprocess.run(["openssl", *step.split()], cwd=tmp_path, check=True, capture_output=True)
    broker.start("certfile server.crt", "keyfile server.key")
    create = ssl.create_default_context

    def create_strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)
    options = WatchOptions(mqtt=f"mqtts://localhost:{broker.port}", mqtt_ca_file=str(tmp_path / "ca.crt"))
    assert [finding.status for finding in check_outputs(options)] == ["ok"]


def test_tls_and_a_password(broker, tmp_path, monkeypatch, caplog):
    need(shutil.which("openssl"), "needs openssl")
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem -subj /CN=t"
    for words in (
        ["openssl", *certificate.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
        ["mosquitto_passwd", "-b", "-c", "users", "me@home", "pass word"],
    ):
        subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)
    broker.start("password_file users", "certfile ca.pem", "keyfile key.pem")
    # As Notepad saves it.
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfpass word\r\n")
    tls = {"mqtt": f"mqtts://me%40home@127.0.0.1:{broker.port}", "mqtt_ca_file": str(tmp_path / "ca.pem")}
    sound = WatchOptions(**tls, mqtt_password_file=str(tmp_path / "password"))

    def verdict(options):
        (finding,) = check_outputs(options)
        return f"{finding.status}: {finding.detail}"

    assert verdict(sound).startswith("ok") and "refuses pelm" in verdict(WatchOptions(**tls))
    assert "is not trusted" in verdict(WatchOptions(mqtt=tls["mqtt"]))
    assert verdict(broker.options).startswith("problem")
    assert "Cannot reach" in verdict(WatchOptions(mqtt=f"127.0.0.1:{free_port()}"))
    for options, complaint in ((WatchOptions(**tls), "refuses pelm"), (WatchOptions(mqtt=tls["mqtt"]), "not trusted")):
        with publisher(options):
            wait_for(lambda complaint=complaint: complaint in caplog.text)
    monkeypatch.setenv("PELM_MQTT_PASSWORD", "pass word")
    output = QueuedOutput("The broker", mqtt.MqttOutput(WatchOptions(**tls)), patience_s=60)
    output.send(Event(1, "empty", None, 0))
    output.close(give_up=lambda: False)
    assert not output.shortfall and "pass word" not in caplog.text
