"""Internal. The whole service on one machine, as the children of one process."""

from trainshed.embedded.discovery import RunningServer, TemporaryServer, find_running
from trainshed.embedded.stack import temporary_server

__all__ = ["RunningServer", "TemporaryServer", "find_running", "temporary_server"]
