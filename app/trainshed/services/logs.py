"""Logs: chunks indexed by byte offset. The live tail is in Postgres, the rest in blobs."""

from collections.abc import Generator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, and_, delete, func, select
from sqlalchemy.dialects.postgresql import insert

from trainshed.domain.errors import NotFound
from trainshed.domain.ids import RankId
from trainshed.domain.states import JobKind, JobState, RankState
from trainshed.schemas.logs import LogQuery, LogState, Stream
from trainshed.services import access, blobs, leases
from trainshed.services.access import Caller
from trainshed.services.backend import Backend
from trainshed.services.blobs import Blob
from trainshed.services.jobs import TABLES
from trainshed.services.leases import Claim
from trainshed.store.broker import Changed
from trainshed.store.database import Transaction
from trainshed.store.tables import JobRow, LogChunkRow, RankRow

MAX_TAIL_BYTES = 8 * 1024 * 1024
_CHUNKS_A_QUERY = 256
_FIRST_WINDOW_BYTES = 64 * 1024


@dataclass(frozen=True)
class Log:
    rank: RankId
    stream: Stream

    @property
    def topic(self) -> str:
        return f"{self.rank.job_id}/{self.stream}"


@dataclass(frozen=True)
class Extent:
    size: int
    state: LogState


def append(backend: Backend, claim: Claim, stream: Stream, start: int, data: bytes) -> None:
    """Add to the live tail. Sending the same bytes twice is harmless."""
    with backend.transaction() as tx:
        leases.hold(tx, claim)
        _insert(tx, Log(claim.rank, stream), start, len(data), data=data)


def gather(backend: Backend, claim: Claim, stream: Stream, start: int, blob: Blob) -> None:
    """Let a blob stand for the bytes from `start` on, in place of the live tail that it covers."""
    log = Log(claim.rank, stream)
    with backend.transaction() as tx:
        leases.hold(tx, claim)
        covered = LogChunkRow.stop.between(start + 1, start + blob.size) & LogChunkRow.blob_key.is_(None)
        tx.connection().execute(delete(LogChunkRow).where(_of(log), covered))
        blobs.adopt(tx, [blob.key])
        _insert(tx, log, start, blob.size, blob_key=blob.key)


def _insert(tx: Transaction, log: Log, start: int, size: int, **content: str | bytes) -> None:
    chunk = {**vars(log.rank), "stream": log.stream, "start": start, "stop": start + size, **content}
    tx.connection().execute(insert(LogChunkRow).values(chunk).on_conflict_do_nothing())
    tx.outbox.append(Changed(log.topic))


def locate(
    backend: Backend, caller: Caller, kind: JobKind, job_id: str, stream: Stream, query: LogQuery
) -> Log:
    with backend.transaction() as tx:
        job = access.readable(tx, caller, TABLES[kind], job_id)
    latest = max(job.attempt, 1)
    upcoming = job.attempt + 1 if job.state is JobState.QUEUED else latest
    attempt = query.attempt or (upcoming if query.follow else latest)
    if attempt > upcoming:
        raise NotFound(f"There is no attempt {attempt}; the latest is {latest}.")
    if query.rank >= job.nodes:
        raise NotFound(f"There is no rank {query.rank}; the last is {job.nodes - 1}.")
    return Log(RankId(job_id, attempt, query.rank), stream)


def extent(backend: Backend, log: Log) -> Extent:
    with backend.transaction() as tx:
        # In this order: whatever has ended by one read has published everything before the next.
        job_state = tx.scalar(select(JobRow.state).where(JobRow.id == log.rank.job_id))
        rank = tx.get(RankRow, (log.rank.job_id, log.rank.attempt, log.rank.rank))
        size = tx.scalar(select(func.max(LogChunkRow.stop)).where(_of(log))) or 0
    if rank is None:
        never_starts = job_state is None or job_state.is_final
        return Extent(size, LogState.COMPLETE if never_starts else LogState.OPEN)
    if rank.state is not RankState.ENDED:
        return Extent(size, LogState.OPEN)
    return Extent(size, LogState.COMPLETE if rank.log_complete else LogState.INCOMPLETE)


def read(backend: Backend, log: Log, start: int, stop: int) -> Generator[bytes]:
    while start < stop:
        following = select(LogChunkRow).where(_of(log), LogChunkRow.stop > start).order_by(LogChunkRow.stop)
        with backend.transaction() as tx:
            chunks = tx.scalars(following.limit(_CHUNKS_A_QUERY)).all()
        if not chunks:
            raise NotFound(f"The job {log.rank.job_id} was deleted during the download.")
        for chunk in chunks:
            first, last = start - chunk.start, min(stop, chunk.stop) - chunk.start
            if chunk.blob_key is not None:
                yield from backend.blobs.read(chunk.blob_key, first, last)
            elif chunk.data is not None:
                yield chunk.data[first:last]
            start = chunk.stop
            if start >= stop:
                return


def start_of_tail(backend: Backend, log: Log, size: int, lines: int) -> int:
    """The offset at which the last `lines` lines begin, but at most MAX_TAIL_BYTES before the end."""
    if lines == 0:
        return size
    floor, reach = max(0, size - MAX_TAIL_BYTES), _FIRST_WINDOW_BYTES
    stop = size - 1  # a final newline ends the last line; it begins none
    while stop > floor:
        start = max(floor, stop - reach)
        window = b"".join(read(backend, log, start, stop))
        if (found := window.count(b"\n")) >= lines:
            return start + len(window.rsplit(b"\n", lines)[0]) + 1
        lines, stop, reach = lines - found, start, 2 * reach
    return floor


def _of(log: Log) -> ColumnElement[bool]:
    return and_(
        LogChunkRow.job_id == log.rank.job_id,
        LogChunkRow.attempt == log.rank.attempt,
        LogChunkRow.rank == log.rank.rank,
        LogChunkRow.stream == log.stream,
    )
