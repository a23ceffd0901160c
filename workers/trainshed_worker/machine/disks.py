"""Tells when a full disk is what went wrong, and makes the room to say so."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainshed.domain.errors import JobFailure, Unavailable
from trainshed.runtimes.cache import remove_tree
from trainshed.services.common.backend import Backend
from trainshed.store.blobs import DirectoryStore
from trainshed_worker.machine.workspace import Workspace

FULL = "disk_full"
ERRORS = (errno.ENOSPC, errno.EDQUOT)
_FULL_BELOW_BYTES = 1024 * 1024


def is_full(directory: Path) -> bool:
    disk = os.statvfs(directory)
    # Root may use the blocks that a file system holds back. Some file systems count no inodes.
    blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
    out_of_blocks = disk.f_blocks > 0 and blocks * disk.f_frsize < _FULL_BELOW_BYTES
    return out_of_blocks or (disk.f_files > 0 and disk.f_favail == 0)


def is_blamed(output: str) -> bool:
    """A program may well delete what it could not finish, and leave the disk with room again."""
    return any(os.strerror(number) in output for number in ERRORS)


def failure(output: str = "") -> JobFailure:
    advice = "Write less, or ask the operator to make room in its data and cache directories."
    return JobFailure(FULL, f"The worker's disk is full. {advice}\n{output}".strip())


@contextmanager
def storing(backend: Backend) -> Iterator[None]:
    """A full store is an outage to wait out, unless it is on the disk that waiting jobs keep full."""
    try:
        yield
    except Unavailable as error:
        cause = error.__cause__
        if isinstance(cause, OSError) and cause.errno in ERRORS and _holds_blobs_too(backend):
            raise failure() from error
        raise


def make_room(backend: Backend, workspace: Workspace) -> list[str]:
    """Remove a failed rank's files, since the stores may be on the same disk. Returns warnings.

    The outputs stay if there is any chance of storing them. The log's spools are open, and so live on.
    """
    output = workspace.paths().output
    for path in (workspace.private, workspace.inputs, *workspace.job.glob("*")):
        if path != output:
            remove_tree(path)
    if not (any(output.glob("*")) and is_full(workspace.root) and _holds_blobs_too(backend)):
        return []
    remove_tree(output)
    return ["output/ was not stored, because the disk was full."]


def _holds_blobs_too(backend: Backend) -> bool:
    store, work = backend.blobs, backend.settings.home
    return isinstance(store, DirectoryStore) and store.root.stat().st_dev == work.stat().st_dev
