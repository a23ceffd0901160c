"""Brings a locked sweep and its trials into line with each other.

It never waits for a job's lock, so it cannot deadlock with placement or a worker. A job that was busy is
dealt with the next time.
"""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, func, select

from trainshed.domain.states import Hold, JobState, Reason, WorkerState
from trainshed.domain.sweeps import MAX_PARALLELISM
from trainshed.schemas.jobs import JobOptions
from trainshed.services import jobs, scheduling, webhooks
from trainshed.services.backend import Backend
from trainshed.services.sweeps import reading, state, stopping, tallying
from trainshed.store.database import Transaction
from trainshed.store.tables import NOW, JobRow, WorkerRow
from trainshed.store.tables.sweeps import SweepRow, TrialRow

BATCH = 200
"""The most trials that one transaction cancels, pauses, resumes or lets in."""
PERIOD = timedelta(seconds=1)
WATCHING_PERIOD = timedelta(seconds=0.25)
"""For a sweep that watches its trials' metrics, to stop some early."""

SWEEP_PAUSED = Reason("sweep_paused", "Its sweep is paused.")

_ANNOUNCED = {"id", "name", "user_id", "state", "reason", "counts", "best", "created_at", "finished_at"}
_WAITS_FOR_PLACE = JobRow.hold.is_not_distinct_from(Hold.SWEEP)
_HAS_PLACE = JobRow.state.in_([JobState.QUEUED, JobState.RUNNING]) & ~_WAITS_FOR_PLACE
_PAUSED_WITH_SWEEP = (JobRow.reason_code == SWEEP_PAUSED.code) | (
    JobRow.requested_reason["code"].as_string() == SWEEP_PAUSED.code
)


def steer(backend: Backend, tx: Transaction, sweep: SweepRow) -> int:
    """Return how many new trials the sweep has room for. After the commit, place the waiting jobs."""
    tallying.tally(tx, sweep)
    sweep.effective_parallelism = sweep.parallelism or _what_fits(tx, JobOptions.model_validate(sweep.job))
    sweep.due_at = NOW + (WATCHING_PERIOD if sweep.early_stopping else PERIOD)
    if sweep.state is JobState.RUNNING and (ending := _ending(tx, sweep)):
        state.request_end(tx, sweep, *ending)
    if sweep.requested_state and sweep.reason:
        _wind_up(backend, tx, sweep, sweep.requested_state, sweep.reason)
        return 0
    if sweep.state is JobState.PAUSED:
        for job in _lock_jobs(tx, sweep, _HAS_PLACE & JobRow.requested_state.is_(None)):
            jobs.request_pause(backend, tx, job, SWEEP_PAUSED)
        return 0
    stopping.stop_laggards(backend, tx, sweep)
    return fill_places(backend, tx, sweep)


def fill_places(backend: Backend, tx: Transaction, sweep: SweepRow) -> int:
    """Let a running sweep's waiting trials in, and return how many new ones it has room for.

    Nothing else gives a trial a place, so nothing can exceed the parallelism.
    """
    count = func.count().filter
    census = state.untallied(sweep).with_only_columns(
        count(_HAS_PLACE), count(_WAITS_FOR_PLACE), count(_PAUSED_WITH_SWEEP)
    )
    taken, waiting, paused = tx.execute(census).one()
    if paused:
        for job in _lock_jobs(tx, sweep, _PAUSED_WITH_SWEEP):
            jobs.request_resume(backend, tx, job)
        taken, waiting, paused = tx.execute(census).one()
    places: int = sweep.effective_parallelism - taken
    if waiting and places > 0:
        for job in _lock_jobs(tx, sweep, _WAITS_FOR_PLACE, min(places, BATCH)):
            scheduling.admit(tx, job)
    if sweep.exhausted or sweep.takes_points:
        return 0
    return max(0, min(places - int(waiting + paused), state.limits(sweep).budget - sweep.trials))


def _ending(tx: Transaction, sweep: SweepRow) -> tuple[JobState, Reason] | None:
    limits, best = state.limits(sweep), sweep.best["value"] if sweep.best else None
    now = tx.execute(select(NOW)).scalar_one() if limits.timeout_seconds else sweep.created_at
    age = now - sweep.created_at - sweep.paused_for
    if reached := limits.reached(state.objective(sweep), best, sweep.failed, age.total_seconds()):
        return reached
    if sweep.tallied < sweep.trials:
        return None
    if sweep.trials >= limits.budget:
        reason = Reason("max_trials", f"It has run its {sweep.trials} trials.")
    elif sweep.exhausted and sweep.retry_of:
        reason = Reason("retried", f"It has run each failed trial of {sweep.retry_of} again.")
    elif sweep.exhausted:
        reason = Reason("grid_exhausted", "Each point of the grid has been run.")
    elif sweep.closed:
        reason = Reason("closed", "It was closed, and its trials have ended.")
    else:
        return None
    return JobState.SUCCEEDED, reason


def _wind_up(backend: Backend, tx: Transaction, sweep: SweepRow, to: JobState, reason: Reason) -> None:
    live = _lock_jobs(
        tx, sweep, ~state.HAS_ENDED & JobRow.requested_state.is_distinct_from(JobState.CANCELLED)
    )
    for job in live:
        jobs.request_cancel(backend, tx, job, Reason("sweep_ended", f"Its sweep ended: {reason.message}"))
    if live:
        tallying.tally(tx, sweep)
    if sweep.tallied < sweep.trials:
        return
    objective = state.objective(sweep)
    if to is JobState.SUCCEEDED and sweep.trials and not (sweep.best if objective else sweep.succeeded):
        lack = f" with a finite value of the metric {objective.metric!r}" if objective else ""
        to, reason = JobState.FAILED, Reason(reason.code, f"{reason.message} No trial succeeded{lack}.")
    state.move(tx, sweep, to, reason)
    [document] = reading.documents(tx, [sweep])
    webhooks.announce(tx, sweep.id, f"sweep.{to}", document.model_dump(include=_ANNOUNCED))


def _what_fits(tx: Transaction, job: JobOptions) -> int:
    """At least one, so that a trial is there to say what it lacks."""
    wanted = (
        (WorkerRow.millicpus, round(job.resources.cpus * 1000)),
        (WorkerRow.memory_mb, job.resources.memory_mb),
        (WorkerRow.gpus, job.resources.gpus),
    )
    per_worker = func.least(*(capacity // amount for capacity, amount in wanted if amount))
    ranks: int = tx.scalar(select(func.sum(per_worker)).where(WorkerRow.state == WorkerState.ACTIVE)) or 0
    return min(max(1, ranks // job.nodes), MAX_PARALLELISM)


def _lock_jobs(
    tx: Transaction, sweep: SweepRow, which: ColumnElement[bool], limit: int = BATCH
) -> Sequence[JobRow]:
    found = (
        state.untallied(sweep).with_only_columns(JobRow).where(which).order_by(TrialRow.number).limit(limit)
    )
    locked = found.with_for_update(of=JobRow, key_share=True, skip_locked=True)
    return tx.scalars(locked.execution_options(populate_existing=True)).all()
