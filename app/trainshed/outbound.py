"""HTTP requests to URLs that users name, under the address rule and a deadline.

This is httpcore, the layer beneath httpx: it lets us choose the address, and it knows nothing of proxies,
.netrc, cookies or redirects, each of which could carry a request past the rule.
"""

import math
import socket
import ssl
import time
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from ipaddress import ip_address
from typing import Any

import httpcore
import httpx

from trainshed import __version__
from trainshed.domain import addresses
from trainshed.domain.addresses import Address, Network
from trainshed.domain.errors import TrainshedError

_CONNECT_SECONDS = 10
_SILENCE_SECONDS = 60
_OPEN_IT = "An operator can allow its range in TRAINSHED_ALLOWED_NETWORKS."

tls_context = cache(httpx.create_ssl_context)


class RequestFailed(TrainshedError):
    """Its message names the host, but quotes neither the URL nor the server, which may echo it."""


class Interrupted(RequestFailed):
    """The same request may work later."""

    code = "connection_failed"


class AddressRefused(RequestFailed):
    code = "address_refused"

    def __init__(self, host: str) -> None:
        super().__init__(f"{host} has no public address. {_OPEN_IT}")


class OutOfTime(RequestFailed):
    code = "timed_out"


@dataclass(frozen=True)
class Answer:
    status: int
    headers: httpx.Headers
    body: Iterable[bytes]
    """As it was sent, whatever its Content-Encoding."""

    def describe(self) -> str:
        with suppress(ValueError):
            return f"{self.status} {HTTPStatus(self.status).phrase}"
        return str(self.status)


@contextmanager
def request(
    method: str,
    url: httpx.URL,
    headers: Mapping[str, str],
    *,
    allowed_networks: Sequence[Network],
    deadline: float,
    content: bytes | None = None,
) -> Iterator[Answer]:
    """`deadline`, on the monotonic clock, covers reading the body too. Raises only RequestFailed."""
    sent = {"Host": url.netloc.decode(), "User-Agent": f"Trainshed/{__version__}", **headers}
    if url.userinfo:
        sent["Authorization"] = f"Basic {b64encode(f'{url.username}:{url.password}'.encode()).decode()}"
    target = httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
    tls = tls_context() if url.scheme == "https" else None
    try:
        with (
            httpcore.ConnectionPool(tls, network_backend=_Network(allowed_networks, deadline)) as pool,
            pool.stream(method, target, headers=list(sent.items()), content=content) as response,
        ):
            yield Answer(response.status, httpx.Headers(response.headers), response.iter_stream())
    except httpcore.TimeoutException:
        _seconds_until(deadline)
        raise Interrupted(f"{url.host} did not answer in time.") from None
    except httpcore.ProtocolError:
        raise Interrupted(f"{url.host} broke off its answer, or does not speak HTTP.") from None
    except httpcore.NetworkError as error:
        if isinstance(cause := error.args[0], ssl.SSLCertVerificationError):
            message = f"The certificate of {url.host} cannot be trusted: {cause.verify_message}"
            raise RequestFailed(message, code="certificate_refused") from None
        raise Interrupted(f"The connection to {url.host} failed: {error}.") from None


def connect(host: str, port: int, allowed_networks: Sequence[Network]) -> socket.socket:
    """For a caller that passes on another program's bytes. Raises only RequestFailed."""
    try:
        stream = _Network(allowed_networks, math.inf).connect_tcp(host, port)
    except (httpcore.ConnectError, httpcore.ConnectTimeout) as error:
        raise Interrupted(f"The connection to {host} failed: {error}.") from None
    connection: socket.socket = stream.get_extra_info("socket")
    return connection


def _seconds_until(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise OutOfTime("The answer took too long.")
    return seconds


def _resolve(host: str) -> list[Address]:
    try:
        found = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
    except OSError as error:
        raise Interrupted(f"The name {host} cannot be resolved: {error.strerror}.") from None
    return [ip_address(each[4][0]) for each in found]


@dataclass(frozen=True)
class _Network(httpcore.NetworkBackend):
    """Resolves a name once and connects to a number, so that the address judged is the address used."""

    allowed_networks: Sequence[Network]
    deadline: float

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        failure: Exception = AddressRefused(host)
        for address in _resolve(host):
            if addresses.is_allowed(address, self.allowed_networks):
                seconds = min(_CONNECT_SECONDS, _seconds_until(self.deadline))
                try:
                    stream = httpcore.SyncBackend().connect_tcp(str(address), port, seconds)
                    return _Stream(stream, self.deadline)
                except (httpcore.ConnectError, httpcore.ConnectTimeout) as error:
                    failure = error
        raise failure


@dataclass(frozen=True)
class _Stream(httpcore.NetworkStream):
    """A timeout for each read would let a server that drips its bytes go on for ever."""

    inner: httpcore.NetworkStream
    deadline: float

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self.inner.read(max_bytes, self._patience())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self.inner.write(buffer, self._patience())

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        try:
            secured = self.inner.start_tls(ssl_context, server_hostname, self._patience())
        except OutOfTime:
            self.close()
            raise
        return _Stream(secured, self.deadline)

    def close(self) -> None:
        self.inner.close()

    def get_extra_info(self, info: str) -> Any:
        return self.inner.get_extra_info(info)

    def _patience(self) -> float:
        return min(_SILENCE_SECONDS, _seconds_until(self.deadline))
