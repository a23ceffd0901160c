"""How ranks end, and with the last of them the attempt."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from typing import Any

from pydantic import JsonValue
from sqlalchemy import ColumnElement, bindparam, func, select

from trainshed.domain import states
from trainshed.domain.blobs import Blob, Folder
from trainshed.domain.states import Hold, Intent, JobState, Outcome, RankEnd, RankState, Reason
from trainshed.services.common.backend import Backend
from trainshed.services.jobs import leases, scheduling, transitions
from trainshed.services.jobs.leases import Claim
from trainshed.services.storage import artifacts
from trainshed.store.broker import CheckIn
from trainshed.store.database import Transaction
from trainshed.store.tables import IS_LIVE, NOW, JobRow, RankRow

WORKER_STOPPED = Reason("worker_stopped", "Its worker shut down, so it will run again.")
STOP_REQUESTED = Reason("stop_requested", "The service asked it to stop.")
WORKER_LOST = Reason("worker_lost", "Its worker stopped answering, so it will run again.")

_OF_ATTEMPT = (
    select(RankRow)
    .where(RankRow.job_id == bindparam("job_id"), RankRow.attempt == bindparam("attempt"))
    .order_by(RankRow.rank)
    .execution_options(populate_existing=True)
)
_SECONDS_LEFT = func.greatest(0, func.extract("epoch", JobRow.deadline - NOW))


@dataclass(frozen=True)
class Status:
    phase: str
    obstacle: Reason | None = None
    warnings: tuple[str, ...] = ()


@dataclass
class Ending:
    """What a worker has to say of a rank that it has finished with."""

    outcome: Outcome
    reason: Reason | None = None
    exit_code: int | None = None
    log_complete: bool = True
    result: JsonValue = None
    warnings: list[str] = field(default_factory=list)
    runtime: dict[str, Any] | None = None
    started: float | None = None
    """When its first step began, by the worker's monotonic clock."""
    files: dict[Folder, Mapping[str, Blob]] = field(default_factory=dict)


def report(backend: Backend, claim: Claim, status: Status, started: float | None) -> None:
    with backend.transaction() as tx:
        job, rank = leases.hold(tx, claim)
        if rank.rank == 0:
            job.phase, job.reason, job.warnings = (
                status.phase,
                status.obstacle,
                _all_storable(status.warnings),
            )
        _date_the_start(rank, started)


def _date_the_start(rank: RankRow, started: float | None) -> None:
    """By the database's clock, like all its other times."""
    if started is not None and rank.started_at is None:
        rank.started_at = NOW - timedelta(seconds=time.monotonic() - started)


def report_trouble(backend: Backend, claim: Claim, since: timedelta) -> None:
    """Stop the other ranks now, while this one still has its files to store."""
    with backend.transaction() as tx:
        job, rank = leases.hold(tx, claim)
        rank.trouble_at = rank.trouble_at or NOW - since
        _stop_ranks(tx, job)


def finish(backend: Backend, claim: Claim, ending: Ending) -> None:
    """Publish a rank's files and outcome together. Its logs and metrics are stored by now."""
    with backend.transaction() as tx:
        job, rank = leases.hold(tx, claim)
        for folder, files in ending.files.items():
            if folder is Folder.OUTPUT and job.nodes > 1:
                artifacts.add(tx, job.id, f"{folder}rank-{rank.rank}/", files)
            else:
                artifacts.replace(backend, tx, job.id, folder, files)
        _date_the_start(rank, ending.started)
        rank.exit_code, rank.log_complete = ending.exit_code, ending.log_complete
        if rank.rank == 0:
            job.result, job.runtime = ending.result, ending.runtime
        rank.warnings = _all_storable(ending.warnings)
        reason = ending.reason and Reason(ending.reason.code, _storable(ending.reason.message))
        _end(backend, tx, job, [rank], ending.outcome, reason)
    scheduling.after_release(backend, job.kind)


def _storable(text: str) -> str:
    """Messages quote users' names and output, which may hold what Postgres refuses."""
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")


def _all_storable(texts: Sequence[str]) -> list[str]:
    return [_storable(text) for text in texts]


def end_ranks(
    backend: Backend, tx: Transaction, which: ColumnElement[bool], outcome: Outcome, reason: Reason
) -> None:
    """End live ranks without a word from their workers. `which` is tested again under the locks."""
    for job_id in tx.scalars(
        select(RankRow.job_id).where(IS_LIVE, which).distinct().order_by(RankRow.job_id)
    ).all():
        job = leases.lock_job(tx, job_id)
        ranks = _live_ranks(tx, job_id, which)
        if job is not None and ranks:
            _end(backend, tx, job, ranks, outcome, reason)


