"""Sends a job's events as they happen, as server-sent events."""

import time
from collections.abc import AsyncIterator, Callable

from fastapi import Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event

from trainshed.api.http.waiting import RECHECK_SECONDS, Wakeups, next_change
from trainshed.api.streaming.downloads import Download
from trainshed.services.common.access import Caller
from trainshed.services.telemetry.events import Event, Feed

EVENT_STREAM = EventSourceResponse.media_type
_KEEPALIVE_SECONDS = 15
_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


def respond(feed: Feed, wakeups: Wakeups, caller: Caller, authenticate: Callable[[], Caller]) -> Response:
    if feed.has_ended:
        return Response(status_code=204)  # which tells a browser to stop reconnecting
    return Download(_follow(feed, wakeups, caller, authenticate), EVENT_STREAM, _UNBUFFERED)


async def _follow(
    feed: Feed, wakeups: Wakeups, caller: Caller, authenticate: Callable[[], Caller]
) -> AsyncIterator[bytes]:
    sent_at = authenticated_at = time.monotonic()
    with wakeups.watch(*feed.topics) as changed:
        while True:
            # This can last for days, in which the token may be deleted.
            if time.monotonic() - authenticated_at > RECHECK_SECONDS:
                caller, authenticated_at = await run_in_threadpool(authenticate), time.monotonic()
            sent = await run_in_threadpool(_read, feed, caller)
            if sent or time.monotonic() - sent_at > _KEEPALIVE_SECONDS:
                yield sent or KEEPALIVE_COMMENT
                sent_at = time.monotonic()
            if feed.has_ended:
                return
            if not sent:
                await next_change(changed)


def _read(feed: Feed, caller: Caller) -> bytes:
    return b"".join(map(_encode, feed.read(caller)))


def _encode(event: Event) -> bytes:
    # Escaped to ASCII, because some clients end a line wherever Unicode does, as at U+2028.
    data = event.data.model_dump_json(ensure_ascii=True)
    return format_sse_event(event=event.type, data_str=data, id=event.id)
