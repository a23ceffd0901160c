"""Logs: chunks indexed by byte offset. The live tail is in Postgres, the rest in blobs.

Offsets count all that the program wrote, so they stay true when a long log loses its middle.
"""

import json
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, and_, select, text

from trainshed.domain.errors import NotFound
from trainshed.domain.ids import RankId
from trainshed.domain.states import JobKind, JobState, RankState
from trainshed.schemas.logs import LogQuery, LogState, Stream
from trainshed.services.common import access
from trainshed.services.common.access import Caller
from trainshed.services.common.backend import Backend
from trainshed.services.jobs.control import TABLES
from trainshed.store.tables import JobRow, LogChunkRow, RankRow

MAX_TAIL_BYTES = 8 * 1024 * 1024
_CHUNKS_A_QUERY = 256
_FIRST_WINDOW_BYTES = 64 * 1024
# What falls into a gap is swept soon, or a runaway program could still fill the store.
GAP_GRACE_SECONDS = 60
NO_GAP = range(0)
# One statement has one snapshot, in which whatever has ended has published everything. Subqueries, unlike
# joins, look each log up by index whatever Postgres expects.
_EXTENTS = text("""
    SELECT
        (SELECT stop FROM log_chunks AS chunk
         WHERE (chunk.job_id, chunk.attempt, chunk.rank, chunk.stream)
             = (log.job_id, log.attempt, log.rank, log.stream)
         ORDER BY stop DESC LIMIT 1) AS size,
        (SELECT state FROM jobs WHERE id = log.job_id) AS job_state,
        ranks.state, ranks.log_complete
    FROM ROWS FROM (
        json_to_recordset(CAST(:wanted AS json)) AS (job_id text, attempt int, rank int, stream text)
    ) WITH ORDINALITY AS log
    LEFT JOIN LATERAL (
        SELECT state, log_complete FROM ranks
        WHERE (job_id, attempt, rank) = (log.job_id, log.attempt, log.rank) LIMIT 1
    ) AS ranks ON true
    ORDER BY ordinality
""").columns(job_state=JobRow.state.type, state=RankRow.state.type)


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
    require_rank(job, query.rank)
    return Log(RankId(job_id, attempt, query.rank), stream)


def require_rank(job: JobRow, rank: int) -> None:
    if rank >= job.nodes:
        raise NotFound(f"There is no rank {rank}; the last is {job.nodes - 1}.")


def extent(backend: Backend, log: Log) -> Extent:
    return extents(backend, [log])[log]


def extents(backend: Backend, logs: Sequence[Log]) -> dict[Log, Extent]:
    wanted = json.dumps([{**vars(log.rank), "stream": log.stream} for log in logs])
    with backend.transaction() as tx:
        rows = tx.connection().execute(_EXTENTS, {"wanted": wanted}).all()
    return {log: Extent(size or 0, _state(*rest)) for log, (size, *rest) in zip(logs, rows, strict=True)}


def _state(job: JobState | None, rank: RankState | None, is_complete: bool | None) -> LogState:
    if rank is None:
        never_starts = job is None or job.is_final
        return LogState.COMPLETE if never_starts else LogState.OPEN
    if rank is not RankState.ENDED:
        return LogState.OPEN
    return LogState.COMPLETE if is_complete else LogState.INCOMPLETE


def gap_of(backend: Backend, log: Log) -> range:
    """The offsets of the bytes that are no longer kept."""
    empty = LogChunkRow.data.is_(None) & LogChunkRow.blob_key.is_(None)
    with backend.transaction() as tx:
        row = tx.scalar(select(LogChunkRow).where(chunks_of(log), empty))
    return range(row.start, row.stop) if row else NO_GAP


def gap_marker(missing: int) -> bytes:
    return f"\n[trainshed: {missing} bytes of this log were left out here]\n".encode()


def read(backend: Backend, log: Log, start: int, stop: int) -> Generator[bytes]:
    """With a marker in place of those bytes that lie in the gap."""
    while start < stop:
        following = (
            select(LogChunkRow).where(chunks_of(log), LogChunkRow.stop > start).order_by(LogChunkRow.stop)
        )
        with backend.transaction() as tx:
            chunks = tx.scalars(following.limit(_CHUNKS_A_QUERY)).all()
        if not chunks:
            raise NotFound(f"The job {log.rank.job_id} was deleted during the download.")
        stale_at = time.monotonic() + GAP_GRACE_SECONDS / 2
        for chunk in chunks:
            first, last = start - chunk.start, min(stop, chunk.stop) - chunk.start
            if chunk.blob_key is not None:
                yield from backend.blobs.read(chunk.blob_key, first, last)
            else:
                yield gap_marker(last - first) if chunk.data is None else chunk.data[first:last]
            start = chunk.stop
            if start >= stop or time.monotonic() > stale_at:
                break


def kept_size(size: int, gap: range) -> int:
    return size - len(gap) + len(gap_marker(len(gap))) if gap else size


def read_kept(backend: Backend, log: Log, gap: range, start: int, stop: int) -> Generator[bytes]:
    """Like `read`, but with positions in the log as it is downloaded: head, marker, tail."""
    marker = gap_marker(len(gap)) if gap else b""
    tail_start = gap.start + len(marker)
    shift = gap.stop - tail_start
    yield from read(backend, log, start, min(stop, gap.start))
    if piece := marker[max(0, start - gap.start) : max(0, stop - gap.start)]:
        yield piece
    yield from read(backend, log, max(start, tail_start) + shift, stop + shift)


def start_of_tail(backend: Backend, log: Log, size: int, lines: int) -> int:
    """The offset at which the last `lines` lines begin, but at most MAX_TAIL_BYTES before the end."""
    if lines == 0:
        return size
    gap = gap_of(backend, log)
    floor, reach = max(gap.stop, size - MAX_TAIL_BYTES), _FIRST_WINDOW_BYTES
    stop = size - 1  # a final newline ends the last line; it begins none
    while stop > floor:
        start = max(floor, stop - reach)
        window = b"".join(read(backend, log, start, stop))
        if (found := window.count(b"\n")) >= lines:
            return start + len(window.rsplit(b"\n", lines)[0]) + 1
        lines, stop, reach = lines - found, start, 2 * reach
    return gap.start if floor == gap.stop else floor


def chunks_of(log: Log) -> ColumnElement[bool]:
    return and_(
        LogChunkRow.job_id == log.rank.job_id,
        LogChunkRow.attempt == log.rank.attempt,
        LogChunkRow.rank == log.rank.rank,
        LogChunkRow.stream == log.stream,
    )
