"""Publish events to an MQTT broker. Labels travel only inside JSON, never in a topic."""

import json
import os
import socket
import ssl
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pelm.errors import Argument, CancelledError, InputError, PelmError, require
from pelm.events import Event
from pelm.watching.faults import FaultLog, log
from pelm.watching.options import NOT_IN_NAMES, PASSWORD_VARIABLE, Broker, WatchOptions, parse_broker
from pelm.watching.outputs.home_assistant import Topics, discovery, slug

PATIENCE_S = 5.0
_KEEPALIVE_S = 15
_LONGEST_RETRY_S = 5
_FAREWELL_S = 1.0
_UNSUPPORTED_VERSION = 132


def make_client(options: WatchOptions, client_id: str, mqtt5: bool = False) -> Any:
    """Return paho's client, with the user, password and TLS of these options, but not yet connected."""
    paho, broker = require("paho.mqtt.client", "mqtt", "MQTT"), parse_broker(options.mqtt or "")
    if not hasattr(paho, "CallbackAPIVersion"):
        raise InputError('This paho-mqtt is of version 1, and pelm needs 2; run `pip install ".[mqtt]"` in its folder.')
    protocol = paho.MQTTv5 if mqtt5 else paho.MQTTv311
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id, protocol=protocol, reconnect_on_failure=False)
    if broker.user:
        client.username_pw_set(broker.user, _password(options.mqtt_password_file))
    if broker.tls:
        try:
            ca_file = options.mqtt_ca_file and os.path.expanduser(options.mqtt_ca_file)
            context = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            cause = f" cannot be read ({error.strerror}); give the certificate of the broker's authority, as PEM."
            raise InputError(Argument("mqtt_ca_file", options.mqtt_ca_file), cause) from error
        if ca_file:
            # From Python 3.13 the default demands extensions that certificates made by mosquitto's recipe lack.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        client.tls_set_context(context)
    return client


def _password(file: str | None) -> str | None:
    if file is None:
        return os.environ.get(PASSWORD_VARIABLE)
    try:
        return Path(file).expanduser().read_text("utf-8-sig").strip("\r\n")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8")
        raise InputError(f"Cannot read the password in {file} ({cause}); check the file.") from error


def unreachable(broker: Broker, error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"The certificate of the broker {broker} is not trusted ({error.verify_message}); use the host name that "
            "it was made for, give its authority's file, and check this machine's clock."
        )
    cause = error.strerror or error
    return f"Cannot reach the broker {broker} ({cause}); check its address, and that it is running."


def refused(broker: Broker, reason: object) -> str:
    return f"The broker {broker} refuses pelm ({reason}); check the user's name and the password."


class _Connection:
    """One connection to the broker, from its start until it drops. It notifies `changed` of all that happens."""

    def __init__(self, client: Any, changed: threading.Condition) -> None:
        self.client, self._changed = client, changed
        self.greeting: Any = None
        """The reason code with which the broker accepted or refused it."""
        self.has_ended = False
        self._receipts: dict[int, Any] = {}
        client.on_connect = lambda _client, _user, _flags, reason, _properties: self._note(greeting=reason)
        client.on_disconnect = lambda *_: self._note(has_ended=True)
        client.on_publish = self._on_publish

    def publish(self, topic: str, payload: str, retain: bool, timeout_s: float | None = None) -> Any:
        """Publish, and return the broker's reason code, or None if the connection dropped first."""
        # Outside the lock, since paho holds one of its own while it calls `_on_publish`.
        message = self.client.publish(topic, payload, qos=1, retain=retain)
        with self._changed:
            self._changed.wait_for(lambda: message.mid in self._receipts or self.has_ended, timeout_s)
            return self._receipts.pop(message.mid, None)

    def end(self) -> None:
        self._note(has_ended=True)
        self.client.disconnect()

    def _note(self, **news: Any) -> None:
        with self._changed:
            vars(self).update(news)
            self._changed.notify_all()

    def _on_publish(self, _client: Any, _user: Any, message_id: int, reason: Any, _properties: Any) -> None:
        with self._changed:
            self._receipts[message_id] = reason
            self._changed.notify_all()


