"""hyperopt's `fmin`, with its trials run as jobs.

best = hyperopt.fmin(objective, space, max_evals=100, trials=TrainshedTrials(parallelism=8))
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import cloudpickle
import hyperopt
import numpy as np
from hyperopt import base, progress
from hyperopt.exceptions import AllTrialsFailed
from hyperopt.utils import coarse_utcnow

from trainshed.client.bridging.ensemble import Ensemble, Objective, open_ensemble
from trainshed.client.bridging.outcomes import Outcome
from trainshed.client.bridging.pickling import Folder
from trainshed.client.connection import Client
from trainshed.client.documents.common import Reason
from trainshed.client.errors import ClientError
from trainshed.client.resources.base import Body

__all__ = ["TrainshedTrials"]

_Doc = dict[str, Any]
"""hyperopt's record of one trial."""

# SparkTrials' words, which callers compare with.
_BY_EARLY_STOP = "early stopping condition"
_BY_TIMEOUT = "fmin run timeout"
_BY_USER = "fmin run cancelled by user"


class TrainshedTrials(hyperopt.Trials):  # type: ignore[misc]
    """In place of SparkTrials. `fmin` takes a function, or a solver or its id, and each call is one sweep.

    The loss is the output called `metric`, negated if `goal` is to maximize it. `sweep` has further fields of
    the sweep, such as `job`, and `spec` those of the solver that a function becomes, such as `requirements`.
    `code` is a folder to upload with the function.
    """

    asynchronous = True
    code: Folder | None = None  # trials that an earlier release saved have none

    def __init__(
        self,
        parallelism: int | None = None,
        timeout: float | None = None,
        loss_threshold: float | None = None,
        *,
        metric: str = "loss",
        goal: Literal["minimize", "maximize"] = "minimize",
        spec: Body | None = None,
        code: Folder | None = None,
        sweep: Body | None = None,
        client: Client | None = None,
    ) -> None:
        super().__init__()
        base.validate_timeout(timeout)
        base.validate_loss_threshold(loss_threshold)
        self.parallelism = parallelism if parallelism and parallelism > 0 else None
        self.timeout, self.loss_threshold = timeout, loss_threshold
        self.metric, self.goal = metric, goal
        self.spec, self.code, self.sweep, self.client = spec, code, sweep, client
        self.sweep_ids: list[str] = []
        self.fmin_cancelled_reason: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        """People save and share their trials, and a client holds a token."""
        return vars(self) | {"client": None}

    def count_successful_trials(self) -> int:
        return int(self.count_by_state_unsynced(base.JOB_STATE_DONE))

    def count_failed_trials(self) -> int:
        return int(self.count_by_state_unsynced(base.JOB_STATE_ERROR))

    def count_cancelled_trials(self) -> int:
        return int(self.count_by_state_unsynced(base.JOB_STATE_CANCEL))

    def count_total_trials(self) -> int:
        return self.count_successful_trials() + self.count_failed_trials() + self.count_cancelled_trials()

    def fmin(
        self,
        fn: Objective,
        space: Any,
        algo: Callable[..., list[_Doc]] | None = None,
        max_evals: int | None = None,
        timeout: float | None = None,
        loss_threshold: float | None = None,
        max_queue_len: int = 1,
        rstate: np.random.Generator | None = None,
        verbose: bool = False,
        pass_expr_memo_ctrl: bool | None = None,
        catch_eval_exceptions: bool = False,
        return_argmin: bool = True,
        show_progressbar: Any = True,
        early_stop_fn: Callable[..., tuple[bool, Any]] | None = None,
        trials_save_file: str = "",
    ) -> Any:
        """What `hyperopt.fmin` calls. A failed trial never ends the search, and no point is drawn ahead."""
        domain = base.Domain(fn, space, pass_expr_memo_ctrl=pass_expr_memo_ctrl)
        if domain.pass_expr_memo_ctrl:
            raise ClientError("A job has no `Ctrl`, so drop `pass_expr_memo_ctrl`.", code="invalid_input")
        self.refresh()
        self.fmin_cancelled_reason = None
        total = sys.maxsize if max_evals is None else max_evals
        search = _Search(
            self,
            domain,
            algo or hyperopt.tpe.suggest,
            rstate or np.random.default_rng(),
            total - len(self),
            self.loss_threshold if loss_threshold is None else loss_threshold,
            early_stop_fn,
            trials_save_file,
        )
        if search.has_work():
            bar = progress.default_callback if show_progressbar is True else show_progressbar
            bar = bar if bar and verbose else progress.no_progress_callback
            with bar(initial=self.count_by_state_synced(base.JOB_STATE_DONE), total=total) as shown:
                self._run(search, self.timeout or timeout, shown)
        if search.best_loss is None:
            if not return_argmin:
                return None
            cause = search.last_failure or self.fmin_cancelled_reason or "none has finished"
            raise AllTrialsFailed(f"No trial has a loss: {cause}")
        return self.argmin if return_argmin else hyperopt.space_eval(space, self.argmin)

    def _run(self, search: "_Search", timeout: float | None, bar: Any) -> None:
        request = {
            "objective": {"metric": self.metric, "goal": self.goal},
            "parallelism": self.parallelism,
            "timeout_seconds": timeout,
            **(self.sweep or {}),
        }
        ensemble: Ensemble[_Doc]
        with open_ensemble(
            self.client, search.domain.fn, [self.metric], request, self.spec, self.code
        ) as ensemble:

            def tell(doc: _Doc, outcome: Outcome) -> None:
                search.record(doc, outcome)
                if search.best_loss is not None:
                    bar.postfix = f"best loss: {search.best_loss}"
                bar.update(int(outcome.state != "cancelled"))
                if self.fmin_cancelled_reason is None and search.should_stop_after(doc):
                    self.fmin_cancelled_reason = _BY_EARLY_STOP
                    ensemble.cancel()

            self.sweep_ids.append(ensemble.sweep.id)
            try:
                ensemble.run(search.next_point, tell)
            except KeyboardInterrupt:
                self.fmin_cancelled_reason = _BY_USER
                raise
        if self.fmin_cancelled_reason is None and (reason := ensemble.sweep.reason):
            self.fmin_cancelled_reason = {"timed_out": _BY_TIMEOUT, "cancelled": _BY_USER}.get(reason.code)


