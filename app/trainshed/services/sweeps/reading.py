"""Sweeps as documents."""

from collections.abc import Sequence

from sqlalchemy import bindparam, func, select

from trainshed.domain.states import JobState
from trainshed.schemas.common import Page
from trainshed.schemas.sweeps import Sweep, SweepQuery
from trainshed.services import access, pages, webhooks
from trainshed.services.access import Caller
from trainshed.services.backend import Backend
from trainshed.services.sweeps import state
from trainshed.store.database import Transaction
from trainshed.store.tables import JobRow
from trainshed.store.tables.sweeps import SweepRow, TrialRow

# The totals and the untallied trials are read in one statement, so that no trial counts twice.
_TOTALS = (SweepRow.succeeded, SweepRow.failed, SweepRow.cancelled)
_COUNTS = (
    select(SweepRow.id, JobRow.state, func.count(JobRow.id), *_TOTALS)
    .outerjoin(TrialRow, (TrialRow.sweep_id == SweepRow.id) & state.IS_UNTALLIED)
    .outerjoin(JobRow, JobRow.id == TrialRow.job_id)
    .where(SweepRow.id.in_(bindparam("ids")))
    .group_by(SweepRow.id, JobRow.state)
)


def get(backend: Backend, caller: Caller, id: str) -> Sweep:
    with backend.transaction() as tx:
        return documents(tx, [access.readable(tx, caller, SweepRow, id)])[0]


def list_(backend: Backend, caller: Caller, query: SweepQuery) -> Page[Sweep]:
    rows = access.listable(caller, SweepRow, query)
    if query.state:
        rows = rows.where(SweepRow.state.in_(query.state))
    with backend.transaction() as tx:
        found, cursor = pages.fetch(tx, rows, query, [SweepRow.seq], descending=True)
        return Page(items=documents(tx, found), next_cursor=cursor)


def documents(tx: Transaction, sweeps: Sequence[SweepRow]) -> list[Sweep]:
    none = dict.fromkeys(map(str, JobState), 0)
    counts: dict[str, dict[str, int]] = {}
    rows = tx.execute(_COUNTS, {"ids": [sweep.id for sweep in sweeps]})
    for id, job_state, count, succeeded, failed, cancelled in rows:
        counts.setdefault(id, none | {"succeeded": succeeded, "failed": failed, "cancelled": cancelled})
        if count:
            counts[id][job_state] += count
    hooks = webhooks.documents(tx, counts.keys())
    return [
        Sweep.from_row(sweep, counts=counts.get(sweep.id, none), webhook=hooks.get(sweep.id))
        for sweep in sweeps
    ]
