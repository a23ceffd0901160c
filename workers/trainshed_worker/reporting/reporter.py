"""All that a rank reports while it runs: its phase, logs and metrics."""

import time
from functools import partial
from pathlib import Path

from trainshed.domain.errors import TrainshedError
from trainshed.schemas.logs import Stream
from trainshed.services.common.backend import Backend
from trainshed.services.jobs import attempts
from trainshed.services.jobs.attempts import Status
from trainshed_worker.link.rank_state import Control
from trainshed_worker.reporting import excerpts
from trainshed_worker.reporting.console import STDERR, STDOUT, Console
from trainshed_worker.reporting.logs import LogShipper
from trainshed_worker.reporting.metrics import MetricRecorder
from trainshed_worker.reporting.spool import Spool, Tee

SHIP_EVERY_SECONDS = 0.1


class Reporter:
    """The program's thread only writes to this. `ship`, on another, does all the waiting."""

    def __init__(self, backend: Backend, control: Control, directory: Path, console: Console | None) -> None:
        self._backend, self._control, claim = backend, control, control.claim
        self.phase = "staging"
        self.checkpoint_warning: str | None = None
        self.started: float | None = None
        self._announced: tuple[Status, float | None] = (Status(self.phase), None)
        self.metrics = MetricRecorder(backend, claim)
        self._log_limit = backend.settings.max_log_bytes
        self._spools = {stream: Spool(directory / stream, self._log_limit) for stream in Stream}
        self._shippers = [LogShipper(backend, claim, stream, spool) for stream, spool in self._spools.items()]
        self.tees = {}
        for stream, descriptor in ((Stream.STDOUT, STDOUT), (Stream.STDERR, STDERR)):
            prefix = f"[{claim.rank.job_id}] ".encode()
            show = partial(console.write, descriptor, prefix) if console else lambda data: None
            self.tees[stream] = Tee(self._spools[stream], show, self.metrics.read)

    def begin_step(self, phase: str) -> None:
        self.phase, self.started = phase, self.started or time.monotonic()

    @property
    def warnings(self) -> tuple[str, ...]:
        gaps = (
            f"{stream} grew past {self._log_limit:,} bytes, so its log keeps only the head and the tail."
            for stream, spool in self._spools.items()
            if spool.has_gap
        )
        return (*self.metrics.warnings, *gaps, *filter(None, [self.checkpoint_warning]))

    @property
    def is_log_complete(self) -> bool:
        return all(shipper.is_caught_up for shipper in self._shippers)

    def ship(self) -> None:
        """Postgres comes first, so that it goes on while the blob store is down."""
        self._ship_status()
        for shipper in self._shippers:
            shipper.append()
        self.metrics.ship()
        for shipper in self._shippers:
            shipper.gather_if_due()

    def ship_the_rest(self) -> None:
        """The status and the live tail matter only if this is held up, since the rank's end comes next."""
        while self.metrics.ship():
            pass
        try:
            for shipper in self._shippers:
                shipper.gather()
        except TrainshedError:
            self._ship_status()
            for shipper in self._shippers:
                shipper.append()
            raise

    def _ship_status(self) -> None:
        status, started = Status(self.phase, self._control.obstacle, self.warnings), self.started
        if (status, started) != self._announced:
            attempts.report(self._backend, self._control.claim, status, started)
            self._announced = (status, started)

    def excerpt(self) -> str:
        spools = (self._spools[stream] for stream in (Stream.STDERR, Stream.STDOUT))
        return excerpts.excerpt(*(spool.last(excerpts.SEARCHED_BYTES) for spool in spools))

    def close(self) -> None:
        for spool in self._spools.values():
            spool.close()
