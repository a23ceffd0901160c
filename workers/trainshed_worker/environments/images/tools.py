"""Runs skopeo and umoci. They read what a user's registry sends, so they run in the sandbox too."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from trainshed.schemas.logs import Stream
from trainshed_worker.context import RankContext
from trainshed_worker.drivers.command import Command
from trainshed_worker.drivers.supervision import StopPolicy, supervise
from trainshed_worker.machine import disks

_KEPT_ERROR_BYTES = 8000


class Outcome(NamedTuple):
    failed: bool
    stdout: bytes
    stderr: str


def run(
    context: RankContext,
    argv: Sequence[str],
    scratch: Path,
    *,
    env: Mapping[str, str] | None = None,
    readable: Sequence[Path] = (),
    writable: Sequence[Path] = (),
    meanwhile: Callable[[], None] = lambda: None,
) -> Outcome:
    """With no network, in `scratch`. `meanwhile` may raise, to end it."""
    stdout, stderr = bytearray(), bytearray()

    def keep_end(data: bytes) -> None:
        stderr.extend(data)
        del stderr[:-_KEPT_ERROR_BYTES]

    def stop_wanted() -> bool:
        context.control.check()
        return False

    variables = {"HOME": str(scratch), **(env or {})}
    command = Command(argv, scratch, variables, scratch, [scratch, *writable], readable, is_offline=True)
    sinks = {Stream.STDOUT: stdout.extend, Stream.STDERR: keep_end}
    failed = supervise(context.driver, command, sinks, StopPolicy(stop_wanted), meanwhile).code != 0
    said = stderr.decode(errors="replace")
    # Go writes the system's messages in lower case.
    if failed and disks.is_blamed(said.replace("no space", "No space").replace("disk quota", "Disk quota")):
        raise disks.failure()
    return Outcome(failed, bytes(stdout), said)


def say(context: RankContext, line: str) -> None:
    context.reporter.tees[Stream.STDERR].write(f"[trainshed: {line}]\n".encode())
