"""How the ranks of a multi-node attempt find each other, and learn that all are ready."""

import hashlib
from ipaddress import ip_address

from sqlalchemy import func, select

from trainshed.domain.errors import JobFailure
from trainshed.services.common.backend import Backend
from trainshed.services.jobs import leases
from trainshed.services.jobs.leases import Claim
from trainshed.store.tables import NOW, RankRow, WorkerRow
from trainshed.trainers.protocol import Gang


def announce_port(backend: Backend, claim: Claim, port: int) -> None:
    """For rank 0."""
    with backend.transaction() as tx:
        leases.hold(tx, claim)[1].port = port


def find(backend: Backend, claim: Claim) -> Gang | None:
    """None until rank 0 has announced its port."""
    members = (
        select(RankRow, WorkerRow)
        .join(WorkerRow, WorkerRow.id == RankRow.worker_id)
        .where(RankRow.job_id == claim.rank.job_id, RankRow.attempt == claim.rank.attempt)
        .order_by(RankRow.rank)
    )
    with backend.transaction() as tx:
        leases.hold(tx, claim)
        found = tx.execute(members).all()
    first, workers = found[0][0], [worker for _, worker in found]
    if first.port is None:
        return None
    if len({worker.host for worker in workers}) > 1:
        for worker in workers:
            if ip_address(worker.address).is_loopback:
                raise JobFailure(
                    "worker_unreachable",
                    f"The worker on {worker.host} has the address {worker.address}, which other machines "
                    "cannot reach. Set TRAINSHED_WORKER_ADDRESS there.",
                )
    id = int.from_bytes(hashlib.sha256(f"{first.claim}".encode()).digest()[:7])
    rank = claim.rank.rank
    return Gang(rank, len(workers), workers[rank].address, workers[0].address, first.port, id)


def report_staged(backend: Backend, claim: Claim) -> bool:
    """Return whether every rank has."""
    with backend.transaction() as tx:
        job, rank = leases.hold(tx, claim)
        rank.staged_at = rank.staged_at or NOW
        staged = select(func.count(RankRow.staged_at)).where(
            RankRow.job_id == job.id, RankRow.attempt == rank.attempt
        )
        return tx.scalar(staged) == job.nodes
