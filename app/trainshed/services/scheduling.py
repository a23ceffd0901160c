"""Feeds the placement function from the database, and carries out what it decides."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import ColumnElement, exists, func, select, text, update
from sqlalchemy.orm import aliased

from trainshed.domain import placement
from trainshed.domain.errors import Unavailable
from trainshed.domain.ids import RankId
from trainshed.domain.placement import Ability, Offer, Resources, WaitingJob
from trainshed.domain.states import Hold, JobKind, JobState, RankState, Reason, WorkerState
from trainshed.services import artifacts, transitions
from trainshed.services.artifacts import Folder
from trainshed.services.backend import Backend
from trainshed.store.broker import Run
from trainshed.store.database import Lock, Transaction
from trainshed.store.tables import (
    IS_LIVE,
    IS_PLACEABLE,
    NOW,
    AttemptRow,
    JobRow,
    RankRow,
    UseRow,
    WorkerRow,
    reason_columns,
)

log = logging.getLogger(__name__)

WINDOW = 50
"""How many waiting jobs of each kind one pass looks at, however long the queue."""
_MISSED_HEARTBEATS = 3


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
        windows = [_first_in_line(tx, kind) for kind in JobKind]
        jobs = {job.id: job for window in windows for job in window}
        if not jobs:
            return False
        decisions = placement.place([_as_waiting(job) for job in jobs.values()], _offers(backend, tx))
        for id, workers in decisions.placed.items():
            with suppress(transitions.LostRace):  # cancelled or edited just now
                _reserve(backend, tx, jobs[id], workers)
        for id, reason in decisions.waiting.items():
            _explain(tx, jobs[id], reason, None)
        for id, reason in decisions.unplaceable.items():
            _explain(tx, jobs[id], reason, Hold.WORKERS)
    return any(
        len(window) == WINDOW and any(job.id not in decisions.waiting for job in window) for window in windows
    )


def _lock_or_give_up(tx: Transaction) -> None:
    """A request runs this in passing, and must not wait for a frozen process to lose the lock."""
    tx.execute(text("SET LOCAL lock_timeout = '1s'"))
    tx.lock(Lock.PLACEMENT)


def _first_in_line(tx: Transaction, kind: JobKind) -> Sequence[JobRow]:
    placeable = select(JobRow).where(JobRow.kind == kind, IS_PLACEABLE)
    return tx.scalars(placeable.order_by(JobRow.priority.desc(), JobRow.seq).limit(WINDOW)).all()


def _as_waiting(job: JobRow) -> WaitingJob:
    needs = frozenset(map(Ability, job.needs))
    return WaitingJob(job.id, Resources(job.millicpus, job.service_slots), job.nodes, needs)


def _offers(backend: Backend, tx: Transaction) -> list[Offer]:
    silence = timedelta(seconds=_MISSED_HEARTBEATS * backend.settings.heartbeat_seconds)
    responsive: ColumnElement[bool] = WorkerRow.seen_at > NOW - silence
    busy = resources_in_use(tx)
    offers = []
    for worker, heard in tx.execute(
        select(WorkerRow, responsive).where(WorkerRow.state == WorkerState.ACTIVE).order_by(WorkerRow.seq)
    ):
        capacity = Resources(worker.millicpus, worker.service_slots)
        # A worker that has gone quiet may be dead, and a job placed there would wait out a whole lease.
        free = capacity - busy.get(worker.id, Resources()) if heard else Resources()
        offers.append(Offer(worker.id, capacity, free, frozenset(map(Ability, worker.abilities))))
    return offers


def resources_in_use(tx: Transaction) -> dict[str, Resources]:
    sums = select(RankRow.worker_id, func.sum(RankRow.millicpus), func.sum(RankRow.service_slots))
    rows = tx.execute(sums.where(IS_LIVE).group_by(RankRow.worker_id))
    return {worker: Resources(millicpus, slots) for worker, millicpus, slots in rows}


def _reserve(backend: Backend, tx: Transaction, job: JobRow, workers: Sequence[str]) -> None:
    transitions.move(
        tx,
        job,
        JobState.RUNNING,
        attempt=job.attempt + 1,
        phase="starting",
        started_at=func.coalesce(JobRow.started_at, NOW),
    )
    if job.attempt > 1:
        # Only the checkpoint and the metrics carry over from the attempt before.
        job.exit_code, job.progress, job.result, job.warnings = None, None, None, []
        artifacts.replace(backend, tx, job.id, Folder.OUTPUT, {})
    tx.add(AttemptRow(job_id=job.id, number=job.attempt))
    tx.flush()
    for number, worker in enumerate(workers):
        tx.add(
            RankRow(
                job_id=job.id,
                attempt=job.attempt,
                rank=number,
                worker_id=worker,
                millicpus=job.millicpus,
                service_slots=job.service_slots,
                state=RankState.RESERVED,
                lease_expires_at=NOW + backend.lease,
            )
        )
        tx.outbox.append(Run(worker, RankId(job.id, job.attempt, number)))


def _explain(tx: Transaction, job: JobRow, reason: Reason, hold: Hold | None) -> None:
    if (job.reason, job.hold) != (reason, hold):
        still_queued = update(JobRow).where(JobRow.id == job.id, JobRow.state == JobState.QUEUED)
        tx.connection().execute(still_queued.values(hold=hold, **reason_columns(reason)))


def reconsider_unplaceable_jobs(tx: Transaction) -> None:
    """For when a worker joins. The caller holds the placement lock."""
    _lift_hold(tx, JobRow.hold == Hold.WORKERS)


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
