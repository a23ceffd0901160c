"""Run as `python gatehouse.py SOCKET HOST:PORT... -- PROGRAM...`, in a sandbox that has no network.

It listens on each address of the sandbox's own loopback, hands those sockets to the worker, and becomes the
program. It imports nothing of Trainshed's, since it starts once for every job that has an image.
"""

import os
import socket
import sys


def main(handover: str, *arguments: str) -> None:
    divide = arguments.index("--")
    addresses = (address.partition(":") for address in arguments[:divide])
    listeners = [socket.create_server((host, int(port))) for host, _, port in addresses]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as worker:
        worker.connect(handover)
        socket.send_fds(worker, [b"."], [listener.fileno() for listener in listeners])
    os.execv(arguments[divide + 1], arguments[divide + 1 :])


if __name__ == "__main__":
    main(*sys.argv[1:])
