"""What, in a new OpenAPI document, would break a client generated from an old one.

Such a client has functions named after tags and operation ids, and classes named after schemas, so names
count as well as what is on the wire. A change to a schema that no rule here knows to be safe is a break.
"""

from dataclasses import dataclass
from itertools import zip_longest

from trainshed.api.openapi.tree import operations, resolved, schemas_reached, schemas_received

_WITHOUT_EFFECT = {"description", "examples", "deprecated", "discriminator"}
_UPPER_LIMITS = {"maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"}
_LOWER_LIMITS = {"minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"}


@dataclass(frozen=True)
class Use:
    """How the client meets a schema."""

    sent: bool = False
    received: bool = False


def breaks(old, new):
    return [*_in_operations(old, new), *_in_schemas(old, new)]


def _pairs(where, old, new):
    """The members of two mappings side by side, with None for one that `new` has lost."""
    return [(f"{where}{name}", old[name], new.get(name)) for name in old]


def _schemas_sent(document):
    inputs = [_inputs(operation) for *_, operation in operations(document)]
    return schemas_reached(document, inputs)


def _in_schemas(old, new):
    sent, received = _schemas_sent(old), schemas_received(old)
    for name, before, after in _pairs("", old["components"]["schemas"], new["components"]["schemas"]):
        yield from _in_schema(name, before, after, Use(name in sent, name in received))


def _in_schema(where, old, new, use):
    if new is None:
        yield f"{where} is gone"
        return
    for key in sorted((old.keys() | new.keys()) - _WITHOUT_EFFECT):
        before, after = old.get(key), new.get(key)
        if before == after:
            continue
        if key == "properties":
            for pair in _pairs(f"{where}.", before or {}, after or {}):
                yield from _in_schema(*pair, use)
        elif key == "required":
            before, after = set(before or ()), set(after or ())
            yield from (f"{where}.{name} is now required" for name in sorted(after - before) if use.sent)
            yield from (f"{where}.{name} may be absent" for name in sorted(before - after) if use.received)
        elif key in ("enum", "anyOf", "oneOf") and before and after:
            if key == "enum":
                yield from (f"{where} has lost {member}" for member in before if member not in after)
            else:
                for pair in zip_longest(before, after[: len(before)]):
                    yield from _in_schema(f"a member of {where}", *pair, use)
            if len(after) > len(before) and use.received and not old.get("x-extensible"):
                yield f"{where} has a new member, and is not extensible"
        elif key in _UPPER_LIMITS | _LOWER_LIMITS | {"pattern"}:
            if use.sent and _is_tighter(key, before, after):
                yield f"{where} has a tighter {key}"
        elif isinstance(before, dict) and isinstance(after, dict) and key != "default":
            yield from _in_schema(f"{where}.{key}", before, after, use)
        else:
            yield f"{where} has changed its {key} from {before} to {after}"


def _is_tighter(key, before, after):
    if after is None or before is None or key == "pattern":
        return after is not None
    return after < before if key in _UPPER_LIMITS else after > before


def _by_id(document):
    return {
        each["operationId"]: {**each, "route": f"{method} {path}"}
        for method, path, each in operations(document)
    }


def _in_operations(old, new):
    yield from (f"the webhook {name} is gone" for name in old["webhooks"] if name not in new["webhooks"])
    for name, before, after in _pairs("", _by_id(old), _by_id(new)):
        if after is None:
            yield f"{name} is gone"
            continue
        for key in ("route", "tags", "security"):
            if before[key] != after[key]:
                yield f"{name} has changed its {key}"
        yield from _in_request(name, before, after)
        for where, *pair in _pairs(f"{name} ", before["responses"], after["responses"]):
            if pair[1] is None:
                yield f"{where} is gone"
                continue
            was, now = resolved(old, pair[0]), resolved(new, pair[1])
            yield from (f"{where} has lost {each}" for each in was["headers"] if each not in now["headers"])
            yield from _in_content(where, was, now, Use(received=True))


def _in_request(name, old, new):
    before, after = ({f"{each['in']} {each['name']}": each for each in _inputs(side)} for side in (old, new))
    for key, parameter in after.items():
        if parameter.get("required") and not before.get(key, {}).get("required"):
            yield f"{name} {key} is now required"
    for where, was, now in _pairs(f"{name} ", before, after):
        if now is None:
            yield f"{where} is gone"
        else:
            yield from _in_schema(where, was.get("schema", {}), now.get("schema", {}), Use(sent=True))
            yield from _in_content(where, was, now, Use(sent=True))


def _inputs(operation):
    body = (
        [{**operation["requestBody"], "in": "request", "name": "body"}] if "requestBody" in operation else []
    )
    return [*operation.get("parameters", []), *body]


def _in_content(where, old, new, use):
    for media_type, before, after in _pairs(f"{where} ", old.get("content", {}), new.get("content", {})):
        yield from _in_schema(media_type, before["schema"], after and after["schema"], use)
