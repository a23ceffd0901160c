"""Reads a command line as Vowpal Wabbit does, and writes it in a form that has only one reading."""

import difflib
import re
from collections import deque
from collections.abc import Iterable, Sequence

from .catalog import CLUSTER_SAFE, KINDS, LONG_NAMES, REFUSALS, REFUSED_VALUES, Kind

Options = dict[str, list[str]]
"""The values of each option, by its long name. A flag has none."""

_OPTION_LIKE = re.compile(r"-[^\d.]")
_SYNTAX = {
    Kind.INTEGER: re.compile(r"[-+]?\d{1,20}", re.ASCII),
    Kind.NUMBER: re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII),
}


class BadOption(ValueError):
    pass


def parse(arguments: Iterable[str]) -> Options:
    options: Options = {}
    rest = deque(arguments)
    while rest:
        name, values = _split(rest.popleft())
        kind = kind_of(name)
        goes_without = kind is Kind.FLAG or (kind is Kind.OUTPUT and rest and _OPTION_LIKE.match(rest[0]))
        if rest and not values and not goes_without:
            values.append(rest.popleft())
        while kind is Kind.LIST and rest and not _OPTION_LIKE.match(rest[0]):
            values.append(rest.popleft())
        earlier = options.get(name, [])
        is_repeat = kind is not Kind.LIST and values == earlier
        options[name] = checked(name, values if is_repeat else earlier + values)
    return options


def kind_of(name: str) -> Kind:
    if name in REFUSALS:
        raise BadOption(f"--{name} is not allowed: {REFUSALS[name]}")
    if name not in KINDS:
        alike = difflib.get_close_matches(name[:100], KINDS, n=1)
        hint = f"; did you mean --{alike[0]}?" if alike else ""
        raise BadOption(f"Vowpal Wabbit has no option --{name:.100}{hint}")
    return KINDS[name]


def checked(name: str, values: Sequence[str]) -> list[str]:
    kind = kind_of(name)
    if kind is Kind.OUTPUT and len(values) <= 1:
        return []
    for value in values:
        if reason := REFUSED_VALUES.get((name, value)):
            raise BadOption(f"--{name} {value} is not allowed: {reason}")
        # A model stores its options as one string, where either of these would become another option.
        if _OPTION_LIKE.match(value):
            raise BadOption(f"--{name} takes {kind.value}, but {value!r:.100} looks like an option")
        if re.search(r"\s", value, re.ASCII):
            raise BadOption(
                f"--{name} cannot take {value!r:.100}: make each argument an item of its own, "
                r"and write the default namespace as \x20"
            )
    has_right_count = bool(values) if kind is Kind.LIST else len(values) == (0 if kind is Kind.FLAG else 1)
    is_readable = kind not in _SYNTAX or all(map(_SYNTAX[kind].fullmatch, values))
    if not (has_right_count and is_readable and all(values)):
        given = " and ".join(map(repr, values)) or "none"
        raise BadOption(f"--{name} takes {kind.value}, but was given {given:.200}")
    return list(values)


def check_for_cluster(name: str) -> None:
    if name not in CLUSTER_SAFE:
        raise BadOption(
            f"--{name} goes wrong in a cluster without any error, because nodes share only the dense weights "
            "of gradient descent or BFGS, and each counts its own lines; leave it out, or use one node"
        )


def to_arguments(options: Options) -> list[str]:
    """A value is joined to its name, since the program would take a lone one for a data file."""
    return [
        argument
        for name, values in options.items()
        for argument in [f"--{name}={value}" for value in values] or [f"--{name}"]
    ]


def _split(argument: str) -> tuple[str, list[str]]:
    """An option's long name, and any value that is attached to it."""
    if re.match(r"--?[\w-]+\s", argument):
        raise BadOption(f'no shell reads {argument!r:.100}, so make each argument an item: ["-b", "24"]')
    if argument.startswith("--") and argument != "--":
        name, equals, value = argument[2:].partition("=")
        return name, [value] if equals else []
    if argument.startswith("-") and argument[1:2] in LONG_NAMES:
        return LONG_NAMES[argument[1]], [argument[2:]] if argument[2:] else []
    raise BadOption(
        f"{argument!r:.100} is neither an option nor an option's value; the service names the program "
        "and its data itself"
    )
