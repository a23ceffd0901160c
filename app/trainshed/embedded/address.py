"""Where the API listens."""

import errno
import http.client
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from trainshed.domain.errors import TrainshedError

LOOPBACK = "127.0.0.1"
_WILDCARDS = {"0.0.0.0": LOOPBACK, "::": "::1"}


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @property
    def url(self) -> str:
        host = self._reachable_host
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    def answers(self, path: str) -> bool:
        return self.get(path) is not None

    def get(self, path: str, token: str | None = None) -> bytes | None:
        """The body of a 200, or None for any other answer and for none."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with closing(http.client.HTTPConnection(self._reachable_host, self.port, timeout=5)) as connection:
            try:
                connection.request("GET", path, headers=headers)
                response = connection.getresponse()
                return response.read() if response.status == http.HTTPStatus.OK else None
            except (OSError, http.client.HTTPException):
                return None

    @property
    def _reachable_host(self) -> str:
        return _WILDCARDS.get(self.host, self.host)


@contextmanager
def reserved(host: str, port: int) -> Iterator[Address]:
    """Check that a server could listen there. Port 0 picks a free one.

    Linux lets the server listen on a port that stays bound here, and picks it for nobody else meanwhile.
    """
    with ExitStack() as cleanup:
        with _explained(host, port):
            holder = cleanup.enter_context(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET))
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind((host, port))
        address = Address(host, holder.getsockname()[1])
        if sys.platform != "linux":
            holder.close()
        yield address


@contextmanager
def _explained(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        flag = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise TrainshedError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another with {flag}."
        ) from error
    except TypeError as error:  # how `bind` reports a name that it cannot encode
        raise TrainshedError(f"--host {host!r} is not a host name or an address.") from error
