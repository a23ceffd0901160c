"""A generator of the gest-api standard, such as libEnsemble's, with its points run as jobs.

run_ensemble(UniformSample(vocs), simulate, max_points=100, batch_size=10)
"""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

from gest_api import Generator
from gest_api.vocs import VOCS, MaximizeObjective, MinimizeObjective

from trainshed.client.bridging.ensemble import Objective, open_ensemble
from trainshed.client.bridging.outcomes import Outcome
from trainshed.client.bridging.pickling import Folder
from trainshed.client.connection import Client
from trainshed.client.documents.sweeps import Sweep
from trainshed.client.errors import ClientError
from trainshed.client.resources.base import Body

__all__ = ["run_ensemble"]

_Point = dict[str, Any]
_ID = "_id"
_GOALS = {MinimizeObjective: "minimize", MaximizeObjective: "maximize"}


def run_ensemble(
    generator: Generator,
    objective: Objective,
    *,
    batch_size: int | None,
    max_points: int | None = None,
    asynchronous: bool = False,
    failed_outputs: Mapping[str, object] | None = None,
    vocs: VOCS | None = None,
    parallelism: int | None = None,
    timeout: float | None = None,
    spec: Body | None = None,
    code: Folder | None = None,
    sweep: Body | None = None,
    client: Client | None = None,
) -> Sweep:
    """Suggest, evaluate and ingest, to `max_points` or the generator's last. Finalize, and return the sweep.

    `objective` is a function of a point, or a solver or its id. With a `batch_size` of None, the generator
    decides. A batch is ingested whole before the next is suggested, unless `asynchronous`. A failed point's
    outputs are NaN, or those in `failed_outputs`. `vocs` is needed if the generator has no such attribute.
    `sweep` has further fields of the sweep, and `spec` those of the solver that a function becomes.
    `code` is a folder to upload with the function.
    """
    vocs = vocs or generator.vocs
    request = {
        "objective": _ranking(vocs),
        "parallelism": parallelism,
        "timeout_seconds": timeout,
        **(sweep or {}),
    }
    stand_ins = dict.fromkeys(vocs.output_names, math.nan) | dict(failed_outputs or {})
    batches = _Batches(generator, vocs, batch_size, max_points, asynchronous, stand_ins)
    with open_ensemble(client, objective, vocs.output_names, request, spec, code) as ensemble:
        try:
            ensemble.run(batches.next_point, batches.record)
            batches.ingest()
        finally:
            generator.finalize()
    return ensemble.sweep


def _ranking(vocs: VOCS) -> Body | None:
    for name, objective in vocs.objectives.items():
        if goal := _GOALS.get(type(objective)):
            return {"metric": name, "goal": goal}
    return None


class _Batches:
    def __init__(
        self,
        generator: Generator,
        vocs: VOCS,
        size: int | None,
        max_points: int | None,
        is_asynchronous: bool,
        stand_ins: Mapping[str, object],
    ) -> None:
        self._generator, self._size, self._is_asynchronous = generator, size, is_asynchronous
        self._constants = {name: constant.value for name, constant in vocs.constants.items()}
        self._outputs = {**vocs.objectives, **vocs.constraints, **vocs.observables}
        self._stand_ins = stand_ins
        self._budget = math.inf if max_points is None else max_points
        self._suggested = self._running = 0
        self._waiting: deque[tuple[int, _Point]] = deque()
        self._results: dict[int, _Point] = {}

    def next_point(self) -> tuple[tuple[int, _Point], _Point] | None:
        if self._is_asynchronous or not (self._waiting or self._running):
            self.ingest()
            if not self._waiting and self._suggested < self._budget:
                self._suggest()
        if not self._waiting:
            return None
        number, point = self._waiting.popleft()
        self._running += 1
        return (number, point), {name: value for name, value in point.items() if name != _ID}

    def record(self, numbered: tuple[int, _Point], outcome: Outcome) -> None:
        number, point = numbered
        outcome = outcome.lacking([name for name in self._outputs if outcome.outputs.get(name) is None])
        outcome.report()
        outputs = outcome.outputs if outcome.state == "succeeded" else self._stand_ins
        self._results[number] = point | {name: self._typed(name, outputs[name]) for name in self._outputs}
        self._running -= 1

    def ingest(self) -> None:
        """In the order of suggestion, which is all that a generator without ids has to go by."""
        if results := [self._results.pop(number) for number in sorted(self._results)]:
            self._generator.ingest(results)

    def _typed(self, name: str, value: object) -> object:
        # libEnsemble gives a batch the types of its first point, so a 0 there would truncate the rest.
        return float(value) if type(value) is int and self._outputs[name].dtype is None else value

    def _suggest(self) -> None:
        if self._size is None:
            points = self._generator.suggest()
        else:
            points = self._generator.suggest(min(self._size, self._budget - self._suggested))
        if not points and not self._suggested:
            message = (
                f"The generator suggested no point at all with batch_size={self._size}. Try another size."
            )
            raise ClientError(message, code="invalid_input")
        self._waiting.extend(enumerate((self._constants | point for point in points), self._suggested))
        self._suggested += len(points)
