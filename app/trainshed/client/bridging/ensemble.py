"""Evaluates the points that an optimizer asks for, as the trials of one `external` sweep."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, Generic, TypeVar

from trainshed.client.bridging import functions
from trainshed.client.bridging.outcomes import Outcome, log
from trainshed.client.bridging.pickling import Folder
from trainshed.client.connection import Client
from trainshed.client.documents.common import Reason
from trainshed.client.documents.sweeps import Sweep
from trainshed.client.documents.training import Solver
from trainshed.client.errors import ApiError, ClientError
from trainshed.client.resources.base import Body

Handle = TypeVar("Handle")
Objective = Callable[[Any], object] | Solver | str
"""A function of one point, or a solver or its id."""

_ABANDONED = Outcome("cancelled", Reason(code="cancelled", message="The search ended before this trial did."))


class Ensemble(Generic[Handle]):
    """A handle is whatever the optimizer knows a point by."""

    def __init__(self, client: Client, sweep: Sweep, as_params: Callable[[Any], Body]) -> None:
        self.sweep = sweep
        self._sweeps, self._as_params = client.sweeps, as_params
        self._unfinished: dict[str, Handle] = {}
        self._keys = map(str, itertools.count())
        self._takes_points = True

    def run(
        self, ask: Callable[[], tuple[Handle, object] | None], tell: Callable[[Handle, Outcome], None]
    ) -> None:
        """Ask for a point whenever there is room, until there is none to be had and nothing runs.

        Every point is told once, as cancelled if an exception such as Ctrl-C gets in first.
        """
        finished = self._sweeps.follow_trials(self.sweep.id)
        try:
            while True:
                while self._takes_points and self._has_room() and (asked := ask()):
                    self._start(*asked, tell)
                if not self._unfinished or (trial := next(finished, None)) is None:
                    break
                if trial.key in self._unfinished:
                    outcome = Outcome.of(trial)
                    tell(self._unfinished.pop(trial.key), outcome)
            with _unless_ended():
                self._sweeps.close(self.sweep.id)
            self.sweep = self._sweeps.wait(self.sweep.id)
            if (reason := self.sweep.reason) and reason.code != "closed":
                log.warning("The sweep %s was cut short. %s", self.sweep.id, reason.message)
        except BaseException:
            self._abandon()
            raise
        finally:
            for handle in self._unfinished.values():
                tell(handle, _ABANDONED)

    def cancel(self) -> None:
        """`run` asks for no more, and returns once the trials have stopped."""
        self._takes_points = False
        with _unless_ended():
            self._sweeps.cancel(self.sweep.id)

    def _has_room(self) -> bool:
        """Points are drawn late, to learn from more results. The room changes as workers come and go."""
        return len(self._unfinished) < self._sweeps.get(self.sweep.id).effective_parallelism

    def _start(self, handle: Handle, point: object, tell: Callable[[Handle, Outcome], None]) -> None:
        key = next(self._keys)
        self._unfinished[key] = handle
        with _unless_ended():
            self._sweeps.add_trials(self.sweep.id, [{"key": key, "params": self._as_params(point)}])
            return
        self._takes_points = False
        tell(self._unfinished.pop(key), _ABANDONED)

    def _abandon(self) -> None:
        try:
            self.cancel()
        except ClientError as error:
            log.warning("The sweep %s could not be cancelled, and may still run: %s", self.sweep.id, error)


@contextmanager
def open_ensemble(
    client: Client | None,
    objective: Objective,
    outputs: Sequence[str],
    request: Body,
    spec: Body | None,
    code: Folder | None,
) -> Iterator[Ensemble[Any]]:
    """`request` has fields of the sweep, and `spec` those of the solver that a function becomes."""
    with ExitStack() as cleanup:
        client = client or cleanup.enter_context(Client.from_environment())
        solver: AbstractContextManager[tuple[str, Callable[[Any], Body]]]
        if callable(objective):
            solver = functions.as_solver(client, objective, outputs, spec or {}, code)
        elif spec or code:
            message = f"`{'spec' if spec else 'code'}` is for a function. A solver has its own."
            raise ClientError(message, code="invalid_input")
        else:
            solver = nullcontext((objective if isinstance(objective, str) else objective.id, _solver_params))
        with solver as (solver_id, as_params):
            sweep = client.sweeps.create({**request, "solver_id": solver_id, "algorithm": "external"})
        yield Ensemble(client, sweep, as_params)


def _solver_params(point: object) -> Body:
    if not isinstance(point, Mapping):
        message = f"A solver takes params by name, so a point must be a dictionary, not {point!r:.100}."
        raise ClientError(message, code="invalid_input")
    return point


@contextmanager
def _unless_ended() -> Iterator[None]:
    """A sweep may end at any time, by one of its limits or by someone's cancel."""
    try:
        yield
    except ApiError as error:
        if error.status != 409:
            raise
