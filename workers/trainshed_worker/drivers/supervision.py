"""Watches one program to its end: passes on its output, and stops its whole tree when asked."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import psutil

from trainshed.schemas.logs import Stream
from trainshed_worker.drivers.command import Command
from trainshed_worker.drivers.memory import MemoryWatch
from trainshed_worker.drivers.sandbox import Sandbox

_TICK_SECONDS = 0.1
_READ_BYTES = 1024 * 1024
# A signal sent before the warden has started the program would reach nobody.
_START_SECONDS = 0.5
_SHUTDOWN_SECONDS = 3

Sink = Callable[[bytes], None]


@dataclass(frozen=True)
class StopPolicy:
    wanted: Callable[[], bool]
    stop_signal: signal.Signals = signal.SIGTERM
    grace_seconds: float = 0
    is_writing: Callable[[], bool] = lambda: False
    """Whether a signal now could cut a write short."""
    patience_seconds: float = 0
    """How long the signal may be put off for that."""


@dataclass(frozen=True)
class Exit:
    code: int
    stopped: bool
    """We asked it to stop, so even status 0 does not mean that the work is done."""
    killed: bool
    """It had no chance to finish what it was writing."""
    excess_use_mb: int | None = None
    """The memory that it used, if it was killed for that."""
    signalled_at_rest: bool = False
    """Our signal came while it was not writing."""

    def describe(self) -> str:
        with suppress(ValueError):
            return f"was ended by {signal.Signals(self.code - 128).name} (status {self.code})"
        return f"exited with status {self.code}"


def supervise(sandbox: Sandbox, command: Command, sinks: Mapping[Stream, Sink], policy: StopPolicy) -> Exit:
    """`policy.wanted` and the sinks may raise, which kills the program at once."""
    with sandbox.start(command) as warden, selectors.DefaultSelector() as pipes:
        for stream, pipe in ((Stream.STDOUT, warden.stdout), (Stream.STDERR, warden.stderr)):
            assert pipe is not None
            pipes.register(pipe, selectors.EVENT_READ, sinks[stream])
        stopper = _Stopper(warden, policy)
        memory = MemoryWatch(command.memory_mb, warden.pid)
        excess_use_mb = None
        try:
            # The warden holds both pipes, so they close only when it is gone and the tree with it.
            while pipes.get_map():
                if not _forward(pipes) and warden.poll() is not None and not pipes.select(0):
                    break  # the job gave a pipe away to a process outside its tree
                stopper.advance()
                if not stopper.killed and (excess_use_mb := memory.excess_use_mb()):
                    stopper.kill()
        except BaseException:
            stopper.kill()
            raise
        code = warden.wait()
    if code < 0:
        # The warden itself was hit, as when a shutdown signals every process. The worker's turn comes next.
        time.sleep(_SHUTDOWN_SECONDS)
        return Exit(128 - code, stopped=policy.wanted(), killed=True)
    killed = stopper.killed or code == 128 + signal.SIGKILL
    return Exit(code, stopper.wanted_since is not None, killed, excess_use_mb, stopper.signalled_at_rest)


def _forward(pipes: selectors.BaseSelector) -> bool:
    ready = pipes.select(_TICK_SECONDS)
    for pipe, _ in ready:
        if data := os.read(pipe.fd, _READ_BYTES):
            pipe.data(data)
        else:
            pipes.unregister(pipe.fileobj)
    return bool(ready)


class _Stopper:
    """Signal the tree, wait out the grace period, kill."""

    def __init__(self, warden: subprocess.Popen[bytes], policy: StopPolicy) -> None:
        self._warden, self._policy = warden, policy
        self._next_look = time.monotonic() + _START_SECONDS
        self._deadline: float | None = None
        self.wanted_since: float | None = None
        self.signalled_at_rest = False
        self.killed = False

    def advance(self) -> None:
        now = time.monotonic()
        if now < self._next_look or self._warden.poll() is not None:
            return
        self._next_look = now + _TICK_SECONDS
        if not self._policy.wanted():
            return
        self.wanted_since = self.wanted_since or now
        if self._deadline is None:
            is_writing = self._policy.is_writing()
            if is_writing and now < self.wanted_since + self._policy.patience_seconds:
                return
            self.signalled_at_rest = not is_writing
            self._deadline = now + self._policy.grace_seconds
            # Frozen, the warden cannot tear the tree down when a wrapper shell dies of the signal while
            # the trainer under it is still writing a checkpoint.
            self._warden.send_signal(signal.SIGSTOP)
            self._signal_tree(self._policy.stop_signal)
        elif not self._tree():
            self._warden.send_signal(signal.SIGCONT)
        elif now >= self._deadline:
            self.kill()

    def kill(self) -> None:
        self.killed = True
        while self._warden.poll() is None:
            self._signal_tree(signal.SIGKILL)
            self._warden.send_signal(signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                self._warden.wait(_TICK_SECONDS)

    def _signal_tree(self, number: signal.Signals) -> None:
        for process in self._tree():
            with suppress(psutil.Error):
                process.send_signal(number)

    def _tree(self) -> list[psutil.Process]:
        alive = []
        for process in psutil.Process(self._warden.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                # A process whose first thread has ended looks like a zombie while its others run on.
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    alive.append(process)
        return alive
