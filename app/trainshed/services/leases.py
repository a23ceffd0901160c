"""A rank's lease: claimed once, renewed by heartbeats, and checked before anything is published."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from sqlalchemy import or_, update

from trainshed.domain.ids import RankId
from trainshed.domain.states import RankState
from trainshed.services.backend import Backend
from trainshed.store.database import Transaction
from trainshed.store.tables import IS_LIVE, NOW, JobRow, RankRow

DELIVERY_TIME = timedelta(seconds=1)


class Superseded(Exception):
    """Postgres says that this rank is no longer the worker's, so it must publish nothing."""


@dataclass(frozen=True)
class Claim:
    """With its token a claim whose answer was lost can be repeated, while a doubled message's fails."""

    rank: RankId
    token: str = field(default_factory=lambda: secrets.token_hex(16))


@dataclass(frozen=True)
class Renewal:
    standing: Mapping[str, bool]
    """The tokens of the claims that still stand, each with whether its program should stop."""
    undelivered: Sequence[RankId]
    """Reserved for this worker a while ago and still unclaimed, so their messages must be lost."""


def take(backend: Backend, claim: Claim, worker_id: str) -> None:
    """Raises Superseded unless the rank is reserved for this worker and nobody else has claimed it."""
    with backend.transaction() as tx:
        job, rank = _lock(tx, claim.rank)
        if rank.worker_id != worker_id or rank.claim not in (None, claim.token):
            raise Superseded
        rank.state, rank.claim = RankState.CLAIMED, claim.token
        rank.claimed_at, rank.lease_expires_at = NOW, NOW + backend.lease
        if rank.rank == 0:
            job.phase = "staging"


def hold(tx: Transaction, claim: Claim) -> tuple[JobRow, RankRow]:
    """Lock the job and the rank, so that the lease cannot be expired before this transaction ends.

    The time on the lease does not matter: one that has run out is good until the reconciler ends it.
    """
    job, rank = _lock(tx, claim.rank)
    if rank.claim != claim.token:
        raise Superseded
    return job, rank


def _lock(tx: Transaction, id: RankId) -> tuple[JobRow, RankRow]:
    job = lock_job(tx, id.job_id)
    rank = tx.get(RankRow, (id.job_id, id.attempt, id.rank), with_for_update=True)
    if job is None or rank is None or rank.state is RankState.ENDED:
        raise Superseded
    return job, rank


def lock_job(tx: Transaction, id: str) -> JobRow | None:
    return tx.get(JobRow, id, with_for_update={"key_share": True}, populate_existing=True)


def renew(backend: Backend, worker_id: str, tokens: Collection[str]) -> Renewal:
    """Renew these claims, and the worker's ranks that it has yet to claim."""
    mine = (RankRow.worker_id == worker_id) & or_(RankRow.claim.is_(None), RankRow.claim.in_(tokens))
    renewed = (
        update(RankRow)
        .where(IS_LIVE, mine)
        .values(lease_expires_at=NOW + backend.lease)
        .returning(RankRow, RankRow.reserved_at < NOW - DELIVERY_TIME)
    )
    with backend.transaction() as tx:
        found = tx.execute(renewed).all()
    return Renewal(
        standing={rank.claim: rank.stop_requested for rank, _ in found if rank.claim},
        undelivered=[
            RankId(rank.job_id, rank.attempt, rank.rank) for rank, late in found if late and not rank.claim
        ],
    )
