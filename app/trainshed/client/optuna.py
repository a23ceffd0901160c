"""An Optuna study, with its trials run as jobs.

optimize(study, objective, lambda trial: {"x": trial.suggest_float("x", -5, 5)}, n_trials=100)
"""

import itertools
from collections.abc import Callable, Sequence

import optuna
from optuna.trial import TrialState

from trainshed.client.bridging.ensemble import Objective, open_ensemble
from trainshed.client.bridging.outcomes import Outcome
from trainshed.client.bridging.pickling import Folder
from trainshed.client.connection import Client
from trainshed.client.documents.sweeps import Sweep
from trainshed.client.errors import ClientError
from trainshed.client.resources.base import Body

__all__ = ["optimize"]


def optimize(
    study: optuna.Study,
    objective: Objective,
    suggest: Callable[[optuna.Trial], object],
    *,
    n_trials: int | None = None,
    metric: str | Sequence[str] = "loss",
    parallelism: int | None = None,
    timeout: float | None = None,
    spec: Body | None = None,
    code: Folder | None = None,
    sweep: Body | None = None,
    client: Client | None = None,
) -> Sweep:
    """Add trials to the study, and return their sweep once it has ended.

    `suggest` runs here and makes a point from a trial. `objective` runs as a job, and is a function of that
    point, or a solver or its id. `metric` names the output for each of the study's directions. `sweep` has
    further fields of the sweep, and `spec` those of the solver that a function becomes.
    `code` is a folder to upload with the function.
    """
    metrics = [metric] if isinstance(metric, str) else list(metric)
    if len(metrics) != len(study.directions):
        message = f"The study has {len(study.directions)} directions, so `metric` must name as many outputs."
        raise ClientError(message, code="invalid_input")
    request = {
        "objective": {"metric": metrics[0], "goal": study.directions[0].name.lower()},
        "parallelism": parallelism,
        "timeout_seconds": timeout,
        **(sweep or {}),
    }
    search = _Search(study, suggest, metrics, n_trials)
    with open_ensemble(client, objective, metrics, request, spec, code) as ensemble:
        ensemble.run(search.next_point, search.record)
    return ensemble.sweep


class _Search:
    def __init__(
        self,
        study: optuna.Study,
        suggest: Callable[[optuna.Trial], object],
        metrics: list[str],
        n_trials: int | None,
    ) -> None:
        self._study, self._suggest, self._metrics = study, suggest, metrics
        self._budget = itertools.count() if n_trials is None else iter(range(n_trials))
        self._is_exhausted = False

    def next_point(self) -> tuple[optuna.Trial, object] | None:
        while not self._is_exhausted and next(self._budget, None) is not None:
            trial = self._study.ask()
            try:
                return trial, self._suggest(trial)
            except optuna.TrialPruned:
                self._tell(trial, TrialState.PRUNED)
            except BaseException:
                self._tell(trial, TrialState.FAIL)
                raise
        return None

    def record(self, trial: optuna.Trial, outcome: Outcome) -> None:
        values = {name: value for name in self._metrics if (value := outcome.number(name)) is not None}
        outcome = outcome.lacking([name for name in self._metrics if name not in values])
        outcome.report()
        trial.set_user_attr("job_id", outcome.job_id)
        trial.set_user_attr("outputs", dict(outcome.outputs))
        if outcome.reason is None:
            self._tell(trial, TrialState.COMPLETE, [values[name] for name in self._metrics])
        else:
            trial.set_user_attr("error", outcome.reason.message)
            self._tell(
                trial, TrialState.PRUNED if outcome.reason.code == "stopped_early" else TrialState.FAIL
            )

    def _tell(self, trial: optuna.Trial, state: TrialState, values: list[float] | None = None) -> None:
        try:
            self._study.tell(trial, values, state)
        except RuntimeError as error:
            # A sampler that has run out of points calls `study.stop()`, which works only in `study.optimize`.
            # The trial is stored all the same.
            if "Study.stop" not in str(error):
                raise
            self._is_exhausted = True
