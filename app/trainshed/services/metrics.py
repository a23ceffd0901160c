"""Metric points, each metric's last value, and progress."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert

from trainshed.schemas.common import Page
from trainshed.schemas.jobs import MetricPoint, MetricQuery
from trainshed.services import access, leases, pages
from trainshed.services.access import Caller
from trainshed.services.backend import Backend
from trainshed.services.leases import Claim
from trainshed.store.tables import LastValueRow, MetricRow, TrainingJobRow
from trainshed.trainers.protocol import Progress

_APPEND = insert(MetricRow).on_conflict_do_nothing()
_RANK = insert(LastValueRow).on_conflict_do_update(
    index_elements=["job_id", "name"], set_={"value": insert(LastValueRow).excluded.value}
)


@dataclass(frozen=True, slots=True)
class Sample:
    seq: int
    """Its place in the attempt, which makes a batch safe to send twice."""
    name: str
    step: int
    value: float
    time: datetime


def record(backend: Backend, claim: Claim, samples: Sequence[Sample], progress: Progress | None) -> None:
    # JSON has no NaN or infinity, so neither is stored.
    values = [sample.value if math.isfinite(sample.value) else None for sample in samples]
    attempt = {"job_id": claim.rank.job_id, "attempt": claim.rank.attempt}
    rows: list[dict[str, Any]] = [
        {**attempt, "seq": each.seq, "name": each.name, "step": each.step, "time": each.time, "value": value}
        for each, value in zip(samples, values, strict=True)
    ]
    with backend.transaction() as tx:
        job, _ = leases.hold(tx, claim)
        if rows:
            tx.connection().execute(_APPEND, rows)
            last = {row["name"]: row["value"] for row in rows}
            job.metrics = job.metrics | last
            of_job = {"job_id": job.id, "job_seq": job.seq}
            tx.connection().execute(_RANK, [{**of_job, "name": name, "value": last[name]} for name in last])
        if progress is not None:
            job.progress = asdict(progress)


def list_(backend: Backend, caller: Caller, job_id: str, query: MetricQuery) -> Page[MetricPoint]:
    rows = select(MetricRow).where(MetricRow.job_id == job_id)
    if query.name is not None:
        rows = rows.where(MetricRow.name == query.name)
    with backend.transaction() as tx:
        access.readable(tx, caller, TrainingJobRow, job_id)
        return pages.page(tx, rows, query, [MetricRow.attempt, MetricRow.seq], MetricPoint)
