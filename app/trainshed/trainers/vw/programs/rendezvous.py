"""Arranges a cluster's nodes in a tree, in place of upstream's `spanning_tree`, which no package ships.

Each node greets with the job's id, the number of nodes and its own. When all have, each learns how many
children it has, answers with the port on which it awaits them, and is told where its parent listens.
"""

import socket
import struct
from contextlib import ExitStack

_GREETING = struct.Struct("=QQQ")
_GREETING_SECONDS = 10
_NO_PARENT = b"\xff" * 6


def serve(listener: socket.socket, id: int, nodes: int) -> None:
    """Nodes arrive when their first pass ends, which may take days, so nothing here gives up on them."""
    with listener, ExitStack() as connections:
        joined: dict[int, socket.socket] = {}
        while len(joined) < nodes:
            connection, _ = listener.accept()
            node = _greeted_by(connection, id, nodes)
            if node is None or node in joined:
                connection.close()
                continue
            joined[node] = connections.enter_context(connection)
            connection.sendall(struct.pack("=i", 1))

        addresses = {}
        for node, connection in joined.items():
            children = len(range(2 * node + 1, min(2 * node + 3, nodes)))
            connection.sendall(struct.pack("=H", children))
            addresses[node] = socket.inet_aton(connection.getpeername()[0]) + _receive(connection, 2)
        for node, connection in joined.items():
            connection.sendall(addresses[(node - 1) // 2] if node else _NO_PARENT)


def _greeted_by(connection: socket.socket, id: int, nodes: int) -> int | None:
    """The node's number. None for a stranger, such as a port scan or a node of an earlier attempt."""
    connection.settimeout(_GREETING_SECONDS)
    try:
        their_id, their_nodes, node = _GREETING.unpack(_receive(connection, _GREETING.size))
    except OSError:
        return None
    connection.settimeout(None)
    return int(node) if (their_id, their_nodes) == (id, nodes) and node < nodes else None


def _receive(connection: socket.socket, size: int) -> bytes:
    received = b""
    while len(received) < size:
        if not (more := connection.recv(size - len(received))):
            raise ConnectionError("a node hung up on the rendezvous")
        received += more
    return received
