"""Optuna's TPE sampler, on a study that is rebuilt each time, so that no process has to remember one."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState
from pydantic import JsonValue

from trainshed.domain.dimensions import Choice, Dimension, LogUniform
from trainshed.domain.spaces import Point, Space

optuna.logging.set_verbosity(optuna.logging.WARNING)
warnings.filterwarnings("ignore", "`gamma` has been deprecated")


@dataclass(frozen=True)
class Observation:
    point: Point
    loss: float | None
    is_live: bool


def suggest(space: Space, history: Iterable[Observation], seeds: Iterable[int]) -> list[Point]:
    """One point for each seed. Each keeps away from the live trials, and from the points before it."""
    axes = {name: _Axis(dimension) for name, dimension in space.dimensions.items()}
    study = optuna.create_study(direction="minimize")
    study.add_trials(_as_trial(axes, observation) for observation in history)

    def choose(trial: optuna.Trial, name: str, _: Dimension) -> JsonValue:
        return axes[name].suggest(trial, name)

    points = []
    for seed in seeds:
        study.sampler = optuna.samplers.TPESampler(seed=seed, gamma=_count_as_good)
        points.append(space.point(partial(choose, study.ask())))
    return points


def _count_as_good(trials: int) -> int:
    """A fifth. Optuna's tenth leaves a sweep of a few dozen trials circling two or three points."""
    return min(math.ceil(trials / 5), 25)


class _Axis:
    """A dimension as Optuna sees it. Evenly spaced values and choices go by their index."""

    def __init__(self, dimension: Dimension) -> None:
        self._dimension = dimension
        self.distribution: BaseDistribution
        if isinstance(dimension, Choice):
            self.distribution = CategoricalDistribution(range(dimension.count))
        elif isinstance(dimension, LogUniform) or dimension.count is None:
            # Optuna has no log scale with a step, so such a value is rounded afterwards.
            log = isinstance(dimension, LogUniform)
            self.distribution = FloatDistribution(dimension.low, dimension.high, log=log)
        else:
            self.distribution = IntDistribution(0, dimension.count - 1)

    def coordinate(self, value: JsonValue) -> JsonValue:
        return value if isinstance(self.distribution, FloatDistribution) else self._dimension.index(value)

    def suggest(self, trial: optuna.Trial, name: str) -> JsonValue:
        dimension, shape = self._dimension, self.distribution
        if isinstance(dimension, Choice):
            return dimension.at(trial.suggest_categorical(name, range(dimension.count)))
        if isinstance(shape, FloatDistribution):
            return dimension.nearest(trial.suggest_float(name, shape.low, shape.high, log=shape.log))
        return dimension.at(trial.suggest_int(name, 0, (dimension.count or 1) - 1))


def _as_trial(axes: dict[str, _Axis], observation: Observation) -> FrozenTrial:
    if observation.is_live:
        state = TrialState.RUNNING
    else:
        # TPE ignores a failed trial, and would keep returning to where they fail. A pruned one counts as bad.
        state = TrialState.PRUNED if observation.loss is None else TrialState.COMPLETE
    return optuna.trial.create_trial(
        state=state,
        value=observation.loss,
        params={name: axes[name].coordinate(value) for name, value in observation.point.items()},
        distributions={name: axes[name].distribution for name in observation.point},
    )
