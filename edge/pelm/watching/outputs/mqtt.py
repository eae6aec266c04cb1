"""Publish events to an MQTT broker. Labels travel only inside JSON, never in a topic."""

import os
import socket
import ssl
import sys
import threading
from pathlib import Path
from typing import Any

from pelm.errors import Argument, InputError, require
from pelm.events import Event
from pelm.watching.faults import FaultLog
from pelm.watching.options import NOT_IN_NAMES, PASSWORD_VARIABLE, Broker, WatchOptions, parse_broker
from pelm.watching.outputs.home_assistant import Topics, discovery

PATIENCE_S = 5.0
_KEEPALIVE_S = 15
_LONGEST_RETRY_S = 5
_FAREWELL_S = 1.0


def make_client(options: WatchOptions, client_id: str) -> Any:
    """Return paho's client, with the user, password and TLS of these options, but not yet connected."""
    paho, broker = require("paho.mqtt.client", "mqtt", "MQTT"), parse_broker(options.mqtt or "")
    if not hasattr(paho, "CallbackAPIVersion"):
        raise InputError('This paho-mqtt is of version 1, and pelm needs 2; run `pip install ".[mqtt]"` in its folder.')
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id)
    if broker.user:
        client.username_pw_set(broker.user, _password(options.mqtt_password_file))
    if broker.tls:
        try:
            ca_file = options.mqtt_ca_file and os.path.expanduser(options.mqtt_ca_file)
            client.tls_set_context(ssl.create_default_context(cafile=ca_file))
        except OSError as error:
            cause = f" cannot be read ({error.strerror}); give the certificate of the broker's authority, as PEM."
            raise InputError(Argument("mqtt_ca_file", options.mqtt_ca_file), cause) from error
    return client


def _password(file: str | None) -> str | None:
    if file is None:
        return os.environ.get(PASSWORD_VARIABLE)
    try:
        return Path(file).expanduser().read_text("utf-8-sig").strip("\r\n")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8")
        raise InputError(f"Cannot read the password in {file} ({cause}); check the file.") from error


def unreachable(broker: Broker, error: BaseException | None) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"The certificate of the broker {broker} is not trusted ({error.verify_message}); use the host name that "
            "it was made for, give its authority's file, and check this machine's clock."
        )
    cause = getattr(error, "strerror", None) or error
    return f"Cannot reach the broker {broker} ({cause}); check its address, and that it is running."


def refused(broker: Broker, reason: object) -> str:
    return f"The broker {broker} refuses pelm ({reason}); check the user's name and the password."


def hung_up(broker: Broker) -> str:
    return (
        f"The broker {broker} hung up; check that it runs, whether it needs TLS, and that no other pelm has this name."
    )


class MqttOutput:
    """One event is in flight at a time: after a reconnection, paho would send a new one ahead of those it repeats."""

    def __init__(self, options: WatchOptions) -> None:
        self._broker = parse_broker(options.mqtt or "")
        self._topics = Topics(options.mqtt_name or _default_name(options.camera))
        self._faults = FaultLog(f"The broker {self._broker}")
        self._changed = threading.Condition()
        self._is_connected = self._is_closed = self._was_refused = False
        self._acknowledged: set[int] = set()
        self._retained = {**discovery(self._topics), self._topics.availability: "offline"}
        """The messages that the broker should hold. A broker that restarts may have forgotten them."""
        self._client = client = make_client(options, f"pelm-{self._topics.name}")
        client.will_set(self._topics.availability, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, _LONGEST_RETRY_S)
        client.on_connect = self._on_connect
        client.on_connect_fail = self._on_connect_fail
        client.on_disconnect = self._on_disconnect
        client.on_publish = self._on_publish
        client.connect_async(self._broker.host, self._broker.port, _KEEPALIVE_S)
        client.loop_start()

    def send(self, event: Event) -> None:
        self._retain(self._topics.state, event.to_json())
        if self._retained[self._topics.availability] != "online":
            self._retain(self._topics.availability, "online")
        self._publish(self._topics.event, event.to_json(), retain=False)

    def pause(self) -> None:
        self._retain(self._topics.availability, "offline")

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        if self._is_connected:
            # A broker drops the will of a client that leaves in good order.
            farewell = self._client.publish(self._topics.availability, "offline", qos=1, retain=True)
            with self._changed:
                self._changed.wait_for(lambda: farewell.mid in self._acknowledged, _FAREWELL_S)
        self._client.disconnect()

    def _retain(self, topic: str, payload: str) -> None:
        self._retained = {**self._retained, topic: payload}
        self._publish(topic, payload, retain=True)

    def _publish(self, topic: str, payload: str, retain: bool) -> None:
        """Publish, and wait until the broker has the message or this output is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_connected or self._is_closed)
            if self._is_closed:
                return
            self._acknowledged.clear()
        # Outside the lock, since paho holds one of its own while it calls `_on_publish`.
        message = self._client.publish(topic, payload, qos=1, retain=retain)
        with self._changed:
            self._changed.wait_for(lambda: message.mid in self._acknowledged or self._is_closed)

    def _on_connect(self, client: Any, _user: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        self._was_refused = reason.is_failure
        if self._is_closed:
            client.disconnect()
        elif reason.is_failure:
            self._faults.failed(refused(self._broker, reason))
        else:
            self._faults.works()
            for topic, payload in self._retained.items():
                client.publish(topic, payload, qos=1, retain=True)
            with self._changed:
                self._is_connected = True
                self._changed.notify_all()

    def _on_connect_fail(self, *_: Any) -> None:
        # paho passes no error, but calls this while it handles one.
        self._faults.failed(unreachable(self._broker, sys.exc_info()[1]))

    def _on_disconnect(self, *_: Any) -> None:
        self._is_connected = False
        if not self._is_closed and not self._was_refused:
            self._faults.failed(hung_up(self._broker))

    def _on_publish(self, _client: Any, _user: Any, message_id: int, *_: Any) -> None:
        with self._changed:
            self._acknowledged.add(message_id)
            self._changed.notify_all()


def _default_name(camera: int) -> str:
    host = NOT_IN_NAMES.sub("_", socket.gethostname().partition(".")[0]) or "pelm"
    return f"{host}-{camera}" if camera else host
