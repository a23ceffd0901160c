"""Where the API listens."""

import errno
import http.client
import socket
from contextlib import closing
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


def free_address(host: str = LOOPBACK, port: int = 0) -> Address:
    """Check that a server could listen there. Port 0 picks a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
            return Address(host, probe.getsockname()[1])
    except OSError as error:
        flag = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise TrainshedError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another with {flag}."
        ) from error
    except TypeError as error:  # how `bind` reports a name that it cannot encode
        raise TrainshedError(f"--host {host!r} is not a host name or an address.") from error
