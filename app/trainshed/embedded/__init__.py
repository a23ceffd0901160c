"""Internal. The whole service on one machine, as the children of one process.

Every command imports this to look for a server, so it must load on Windows too, unlike the rest.
"""

from trainshed.embedded.discovery import RunningServer, TemporaryServer, find_running

__all__ = ["RunningServer", "TemporaryServer", "find_running"]
