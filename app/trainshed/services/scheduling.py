"""Runs the placement function, carries out what it decides, and lets held jobs back in line."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import ColumnElement, exists, func, select, text, update
from sqlalchemy.orm import aliased

from trainshed.domain.errors import Unavailable
from trainshed.domain.ids import RankId
from trainshed.domain.resources import Resources
from trainshed.domain.states import Hold, JobKind, JobState, RankState, Reason
from trainshed.services import artifacts, demand, transitions, uses
from trainshed.services.artifacts import Folder
from trainshed.services.backend import Backend
from trainshed.store.broker import Run
from trainshed.store.database import Lock, Transaction
from trainshed.store.tables import (
    IS_PLACEABLE,
    NOW,
    JobRow,
    RankRow,
    UseRow,
    reason_columns,
)

log = logging.getLogger(__name__)


def place_waiting_jobs(backend: Backend) -> None:
    """Never fails for an outage: the caller's own work is committed, and the reconciler places again."""
    try:
        while _place_once(backend):
            pass
    except Unavailable as error:
        log.warning("Placement is put off: %s", error)


def _place_once(backend: Backend) -> bool:
    """Return whether another pass may find more to do."""
    with backend.transaction() as tx:
        _lock_or_give_up(tx)
        line = {row.id: row for row in demand.first_in_line(tx)}
        if not line:
            return False
        decisions = demand.decide(backend, tx, [demand.as_job(row) for row in line.values()])
        for id, workers in decisions.placed.items():
            job = tx.get(JobRow, id)
            with suppress(transitions.LostRace):  # cancelled or edited just now
                if job is not None and job.state is JobState.QUEUED and job.hold is None:
                    _reserve(backend, tx, job, workers)
        for id, reason in decisions.waiting.items():
            if reason != Reason(line[id].reason_code, line[id].reason_message):
                _explain(tx, id, reason, None)
        for id, reason in decisions.unplaceable.items():
            _explain(tx, id, reason, Hold.WORKERS)
    windows = Counter((row.user_id, row.service_slots) for row in line.values())
    moved = {(line[id].user_id, line[id].service_slots) for id in line.keys() - decisions.waiting.keys()}
    return any(windows[window] == demand.WINDOW for window in moved)


def _lock_or_give_up(tx: Transaction) -> None:
    """A request runs this in passing, and must not wait for a frozen process to lose the lock."""
    tx.execute(text("SET LOCAL lock_timeout = '1s'"))
    tx.lock(Lock.PLACEMENT)


def _reserve(backend: Backend, tx: Transaction, job: JobRow, workers: Sequence[str]) -> None:
    transitions.move(
        tx,
        job,
        JobState.RUNNING,
        attempt=job.attempt + 1,
        phase="starting",
        started_at=func.coalesce(JobRow.started_at, NOW),
        deadline=None if job.seconds_left is None else NOW + timedelta(seconds=job.seconds_left),
    )
    if job.attempt > 1:
        # Only the checkpoint and the metrics carry over from the attempt before.
        job.exit_code, job.progress, job.result, job.warnings = None, None, None, []
        artifacts.replace(backend, tx, job.id, Folder.OUTPUT, {})
    for number, worker in enumerate(workers):
        tx.add(
            RankRow(
                job_id=job.id,
                attempt=job.attempt,
                rank=number,
                worker_id=worker,
                **Resources.of(job)._asdict(),
                state=RankState.RESERVED,
                lease_expires_at=NOW + backend.lease,
            )
        )
        tx.outbox.append(Run(worker, RankId(job.id, job.attempt, number)))


def _explain(tx: Transaction, id: str, reason: Reason, hold: Hold | None) -> None:
    still_in_line = update(JobRow).where(JobRow.id == id, IS_PLACEABLE)
    tx.connection().execute(still_in_line.values(hold=hold, **reason_columns(reason)))


def reconsider_unplaceable_jobs(tx: Transaction) -> None:
    """For when a worker joins or a user's limits change. The caller holds the placement lock."""
    _lift_hold(tx, JobRow.hold == Hold.WORKERS)


def admit(tx: Transaction, trial: JobRow) -> None:
    """Let a trial that waits for its sweep into the queue. The caller holds the sweep's lock."""
    hold, reason = transitions.once_admitted(uses.pending_input(tx, trial))
    held = update(JobRow).where(JobRow.id == trial.id, JobRow.hold == Hold.SWEEP)
    tx.execute(held.values(hold=hold, **reason_columns(reason)))


def end_backoffs(backend: Backend) -> None:
    with backend.transaction() as tx:
        _lift_hold(tx, (JobRow.hold == Hold.BACKOFF) & (JobRow.not_before <= NOW))


def settle_jobs_waiting_for_inputs(backend: Backend) -> None:
    """Fail those with an input that failed, and let in those whose inputs are all ready."""
    source = aliased(JobRow)
    waiting = JobRow.hold == Hold.INPUTS
    feeds = (UseRow.holder_id == JobRow.id) & (UseRow.used_id == source.id)
    with backend.transaction() as tx:
        _lock_or_give_up(tx)
        doomed = select(JobRow, source).where(
            waiting, feeds, source.state.in_([JobState.FAILED, JobState.CANCELLED])
        )
        for job, failed in {job.id: (job, failed) for job, failed in tx.execute(doomed.limit(1000))}.values():
            reason = Reason("input_failed", f"The {failed.noun} {failed.id} failed: {failed.reason_message}")
            with suppress(transitions.LostRace):
                transitions.move(tx, job, JobState.FAILED, reason)
        _lift_hold(tx, waiting & ~exists().where(feeds, source.state != JobState.SUCCEEDED))


def _lift_hold(tx: Transaction, which: ColumnElement[bool]) -> None:
    lifted = update(JobRow).where(which).values(hold=None, **reason_columns(transitions.WAITING_FOR_TURN))
    tx.connection().execute(lifted)


def after_release(backend: Backend, kind: JobKind) -> None:
    """A job of this kind has let go of its place, and perhaps others were waiting for its result."""
    if kind is not JobKind.TRAINING:
        with suppress(Unavailable):
            settle_jobs_waiting_for_inputs(backend)
    place_waiting_jobs(backend)
