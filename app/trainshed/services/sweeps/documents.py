"""Sweeps and their trials as documents, and the trials as CSV."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Literal

from pydantic import Field, JsonValue
from sqlalchemy import ColumnElement, Select, bindparam, func, select

from trainshed.domain import spaces
from trainshed.domain.errors import Conflict
from trainshed.domain.states import JobState
from trainshed.domain.sweeps import MAX_TRIALS
from trainshed.schemas.common import Page
from trainshed.schemas.sweeps import Sweep, SweepQuery, Trial, TrialPage, TrialQuery
from trainshed.services.common import access, pages
from trainshed.services.common.access import Caller
from trainshed.services.common.backend import Backend
from trainshed.services.sweeps import state
from trainshed.services.webhooks import webhooks
from trainshed.store.database import Transaction
from trainshed.store.tables import JobRow, RankRow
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
_Position = Annotated[int, Field(ge=0, le=MAX_TRIALS)]
_WORKER = (
    select(RankRow.worker_id)
    .where(RankRow.job_id == JobRow.id, RankRow.attempt == JobRow.attempt, RankRow.rank == 0)
    .scalar_subquery()
)
MAX_NAMES = 8000
"""Of params, and of metrics. A spreadsheet has 16,384 columns."""
_ROWS_AT_ONCE = 200
_FORMULA_SIGNS = tuple("=+-@\N{FULLWIDTH EQUALS SIGN}\N{FULLWIDTH PLUS SIGN}")
_FORMULA_SIGNS += tuple("\N{FULLWIDTH HYPHEN-MINUS}\N{FULLWIDTH COMMERCIAL AT}")
_LEADING = ("number", "job_id", "key", "state", "reason", "value")
_TRAILING = ("attempt", "worker_id", "created_at", "started_at", "finished_at", "seconds")


def get(backend: Backend, caller: Caller, id: str) -> Sweep:
    with backend.transaction() as tx:
        return of_sweeps(tx, [access.readable(tx, caller, SweepRow, id)])[0]


def list_(backend: Backend, caller: Caller, query: SweepQuery) -> Page[Sweep]:
    rows = access.listable(caller, SweepRow, query)
    if query.state:
        rows = rows.where(SweepRow.state.in_(query.state))
    with backend.transaction() as tx:
        found, cursor = pages.fetch(tx, rows, query, [SweepRow.seq], descending=True)
        return Page(items=of_sweeps(tx, found), next_cursor=cursor)


def of_sweeps(tx: Transaction, sweeps: Sequence[SweepRow]) -> list[Sweep]:
    none = dict.fromkeys(map(str, JobState), 0)
    counts: dict[str, dict[str, int]] = {}
    rows = tx.execute(_COUNTS, {"ids": [sweep.id for sweep in sweeps]})
    for id, job_state, count, succeeded, failed, cancelled in rows:
        counts.setdefault(id, none | {"succeeded": succeeded, "failed": failed, "cancelled": cancelled})
        if count:
            counts[id][job_state] += count
    hooks = webhooks.documents(tx, counts.keys())
    return [
        Sweep.from_row(
            sweep,
            counts=counts.get(sweep.id, none),
            webhook=hooks.get(sweep.id),
            warnings=spaces.warnings(sweep.space or {}),
        )
        for sweep in sweeps
    ]


def list_trials(backend: Backend, caller: Caller, id: str, query: TrialQuery) -> TrialPage:
    """Both orders count from 1 without a gap, so a cursor is the number of trials already listed."""
    order = TrialRow.finish_order if query.finished else TrialRow.number
    listed = 0
    if query.cursor:
        same_order = Literal["finish_order"] if query.finished else Literal["number"]
        _, listed = pages.read_cursor(query.cursor, same_order, _Position)
    with backend.transaction() as tx:
        # The sweep is read first: if it is final, all its trials are already there to be listed.
        sweep = access.readable(tx, caller, SweepRow, id)
        found = of_trials(
            tx, sweep, trials_of(sweep).where(order > listed).order_by(order).limit(query.limit + 1)
        )
    items = found[: query.limit]
    end = pages.write_cursor(order.key, listed + len(items))
    return TrialPage(
        items=items,
        next_cursor=end if len(found) > query.limit else None,
        end_cursor=end,
        sweep_state=sweep.state,
    )


def trials_of(sweep: SweepRow) -> Select[TrialRow, JobRow, str]:
    return select(TrialRow, JobRow, _WORKER).join(JobRow).where(TrialRow.sweep_id == sweep.id)


def of_trials(tx: Transaction, sweep: SweepRow, rows: Select[TrialRow, JobRow, str]) -> list[Trial]:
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


def as_csv(backend: Backend, caller: Caller, id: str) -> Iterator[bytes]:
    """The trials and the columns that there are when it begins."""
    with backend.transaction() as tx:
        sweep = access.readable(tx, caller, SweepRow, id)
        params = _names(tx, sweep, func.json_object_keys(TrialRow.params))
        metrics = _names(tx, sweep, func.jsonb_object_keys(JobRow.metrics))
    named = [*(f"params.{name}" for name in params), *(f"metrics.{name}" for name in metrics)]
    header = [*_LEADING, *named, *_TRAILING]
    yield _lines([header])
    for done in range(0, sweep.trials, _ROWS_AT_ONCE):
        which = TrialRow.number.between(done + 1, min(done + _ROWS_AT_ONCE, sweep.trials))
        with backend.transaction() as tx:
            batch = of_trials(tx, sweep, trials_of(sweep).where(which).order_by(TrialRow.number))
        yield _lines([cells.get(column) for column in header] for cells in map(_cells, batch))


def _names(tx: Transaction, sweep: SweepRow, keys: ColumnElement[str]) -> list[str]:
    every = select(keys).select_from(TrialRow).join(JobRow).where(TrialRow.sweep_id == sweep.id)
    names = tx.scalars(every.distinct().limit(MAX_NAMES + 1)).all()
    if len(names) > MAX_NAMES:
        message = f"Its trials have over {MAX_NAMES} names of params or of metrics. Read /trials instead."
        raise Conflict(message, code="too_many_columns")
    return sorted(names)


def _cells(trial: Trial) -> dict[str, JsonValue]:
    began, ended = trial.started_at, trial.finished_at
    return {
        **trial.model_dump(mode="json", include={*_LEADING, *_TRAILING}),
        **{f"params.{name}": value for name, value in trial.params.items()},
        **{f"metrics.{name}": value for name, value in trial.metrics.items()},
        "reason": trial.reason.code if trial.reason else None,
        "seconds": (ended - began).total_seconds() if began and ended else None,
    }


def _lines(rows: Iterable[Sequence[JsonValue]]) -> bytes:
    text = io.StringIO()
    # All text is quoted, so that a spreadsheet which splits at semicolons cannot start a cell inside it.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode()


def _inert(value: JsonValue) -> str | float | None:
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_SIGNS):
        return f"'{value}"
    return value
