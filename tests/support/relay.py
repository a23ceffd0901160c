"""A connection to the API that a test can watch and spoil."""

import math
import re
import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

import httpx


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to the API. `spoil(piece, offset)` alters what comes back; less cuts the line."""

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        self._target = httpx.URL(url)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.mend()
        self.cuts = 0
        self.requests = []

    def mend(self):
        self.spoil = lambda piece, offset: piece
        self.cut_requests_after = math.inf
        self.bytes_a_second = math.inf
        """Of each connection, towards the API."""

    def cut(self):
        """Each connection breaks at its next byte, in either direction."""
        self.spoil, self.cut_requests_after = lambda piece, offset: b"", 0

    def finish_request(self, near, address):
        offset = sent = 0
        with (
            suppress(ConnectionError),
            socket.create_connection((self._target.host, self._target.port)) as far,
        ):
            while piece := (ready := select.select([near, far], [], [])[0][0]).recv(65536):
                if ready is near:
                    if line := re.match(rb"([A-Z]+) (/[^ ?]*)\S* HTTP/1.1\r\n", piece):
                        self.requests.append((line[1].decode(), line[2].decode()))
                    if (sent := sent + len(piece)) > self.cut_requests_after:
                        self.cuts += 1
                        return
                    time.sleep(len(piece) / self.bytes_a_second)
                    far.sendall(piece)
                    continue
                passed = self.spoil(piece, offset)
                self.cuts += len(passed) < len(piece)
                near.sendall(passed)
                offset += len(piece)
                if len(passed) < len(piece):
                    return

    def cut_each_connection_after(self, size):
        self.spoil = lambda piece, offset: piece[: max(0, size - offset)]

    def lose_the_next_answer(self):
        cuts = self.cuts
        self.spoil = lambda piece, offset: piece if self.cuts > cuts else b""


@contextmanager
def relayed(url):
    with Relay(url) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,)).start()
        try:
            yield relay
        finally:
            relay.shutdown()
