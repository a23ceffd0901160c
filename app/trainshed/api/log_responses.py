"""Answers a request for a log, of a training job or of a dataset's preparation."""

from collections.abc import AsyncIterator
from functools import partial

from fastapi import Response
from fastapi.concurrency import iterate_in_threadpool, run_in_threadpool
from fastapi.responses import StreamingResponse

from trainshed.api import downloads
from trainshed.api.waiting import Wakeups, next_change
from trainshed.domain.errors import InvalidInput
from trainshed.schemas.logs import LogQuery, LogState
from trainshed.services import logs
from trainshed.services.backend import Backend
from trainshed.services.logs import Log

TEXT = "text/plain"


def respond(backend: Backend, wakeups: Wakeups, log: Log, query: LogQuery, wanted: str | None) -> Response:
    if query.tail is not None and query.offset is not None:
        raise InvalidInput("offset", "cannot be combined with `tail`")
    if wanted is not None and (query.follow or query.tail is not None or query.offset is not None):
        raise InvalidInput(
            "Range", "cannot be combined with `follow`, `tail` or `offset`; resume with `offset`"
        )
    extent = logs.extent(backend, log)
    start = (
        query.offset or 0 if query.tail is None else logs.start_of_tail(backend, log, extent.size, query.tail)
    )
    headers = {"Log-Attempt": str(log.rank.attempt), "Log-Offset": str(start), "Log-State": extent.state}
    if query.follow:
        # The second header keeps nginx from holding lines back.
        headers |= {**downloads.NO_SNIFFING, "X-Accel-Buffering": "no"}
        return StreamingResponse(_follow(backend, wakeups, log, start), headers=headers, media_type=TEXT)
    if start:
        return downloads.stream(logs.read(backend, log, start, extent.size), TEXT, headers)
    return downloads.ranged(partial(logs.read, backend, log), extent.size, wanted, TEXT, headers)


async def _follow(backend: Backend, wakeups: Wakeups, log: Log, offset: int) -> AsyncIterator[bytes]:
    """Ends cleanly only at the log's end. An outage breaks the connection, so that clients know to resume."""
    with wakeups.watch(log.rank.job_id) as changed:
        while True:
            extent = await run_in_threadpool(logs.extent, backend, log)
            if offset < extent.size:
                async for piece in iterate_in_threadpool(logs.read(backend, log, offset, extent.size)):
                    yield piece
                offset = extent.size
            if extent.state is not LogState.OPEN:
                return
            await next_change(changed)
