"""Numbers the metric points that a trainer reads, and holds them until Postgres has them."""

from collections import deque
from datetime import UTC, datetime
from itertools import islice
from threading import Lock

from trainshed.services.common.backend import Backend
from trainshed.services.jobs.leases import Claim
from trainshed.services.telemetry import metrics
from trainshed.services.telemetry.metrics import Sample
from trainshed.trainers.protocol import OutputReader, Progress

MAX_NAMES = 1000
MAX_BACKLOG = 1_000_000
_BATCH = 2000


class MetricRecorder:
    def __init__(self, backend: Backend, claim: Claim) -> None:
        self._backend, self._claim = backend, claim
        self._leads = claim.rank.rank == 0
        self.reader = OutputReader()
        self._warnings: dict[str, None] = {}
        self._steps: dict[str, int] = {}
        self._count = 0
        self._lock = Lock()
        self._unsent: deque[Sample] = deque(maxlen=MAX_BACKLOG)
        self._sent_progress: Progress | None = None

    @property
    def warnings(self) -> list[str]:
        return [*self.reader.warnings, *self._warnings]

    def read(self, lines: str) -> None:
        now, points = datetime.now(UTC), self.reader.read(lines)
        for point in points if self._leads else ():
            if point.name not in self._steps and len(self._steps) == MAX_NAMES:
                self._warnings[f"Only the first {MAX_NAMES} metric names were recorded."] = None
                continue
            step = self._steps.get(point.name, 0) + 1 if point.step is None else point.step
            self._steps[point.name] = step
            self._count += 1
            with self._lock:
                if len(self._unsent) == MAX_BACKLOG:
                    self._warnings[
                        "Metric points came faster than they could be stored; some were dropped."
                    ] = None
                self._unsent.append(Sample(self._count, point.name, step, point.value, now))

    def ship(self) -> bool:
        """Send one batch, and return whether more are waiting."""
        progress = self.reader.progress if self._leads else None
        with self._lock:
            batch = list(islice(self._unsent, _BATCH))
        if batch or progress != self._sent_progress:
            metrics.record(self._backend, self._claim, batch, progress)
            self._sent_progress = progress
        with self._lock:
            while batch and self._unsent and self._unsent[0].seq <= batch[-1].seq:
                self._unsent.popleft()
            return bool(self._unsent)
