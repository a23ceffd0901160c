"""Which trials to give up on. They are compared at fixed steps, the rungs, which grow further apart."""

import math
import statistics
from collections.abc import Iterable, Sequence
from enum import StrEnum

from pydantic import Field

from trainshed.domain.fields import Strict
from trainshed.domain.titles import titled

Curve = list[float | None]
"""A trial's loss at each rung that it has passed, lower being better. None stands for NaN."""

MIN_PEERS = 3
REDUCTION = 3


@titled("EarlyStoppingType")
class Rule(StrEnum):
    MEDIAN = "median"
    SUCCESSIVE_HALVING = "successive_halving"


class EarlyStopping(Strict):
    type: Rule
    """`median` stops a trial whose best so far is worse than the median of those that succeeded, at the same
    step. `successive_halving` lets the best third go on, at `min_steps` and each time the step triples."""
    min_steps: int = Field(default=1, ge=1, le=10**15)
    """No trial is stopped before this step."""

    def extended(self, curve: Curve, points: Iterable[tuple[int, float | None]]) -> Curve:
        """A rung takes the loss of the first point at or beyond its step."""
        curve, rung = list(curve), self.step_of(len(curve))
        for step, loss in points:
            while step >= rung:
                curve.append(loss)
                rung = self._rung_after(rung)
        return curve

    def step_of(self, rung: int) -> int:
        step = self.min_steps
        for _ in range(rung):
            step = self._rung_after(step)
        return step

    def lagging_rung(self, curve: Curve, passed: range, peers: Sequence[Curve]) -> int | None:
        """Of the rungs just `passed`, the last that enough other trials reached, if it is behind there."""
        for rung in reversed(passed):
            others = [_comparable(peer[rung]) for peer in peers if len(peer) > rung]
            if self.type is Rule.MEDIAN and len(others) >= MIN_PEERS:
                best = min(map(_comparable, curve[: rung + 1]))
                return rung if best > statistics.median(others) else None
            if self.type is Rule.SUCCESSIVE_HALVING and (promoted := (len(others) + 1) // REDUCTION):
                ahead = sum(other < _comparable(curve[rung]) for other in others)
                return rung if ahead >= promoted else None
        return None

    def _rung_after(self, step: int) -> int:
        return step + max(1, step // 10) if self.type is Rule.MEDIAN else step * REDUCTION


def _comparable(loss: float | None) -> float:
    return math.inf if loss is None else loss
