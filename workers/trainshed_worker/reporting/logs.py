"""Carries a rank's spooled logs to Postgres and the blob store, at their pace rather than the program's."""

import time

from trainshed.schemas.logs import Stream
from trainshed.services.common.backend import Backend
from trainshed.services.jobs.leases import Claim
from trainshed.services.storage import blobs
from trainshed.services.telemetry import log_writing
from trainshed_worker.machine import disks
from trainshed_worker.reporting.spool import Spool

MAX_TAIL_BYTES = 1024 * 1024
MAX_TAIL_CHUNKS = 2000
MAX_BLOB_BYTES = 8 * 1024 * 1024
FIRST_GATHER_SECONDS = 5


class LogShipper:
    def __init__(self, backend: Backend, claim: Claim, stream: Stream, spool: Spool) -> None:
        self._backend, self._claim, self._stream, self._spool = backend, claim, stream, spool
        self._gathered = 0
        """Bytes that are in blobs."""
        self._sent = 0
        """Bytes that are in blobs or in the live tail."""
        self._gap_stop = 0
        self._tail_chunks = 0
        self._began = self._gathered_at = time.monotonic()

    @property
    def is_caught_up(self) -> bool:
        return self._sent == self._spool.size

    def _is_gathering_urgent(self) -> bool:
        room = min(MAX_TAIL_BYTES, self._spool.tail_bytes)
        return self._spool.size - self._gathered > room or self._tail_chunks >= MAX_TAIL_CHUNKS

    def append(self) -> None:
        """Send new bytes to the live tail, which needs only Postgres."""
        if not self.is_caught_up and not self._is_gathering_urgent():
            start, data = self._spool.read(self._sent, MAX_TAIL_BYTES)
            if start == self._sent:
                log_writing.append(self._backend, self._claim, self._stream, start, data)
                self._sent, self._tail_chunks = start + len(data), self._tail_chunks + 1

    def gather_if_due(self) -> None:
        # The interval grows with the job's age, so that days of trickling output make a hundred blobs or so.
        interval = max(FIRST_GATHER_SECONDS, (self._gathered_at - self._began) / 10)
        if self._is_gathering_urgent() or time.monotonic() - self._gathered_at > interval:
            self.gather()

    def gather(self) -> None:
        spool, size = self._spool, self._spool.size
        while self._gathered < size:
            start, data = spool.read(self._gathered, MAX_BLOB_BYTES)
            stop = start + len(data)
            # Bytes go when newer ones push them out of the tail, in the store or already in the spool.
            lost_until = start if start > self._gathered else 0
            self._gap_stop = max(self._gap_stop, stop - spool.tail_bytes, lost_until)
            with disks.storing(self._backend):
                blob = blobs.write(self._backend, "logs", [data], self._claim.rank)
            gap = range(spool.head_bytes, self._gap_stop)
            log_writing.gather(self._backend, self._claim, self._stream, start, blob, gap)
            self._gathered, self._sent, self._tail_chunks = stop, max(self._sent, stop), 0
            self._gathered_at = time.monotonic()
