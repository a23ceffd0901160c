"""A route that reads requests strictly: a bounded JSON body, and no unknown query parameter."""

import json
from collections import Counter
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any, get_origin

from fastapi import APIRouter, Request, Response, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders

from trainshed.domain.errors import Deadlock, InvalidInput, TooLarge
from trainshed.domain.fields import MAX_JSON_DEPTH, require_storable

MAX_JSON_BYTES = 5 * 1024 * 1024


def resource_router(name: str) -> APIRouter:
    return APIRouter(prefix=f"/v1/{name}", tags=[name], route_class=StrictRoute)


class StrictRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_strictly(request: Request) -> Response:
            self._check_query(request)
            if self.body_field is not None:
                request = await _JsonRequest.read(request)
            try:
                return await handle(request)
            except Deadlock:
                # Its transaction was undone. An upload cannot be read twice, but `Once` has rerun that.
                return await handle(request)

        return handle_strictly

    @cached_property
    def _query_types(self) -> dict[str, object]:
        fields = get_flat_params(self.dependant)
        elsewhere = params.Path | params.Header
        return {
            each.alias: each.field_info.annotation
            for each in fields
            if not isinstance(each.field_info, elsewhere)
        }

    def _check_query(self, request: Request) -> None:
        known = self._query_types
        for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
            if name not in known:
                raise InvalidInput(
                    name, f"is not a query parameter here; this route takes {', '.join(known) or 'none'}"
                )
            if count > 1 and get_origin(known[name]) is not list:
                raise InvalidInput(name, "is given more than once")


class _JsonRequest(Request):
    """The body is JSON whatever its Content-Type says, because `curl -d` calls it a form."""

    _text: bytes
    _value: Any

    @classmethod
    async def read(cls, request: Request) -> "_JsonRequest":
        text = bytearray()
        async for piece in request.stream():
            text += piece
            if len(text) > MAX_JSON_BYTES:
                raise TooLarge(
                    f"A JSON body holds at most {MAX_JSON_BYTES} bytes. Upload large content as a datafile."
                )
        MutableHeaders(scope=request.scope)["content-type"] = "application/json"
        parsed = cls(request.scope, request.receive)
        parsed._text, parsed._value = bytes(text), _parse(text) if text else None
        return parsed

    async def body(self) -> bytes:
        return self._text

    async def json(self) -> Any:
        return self._value


def _parse(text: bytearray) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise InvalidInput(
            "body", f"is not JSON: {error.msg} at line {error.lineno}, column {error.colno}"
        ) from None
    except RecursionError:
        raise InvalidInput("body", f"is nested more than {MAX_JSON_DEPTH} levels deep") from None
    except ValueError as error:
        raise InvalidInput("body", f"cannot be read: {error}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        require_storable(name)  # an error may have to repeat it
        if name in members:
            raise InvalidInput(name, "is given twice in one object")
        members[name] = value
    return members
