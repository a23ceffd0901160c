from functools import partial
from typing import Annotated

from fastapi import Header, Query, Response

from trainshed.api.dependencies import PathText, TheBackend, TheCaller, TheToken, TheWakeups
from trainshed.api.event_responses import EVENT_STREAM, respond
from trainshed.api.routing import resource_router
from trainshed.schemas.events import EventQuery
from trainshed.services import tokens
from trainshed.services.events import Feed

router = resource_router("training-jobs")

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
    return respond(feed, wakeups, caller, partial(tokens.authenticate, backend, token))
