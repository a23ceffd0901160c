"""Params as flags, spelled the way that each kind of argument parser reads them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Literal

from pydantic import JsonValue

FlagStyle = Literal["separate", "argparse", "hydra", "sagemaker"]

# Hydra reads anything else unquoted as a number, a keyword, a list or a sweep, or refuses it.
_BARE_IN_HYDRA = re.compile(r"(?!(?:true|false|null|inf|nan)\Z)[a-z_/][\w./-]*", re.IGNORECASE | re.ASCII)


def as_argument(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_flags(params: Mapping[str, JsonValue], style: FlagStyle) -> list[str]:
    names = sorted(params) if style == "sagemaker" else params
    return [part for name in names for part in _SPELLINGS[style](name, params[name])]


def _separate(name: str, value: JsonValue) -> Iterator[str]:
    yield from (f"--{name}", as_argument(value))


def _argparse(name: str, value: JsonValue) -> Iterator[str]:
    match value:
        case False | None:
            return
        case True:
            yield f"--{name}"
        case list():
            yield from (f"--{name}", *map(_list_item, value))
        case _ if as_argument(value).startswith("-"):
            yield f"--{name}={as_argument(value)}"
        case _:
            yield from _separate(name, value)


def _list_item(value: JsonValue) -> str:
    """argparse takes `-1e-05` for an option but `-0.00001` for a number, and a list has no `=` form."""
    if isinstance(value, float) and value < 0:
        return format(Decimal(repr(value)), "f")
    return as_argument(value)


def _hydra(name: str, value: JsonValue) -> Iterator[str]:
    yield f"{name}={_hydra_value(value)}"


def _hydra_value(value: JsonValue) -> str:
    match value:
        case list():
            return "[" + ",".join(map(_hydra_value, value)) + "]"
        case dict():
            return "{" + ",".join(f"{key}:{_hydra_value(item)}" for key, item in value.items()) + "}"
        case str() if not _BARE_IN_HYDRA.fullmatch(value):
            # A backslash is special only where a run of them comes before a quote.
            escaped = re.sub(r"(?<!\\)(\\*)('|\Z)", lambda end: end[1] * 2 + (end[2] and r"\'"), value)
            return f"'{escaped}'"
    return as_argument(value)


def _sagemaker(name: str, value: JsonValue) -> Iterator[str]:
    """As SageMaker's training toolkit calls a script."""
    yield f"--{name}" if len(name) > 1 else f"-{name}"
    if isinstance(value, dict):
        yield ",".join(f"{key}={value[key]}" for key in sorted(value))
    else:
        yield "" if value is None else str(value)


_SPELLINGS: dict[FlagStyle, Callable[[str, JsonValue], Iterator[str]]] = {
    "separate": _separate,
    "argparse": _argparse,
    "hydra": _hydra,
    "sagemaker": _sagemaker,
}
