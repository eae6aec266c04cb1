"""Servers, cables and peers for the tests of the line. Everything runs on pseudo-terminals made here."""

import os
import random
import re
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from enum import IntEnum

import cbor2
import numpy as np
from PIL import Image

from pelm import Learner
from pelm.cameras import Camera, parse_cameras
from pelm_bridge import Client, cable
from pelm_bridge.daemon import listening
from pelm_bridge.policy import Policy
from pelm_bridge.server.dispatch import Dispatcher
from pelm_bridge.server.line import Server
from pelm_bridge.server.service import Service
from pelm_bridge.wire.framing import Decoder, encode
from pelm_bridge.wire.messages import Message
from pelm_bridge.wire.numbers import NAMES
from tests.helpers import need

C = IntEnum("C", {name.upper(): number for number, name in NAMES.items()})
"""Every command, whether or not it is a row of the table."""
KEY = b"0123456789abcdef" * 4
FAST = 4_000_000
"""A pseudo-terminal ignores the rate, but time-outs follow it."""
BOOT_TEXT = b"[    2.718281] usb 1-1: new high-speed USB device\r\nATE0\r\nAT+GCAP\r\n\xff\x00~\x00x\xf0~"


def virtual_cable(*carry):
    need(cable.AVAILABLE, "needs pseudo-terminals")
    return cable.virtual_cable(*carry)


@contextmanager
def open_service(store, cameras=(), watch=None, **policy):
    cameras = cameras if isinstance(cameras, dict) else parse_cameras(cameras)
    with (
        Learner.open(store, threads=1, cameras=cameras) as learner,
        closing(Service(learner, cameras, Policy(**policy), watch)) as service,
    ):
        yield service


@contextmanager
def running(service, port):
    server = Server(service, port)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        yield server
    finally:
        server.stop()
        thread.join()


@contextmanager
def served(store, *carry, **options):
    """The host's port, with a server on a thread at the other end."""
    with virtual_cable(*carry) as (device, host), open_service(store, **options) as service, running(service, device):
        yield host


@contextmanager
def on_the_network(store, listen="127.0.0.1:0", certificate=None, key=KEY, **options):
    """The site of a server on a thread, which listens on loopback."""
    with (
        open_service(store, key=key, **options) as service,
        running(service, None) as server,
        listening(server, listen, certificate) as site,
    ):
        yield site


@contextmanager
def connected_by_http(store, **options):
    (key_file := store.with_name("network.key")).write_bytes(KEY)
    with on_the_network(store, **options) as site, Client(site.listener.url, key_file=key_file, threads=1) as client:
        yield client


@contextmanager
def connected(store, *carry, key_file=None, **options):
    with (
        served(store, *carry, **options) as port,
        Client(port, FAST, key_file=key_file, threads=1, connect_timeout_s=60) as client,
    ):
        yield client


class ServerProcess:
    def __init__(self, store, port, *flags, environment=None):
        flags = ("--port", port, *flags) if port else flags
        self.command = [sys.executable, "-m", "pelm_host", "serve", str(store), *map(str, flags)]
        self.environment = environment

    def start(self):
        self.log = open(f"{self.command[4]}.log", "w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            self.command, stdout=subprocess.PIPE, stderr=self.log, env=self.environment, text=True
        )

    def said(self):
        with open(self.log.name) as file:
            return file.read()

    def kill(self):
        self.process.kill()
        self.process.communicate()
        self.log.close()

    def __enter__(self):
        self.start()
        wait_for(lambda: re.search("Serving|Watching", self.said()) or self.process.poll() is not None)
        return self

    def __exit__(self, *_):
        self.kill()
        assert "Traceback" not in self.said(), self.said()


def wait_for(condition, seconds=60):
    until = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < until, "waited in vain"
        time.sleep(0.02)


class Meter:
    """Counts the bytes of both directions."""

    count = 0

    def __call__(self, end, data):
        self.count += len(data)
        return data


class BadLine:
    """Corrupts or drops one byte in 10,000 each way, adds boot text, and delays and repeats replies."""

    def __init__(self, seed=0):
        self.rng, self.held, self.earlier = random.Random(seed), b"", b""
        self.faults = dict.fromkeys(["corrupted", "dropped", "boot text", "delayed", "repeated"], 0)
        self.sound_bytes = self.rng.randrange(10_000)

    def happens(self, fault, chance):
        self.faults[fault] += (happened := self.rng.random() < chance)
        return happened

    def __call__(self, end, data):
        data = bytearray(data)
        while self.sound_bytes < len(data):
            if self.happens("corrupted", 0.5):
                data[self.sound_bytes] ^= self.rng.randrange(1, 256)
            elif self.happens("dropped", 1):
                del data[self.sound_bytes]
            self.sound_bytes += 1 + int(self.rng.expovariate(1 / 10_000))
        self.sound_bytes -= len(data)
        if end == 0:
            if self.happens("delayed", 0.01):
                self.held += data
                return b""
            # A held reply arrives after the next one, when its request has long been sent again.
            data, self.held, fresh = data + self.held, b"", bytes(data)
            if self.happens("repeated", 0.05):
                data = self.earlier + data + fresh
            self.earlier = fresh
        return (BOOT_TEXT if self.happens("boot text", 0.05) else b"") + bytes(data)


class Killer:
    """Kills the server and starts it again at the nth reply to a command. The work is done, but its reply is lost."""

    def __init__(self, moments):
        self.moments, self.seen, self.decoder, self.server = set(moments), {}, Decoder(), None

    def __call__(self, end, data):
        if end == 1:
            return data
        passed = b""
        for reply, kind in self.decoder.feed(data):
            self.seen[reply.command] = self.seen.get(reply.command, 0) + 1
            if (moment := (reply.command, self.seen[reply.command])) in self.moments:
                self.moments.remove(moment)
                self.server.kill()
                self.server.start()
            else:
                passed += encode(reply, kind)
        return passed


class Peer:
    """Talks to the dispatcher with no line between."""

    def __init__(self, service):
        self.service, self.dispatcher = service, Dispatcher(service)

    def raw(self, command, body, group=77, version=1):
        self.last = self.dispatcher.answer(Message(2, version, group, 9, command, body))
        return cbor2.loads(self.last.body)

    def ask(self, command, **fields):
        return self.raw(command, cbor2.dumps(fields))

    def finish(self, command, **fields):
        reply = self.ask(command, **fields)
        while "done" in reply:
            reply = self.ask(2, job=reply["job"])
        return reply

    def change(self, command, **fields):
        return self.finish(command, rid=os.urandom(8), **fields)


@contextmanager
def peer_of(store, **options):
    with open_service(store, **options) as service, closing((peer := Peer(service)).dispatcher):
        yield peer


def error(rc):
    return {"err": {"group": 77, "rc": rc}}


class LiveCamera(Camera):
    """Takes its frames in real time, which a video does not. Each is another shade of red."""

    def __init__(self):
        super().__init__("0", "camera:0")
        self.taken = 0

    def frames(self, count, interval_s=0.0, sleep=time.sleep, spread=False):
        for index in range(count):
            sleep(interval_s if index else 0)
            self.taken += 1
            yield np.full((48, 64, 3), (255 - self.taken % 200, 40, self.taken // 200), np.uint8)


def write_video(path, files):
    import cv2

    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (224, 224))
    for file in files:
        with Image.open(file) as picture:
            writer.write(np.ascontiguousarray(np.asarray(picture)[..., ::-1]))
    writer.release()
    return path
