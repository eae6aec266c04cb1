"""The certificate that a device makes for itself, and how a host knows it.

No authority signs for a Pi on a home network. So the device's key vouches for its certificate: the serial number is a
keyed hash of the public key. A host that has the key checks that before it sends anything, even on first contact, and
any other client pins the fingerprint.
"""

import base64
import hashlib
import ipaddress
import socket
import ssl
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from pelm.errors import Argument, InputError
from pelm_bridge.policy import state_file, write_private

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes

# Anyone on the network can read a certificate, so trying keys against one must be slow.
_HASH_ROUNDS = 100_000
# A board without a battery may start in any year. The last date is RFC 5280's "never".
_VALID_FROM, _VALID_UNTIL = datetime(2020, 1, 1), datetime(9999, 12, 31, 23, 59, 59)


@dataclass(frozen=True)
class Certificate:
    file: Path
    """PEM, with the private key too."""
    der: bytes

    @staticmethod
    def load(file: Path) -> "Certificate":
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(file, password="")
            text = file.read_text(errors="replace")
        except OSError as error:
            raise InputError(
                f"Cannot use {file} ({error.strerror}); give ",
                Argument("certificate"),
                " one PEM file that holds a certificate and its private key, with no password.",
            ) from error
        return Certificate(file, base64.b64decode(text.partition(ssl.PEM_HEADER)[2].partition(ssl.PEM_FOOTER)[0]))

    @staticmethod
    def kept(key: bytes, names: Iterable[str] = ()) -> "Certificate":
        """Load this machine's certificate for a key, or make it the first time."""
        if not (file := state_file("certificate.pem", key)).exists():
            machine = socket.gethostname().lower()
            write_private(file, _make_in_a_child(key, [machine, f"{machine}.local", "localhost", *names]))
        return Certificate.load(file)

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.der)

    @property
    def curl_pin(self) -> str:
        """The value for curl's --pinnedpubkey."""
        return curl_pin_of(self.der)


def fingerprint_of(der: bytes) -> str:
    """The SHA-256 that browsers show, in hex."""
    return hashlib.sha256(der).hexdigest()


def curl_pin_of(der: bytes) -> str:
    from cryptography import x509

    public_key = _encoded(x509.load_der_x509_certificate(der).public_key())
    return f"sha256//{base64.b64encode(hashlib.sha256(public_key).digest()).decode()}"


def make_certificate(key: bytes, names: Iterable[str]) -> bytes:
    """Return the PEM of a new private key and its certificate, for these host names or addresses.

    It is also good for the name "pelm", which a client can expect whatever the device's address.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    def entry(name: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ipaddress.ip_address(name))
        except ValueError:
            return x509.DNSName(name.encode("idna").decode())

    private = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "pelm")])
    certificate = (
        x509.CertificateBuilder(
            subject, subject, private.public_key(), _voucher(key, private.public_key()), _VALID_FROM, _VALID_UNTIL
        )
        .add_extension(x509.SubjectAlternativeName(map(entry, dict.fromkeys([*names, "pelm"]))), critical=False)
        .add_extension(x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(private, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = private.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return secret + certificate.public_bytes(pem)


def _make_in_a_child(key: bytes, names: list[str]) -> bytes:
    """The library takes 10 MiB, which a server would otherwise hold for as long as it runs."""
    done = subprocess.run([sys.executable, "-m", __name__, *names], input=key, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"Cannot make a certificate ({cause}); give ", Argument("certificate"), " one of your own.")
    return done.stdout


def is_vouched_for(der: bytes, key: bytes) -> bool:
    """Tell whether a certificate was made by `make_certificate` with this key."""
    from cryptography import exceptions, x509

    try:
        certificate = x509.load_der_x509_certificate(der)
        return certificate.serial_number == _voucher(key, certificate.public_key())
    except (ValueError, exceptions.UnsupportedAlgorithm):
        return False


def _voucher(key: bytes, public_key: "CertificatePublicKeyTypes") -> int:
    return int.from_bytes(hashlib.pbkdf2_hmac("sha256", key, _encoded(public_key), _HASH_ROUNDS, 19), "big")


def _encoded(public_key: "CertificatePublicKeyTypes") -> bytes:
    from cryptography.hazmat.primitives import serialization

    return public_key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)


if __name__ == "__main__":
    sys.stdout.buffer.write(make_certificate(sys.stdin.buffer.read(), sys.argv[1:]))
