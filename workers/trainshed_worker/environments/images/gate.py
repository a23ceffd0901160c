"""Holds another program's connections to the address rule.

A registry can send skopeo anywhere, for a token or a layer, so checking the registry's own address is not
enough. skopeo therefore runs with no network, and its only way out is a SOCKS5 proxy that the worker serves
on the sandbox's loopback. Go never uses a proxy for a loopback address, so a registry on the worker's own
machine also gets its port forwarded.
"""

import os
import selectors
import socket
import struct
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from trainshed import outbound
from trainshed.domain.addresses import Network
from trainshed.runtimes import python

_GATEHOUSE = Path(__file__).with_name("gatehouse.py")
_HANDOVER = "gate.sock"
_PROXY_HOST, _PROXY_PORTS = "127.0.0.1", (1080, 1081)
_SILENCE_SECONDS = 60
_PIECE_BYTES = 256 * 1024

# RFC 1928.
_NO_AUTHENTICATION = b"\5\0"
_CONNECTED, _REFUSED = (b"\5%c\0\1" % status + bytes(6) for status in (0, 2))
_ADDRESS_KINDS = {1: (socket.AF_INET, 4), 4: (socket.AF_INET6, 16)}


class Gate:
    """For one run of one program, which must start in `directory` and see `readable`."""

    readable = (_GATEHOUSE, python.interpreter(), *python.interpreter_paths())

    def __init__(
        self, directory: Path, allowed_networks: Sequence[Network], forwarded: tuple[str, int] | None
    ) -> None:
        self._directory, self._allowed_networks, self._forwarded = directory, allowed_networks, forwarded
        self._proxy = next((_PROXY_HOST, port) for port in _PROXY_PORTS if (_PROXY_HOST, port) != forwarded)
        self.failure: outbound.RequestFailed | None = None
        """Why a connection was not made. The program hears only that it was not."""

    @property
    def variables(self) -> dict[str, str]:
        return dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), "socks5://{}:{}".format(*self._proxy))

    def argv(self, program: Sequence[str]) -> list[str]:
        addresses = ("{}:{}".format(*each) for each in (self._proxy, self._forwarded) if each)
        return [str(python.interpreter()), "-I", "-S", str(_GATEHOUSE), _HANDOVER, *addresses, "--", *program]

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            handover = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            # By way of a descriptor, since a socket's whole path must fit in about 100 bytes.
            folder = os.open(self._directory, os.O_PATH)
            stack.callback(os.close, folder)
            handover.bind(f"/proc/self/fd/{folder}/{_HANDOVER}")
            stack.callback(os.unlink, _HANDOVER, dir_fd=folder)
            closed, closer = socket.socketpair()
            stack.enter_context(closed)
            acceptor = threading.Thread(target=self._accept, args=(handover, closed), daemon=True)
            acceptor.start()
            stack.callback(acceptor.join)
            stack.enter_context(closer)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def _accept(self, handover: socket.socket, closed: socket.socket) -> None:
        with selectors.PollSelector() as selector, ExitStack() as listeners:
            selector.register(closed, selectors.EVENT_READ)
            selector.register(handover, selectors.EVENT_READ)
            if any(key.fileobj is closed for key, _ in selector.select()):
                return
            selector.unregister(handover)
            descriptors = socket.recv_fds(handover, 1, 2, socket.MSG_CMSG_CLOEXEC)[1]
            for descriptor, target in zip(descriptors, (None, self._forwarded), strict=False):
                listener = listeners.enter_context(socket.socket(fileno=descriptor))
                selector.register(listener, selectors.EVENT_READ, (listener, target))
            while True:
                for key, _ in selector.select():
                    if key.fileobj is closed:
                        return
                    listener, target = key.data
                    inside = listener.accept()[0]
                    threading.Thread(target=self._serve, args=(inside, target), daemon=True).start()

    def _serve(self, inside: socket.socket, target: tuple[str, int] | None) -> None:
        with inside, suppress(OSError):
            inside.settimeout(_SILENCE_SECONDS)
            try:
                outside = outbound.connect(*(target or _read_request(inside)), self._allowed_networks)
            except outbound.RequestFailed as error:
                self.failure = error
                inside.sendall(b"" if target else _REFUSED)
                return
            with outside:
                outside.settimeout(_SILENCE_SECONDS)
                inside.sendall(b"" if target else _CONNECTED)
                _relay(inside, outside)


def _read_request(client: socket.socket) -> tuple[str, int]:
    _, methods = _receive(client, 2)
    _receive(client, methods)
    client.sendall(_NO_AUTHENTICATION)
    *_, kind = _receive(client, 4)
    if kind in _ADDRESS_KINDS:
        family, size = _ADDRESS_KINDS[kind]
        host = socket.inet_ntop(family, _receive(client, size))
    else:
        host = _receive(client, _receive(client, 1)[0]).decode(errors="replace")
    return host, struct.unpack("!H", _receive(client, 2))[0]


def _receive(client: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := client.recv(size - len(data))):
            raise ConnectionResetError
        data += piece
    return data


def _relay(one: socket.socket, other: socket.socket) -> None:
    """Until either side hangs up, or both fall silent."""
    with selectors.PollSelector() as selector:
        for source, target in ((one, other), (other, one)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            selector.register(source, selectors.EVENT_READ, (source, target))
        while ready := selector.select(_SILENCE_SECONDS):
            for source, target in (key.data for key, _ in ready):
                if not (data := source.recv(_PIECE_BYTES)):
                    return
                target.sendall(data)
