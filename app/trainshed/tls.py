"""Trusting a server by its certificate's fingerprint, as in `https://HOST:8000#sha256=HEX`.

A pinned certificate needs no authority, no name and no right clock. The pin travels in the URL's fragment,
so it goes wherever the URL does.
"""

import hashlib
import re
import ssl
from ipaddress import ip_address

_PIN = re.compile(r"(https://[^#]*)#sha256=([0-9a-fA-F]{64})")


def fingerprint(certificate: bytes) -> str:
    """Of a certificate in DER."""
    return hashlib.sha256(certificate).hexdigest()


def with_pin(url: str, pin: str | None) -> str:
    return f"{url}#sha256={pin}" if pin else url


def split_pin(url: str) -> tuple[str, str | None]:
    found = _PIN.fullmatch(url.strip())
    return (found[1], found[2].lower()) if found else (url.strip(), None)


def pinned_context(pin: str) -> ssl.SSLContext:
    """It ends the handshake with any other server, before a byte of the request is sent."""

    def check(connection: ssl.SSLSocket | ssl.SSLObject) -> None:
        if fingerprint(connection.getpeercert(binary_form=True) or b"") != pin:
            raise ssl.SSLCertVerificationError(
                ssl.SSL_ERROR_SSL, "its certificate is not the one that the URL pins"
            )

    class Socket(ssl.SSLSocket):
        def do_handshake(self, block: bool = False) -> None:
            super().do_handshake(block)
            check(self)

    class Tunnelled(ssl.SSLObject):
        def do_handshake(self) -> None:
            super().do_handshake()
            check(self)

    context = unverified_context()
    context.sslsocket_class, context.sslobject_class = Socket, Tunnelled
    return context


def unverified_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def is_this_machine(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
