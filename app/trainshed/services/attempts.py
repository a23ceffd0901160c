"""How ranks end, and with the last of them the attempt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from pydantic import JsonValue
from sqlalchemy import ColumnElement, select

from trainshed.domain.states import JobState, Outcome, RankState, Reason, after_attempt
from trainshed.services import artifacts, leases, scheduling, transitions
from trainshed.services.artifacts import Folder
from trainshed.services.backend import Backend
from trainshed.services.blobs import Blob
from trainshed.services.leases import Claim
from trainshed.store.broker import CheckIn
from trainshed.store.database import Transaction
from trainshed.store.tables import IS_LIVE, NOW, AttemptRow, JobRow, RankRow

WORKER_STOPPED = Reason("worker_stopped", "Its worker shut down, so it will run again.")
WORKER_LOST = Reason("worker_lost", "Its worker stopped answering, so it will run again.")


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
    files: dict[Folder, Mapping[str, Blob]] = field(default_factory=dict)


def report(backend: Backend, claim: Claim, status: Status, running_for: timedelta | None) -> None:
    """`running_for` dates the first step's start by the database's clock rather than the worker's."""
    with backend.transaction() as tx:
        job, rank = leases.hold(tx, claim)
        job.phase, job.reason, job.warnings = status.phase, status.obstacle, _all_storable(status.warnings)
        if running_for is not None and rank.started_at is None:
            rank.started_at = NOW - running_for


def finish(backend: Backend, claim: Claim, ending: Ending) -> None:
    """Publish a rank's files and outcome together. Its logs and metrics are stored by now."""
    with backend.transaction() as tx:
        job, rank = leases.hold(tx, claim)
        for folder, files in ending.files.items():
            artifacts.replace(backend, tx, job.id, folder, files)
        rank.exit_code = job.exit_code = ending.exit_code
        rank.log_complete = ending.log_complete
        job.result, job.warnings = ending.result, _all_storable(ending.warnings)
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


def ask_to_stop(backend: Backend, tx: Transaction, job: JobRow, reason: Reason) -> None:
    """For a running job, locked by the caller, whose stored intent tells its workers to stop."""
    unclaimed = _stop_claimed_ranks(tx, job)
    if unclaimed:
        _end(backend, tx, job, unclaimed, Outcome.INTERRUPTED, reason)


def _end(
    backend: Backend,
    tx: Transaction,
    job: JobRow,
    ranks: Sequence[RankRow],
    outcome: Outcome,
    reason: Reason | None,
) -> None:
    attempt = tx.get_one(AttemptRow, (job.id, job.attempt))
    for rank in ranks:
        _close(rank, outcome)
    if outcome is not Outcome.SUCCEEDED and attempt.outcome is None:
        attempt.outcome, attempt.reason = outcome, reason
        if outcome is Outcome.LOST and any(rank.claim for rank in ranks):
            job.lost_attempts += 1
        for rank in _stop_claimed_ranks(tx, job):
            _close(rank, Outcome.INTERRUPTED)
    if _live_ranks(tx, job.id):
        return
    attempt.outcome = attempt.outcome or Outcome.SUCCEEDED
    state, reason = after_attempt(
        attempt.outcome,
        attempt.reason,
        cancel_requested=job.cancel_requested,
        lost_attempts=job.lost_attempts,
    )
    if state is JobState.SUCCEEDED:
        job.has_model = artifacts.exist(tx, job.id, Folder.MODEL)
    else:
        artifacts.replace(backend, tx, job.id, Folder.MODEL, {})
    transitions.move(tx, job, state, reason)


def _close(rank: RankRow, outcome: Outcome) -> None:
    rank.state, rank.outcome, rank.finished_at = RankState.ENDED, outcome, NOW
    if rank.claim is None:
        rank.log_complete = True  # nothing ran, so nothing is missing


def _stop_claimed_ranks(tx: Transaction, job: JobRow) -> list[RankRow]:
    """Nudge the workers that run the job, and return the live ranks that none has claimed."""
    ranks = _live_ranks(tx, job.id)
    tx.outbox += (CheckIn(rank.worker_id) for rank in ranks if rank.claim)
    return [rank for rank in ranks if not rank.claim]


def _live_ranks(tx: Transaction, job_id: str, *conditions: ColumnElement[bool]) -> Sequence[RankRow]:
    ranks = select(RankRow).where(RankRow.job_id == job_id, IS_LIVE, *conditions).order_by(RankRow.rank)
    return tx.scalars(ranks.with_for_update().execution_options(populate_existing=True)).all()
