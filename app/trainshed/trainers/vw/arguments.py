"""Joins a solver's `args` and a job's `params`, and refuses what cannot run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import JsonValue

from trainshed.domain.errors import InvalidInput
from trainshed.trainers.protocol import Recipe
from trainshed.trainers.vw.programs.catalog import LONG_NAMES, Kind
from trainshed.trainers.vw.programs.options import (
    BadOption,
    Options,
    check_for_cluster,
    checked,
    kind_of,
    parse,
)
from trainshed.trainers.vw.spec import VwSpec

_COUNTS = ("passes", "holdout_period")


def options_of(recipe: Recipe[VwSpec]) -> Options:
    """A param replaces the same option in `args`, and false or null removes it."""
    with _blamed_on("spec.args"):
        options = parse(recipe.spec.args)
    fields: dict[str, str] = {}
    for param, value in recipe.params.items():
        name, field = LONG_NAMES.get(param, param), f"params.{param}"
        with _blamed_on(field):
            if name in fields:
                raise BadOption(f"it is the same option as {fields[name]}")
            fields[name], kind = field, kind_of(name)
            options.pop(name, None)
            if value is not None and value is not False and value != []:
                options[name] = checked(name, _values(kind, value))
    for name in options:
        with _blamed_on(fields.get(name, "spec.args")):
            _check_among(name, options, recipe.nodes)
    return options


def count(options: Options, name: str, default: int) -> int:
    return int(options[name][0]) if name in options else default


def _values(kind: Kind, value: JsonValue) -> list[str]:
    if kind in (Kind.FLAG, Kind.OUTPUT) and value is True:
        return []
    if isinstance(value, dict):
        raise BadOption(f"it takes {kind.value}, and not an object")
    return [_as_text(kind, each) for each in (value if isinstance(value, list) else [value])]


def _as_text(kind: Kind, value: JsonValue) -> str:
    if kind is Kind.INTEGER and isinstance(value, float) and value.is_integer():
        return str(int(value))  # a sweep with a step gives 18.0
    return value if isinstance(value, str) else json.dumps(value)


def _check_among(name: str, options: Options, nodes: int) -> None:
    if name in _COUNTS and count(options, name, 1) < 1:
        raise BadOption(f"--{name} must be at least 1")
    if nodes > 1:
        check_for_cluster(name)


@contextmanager
def _blamed_on(field: str) -> Iterator[None]:
    try:
        yield
    except BadOption as error:
        raise InvalidInput(field, str(error)) from None
