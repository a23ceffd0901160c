"""The certificate with which the API speaks HTTPS."""

import os
import socket
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from trainshed import tls
from trainshed.domain.errors import TrainshedError

# It is pinned, so expiry would only lock the workers out. RFC 5280 reserves the second date for "never".
_VALID_FROM, _VALID_UNTIL = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


@dataclass(frozen=True)
class Certificate:
    path: Path
    key_path: Path
    fingerprint: str
    vouched_name: str | None
    """The host that an authority issued it for. Without one, clients must pin it."""


def given(path: Path | None, key_path: Path | None) -> Certificate | None:
    """The one that --tls-cert and --tls-key name."""
    if path is None and key_path is None:
        return None
    if path is None or key_path is None:
        raise TrainshedError("Give both --tls-cert and --tls-key.")
    return _load(path.expanduser().absolute(), key_path.expanduser().absolute())


def own(folder: Path, addresses: Iterable[str]) -> Certificate:
    """Made once and then kept, since invitations and logins pin it."""
    path, key_path = folder / "cert.pem", folder / "key.pem"
    if not path.exists():
        folder.mkdir(mode=0o700, exist_ok=True)
        key = ec.generate_private_key(ec.SECP256R1())
        pem = serialization.Encoding.PEM
        with os.fdopen(os.open(key_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(
                key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
            )
        draft = path.with_suffix(".new")
        draft.write_bytes(_self_signed(key, addresses).public_bytes(pem))
        draft.rename(path)
    return _load(path, key_path)


def _self_signed(key: ec.EllipticCurvePrivateKey, addresses: Iterable[str]) -> x509.Certificate:
    """It names this machine, for clients such as curl that trust a file and check the name."""
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Trainshed")])
    hosts = dict.fromkeys(["localhost", socket.gethostname(), "127.0.0.1", "::1", *addresses])
    return (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(_VALID_FROM)
        .not_valid_after(_VALID_UNTIL)
        .add_extension(
            x509.SubjectAlternativeName([_name(each) for each in hosts if each.isascii()]), critical=False
        )
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _load(path: Path, key_path: Path) -> Certificate:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path, key_path, password="")
        leaf = x509.load_pem_x509_certificates(path.read_bytes())[0]
    except (OSError, ValueError) as error:
        raise TrainshedError(
            f"{path} and {key_path} should be a certificate and its key, in PEM with no password: {error}"
        ) from None
    names = (
        name
        for extension in leaf.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName) and leaf.issuer != leaf.subject
        for name in extension.value.get_values_for_type(x509.DNSName)
        if "*" not in name
    )
    return Certificate(
        path, key_path, tls.fingerprint(leaf.public_bytes(serialization.Encoding.DER)), next(names, None)
    )
