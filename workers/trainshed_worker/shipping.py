"""Carries a rank's spooled logs to Postgres and the blob store, at their pace rather than the program's."""

import time

from trainshed.schemas.logs import Stream
from trainshed.services import blobs, logs
from trainshed.services.backend import Backend
from trainshed.services.leases import Claim
from trainshed_worker.tee import Spool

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
        self._tail_chunks = 0
        self._began = self._gathered_at = time.monotonic()

    @property
    def is_caught_up(self) -> bool:
        return self._sent == self._spool.size

    def _is_tail_full(self, size: int) -> bool:
        return size - self._gathered > MAX_TAIL_BYTES or self._tail_chunks >= MAX_TAIL_CHUNKS

    def append(self) -> None:
        """Send new bytes to the live tail, which needs only Postgres."""
        size = self._spool.size
        if size > self._sent and not self._is_tail_full(size):
            logs.append(
                self._backend, self._claim, self._stream, self._sent, self._spool.read(self._sent, size)
            )
            self._sent, self._tail_chunks = size, self._tail_chunks + 1

    def gather_if_due(self) -> None:
        # The interval grows with the job's age, so that days of trickling output make a hundred blobs or so.
        interval = max(FIRST_GATHER_SECONDS, (self._gathered_at - self._began) / 10)
        if self._is_tail_full(self._spool.size) or time.monotonic() - self._gathered_at > interval:
            self.gather()

    def gather(self) -> None:
        size = self._spool.size
        while (start := self._gathered) < size:
            stop = min(size, start + MAX_BLOB_BYTES)
            blob = blobs.write(self._backend, "logs", [self._spool.read(start, stop)], self._claim.rank)
            logs.gather(self._backend, self._claim, self._stream, start, blob)
            self._gathered, self._sent, self._tail_chunks = stop, max(self._sent, stop), 0
            self._gathered_at = time.monotonic()
