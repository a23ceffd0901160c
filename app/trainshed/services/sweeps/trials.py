"""A sweep's trials as documents."""

from typing import Annotated, Literal

from pydantic import Field
from sqlalchemy import Select, select

from trainshed.domain.sweeps import MAX_TRIALS
from trainshed.schemas.sweeps import Trial, TrialPage, TrialQuery
from trainshed.services import access, pages
from trainshed.services.access import Caller
from trainshed.services.backend import Backend
from trainshed.services.sweeps import state
from trainshed.store.database import Transaction
from trainshed.store.tables import JobRow, RankRow
from trainshed.store.tables.sweeps import SweepRow, TrialRow

_Position = Annotated[int, Field(ge=0, le=MAX_TRIALS)]
_WORKER = (
    select(RankRow.worker_id)
    .where(RankRow.job_id == JobRow.id, RankRow.attempt == JobRow.attempt, RankRow.rank == 0)
    .scalar_subquery()
)


def list_(backend: Backend, caller: Caller, id: str, query: TrialQuery) -> TrialPage:
    """Both orders count from 1 without a gap, so a cursor is the number of trials already listed."""
    order = TrialRow.finish_order if query.finished else TrialRow.number
    listed = 0
    if query.cursor:
        same_order = Literal["finish_order"] if query.finished else Literal["number"]
        _, listed = pages.read_cursor(query.cursor, same_order, _Position)
    with backend.transaction() as tx:
        # The sweep is read first: if it is final, all its trials are already there to be listed.
        sweep = access.readable(tx, caller, SweepRow, id)
        found = documents(tx, sweep, of(sweep).where(order > listed).order_by(order).limit(query.limit + 1))
    items = found[: query.limit]
    end = pages.write_cursor(order.key, listed + len(items))
    return TrialPage(
        items=items,
        next_cursor=end if len(found) > query.limit else None,
        end_cursor=end,
        sweep_state=sweep.state,
    )


def of(sweep: SweepRow) -> Select[TrialRow, JobRow, str]:
    return select(TrialRow, JobRow, _WORKER).join(JobRow).where(TrialRow.sweep_id == sweep.id)


def documents(tx: Transaction, sweep: SweepRow, rows: Select[TrialRow, JobRow, str]) -> list[Trial]:
    objective = state.objective(sweep)
    return [
        Trial.from_row(
            job,
            job_id=job.id,
            number=trial.number,
            key=trial.key,
            params=trial.params,
            value=state.value_of(job, objective),
            metrics=dict(sorted(job.metrics.items())),
            worker_id=worker_id,
        )
        for trial, job, worker_id in tx.execute(rows.execution_options(populate_existing=True))
    ]
