"""All that a rank reports while it runs: its phase, logs and metrics."""

import time
from datetime import timedelta
from functools import partial
from pathlib import Path

from trainshed.schemas.logs import Stream
from trainshed.services import attempts
from trainshed.services.backend import Backend
from trainshed.services.leases import Claim
from trainshed_worker.console import STDERR, STDOUT, Console
from trainshed_worker.recording import MetricRecorder
from trainshed_worker.shipping import LogShipper
from trainshed_worker.tee import Spool, Tee

SHIP_EVERY_SECONDS = 0.1


class Reporter:
    """The program's thread only writes to this. `ship`, on another, does all the waiting."""

    def __init__(self, backend: Backend, claim: Claim, directory: Path, console: Console | None) -> None:
        self._backend, self._claim = backend, claim
        self.phase = "staging"
        self._started: float | None = None
        self._announced: tuple[str, float | None] = (self.phase, None)
        self.metrics = MetricRecorder(backend, claim)
        self._spools = {stream: Spool(directory / stream) for stream in Stream}
        self._shippers = [LogShipper(backend, claim, stream, spool) for stream, spool in self._spools.items()]
        self.tees = {}
        for stream, descriptor in ((Stream.STDOUT, STDOUT), (Stream.STDERR, STDERR)):
            prefix = f"[{claim.rank.job_id}] ".encode()
            show = partial(console.write, descriptor, prefix) if console else lambda data: None
            self.tees[stream] = Tee(self._spools[stream], show, self.metrics.read)

    def begin_step(self, phase: str) -> None:
        self.phase, self._started = phase, self._started or time.monotonic()

    def ship(self) -> None:
        self._announce()
        self.metrics.ship()
        for shipper in self._shippers:
            shipper.ship()

    def _announce(self) -> None:
        phase, started = self.phase, self._started
        if (phase, started) != self._announced:
            running_for = timedelta(seconds=time.monotonic() - started) if started else None
            attempts.enter_phase(self._backend, self._claim, phase, running_for)
            self._announced = (phase, started)

    def ship_the_rest(self) -> None:
        self._announce()
        while self.metrics.ship():
            pass
        for shipper in self._shippers:
            shipper.finish()

    def excerpt(self) -> str:
        """The last lines, where a failed program usually says why."""
        return self._spools[Stream.STDERR].excerpt() or self._spools[Stream.STDOUT].excerpt()

    def close(self) -> None:
        for spool in self._spools.values():
            spool.close()
