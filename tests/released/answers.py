"""Responses in a form that can be stored, and how today's may differ from the release's."""

import csv
import gzip
import hashlib
import io
import json

ANY = "<any>"
"""In a stored answer, it stands for a value that depends on when the data was opened."""

_HEADERS = (
    *("Content-Type", "Content-Disposition", "Content-Range", "ETag"),
    *("Log-Attempt", "Log-Offset", "Log-State"),
)


def read(user, path):
    response = user.http.get(path)
    headers = {name: response.headers[name] for name in _HEADERS if name in response.headers}
    return {"status": response.status_code, "headers": headers, "body": _body(response)}


def _body(response):
    if response.is_error:
        return {"code": response.json().get("code")}  # the wording of an error is no promise
    match response.headers["Content-Type"].partition(";")[0]:
        case "application/json":
            return response.json()
        case "text/csv":
            return list(csv.DictReader(io.StringIO(response.text)))
        case "text/event-stream":
            return _events(response.text)
        case "application/gzip":  # each build of zlib packs in its own way
            return _content(gzip.decompress(response.content))
        case _:
            return _content(response.content)


def _events(text):
    messages = (dict(line.partition(": ")[::2] for line in each.split("\n")) for each in text.split("\n\n"))
    return [each | {"data": json.loads(each["data"])} for each in messages if "data" in each]


def _content(data):
    return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def differences(then, now, where=""):
    """Where `now` departs from `then`. An object may have gained members; nothing else may have changed."""
    if isinstance(then, dict) and isinstance(now, dict):
        for name, value in then.items():
            if name in now:
                yield from differences(value, now[name], f"{where}.{name}")
            else:
                yield f"{where}.{name} is gone"
    elif isinstance(then, list) and isinstance(now, list):
        if len(then) != len(now):
            yield f"{where} had {len(then)} items, and has {len(now)}"
        else:
            for index, pair in enumerate(zip(then, now, strict=True)):
                yield from differences(*pair, f"{where}.{index}")
    elif then != ANY and (then != now or isinstance(then, bool) != isinstance(now, bool)):
        yield f"{where} was {then!r:.200}, and is {now!r:.200}"
