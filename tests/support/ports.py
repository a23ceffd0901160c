import atexit
import socket

from trainshed.embedded.address import LOOPBACK, Address


def reserved_address():
    """A port for a server that binds it later, or binds it again after a restart.

    It stays bound here, so the kernel gives it to nobody else meanwhile. Linux still lets a server that sets
    SO_REUSEADDR listen on it.
    """
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    return Address(*holder.getsockname())
