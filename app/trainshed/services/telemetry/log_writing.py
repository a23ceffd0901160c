"""Stores what a worker sends of a rank's logs. `logs` describes the chunks, and reads them."""

from sqlalchemy import bindparam, delete
from sqlalchemy.dialects.postgresql import insert

from trainshed.control_plane.messages import LogBlob, LogTail
from trainshed.domain.ids import RankId
from trainshed.services.common.backend import Backend
from trainshed.services.storage import blobs, quotas
from trainshed.services.telemetry.logs import GAP_GRACE_SECONDS, Log, chunks_of
from trainshed.store.broker import Changed
from trainshed.store.database import Transaction
from trainshed.store.tables import JobRow, LogChunkRow

_INSERT = insert(LogChunkRow).on_conflict_do_nothing().returning(LogChunkRow.stop)
_DROP_LIVE_TAIL = delete(LogChunkRow).where(
    *(getattr(LogChunkRow, name) == bindparam(name) for name in ("job_id", "attempt", "rank", "stream")),
    LogChunkRow.stop > bindparam("start"),
    LogChunkRow.stop <= bindparam("stop"),
    LogChunkRow.blob_key.is_(None),
)


def append(tx: Transaction, rank: RankId, tail: LogTail) -> None:
    """The caller holds the rank's lease, here and in `gather`. Sending the same bytes twice is harmless."""
    _insert(tx, Log(rank, tail.stream), tail.start, len(tail.data), data=tail.data)


def gather(backend: Backend, tx: Transaction, job: JobRow, rank: RankId, gathered: LogBlob) -> None:
    log, start, blob = Log(rank, gathered.stream), gathered.start, gathered.blob
    covered = {**vars(rank), "stream": log.stream, "start": start, "stop": start + blob.size}
    tx.connection().execute(_DROP_LIVE_TAIL, covered)
    blobs.adopt(tx, [blob.key])
    if _insert(tx, log, start, blob.size, blob_key=blob.key):
        quotas.record(tx, job.user_id, quotas.Part.LOGS, blob.size)
    else:
        blobs.release(backend, tx, [blob.key])  # sent twice
    if gap := range(*gathered.gap):
        inside = delete(LogChunkRow).where(chunks_of(log), LogChunkRow.stop.between(gap.start + 1, gap.stop))
        chunks = inside.returning(LogChunkRow.blob_key, LogChunkRow.stop - LogChunkRow.start)
        dropped = {key: size for key, size in tx.connection().execute(chunks) if key}
        blobs.release(backend, tx, dropped, GAP_GRACE_SECONDS)
        quotas.record(tx, job.user_id, quotas.Part.LOGS, -sum(dropped.values()))
        _insert(tx, log, gap.start, len(gap))


def _insert(tx: Transaction, log: Log, start: int, size: int, **content: str | bytes) -> bool:
    chunk = {**vars(log.rank), "stream": log.stream, "start": start, "stop": start + size, **content}
    tx.outbox.append(Changed(log.topic))
    return tx.connection().scalar(_INSERT, chunk) is not None
