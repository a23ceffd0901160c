"""Tells when a full disk is what went wrong."""

import errno
import os
from pathlib import Path

from trainshed.domain.errors import JobFailure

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
    return JobFailure("disk_full", f"The worker's disk is full. {advice}\n{output}".strip())
