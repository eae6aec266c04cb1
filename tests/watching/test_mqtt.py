"""Against Debian's mosquitto, which each test starts on loopback as whoever runs it."""

import getpass
import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import closing, contextmanager, suppress

import paho.mqtt.client as paho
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
from tests.watching.rig import HOSTILE_LABEL, free_port, wait_for

# Debian puts it in sbin, which is on no ordinary user's path.
MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
AVAILABILITY = "pelm/belt/availability"


class Broker:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.options = WatchOptions(mqtt=f"127.0.0.1:{self.port}", mqtt_name="belt")

    def start(self, *settings):
        # Started by root, it would otherwise become a user who may not read this folder.
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", *settings]
        lines.append(f"allow_anonymous {'false' if 'password_file users' in settings else 'true'}")
        (self.folder / "mosquitto.conf").write_text("\n".join([*lines, "set_tcp_nodelay true", "log_dest none", ""]))
        self.process = subprocess.Popen([MOSQUITTO, "-c", "mosquitto.conf"], cwd=self.folder)
        wait_for(self._is_listening)

    def _is_listening(self):
        assert self.process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def close(self):
        if self.process:
            self.process.terminate()
            self.process.wait()

    @contextmanager
    def listener(self, lasting=False):
        """The messages to any topic. A `lasting` session has them kept for it while it is away."""
        messages, subscribed = [], []
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, "lasting" if lasting else "", clean_session=not lasting)
        client.on_message = lambda _client, _user, message: messages.append(message)
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.connect("127.0.0.1", self.port)
        client.subscribe("#", qos=1)
        client.loop_start()
        try:
            wait_for(lambda: subscribed)
            yield messages
        finally:
            client.disconnect()
            client.loop_stop()


@pytest.fixture
def broker(tmp_path):
    need(MOSQUITTO, "needs mosquitto")
    with closing(Broker(tmp_path)) as broker:
        yield broker


@contextmanager
def publisher(options):
    courier = QueuedOutput("The broker", mqtt.MqttOutput(options))
    try:
        yield courier
    finally:
        courier.close(give_up=lambda: True)


def payloads(messages, topic):
    return [message.payload.decode() for message in messages if message.topic == topic]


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
        assert config["availability_topic"] == AVAILABILITY and "availability" not in config
        shown = [render(config["value_template"], payload) for payload in payloads(messages, config["state_topic"])]
        if component == "event":
            assert {json.loads(text)["event_type"] for text in shown} <= set(config["event_types"])
            assert json.loads(shown[4])["label"] == HOSTILE_LABEL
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
    with publisher(broker.options) as courier:
        for second in range(30):
            courier.send(Event(second, "known", "bolt", 1))
        wait_for(lambda: "Cannot reach the broker" in caplog.text)
        broker.start("persistence true")
        with broker.listener(lasting=True) as before:
            wait_for(lambda: 29 in times(before))
        for second in range(30, 90):
            courier.send(Event(second, "empty", None, 0))
            if second == 60:
                broker.close()
        broker.start("persistence true")
        with broker.listener(lasting=True) as after:
            wait_for(lambda: 89 in times(after))
    # One that was in flight may come twice.
    assert list(dict.fromkeys(times(before + after))) == list(range(90)) and times(after) == sorted(times(after))


def test_a_broker_that_has_forgotten_everything_is_told_again(broker):
    broker.start()
    with publisher(broker.options) as courier:
        with broker.listener() as messages:
            courier.send(event := Event(1, "known", "bolt", 1))
            wait_for(lambda: times(messages))
        broker.close()
        broker.start()
        with broker.listener() as messages:
            wait_for(lambda: len({message.topic for message in messages} - {"pelm/belt/event"}) == 6)
            assert payloads(messages, "pelm/belt/state")[-1] == event.to_json()
            assert payloads(messages, AVAILABILITY)[-1] == "online"
            courier.pause()
            wait_for(lambda: payloads(messages, AVAILABILITY)[-1] == "offline")


def test_the_will_tells_of_a_watch_that_died(broker, monkeypatch):
    clients, make_client = [], mqtt.make_client
    monkeypatch.setattr(mqtt, "make_client", lambda *given: clients.append(make_client(*given)) or clients[0])
    broker.start()
    with broker.listener() as messages, publisher(broker.options) as courier:
        courier.send(Event(1, "empty", None, 0))
        wait_for(lambda: times(messages))
        earlier = len(messages)
        clients[0].socket().shutdown(socket.SHUT_RDWR)
        wait_for(lambda: payloads(messages[earlier:], AVAILABILITY)[:1] == ["offline"])


def test_a_video_ends_though_the_broker_is_down(store, clip, monkeypatch):
    monkeypatch.setattr(mqtt, "PATIENCE_S", 0.1)
    done = run("watch", store, "camera:0", f"--camera=0={clip}", f"--mqtt=127.0.0.1:{free_port()}")
    assert len(done.stdout.splitlines()) == 6 and "The broker had not taken the last 6" in done.stderr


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
    courier = QueuedOutput("The broker", mqtt.MqttOutput(WatchOptions(**tls)), patience_s=60)
    courier.send(Event(1, "empty", None, 0))
    courier.close(give_up=lambda: False)
    assert "had not taken" not in caplog.text and "pass word" not in caplog.text