class MqttOutput:
    """Keeps a connection on a thread of its own. One message is in flight at a time, so they arrive in order."""

    def __init__(self, options: WatchOptions) -> None:
        self._options, self._broker = options, parse_broker(options.mqtt or "")
        self._topics = Topics(options.mqtt_name or _default_name(options.cameras))
        self._faults = FaultLog(f"The broker {self._broker}")
        self._changed = threading.Condition()
        self._connection: _Connection | None = None
        self._is_closed = self._was_denied = self._has_regions = False
        self._latest: dict[str, Event] = {}
        self._seen_views: set[str] = set()
        self._retained = {self._topics.availability: "offline"}
        """The messages that the broker should hold. A broker that restarts may have forgotten them."""
        # Made here, so that a password or certificate that cannot be read is an error at the start.
        first = self._new_connection(mqtt5=True)
        threading.Thread(target=self._stay_connected, args=(first,), name="pelm-mqtt", daemon=True).start()

    def send(self, event: Event) -> None:
        is_change = event.view in self._seen_views
        self._hold({**self._latest, event.view: event})
        if is_change:
            self._publish(self._topics.change(event.view), event.to_json(), retain=False)
        if denial := self._publish(self._topics.event, event.to_json(), retain=False):
            raise PelmError(denial)

    def restore(self, events: Sequence[Event]) -> None:
        self._hold({event.view: event for event in events})

    def pause(self) -> None:
        self._hold({})

    def close(self) -> None:
        with self._changed:
            connection, self._is_closed = self._connection, True
            self._changed.notify_all()
        if connection is not None:
            # A broker drops the will of a client that leaves in good order.
            connection.publish(self._topics.availability, "offline", True, _FAREWELL_S)
            connection.end()

    def _hold(self, latest: Mapping[str, Event]) -> None:
        """Make the retained messages say that these events hold now, and no others."""
        wanted: dict[str, str] = {}
        for view, event in latest.items():
            if event is not self._latest.get(view):
                wanted |= discovery(self._topics, view, event.counts or ())
                wanted[self._topics.state(view)] = event.to_json()
        if any(latest):
            wanted[self._topics.regions] = json.dumps(sorted(map(slug, latest)))
        wanted[self._topics.availability] = "online" if latest else "offline"
        self._latest = dict(latest)
        self._seen_views |= latest.keys()
        for topic, payload in wanted.items():
            if self._retained.get(topic) != payload:
                self._retained = {**self._retained, topic: payload}
                denial = self._publish(topic, payload, retain=True)
                if denial and not self._was_denied:
                    self._was_denied = True
                    log.warning("warning: %s", denial)
        if any(latest) and not self._has_regions and (connection := self._connection):
            # The entities of an earlier watch of the whole view would show its last state for ever.
            self._has_regions = True
            connection.client.subscribe([(topic, 0) for topic in discovery(self._topics, "")])

    def _remove_entity(self, client: Any, _user: Any, message: Any) -> None:
        if message.payload:
            self._retained = {**self._retained, message.topic: ""}
            client.publish(message.topic, "", retain=True)

    def _publish(self, topic: str, payload: str, retain: bool) -> str | None:
        """Wait until the broker has answered a message. Returns a sentence if it denied it."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_closed or (self._connection and not self._connection.has_ended))
                if self._is_closed or (connection := self._connection) is None:
                    raise CancelledError
            if (receipt := connection.publish(topic, payload, retain)) is not None:
                fix = f"let its user write to pelm/{self._topics.name}/# and homeassistant/#"
                return f"The broker {self._broker} denies {topic} ({receipt}); {fix}." if receipt.is_failure else None

    def _new_connection(self, mqtt5: bool) -> _Connection:
        client = make_client(self._options, f"pelm-{self._topics.name}", mqtt5)
        client.will_set(self._topics.availability, "offline", qos=1, retain=True)
        client.on_message = self._remove_entity
        return _Connection(client, self._changed)

    def _stay_connected(self, first: _Connection | None) -> None:
        """MQTT 5 comes first, since under 3.1.1 a broker acknowledges even the messages that it denies."""
        mqtt5, failures = True, 0
        while not self._is_closed:
            try:
                connection, first = first or self._new_connection(mqtt5), None
                self._use(connection)
            except (OSError, PelmError) as error:
                self._faults.failed(unreachable(self._broker, error) if isinstance(error, OSError) else error)
            else:
                greeting = connection.greeting
                # An older broker refuses version 5, or just hangs up.
                mqtt5 = not (mqtt5 and (greeting is None or greeting == _UNSUPPORTED_VERSION))
                if not mqtt5 or self._is_closed:
                    continue
                if greeting is not None and not greeting.is_failure:
                    failures = 0
                is_refusal = greeting is not None and greeting.is_failure
                self._faults.failed(refused(self._broker, greeting) if is_refusal else _hung_up(self._broker))
            failures += 1
            with self._changed:
                self._changed.wait_for(lambda: self._is_closed, min(failures, _LONGEST_RETRY_S))

    def _use(self, connection: _Connection) -> None:
        """Connect, and offer the connection to `_publish` until it drops."""
        connection.client.connect(self._broker.host, self._broker.port, _KEEPALIVE_S)
        connection.client.loop_start()
        with self._changed:
            self._changed.wait_for(lambda: connection.greeting is not None or connection.has_ended or self._is_closed)
        if connection.greeting is not None and not connection.greeting.is_failure and not self._is_closed:
            self._faults.works()
            self._was_denied = False
            for topic, payload in self._retained.items():
                connection.publish(topic, payload, retain=True)
            with self._changed:
                self._connection = connection
                self._changed.notify_all()
                # From here on, `close` ends the connection, after its last message.
                if not self._is_closed:
                    self._changed.wait_for(lambda: connection.has_ended)
                self._connection = None
        connection.end()
        connection.client.loop_stop()


def _hung_up(broker: Broker) -> str:
    return (
        f"The broker {broker} hung up; check that it runs, whether it needs TLS, and that no other pelm has this name."
    )


def _default_name(cameras: tuple[int, ...]) -> str:
    host = NOT_IN_NAMES.sub("_", socket.gethostname().partition(".")[0]) or "pelm"
    return f"{host}-{cameras[0]}" if min(cameras) else host
