"""NAME=VALUE in a command, read as that value would be in a job file."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, JsonValue

from trainshed.cli.job_file import requests, syntax
from trainshed.cli.job_file.values import Location, field_name, to_json
from trainshed.domain.errors import TrainshedError


def params(typed: Sequence[str]) -> dict[str, JsonValue]:
    return {name: _value(("params", name), text) for name, text in map(_split, typed)}


def refuse_part_of_a_param(name: str, known: Mapping[str, object]) -> None:
    if name not in known and isinstance(known.get(outer := name.partition(".")[0]), dict):
        raise TrainshedError(f"--param {name}: a param is replaced whole, as in '{outer}={{name: value}}'")


def changes(
    schema: type[BaseModel], typed: Sequence[str], current: BaseModel | None = None
) -> dict[str, Any]:
    """The API replaces a field such as `limits` whole, so `limits.cpus=8` takes the rest from `current`."""
    kept = current.model_dump(mode="json") if current else {}
    values: dict[str, Any] = {}
    for name, text in map(_split, typed):
        field, _, part = name.partition(".")
        if part:
            whole = values.get(field, kept.get(field))
            if field == "params" and isinstance(whole, dict):
                refuse_part_of_a_param(part, whole)
            values[field] = (whole if isinstance(whole, dict) else {}) | {part: _value((field, part), text)}
        else:
            values[field] = _value((field,), text)
    if unknown := values.keys() - schema.model_fields.keys():
        raise TrainshedError(f"{min(unknown)} cannot be set here; use {', '.join(schema.model_fields)}")
    try:
        return requests.validate(schema, values).model_dump(mode="json", exclude_unset=True)
    except requests.Invalid as invalid:
        causes = (f"{field_name(place)}: {cause}" for place, cause in invalid.mistakes)
        raise TrainshedError("; ".join(causes)) from None


def _split(assignment: str) -> tuple[str, str]:
    name, equals, text = assignment.partition("=")
    if not (equals and name.strip()):
        raise TrainshedError(f"{assignment!r} is not NAME=VALUE")
    if not text.strip():  # which is how a shell variable that is not set shows
        raise TrainshedError(f"""{assignment} has no value; for empty text, write '{name}=""'""")
    return name.strip(), text


def _value(location: Location, text: str) -> JsonValue:
    try:
        node = syntax.parse_value(text)
    except syntax.Mistake as mistake:
        raise TrainshedError(f"{field_name(location)}: {mistake.cause}") from None
    try:
        return to_json(node, location)
    except syntax.Mistake as mistake:
        raise TrainshedError(f"{mistake.cause} (quote the quotes for your shell)") from None
