import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Annotated

from fastapi import Header, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event

from trainshed.api.dependencies import PathText, TheBackend, TheCaller, TheToken, TheWakeups
from trainshed.api.downloads import Download
from trainshed.api.routing import resource_router
from trainshed.api.waiting import RECHECK_SECONDS, Wakeups, next_change
from trainshed.schemas.events import EventQuery
from trainshed.services import tokens
from trainshed.services.access import Caller
from trainshed.services.events import Event, Feed

router = resource_router("training-jobs")

EVENT_STREAM = EventSourceResponse.media_type
_KEEPALIVE_SECONDS = 15
_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}

LastEventId = Annotated[
    str | None, Header(alias="Last-Event-ID", description="Go on after the event that had this `id`.")
]


@router.get(
    "/{id}/events",
    response_class=Response,
    responses={
        200: {"description": "The events.", "content": {EVENT_STREAM: {"schema": {"type": "string"}}}},
        204: {"description": "`Last-Event-ID` names the job's last event, so there is no more to wait for."},
    },
)
def follow_events(
    backend: TheBackend,
    wakeups: TheWakeups,
    token: TheToken,
    caller: TheCaller,
    id: PathText,
    query: Annotated[EventQuery, Query()],
    last_event_id: LastEventId = None,
) -> Response:
    """Server-sent `state`, `metric` and `log` events, from the job's creation to its final state.

    An attempt's metrics and logs come after the `state` event that began it, and before the next.
    """
    feed = Feed(backend, caller, id, query, last_event_id)
    if feed.has_ended:
        return Response(status_code=204)
    authenticate = partial(tokens.authenticate, backend, token)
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
