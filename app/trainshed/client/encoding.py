"""Internal. A caller's arguments as a request's path, headers and body."""

import json
import uuid
from collections.abc import Mapping
from datetime import datetime
from urllib.parse import quote

from trainshed.client.errors import ClientError


def route(*segments: str) -> str:
    for segment in segments:
        # These would turn the path into that of another route.
        if segment in ("", ".", ".."):
            raise ClientError(f"{segment!r} is no id or name.", code="invalid_input")
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)


def once(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": quote(key or str(uuid.uuid4()))}


def if_match(version: int | None) -> dict[str, str]:
    return {} if version is None else {"If-Match": f'"{version}"'}


def json_body(body: Mapping[str, object] | None) -> bytes | None:
    if body is None:
        return None
    try:
        # NaN goes as it is, since the server's refusal names the field that holds it.
        return json.dumps(body, default=_plain).encode()
    except (TypeError, ValueError) as error:
        raise ClientError(f"The request cannot be sent as JSON: {error}.", code="invalid_input") from None


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays, and their kin
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