@dataclass
class _Search:
    """One call of `fmin`."""

    trials: TrainshedTrials
    domain: Any
    algo: Callable[..., list[_Doc]]
    rstate: np.random.Generator
    budget: int
    """How many more points may be drawn."""
    loss_threshold: float | None
    early_stop_fn: Callable[..., tuple[bool, Any]] | None
    save_file: str
    last_failure: str | None = None
    _early_stop_args: Any = field(default=(), init=False)

    def __post_init__(self) -> None:
        # Those that are running come from the saved trials of a program that died.
        self._waiting = [doc for doc in self.trials if doc["state"] != base.JOB_STATE_DONE]
        self._scored = [doc for doc in self.trials if doc["result"]["status"] == base.STATUS_OK]

    @property
    def best_loss(self) -> float | None:
        return min((doc["result"]["loss"] for doc in self._scored), default=None)

    def has_work(self) -> bool:
        best, threshold = self.best_loss, self.loss_threshold
        is_good_enough = best is not None and threshold is not None and best < threshold
        return not is_good_enough and (self.budget > 0 or bool(self._waiting))

    def next_point(self) -> tuple[_Doc, object] | None:
        if self.has_work() and not self._waiting:
            seed = self.rstate.integers(2**31 - 1)
            drawn = self.algo(self.trials.new_trial_ids(1), self.domain, self.trials, seed)
            self.budget = self.budget - 1 if drawn else 0
            self.trials.insert_trial_docs(drawn)
            self.trials.refresh()
            # With pymongo installed, what is inserted is a copy.
            self._waiting = self.trials.trials[len(self.trials) - len(drawn) :]
        if not self.has_work():
            return None
        doc = self._waiting.pop(0)
        point = hyperopt.space_eval(self.domain.expr, base.spec_from_misc(doc["misc"]))
        doc.update(state=base.JOB_STATE_RUNNING, book_time=coarse_utcnow(), refresh_time=coarse_utcnow())
        return doc, point

    def record(self, doc: _Doc, outcome: Outcome) -> None:
        outcome = self._checked(outcome)
        outcome.report()
        doc["misc"]["job_id"], doc["refresh_time"] = outcome.job_id, coarse_utcnow()
        if outcome.state == "succeeded":
            doc.update(state=base.JOB_STATE_DONE, result=self._result(doc, outcome))
            if doc["result"]["status"] == base.STATUS_OK:
                self._scored.append(doc)
            else:
                self.last_failure = f"{outcome.job_id} returned STATUS_FAIL."
        elif reason := outcome.reason:
            doc["state"] = base.JOB_STATE_ERROR if outcome.state == "failed" else base.JOB_STATE_CANCEL
            doc["misc"]["error"] = (reason.code, outcome.traceback or reason.message)
            if outcome.state == "failed":
                self.last_failure = f"{outcome.job_id} failed. {reason.message}"
        self.trials.refresh()
        if self.save_file:
            partial = Path(f"{self.save_file}.tmp")
            partial.write_bytes(cloudpickle.dumps(self.trials))
            partial.replace(self.save_file)

    def should_stop_after(self, doc: _Doc) -> bool:
        if self.early_stop_fn is None or doc["result"]["status"] != base.STATUS_OK:
            return False
        # Such functions take the last trial for the one that has just finished, and expect it to have a loss.
        scored = base.trials_from_docs(self._scored, validate=False)
        should_stop, self._early_stop_args = self.early_stop_fn(scored, *self._early_stop_args)
        return bool(should_stop)

    def _checked(self, outcome: Outcome) -> Outcome:
        status, metric = self._status(outcome), self.trials.metric
        if outcome.state == "succeeded" and status not in (base.STATUS_OK, base.STATUS_FAIL):
            message = f"Its status is {status!r}, and should be STATUS_OK or STATUS_FAIL."
            return replace(outcome, state="failed", reason=Reason(code="invalid_status", message=message))
        return outcome.lacking(
            [metric] if status == base.STATUS_OK and outcome.number(metric) is None else []
        )

    def _status(self, outcome: Outcome) -> Any:
        """In the result of a solver, which knows nothing of hyperopt, `status` may mean anything."""
        return outcome.outputs.get("status", base.STATUS_OK) if callable(self.domain.fn) else base.STATUS_OK

    def _result(self, doc: _Doc, outcome: Outcome) -> dict[str, Any]:
        result = {**outcome.outputs, "status": self._status(outcome)}
        if (value := outcome.number(self.trials.metric)) is not None:
            result["loss"] = value if self.trials.goal == "minimize" else -value
        if isinstance(result.get("attachments"), dict):
            for name, content in result.pop("attachments").items():
                self.trials.trial_attachments(doc)[name] = content
        return result