def stop_peers_of(tx: Transaction, worker_id: str) -> None:
    """When a worker drains, its ranks' peers elsewhere get the same chance to checkpoint."""
    its_gangs = (
        select(RankRow.job_id).join(JobRow).where(IS_LIVE, RankRow.worker_id == worker_id, JobRow.nodes > 1)
    )
    for job_id in tx.scalars(its_gangs.distinct().order_by(RankRow.job_id)).all():
        leases.lock_job(tx, job_id)
        ranks = _live_ranks(tx, job_id)
        if worker_id in {rank.worker_id for rank in ranks}:
            for rank in ranks:
                if rank.worker_id != worker_id:
                    _tell_to_stop(tx, rank)


def ask_to_stop(backend: Backend, tx: Transaction, job: JobRow, intent: Intent) -> None:
    """Store where a running job is to go, and tell its workers to stop."""
    transitions.edit(tx, job, requested_state=intent.state, requested_reason=asdict(intent.reason))
    _stop_ranks(tx, job)
    _conclude_if_over(backend, tx, job)


def _end(
    backend: Backend,
    tx: Transaction,
    job: JobRow,
    ranks: Sequence[RankRow],
    outcome: Outcome,
    reason: Reason | None,
) -> None:
    for rank in ranks:
        _close(rank, outcome, reason)
    if outcome is not Outcome.SUCCEEDED:
        _stop_ranks(tx, job)
    _conclude_if_over(backend, tx, job)


def _close(rank: RankRow, outcome: Outcome, reason: Reason | None) -> None:
    rank.state, rank.outcome, rank.reason, rank.finished_at = RankState.ENDED, outcome, reason, NOW
    if outcome is not Outcome.SUCCEEDED and rank.trouble_at is None:
        rank.trouble_at = NOW
    if rank.claim is None:
        rank.log_complete = True  # nothing ran, so nothing is missing


def _stop_ranks(tx: Transaction, job: JobRow) -> None:
    for rank in _live_ranks(tx, job.id):
        if rank.claim is None:
            _close(rank, Outcome.INTERRUPTED, STOP_REQUESTED)
        else:
            _tell_to_stop(tx, rank)


def _tell_to_stop(tx: Transaction, rank: RankRow) -> None:
    if not rank.stop_requested:
        rank.stop_requested = True
        tx.outbox.append(CheckIn(rank.worker_id))


def _conclude_if_over(backend: Backend, tx: Transaction, job: JobRow) -> None:
    ranks = tx.scalars(_OF_ATTEMPT, {"job_id": job.id, "attempt": job.attempt}).all()
    ends = [RankEnd(each.rank, each.outcome, each.reason, each.trouble_at) for each in ranks if each.outcome]
    if len(ends) < len(ranks):
        return
    end = states.decisive_end(ends)
    if end.outcome is Outcome.FAILED and end.reason and job.nodes > 1:
        end = replace(
            end, reason=replace(end.reason, message=f"Rank {end.rank} failed first: {end.reason.message}")
        )
    intent = None
    if job.requested_state and job.requested_reason:
        intent = Intent(job.requested_state, Reason(**job.requested_reason))
    failed = end.outcome is Outcome.FAILED and intent is None
    counts = {
        "failed_attempts": job.failed_attempts + failed,
        "lost_attempts": job.lost_attempts
        + any(each.claim and each.outcome is Outcome.LOST for each in ranks),
    }
    state, reason = states.after_attempt(end, intent, max_retries=job.max_retries, **counts)
    columns: dict[str, Any] = {
        **counts,
        "exit_code": ranks[end.rank].exit_code,
        "warnings": _warnings(job, ranks),
    }
    if job.deadline is not None:
        columns["seconds_left"] = _SECONDS_LEFT
    if state is JobState.SUCCEEDED:
        columns["has_model"] = artifacts.exist(tx, job.id, Folder.MODEL)
    else:
        artifacts.replace(backend, tx, job.id, Folder.MODEL, {})
    if failed and state is JobState.QUEUED:
        pause = states.backoff_seconds(backend.settings.retry_backoff_seconds, counts["failed_attempts"])
        columns |= {"hold": Hold.BACKOFF, "not_before": NOW + timedelta(seconds=pause)}
        plan = f"Retry {counts['failed_attempts']} of {job.max_retries} follows after {pause:g} s."
        reason = Reason("retrying", f"{plan} {reason.message if reason else ''}")
    transitions.move(tx, job, state, reason, **columns)


def _warnings(job: JobRow, ranks: Sequence[RankRow]) -> list[str]:
    """Rank 0's, and then those that only other ranks have."""
    first = job.warnings if ranks[0].warnings is None else ranks[0].warnings
    others = ((rank.rank, text) for rank in ranks[1:] for text in rank.warnings or () if text not in first)
    return [*first, *(f"Rank {number}: {text}" for number, text in others)]


def _live_ranks(tx: Transaction, job_id: str, *conditions: ColumnElement[bool]) -> Sequence[RankRow]:
    ranks = select(RankRow).where(RankRow.job_id == job_id, IS_LIVE, *conditions).order_by(RankRow.rank)
    return tx.scalars(ranks.with_for_update().execution_options(populate_existing=True)).all()
