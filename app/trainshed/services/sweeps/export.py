"""A sweep's trials as CSV."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence

from pydantic import JsonValue
from sqlalchemy import ColumnElement, func, select

from trainshed.domain.errors import Conflict
from trainshed.schemas.sweeps import Trial
from trainshed.services import access
from trainshed.services.access import Caller
from trainshed.services.backend import Backend
from trainshed.services.sweeps import trials
from trainshed.store.database import Transaction
from trainshed.store.tables import JobRow
from trainshed.store.tables.sweeps import SweepRow, TrialRow

MAX_NAMES = 8000
"""Of params, and of metrics. A spreadsheet has 16,384 columns."""
_ROWS_AT_ONCE = 200
_FORMULA_SIGNS = tuple("=+-@\N{FULLWIDTH EQUALS SIGN}\N{FULLWIDTH PLUS SIGN}")
_FORMULA_SIGNS += tuple("\N{FULLWIDTH HYPHEN-MINUS}\N{FULLWIDTH COMMERCIAL AT}")
_LEADING = ("number", "job_id", "key", "state", "reason", "value")
_TRAILING = ("attempt", "worker_id", "created_at", "started_at", "finished_at", "seconds")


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
            batch = trials.documents(tx, sweep, trials.of(sweep).where(which).order_by(TrialRow.number))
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
