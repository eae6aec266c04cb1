"""HTTPS: the certificate that a device makes, and what a client checks before it sends its key."""

import json
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from pelm import InputError
from pelm_bridge import Client, LineError
from pelm_bridge.http import listener
from pelm_bridge.tls import Certificate, make_certificate
from tests.bridge.rig import KEY, on_the_network
from tests.helpers import need
from tests.host.running import run


@pytest.fixture(autouse=True)
def as_if_off_loopback(monkeypatch):
    monkeypatch.setattr(listener, "is_loopback", lambda host: False)


@pytest.fixture
def foreign(tmp_path):
    (tmp_path / "foreign.pem").write_bytes(make_certificate(b"some other device's key", ["127.0.0.1"]))
    return Certificate.load(tmp_path / "foreign.pem")


@contextmanager
def impostor(certificate):
    """A TLS server of this test's own. Yields its URL, and all that it has been sent."""
    context, heard = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    context.load_cert_chain(certificate.file)

    def serve():
        while (connection := listening.accept()[0]) and not done.is_set():
            with suppress(OSError), context.wrap_socket(connection, server_side=True) as secure:
                heard.append(secure.recv(4096))
        connection.close()

    with socket.create_server(("127.0.0.1", 0)) as listening:
        done = threading.Event()
        (thread := threading.Thread(target=serve)).start()
        try:
            yield f"https://127.0.0.1:{listening.getsockname()[1]}", heard
        finally:
            done.set()
            socket.create_connection(listening.getsockname()).close()
            thread.join()


def test_a_certificate_is_made_once_and_a_client_with_the_key_knows_it(vector_store, key_file):
    fingerprints = set()
    for _ in range(2):
        with on_the_network(vector_store) as site, Client(site.listener.url, key_file=key_file) as client:
            assert site.listener.url.startswith("https://") and client.classes() == {}
            fingerprints.add(site.listener.certificate.fingerprint)
    assert len(fingerprints) == 1 and site.listener.certificate.file.stat().st_mode & 0o777 == 0o600


def test_nothing_is_sent_to_a_server_with_another_certificate(foreign, key_file):
    genuine = Certificate.kept(KEY)
    with impostor(foreign) as (url, heard):
        for target in (url, f"{url}#sha256={genuine.fingerprint}"):
            with pytest.raises(LineError, match="nothing was sent"):
                Client(target, key_file=key_file)
    assert not any(heard)
    with pytest.raises(InputError, match="in the clear"):
        Client("http://pi.invalid:8443", key_file=key_file)


def test_a_certificate_of_ones_own_is_pinned_by_the_link(vector_store, foreign, key_file):
    with on_the_network(vector_store, certificate=foreign.file) as site:
        with pytest.raises(LineError, match="#sha256="):
            Client(site.listener.url, key_file=key_file)
        with Client(site.link(), key_file=key_file) as client:
            assert client.name == site.listener.url and client.classes() == {}


def test_curl_pins_the_certificate(vector_store, foreign, key_file):
    need(shutil.which("curl"), "needs curl")
    with on_the_network(vector_store) as site:
        made = json.loads(run("token", site.listener.url, "--key-file", key_file, "--ask", "curl", "--json").stdout)
        command = ["curl", "-sk", "--noproxy", "*", "-H", f"Authorization: Bearer {made['token']}"]
        command += [f"{site.listener.url}/api/v1/classes", "--pinnedpubkey"]
        outputs = [subprocess.run([*command, pin], capture_output=True) for pin in (made["curl_pin"], foreign.curl_pin)]
    assert [(done.returncode, done.stdout) for done in outputs] == [(0, b"{}"), (90, b"")]
