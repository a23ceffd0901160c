"""Says why a program failed."""

import signal
from pathlib import Path

from trainshed.domain.errors import JobFailure
from trainshed_worker import disks
from trainshed_worker.command import Command
from trainshed_worker.supervision import Exit

_KILLED = 128 + signal.SIGKILL


def of_resources(command: Command, ended: Exit, excerpt: str) -> JobFailure | None:
    """Ask this first: a program that runs out of memory or disk gives all kinds of other causes."""
    if ended.excess_use_mb:
        return JobFailure(
            "out_of_memory",
            f"{command.argv[0]} was killed for using {ended.excess_use_mb} MB of memory, over its limit of "
            f"{command.memory_mb} MB. Raise `resources.memory_mb`, or use less.\n{excerpt}",
        )
    failed = ended.code != 0 and not ended.stopped
    folders = filter(Path.exists, command.writable)
    signs = [failed, disks.is_blamed(excerpt), any(map(disks.is_full, folders))]
    # Any two, since a shell script carries on after a write has failed, and leaves half a model.
    return disks.failure(excerpt) if sum(signs) >= 2 else None


def of_status(command: Command, ended: Exit, excerpt: str) -> JobFailure | None:
    if not ended.code:
        return None
    hint = " The kernel does that when the machine runs out of memory." if ended.code == _KILLED else ""
    return JobFailure("program_failed", f"{command.argv[0]} {ended.describe()}.{hint}\n{excerpt}")
