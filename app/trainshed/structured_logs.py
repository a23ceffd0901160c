"""The service's own log, as text or JSON. Each line carries the ids of the request or job that caused it."""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from trainshed.settings import Settings

Fields = dict[str, object]

_fields: ContextVar[Fields] = ContextVar("log_fields")
# What could end a line, move a terminal's cursor, or reorder what it shows.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def configure(settings: Settings, handler: logging.Handler) -> None:
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else TextFormatter())
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    # Below warnings, libraries print signed requests and statements with their values.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler])
    logging.captureWarnings(True)
    for package in ("trainshed", "trainshed_worker"):
        logging.getLogger(package).setLevel(level)


@contextmanager
def log_context(**fields: object) -> Iterator[None]:
    """Add `fields` to every line that this task or thread logs within the block."""
    before = _fields.set({**_fields.get({}), **fields})
    try:
        yield
    finally:
        _fields.reset(before)


def add_to_context(**fields: object) -> None:
    """For the rest of the enclosing `log_context`, also when called from one of its threads."""
    _fields.get({}).update(fields)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields.get({}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class TextFormatter(logging.Formatter):
    """Only a new record starts at the margin, whatever users' text a message quotes."""

    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{_time(record)} {record.levelname} {record.name}: {record.getMessage()}"]
        lines[0] += _as_pairs(_fields.get({}))
        if record.exc_info:
            lines += self.formatException(record.exc_info).split("\n")
        return "\n    ".join(_UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], line) for line in lines)


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")


def _as_pairs(fields: Mapping[str, object]) -> str:
    return "".join(f" {name}={value}" for name, value in fields.items())
