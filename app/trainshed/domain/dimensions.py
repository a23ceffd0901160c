"""The values that one param of a sweep may take, and when it is used at all."""

import json
import math
from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property
from random import Random
from typing import Annotated, Literal, Self, TypeGuard

from pydantic import Field, JsonValue, model_validator
from typing_extensions import TypeAliasType

from trainshed.domain.fields import Name, Storable, Strict

Values = Annotated[list[JsonValue], Field(min_length=1, max_length=1000), Storable]
Real = Annotated[float, Field(ge=-1e150, le=1e150, allow_inf_nan=False)]
Whole = Annotated[int, Field(ge=-(10**15), le=10**15)]


def identity(value: JsonValue) -> str:
    """Equal for values that JSON holds equal: 1 is 1.0 but not true, and keys have no order."""

    def number(text: str) -> float:
        return int(real) if (real := float(text)).is_integer() else real

    return json.dumps(json.loads(json.dumps(value), parse_float=number), sort_keys=True)


class _Conditional(Strict):
    when: dict[Name, Values] = Field(default={}, max_length=100)
    """The param is used only when each of these other params has one of the listed values."""

    @cached_property
    def _conditions(self) -> dict[str, set[str]]:
        return {name: set(map(identity, values)) for name, values in self.when.items()}

    def is_used_in(self, point: Mapping[str, JsonValue]) -> bool:
        return all(name in point and identity(point[name]) in met for name, met in self._conditions.items())


class _Range(_Conditional):
    low: Real
    high: Real
    step: Annotated[Real, Field(gt=0)] | None = None
    """Use only `low`, `low + step` and so on, up to `high`."""

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"`low` ({self.low}) must be below `high` ({self.high})")
        if self.count == 1:
            raise ValueError(f"`step` ({self.step}) is wider than the range, which leaves only `low`")
        if self.step and self.step < 4 * math.ulp(max(-self.low, self.high)):
            raise ValueError(f"`step` ({self.step}) is too fine to tell such numbers apart; leave it out")
        return self

    @property
    def count(self) -> int | None:
        """How many values there are. None if the range is continuous."""
        return math.floor(self._steps_to(self.high)) + 1 if self.step else None

    def at(self, index: int) -> float:
        return float(_as_typed(self.low) + index * _as_typed(self.step or 0))

    def index(self, value: JsonValue) -> int | None:
        """Where a value is among those of a range with a step, if it is among them."""
        return self._nearest_index(value) if _is_number(value) and self.holds(value) else None

    def holds(self, value: JsonValue) -> bool:
        return _is_number(value) and self.nearest(value) == value

    def nearest(self, number: float) -> float:
        number = min(max(number, self.low), self.high)
        return self.at(self._nearest_index(number)) if self.step else number

    def draw(self, random: Random) -> float:
        if self.count:
            return self.at(random.randrange(self.count))
        return self.nearest(random.uniform(self.low, self.high))

    @property
    def landmarks(self) -> list[JsonValue]:
        return [self.nearest(self.low), self.nearest(self.high)]

    def _nearest_index(self, number: float) -> int:
        return min(round(self._steps_to(number)), math.floor(self._steps_to(self.high)))

    def _steps_to(self, number: float) -> Fraction:
        return (_as_typed(number) - _as_typed(self.low)) / _as_typed(self.step or 1)


def _is_number(value: JsonValue) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _as_typed(number: float) -> Fraction:
    """0.1 as one tenth, so that three steps of it make 0.3."""
    return Fraction(repr(number))


class Uniform(_Range, title="UniformDimension"):
    """A real number from `low` to `high`, both included."""

    type: Literal["uniform"]


class LogUniform(_Range, title="LogUniformDimension"):
    """A real number whose logarithm is uniform. `low` and `high` are the values themselves."""

    type: Literal["loguniform"]

    @model_validator(mode="after")
    def _is_positive(self) -> Self:
        if self.low <= 0:
            raise ValueError(
                f"a log scale cannot reach zero, and `low` is {self.low}; give the value, not its logarithm"
            )
        return self

    def draw(self, random: Random) -> float:
        return self.nearest(math.exp(random.uniform(math.log(self.low), math.log(self.high))))


class Int(_Range, title="IntDimension"):
    """A whole number from `low` to `high`, both included."""

    type: Literal["int"]
    low: Whole
    high: Whole
    step: Annotated[Whole, Field(gt=0)] = 1

    def at(self, index: int) -> int:
        return self.low + index * self.step


class Choice(_Conditional, title="ChoiceDimension"):
    """One of `values`, which may be any JSON."""

    type: Literal["choice"]
    values: Values

    @model_validator(mode="after")
    def _has_no_repeat(self) -> Self:
        for index, value in enumerate(self.values):
            if self.index(value) != index:
                raise ValueError(f"`values` lists {json.dumps(value):.80} twice")
        return self

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {identity(value): index for index, value in enumerate(self.values)}

    @property
    def count(self) -> int:
        return len(self.values)

    def at(self, index: int) -> JsonValue:
        return self.values[index]

    def index(self, value: JsonValue) -> int | None:
        return self._indices.get(identity(value))

    def holds(self, value: JsonValue) -> bool:
        return self.index(value) is not None

    def draw(self, random: Random) -> JsonValue:
        return random.choice(self.values)

    @property
    def landmarks(self) -> list[JsonValue]:
        return self.values


Dimension = TypeAliasType(
    "Dimension",
    Annotated[
        Uniform | LogUniform | Int | Choice,
        Field(discriminator="type", description="The values that one param may take."),
    ],
)
