"""Internal. Reads users' datafiles, archives or not, in one pass and without trusting them."""

from trainshed_worker.archives.entries import Entry, Intake, Limits
from trainshed_worker.archives.reading import read_entries
from trainshed_worker.archives.unpacking import unpack

__all__ = ["Entry", "Intake", "Limits", "read_entries", "unpack"]
