"""Filters and sorts the list of training jobs."""

from typing import Any

from pydantic import AwareDatetime, FiniteFloat
from sqlalchemy import ColumnElement, DateTime, Double, Select, cast

from trainshed.domain.errors import InvalidInput
from trainshed.schemas.jobs import JobQuery
from trainshed.services import access, pages
from trainshed.services.access import Caller
from trainshed.store.database import Transaction
from trainshed.store.tables import TrainingJobRow

_FIELDS: dict[str, ColumnElement[Any]] = {
    "started_at": TrainingJobRow.started_at.expression,
    "finished_at": TrainingJobRow.finished_at.expression,
    "priority": TrainingJobRow.priority.expression,
}


def find(tx: Transaction, caller: Caller, query: JobQuery) -> tuple[list[TrainingJobRow], str | None]:
    """One page, and the cursor of the next."""
    rows = _filtered(caller, query)
    field, descending = query.sort.removeprefix("-"), query.sort.startswith("-")
    if field == "created_at":
        found, cursor = pages.fetch(tx, rows, query, [TrainingJobRow.seq], descending=descending)
        return list(found), cursor
    return _sorted(tx, rows, query, _sort_value(field), descending)


def _filtered(caller: Caller, query: JobQuery) -> Select[TrainingJobRow]:
    exact = query.model_dump(
        include={"name", "solver_id", "dataset_id", "sweep_id", "pinned"}, exclude_none=True
    )
    rows = access.listable(caller, TrainingJobRow, query).filter_by(**exact)
    if query.state:
        rows = rows.where(TrainingJobRow.state.in_(query.state))
    return rows.where(TrainingJobRow.tags.contains(query.tag)) if query.tag else rows


def _sort_value(field: str) -> ColumnElement[Any]:
    if field.startswith("metrics.") and (name := field.removeprefix("metrics.")):
        return cast(TrainingJobRow.metrics[name].astext, Double)
    if field not in _FIELDS:
        raise InvalidInput(
            "sort", f"should be created_at, {', '.join(_FIELDS)} or metrics.NAME, perhaps after -"
        )
    return _FIELDS[field]


def _sorted(
    tx: Transaction,
    rows: Select[TrainingJobRow],
    query: JobQuery,
    value: ColumnElement[Any],
    descending: bool,
) -> tuple[list[TrainingJobRow], str | None]:
    """Among equals, and among those without the value, the newest come first."""
    seq = TrainingJobRow.seq
    if query.cursor:
        kind = AwareDatetime if isinstance(value.type, DateTime) else FiniteFloat
        last, last_seq = pages.read_cursor(query.cursor, kind | None, pages.Position)
        if last is None:
            rows = rows.where(value.is_(None), seq < last_seq)
        else:
            beyond = value < last if descending else value > last
            rows = rows.where(beyond | value.is_(None) | ((value == last) & (seq < last_seq)))
    order = (value.desc() if descending else value.asc()).nulls_last()
    found = tx.execute(rows.add_columns(value).order_by(order, seq.desc()).limit(query.limit + 1)).all()
    cursor = pages.write_cursor(found[-2][1], found[-2][0].seq) if len(found) > query.limit else None
    return [row for row, _ in found[: query.limit]], cursor
