"""Answers a request for a log, of a training job or of a dataset's preparation."""

import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from fastapi import Query, Response
from fastapi.concurrency import iterate_in_threadpool, run_in_threadpool

from trainshed.api import downloads
from trainshed.api.dependencies import PathText, TheBackend, TheToken, TheWakeups
from trainshed.api.waiting import RECHECK_SECONDS, next_change
from trainshed.domain.errors import InvalidInput
from trainshed.domain.states import JobKind
from trainshed.schemas.logs import LogQuery, LogState, Stream
from trainshed.services import logs, tokens
from trainshed.services.logs import Log

TEXT = "text/plain"


@dataclass
class LogRequest:
    """FastAPI fills this in."""

    backend: TheBackend
    wakeups: TheWakeups
    token: TheToken
    id: PathText
    stream: Stream
    query: Annotated[LogQuery, Query()]
    wanted: downloads.Range = None

    def respond(self, kind: JobKind) -> Response:
        backend, query = self.backend, self.query

        def locate() -> Log:
            return logs.locate(
                backend, tokens.authenticate(backend, self.token), kind, self.id, self.stream, query
            )

        log = locate()
        if query.tail is not None and query.offset is not None:
            raise InvalidInput("offset", "cannot be combined with `tail`")
        if self.wanted is not None and (query.follow or query.tail is not None or query.offset is not None):
            raise InvalidInput(
                "Range", "cannot be combined with `follow`, `tail` or `offset`; resume with `offset`"
            )
        extent = logs.extent(backend, log)
        start = query.offset or 0
        if query.tail is not None:
            start = logs.start_of_tail(backend, log, extent.size, query.tail)
        gap = logs.gap_of(backend, log)
        # Such that this and the number of bytes received add up to the offset to resume at.
        counted_from = gap.stop - len(logs.gap_marker(gap.stop - start)) if start in gap else start
        headers = {
            "Log-Attempt": str(log.rank.attempt),
            "Log-Offset": str(counted_from),
            "Log-State": extent.state,
        }
        if query.follow:
            headers["X-Accel-Buffering"] = "no"  # or nginx holds lines back
            return downloads.Download(self._follow(log, start, locate), TEXT, headers)
        if start or (gap and extent.state is LogState.OPEN):  # a gap that grows leaves the length unknown
            return downloads.stream(logs.read(backend, log, start, extent.size), TEXT, headers)
        read, size = partial(logs.read_kept, backend, log, gap), logs.kept_size(extent.size, gap)
        return downloads.ranged(read, size, self.wanted, TEXT, headers)

    async def _follow(self, log: Log, offset: int, authorize: Callable[[], object]) -> AsyncIterator[bytes]:
        authorized_at = time.monotonic()
        with self.wakeups.watch(log.rank.job_id, log.topic) as changed:
            while True:
                extent = await run_in_threadpool(logs.extent, self.backend, log)
                if offset < extent.size:
                    # This can last for days, in which the token may be deleted or the job made private.
                    if time.monotonic() - authorized_at > RECHECK_SECONDS:
                        await run_in_threadpool(authorize)
                        authorized_at = time.monotonic()
                    async for piece in iterate_in_threadpool(
                        logs.read(self.backend, log, offset, extent.size)
                    ):
                        yield piece
                    offset = extent.size
                if extent.state is not LogState.OPEN:
                    return
                await next_change(changed)
