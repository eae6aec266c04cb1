"""Debian's mosquitto, which each test starts on loopback as whoever runs it."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import paho.mqtt.client as paho

from pelm.watching import WatchOptions
from pelm.watching.outputs import mqtt
from pelm.watching.outputs.queued import QueuedOutput
from tests.watching.rig import free_port, wait_for

# Debian puts it in sbin, which is on no ordinary user's path.
MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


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


@contextmanager
def publisher(options):
    output = QueuedOutput("The broker", mqtt.MqttOutput(options))
    try:
        yield output
    finally:
        output.close(give_up=lambda: True)


def payloads(messages, topic):
    return [message.payload.decode() for message in messages if message.topic == topic]
