"""Gives each request an id, a line in the log and a count in the metrics."""

import logging
import re
import time
from http import HTTPMethod

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trainshed.api.http import prometheus
from trainshed.control_plane import wire
from trainshed.domain.ids import new_id
from trainshed.structured_logs import add_to_context, log_context

log = logging.getLogger(__name__)

_HEADER = "x-request-id"
_PROXYS_ID = re.compile(r"[A-Za-z0-9_.:=-]{1,100}")
_RESOURCE_ID = re.compile(r"\b(?:(job|pred|ds)|[a-z]+)_[0-9a-f]{20}\b")


class RequestLog:
    """It names a request by its route's template. Paths, queries and headers are users' text, or secrets."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began = time.perf_counter()
        given = Headers(scope=scope).get(_HEADER, "")
        request_id = given if _PROXYS_ID.fullmatch(given) else new_id("req")

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (_HEADER.encode(), request_id.encode())]
                _record(scope, message, time.perf_counter() - began)
            await send(message)

        with log_context(request_id=request_id):
            _name_resource(scope["path"])
            try:
                await self._app(scope, receive, send_and_record)
            except Exception:
                # Here it has the request's id. The application has answered 500, or else uvicorn hangs up.
                log.exception("The request failed on a fault in Trainshed")


def _name_resource(path: str) -> None:
    if found := _RESOURCE_ID.search(path):
        add_to_context(**{"job_id" if found[1] else "resource_id": found[0]})


def _record(scope: Scope, response: Message, seconds: float) -> None:
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
    route, status = getattr(scope.get("route"), "path_format", "other"), response["status"]
    prometheus.REQUESTS.labels(method, route, status).inc()
    is_workers = route.startswith(wire.PREFIX)  # these wait, and come many times a second
    if not is_workers and b"wait=" not in scope["query_string"]:
        prometheus.LATENCY.labels(method, route).observe(seconds)
    level = logging.DEBUG if (is_workers or method in ("GET", "HEAD")) and status < 400 else logging.INFO
    if log.isEnabledFor(level):
        _name_resource(Headers(raw=response["headers"]).get("location", ""))
        fields = {"method": method, "route": route, "status": status, "duration_ms": round(seconds * 1000, 1)}
        with log_context(**fields):
            log.log(level, "Answered")
