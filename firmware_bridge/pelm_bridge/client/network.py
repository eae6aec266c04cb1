"""Reaching a device by its URL. Its certificate is checked before the key, or anything else, is sent."""

import http.client
import itertools
import json
import secrets
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pelm.errors import Argument, InputError, StoreError
from pelm_bridge import tls
from pelm_bridge.client.link import Request, stopped_answering
from pelm_bridge.errors import LineError
from pelm_bridge.policy import as_bearer, is_loopback
from pelm_bridge.wire.messages import Map, brief, decode_map, encode_map
from pelm_bridge.wire.numbers import CALL_PATH, MAX_UPLOAD_BYTES, NAMES, PEER_HEADER
from pelm_bridge.wire.signing import Signer

_RETRY_S = 0.25
_SILENCE_S = 10.0
"""A device answers every message within two seconds of its arrival."""
_LOST = (OSError, http.client.HTTPException)


class Connection:
    """One thread at a time may use it. `url` may end in #sha256=FINGERPRINT, as a sign-in link does."""

    def __init__(self, url: str, key: bytes | None) -> None:
        try:
            parts = urlsplit(url)
            self._is_secure = parts.scheme == "https"
            self._address = (
                (parts.hostname or "").encode("idna").decode(),
                parts.port or (443 if self._is_secure else 80),
            )
        except ValueError:
            raise InputError("That is not a valid URL; give one such as https://pi.local:8443.") from None
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        if not self._is_secure and not is_loopback(self._address[0]):
            raise InputError(f"{self.name} would send the key in the clear; use https://, as the device does.")
        if key is None:
            raise InputError(f"{self.name} answers nothing without a secret; give ", Argument("key_file"), ".")
        self._key, self._headers = key, {"Authorization": f"Bearer {as_bearer(key)}", PEER_HEADER: secrets.token_hex(8)}
        self._pin = parse_qs(parts.fragment).get("sha256", [""])[0].replace(":", "").lower()
        self._http: http.client.HTTPConnection | None = None
        self.certificate: bytes | None = None
        """In DER, once it is pinned."""

    def request(self, method: str, path: str, body: bytes = b"") -> bytes:
        """Raises one of _LOST if no answer comes."""
        try:
            if self._http is None or self._http.sock is None:
                self._http = http.client.HTTPConnection(*self._address)
                self._http.sock = self._connect()
            self._http.request(method, path, body, self._headers)
            response = self._http.getresponse()
            content = response.read()
        except BaseException:
            self.close()
            raise
        if response.status == 200:
            return content
        if response.status in (429, 503):
            raise ConnectionError("it is busy")
        if response.status == 401:
            raise StoreError(f"{self.name} has another key; give --key-file a copy of its `pelm serve`'s file.")
        if response.status != 404:
            with suppress(ValueError, KeyError, TypeError):
                raise (InputError if response.status == 400 else StoreError)(str(json.loads(content)["message"]))
        raise LineError(f"{self.name} is not `pelm serve --listen` (HTTP status {response.status}); check the URL.")

    def call_api(self, name: str, arguments: Map | None = None) -> Any:
        """POST `arguments` to a route of the JSON API, or with None GET it."""
        method, body = ("GET", "") if arguments is None else ("POST", json.dumps(arguments))
        try:
            return json.loads(self.request(method, f"/api/v1/{name}", body.encode()))
        except _LOST as error:
            raise self.unreachable(error) from error

    def unreachable(self, error: Exception) -> LineError:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        return LineError(f"Cannot reach {self.name} ({cause}); check the URL that its `pelm serve --listen` printed.")

    def close(self) -> None:
        if self._http is not None:
            self._http.close()

    def _connect(self) -> socket.socket:
        if not self._is_secure:
            return self._dial()
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        secure = unverified.wrap_socket(self._dial(), server_hostname=self._address[0])
        der = secure.getpeercert(binary_form=True) or b""
        if tls.fingerprint_of(der) == self._pin or (not self._pin and tls.is_vouched_for(der, self._key)):
            self.certificate, self._pin = der, tls.fingerprint_of(der)
            return secure
        secure.close()
        if not self._pin:
            # Its owner may have given it a certificate that an authority has signed.
            with suppress(ssl.SSLCertVerificationError):
                return ssl.create_default_context().wrap_socket(self._dial(), server_hostname=self._address[0])
        cause = "is not the one that was pinned" if self._pin else "was not made with this key"
        raise LineError(
            f"The certificate of {self.name} {cause}, so nothing was sent. Check --key-file, or end the URL with "
            "#sha256=FINGERPRINT, as the device's `pelm serve` prints it."
        )

    def _dial(self) -> socket.socket:
        connection = socket.create_connection(self._address, _SILENCE_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection


class HttpLink:
    """Carries the line's messages, each as one POST of its CBOR map. TLS and the key stand in for signatures."""

    chunk_bytes = MAX_UPLOAD_BYTES
    is_fast = True
    signer: Signer | None = None

    def __init__(self, url: str, key: bytes | None, trace: Callable[[str], None] | None) -> None:
        self._connection, self._trace = Connection(url, key), trace
        self.name = self._connection.name
        self._is_closed = self._has_answered = False

    def exchange(self, build: Callable[[], Request], patience_s: float) -> tuple[int, Map]:
        give_up_at = time.monotonic() + patience_s
        for tries in itertools.count():
            if self._is_closed:
                raise LineError(f"The client of {self.name} is closed; open another.")
            command, fields = build()
            self._say(">", command, fields)
            try:
                body = self._connection.request("POST", f"{CALL_PATH}?command={command:d}", encode_map(fields))
                break
            except _LOST as error:
                if not self._has_answered:
                    raise self._connection.unreachable(error) from error
                if time.monotonic() > give_up_at:
                    raise stopped_answering(self.name) from error
                # The first loss is usually a connection that the device closed for being idle.
                time.sleep(_RETRY_S if tries else 0)
        self._has_answered, reply = True, decode_map(body, len(body))
        self._say("<", command, reply)
        return command, reply

    def forgive(self) -> None:
        """It has no record of losses to forget."""

    def give_up(self) -> None:
        self._is_closed = True

    def close(self) -> None:
        self._connection.close()

    def _say(self, direction: str, command: int, fields: Map) -> None:
        if self._trace:
            self._trace(f"{direction} {NAMES[command]} {brief(fields)}")
