"""A rank's lease: claimed once, renewed by heartbeats, and checked before anything is published."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from sqlalchemy import ARRAY, Interval, Text, and_, any_, bindparam, func, select, tuple_, update

from trainshed.domain.ids import RankId
from trainshed.domain.states import RankState
from trainshed.services.common.backend import Backend
from trainshed.store.database import Transaction
from trainshed.store.tables import IS_LIVE, NOW, JobRow, RankRow

DELIVERY_TIME = timedelta(seconds=1)

_LOCK_JOB = (
    select(JobRow)
    .where(JobRow.id == bindparam("id"))
    .with_for_update(key_share=True)
    .execution_options(populate_existing=True)
)
_IS_THE_RANK = and_(
    RankRow.job_id == bindparam("of_job"),
    RankRow.attempt == bindparam("of_attempt"),
    RankRow.rank == bindparam("of_rank"),
    IS_LIVE,
)
_RANK = select(RankRow).where(_IS_THE_RANK)
_RENEWED = NOW + bindparam("lease", type_=Interval)
_IS_THE_WORKERS = RankRow.worker_id == bindparam("worker")
_TAKE = (
    update(RankRow)
    .where(
        _IS_THE_RANK, _IS_THE_WORKERS, func.coalesce(RankRow.claim, bindparam("token")) == bindparam("token")
    )
    .values(state=RankState.CLAIMED, claim=bindparam("token"), claimed_at=NOW, lease_expires_at=_RENEWED)
)
_IS_RENEWABLE = and_(
    IS_LIVE,
    _IS_THE_WORKERS,
    RankRow.claim.is_(None) | (RankRow.claim == any_(bindparam("tokens", type_=ARRAY(Text)))),
)
_KEY = (RankRow.job_id, RankRow.attempt, RankRow.rank)
# A heartbeat waits for no lock, so it cannot deadlock with a gang's end. The next one renews what it skips.
_RENEW = (
    update(RankRow)
    .where(
        tuple_(*_KEY).in_(
            select(*_KEY).where(_IS_RENEWABLE).with_for_update(skip_locked=True).correlate(None)
        )
    )
    .values(lease_expires_at=_RENEWED)
)
_STANDING = select(
    *_KEY, RankRow.claim, RankRow.stop_requested, (RankRow.reserved_at < NOW - DELIVERY_TIME).label("late")
).where(_IS_RENEWABLE)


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
        job = lock_job(tx, claim.rank.job_id)
        values = {**_key(claim.rank), "worker": worker_id, "token": claim.token, "lease": backend.lease}
        if job is None or not tx.connection().execute(_TAKE, values).rowcount:
            raise Superseded
        if claim.rank.rank == 0:
            job.phase = "staging"


def hold(tx: Transaction, claim: Claim) -> tuple[JobRow, RankRow]:
    """Lock the job, as whoever ends a rank must, so that the lease stands until this transaction ends.

    The time on the lease does not matter: one that has run out is good until the reconciler ends it.
    """
    job, rank = lock_job(tx, claim.rank.job_id), tx.scalar(_RANK, _key(claim.rank))
    if job is None or rank is None or rank.claim != claim.token:
        raise Superseded
    return job, rank


def lock_job(tx: Transaction, id: str) -> JobRow | None:
    return tx.scalar(_LOCK_JOB, {"id": id})


def renew(backend: Backend, worker_id: str, tokens: Collection[str]) -> Renewal:
    """Renew these claims, and the worker's ranks that it has yet to claim."""
    mine = {"worker": worker_id, "tokens": list(tokens)}
    with backend.transaction() as tx:
        found = tx.connection().execute(_STANDING, mine).all()
        if found:
            tx.connection().execute(_RENEW, {**mine, "lease": backend.lease})
    return Renewal(
        standing={rank.claim: rank.stop_requested for rank in found if rank.claim},
        undelivered=[RankId(*rank[:3]) for rank in found if rank.late and not rank.claim],
    )


def _key(id: RankId) -> dict[str, object]:
    return {"of_job": id.job_id, "of_attempt": id.attempt, "of_rank": id.rank}
