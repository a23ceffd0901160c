"""Stores what a worker sends of a rank's logs. `logs` describes the chunks, and reads them."""

from sqlalchemy import bindparam, delete
from sqlalchemy.dialects.postgresql import insert

from trainshed.domain.blobs import Blob
from trainshed.schemas.logs import Stream
from trainshed.services.common.backend import Backend
from trainshed.services.jobs import leases
from trainshed.services.jobs.leases import Claim
from trainshed.services.storage import blobs, quotas
from trainshed.services.telemetry.logs import GAP_GRACE_SECONDS, NO_GAP, Log, chunks_of
from trainshed.store.broker import Changed
from trainshed.store.database import Transaction
from trainshed.store.tables import LogChunkRow

_INSERT = insert(LogChunkRow).on_conflict_do_nothing().returning(LogChunkRow.stop)
_DROP_LIVE_TAIL = delete(LogChunkRow).where(
    *(getattr(LogChunkRow, name) == bindparam(name) for name in ("job_id", "attempt", "rank", "stream")),
    LogChunkRow.stop > bindparam("start"),
    LogChunkRow.stop <= bindparam("stop"),
    LogChunkRow.blob_key.is_(None),
)


def append(backend: Backend, claim: Claim, stream: Stream, start: int, data: bytes) -> None:
    """Add to the live tail. Sending the same bytes twice is harmless."""
    with backend.transaction() as tx:
        leases.hold(tx, claim)
        _insert(tx, Log(claim.rank, stream), start, len(data), data=data)


def gather(
    backend: Backend, claim: Claim, stream: Stream, start: int, blob: Blob, gap: range = NO_GAP
) -> None:
    """Let a blob stand for the bytes from `start` on, in place of the live tail that it covers.

    The bytes in `gap` are given up. It begins where a blob ends, and only ever grows.
    """
    log = Log(claim.rank, stream)
    with backend.transaction() as tx:
        job, _ = leases.hold(tx, claim)
        covered = {**vars(log.rank), "stream": stream, "start": start, "stop": start + blob.size}
        tx.connection().execute(_DROP_LIVE_TAIL, covered)
        blobs.adopt(tx, [blob.key])
        if _insert(tx, log, start, blob.size, blob_key=blob.key):
            quotas.record(tx, job.user_id, quotas.Part.LOGS, blob.size)
        else:
            blobs.release(backend, tx, [blob.key])  # sent twice
        if gap:
            inside = delete(LogChunkRow).where(
                chunks_of(log), LogChunkRow.stop.between(gap.start + 1, gap.stop)
            )
            chunks = inside.returning(LogChunkRow.blob_key, LogChunkRow.stop - LogChunkRow.start)
            dropped = {key: size for key, size in tx.connection().execute(chunks) if key}
            blobs.release(backend, tx, dropped, GAP_GRACE_SECONDS)
            quotas.record(tx, job.user_id, quotas.Part.LOGS, -sum(dropped.values()))
            _insert(tx, log, gap.start, len(gap))


def _insert(tx: Transaction, log: Log, start: int, size: int, **content: str | bytes) -> bool:
    chunk = {**vars(log.rank), "stream": log.stream, "start": start, "stop": start + size, **content}
    tx.outbox.append(Changed(log.topic))
    return tx.connection().scalar(_INSERT, chunk) is not None
