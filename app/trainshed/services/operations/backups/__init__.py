"""Backups: the tables as of one moment, and the blobs that they refer to, in a directory."""

from trainshed.services.operations.backups.restoring import restore
from trainshed.services.operations.backups.saving import save

__all__ = ["restore", "save"]
