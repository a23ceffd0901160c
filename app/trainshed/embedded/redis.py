"""A Redis or Valkey server that listens only on a Unix socket in a private directory."""

import socket
from pathlib import Path

from trainshed.embedded.process import Process


class Redis:
    """It saves nothing to disk: Postgres is the only truth, and heartbeats make up for lost messages."""

    def __init__(self, program: Path, sockets: Path, log: Path) -> None:
        self._socket = sockets / "redis.sock"
        self.url = f"unix://{self._socket}"
        self.process = Process(
            "Redis",
            [program, "--port", "0", "--unixsocket", self._socket, "--unixsocketperm", "600", "--save", ""],
            env={"LC_ALL": "C"},
            log=log,
            cwd=sockets,
        )

    def start(self) -> None:
        self.process.start()
        self.process.wait_until(self._accepts_connections)

    def stop(self) -> None:
        self.process.stop()

    def _accepts_connections(self) -> bool:
        with socket.socket(socket.AF_UNIX) as connection:
            return connection.connect_ex(str(self._socket)) == 0
