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

    def ship(self) -> None:
        size = self._spool.size
        tail_is_full = size - self._gathered > MAX_TAIL_BYTES or self._tail_chunks >= MAX_TAIL_CHUNKS
        if size > self._sent and not tail_is_full:
            logs.append(
                self._backend, self._claim, self._stream, self._sent, self._spool.read(self._sent, size)
            )
            self._sent, self._tail_chunks = size, self._tail_chunks + 1
        # The interval grows with the job's age, so that days of trickling output make a hundred blobs or so.
        interval = max(FIRST_GATHER_SECONDS, (self._gathered_at - self._began) / 10)
        if tail_is_full or time.monotonic() - self._gathered_at > interval:
            self._gather_up_to(size)

    def finish(self) -> None:
        self._gather_up_to(self._spool.size)

    def _gather_up_to(self, size: int) -> None:
        while (start := self._gathered) < size:
            stop = min(size, start + MAX_BLOB_BYTES)
            [key] = blobs.reserve(self._backend, "logs", by=self._claim.rank)
            blob = blobs.write(self._backend, key, [self._spool.read(start, stop)])
            logs.gather(self._backend, self._claim, self._stream, start, blob)
            self._gathered, self._sent, self._tail_chunks = stop, max(self._sent, stop), 0
            self._gathered_at = time.monotonic()
