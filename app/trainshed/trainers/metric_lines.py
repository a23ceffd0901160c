"""Metrics from any program's output: `metrics:` lines, and the user's own expressions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import re2
from pydantic import AfterValidator, Field

from trainshed.domain.fields import Storable
from trainshed.trainers.protocol import OutputReader, Point, Progress

MAX_NAME_LENGTH = 200
_MAX_WARNINGS = 5

_LINE = re.compile(r"^(.*?)\bmetrics:(.*)", re.MULTILINE)
# What may stand before the word: a progress bar, or a logger's prefix. Other words may change its meaning.
_PREFIX_ENDINGS = ("]", ":", "|", " -")
_NUMBER = re.compile(
    r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII
)
_STEP = re.compile(r"(\d{1,18})(?:\.0*)?", re.ASCII)


def _compile(pattern: str) -> Any:
    """RE2 takes linear time, so no expression can stall a worker."""
    options = re2.Options()
    options.never_nl = True
    options.log_errors = False
    return re2.compile(f"(?m){pattern}".encode(), options)


def _has_one_group(pattern: str) -> str:
    try:
        groups = _compile(pattern).groups
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(
            f"not an RE2 expression, which has no look-around or back-references: {cause}"
        ) from None
    if groups != 1:
        raise ValueError(f"has {groups} groups; put (…) round the number alone, and use (?:…) for the rest")
    return pattern


MetricName = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH), Storable]
MetricRegex = Annotated[str, Field(max_length=1000), Storable, AfterValidator(_has_one_group)]


class MetricLines(OutputReader):
    def __init__(self, patterns: Mapping[str, str]) -> None:
        self._patterns = {name: _compile(pattern) for name, pattern in patterns.items()}

    def read(self, lines: str) -> Sequence[Point]:
        points: list[Point] = []
        if "metrics:" in lines:
            for before, pairs in _LINE.findall(lines):
                if not before.strip() or before.rstrip().endswith(_PREFIX_ENDINGS):
                    points += self._read_pairs(pairs)
                elif "=" in pairs:
                    word = before.split()[-1][:80]
                    self._warn(f"Ignored a `metrics:` that follows {word!r}; start the line with it.")
        if self._patterns:
            points += self._search(lines.encode())
        return points

    def _read_pairs(self, line: str) -> list[Point]:
        step, values = None, {}
        for pair in line.split():
            name, _, text = pair.rstrip(",;").partition("=")
            if name == "step" and (whole := _STEP.fullmatch(text)):
                step = int(whole[1])
            elif name != "step" and 0 < len(name) <= MAX_NAME_LENGTH and _NUMBER.fullmatch(text):
                values[name] = float(text)
            else:
                expected = "step=WHOLE_NUMBER" if name == "step" else "NAME=NUMBER"
                self._warn(f"Ignored {pair[:80]!r} in a `metrics:` line; expected {expected}.")
        if step is not None:
            self.progress = Progress(step)
        return [Point(name, value, step) for name, value in values.items()]

    def _search(self, lines: bytes) -> Iterator[Point]:
        for name, pattern in self._patterns.items():
            for found in pattern.finditer(lines):
                text = (found.group(1) or b"").decode(errors="replace").strip()
                if _NUMBER.fullmatch(text):
                    yield Point(name, float(text))
                else:
                    self._warn(f"The expression for {name!r} captured {text[:80]!r}, which is not a number.")

    def _warn(self, warning: str) -> None:
        if len(self.warnings) < _MAX_WARNINGS and warning not in self.warnings:
            self.warnings = [*self.warnings, warning]
