"""Keyset pagination: a cursor holds the sort key of the last row, so pages neither skip nor repeat."""

import base64
import json
from collections.abc import Sequence
from typing import Any, TypeVar

from sqlalchemy import BigInteger, Select, Text, literal, tuple_
from sqlalchemy.orm import InstrumentedAttribute

from trainshed.domain.errors import InvalidInput
from trainshed.domain.fields import require_storable
from trainshed.schemas.common import Document, Page, PageQuery
from trainshed.store.database import Transaction

RowT = TypeVar("RowT")
DocumentT = TypeVar("DocumentT", bound=Document)
SortKey = Sequence[InstrumentedAttribute[Any]]


def fetch(
    tx: Transaction, rows: Select[RowT], query: PageQuery, key: SortKey, *, descending: bool = False
) -> tuple[Sequence[RowT], str | None]:
    """One page of `rows`, and the cursor of the next."""
    if query.cursor:
        last = tuple_(
            *(
                literal(each, Text if isinstance(each, str) else BigInteger)
                for each in _decode(query.cursor, key)
            )
        )
        rows = rows.where(tuple_(*key) < last if descending else tuple_(*key) > last)
    order = [column.desc() if descending else column.asc() for column in key]
    found = tx.scalars(rows.order_by(*order).limit(query.limit + 1)).all()
    if len(found) <= query.limit:
        return found, None
    values = [getattr(found[-2], column.key) for column in key]
    return found[:-1], base64.urlsafe_b64encode(json.dumps(values).encode()).decode().rstrip("=")


def page(
    tx: Transaction,
    rows: Select[Any],
    query: PageQuery,
    key: SortKey,
    document: type[DocumentT],
    *,
    descending: bool = False,
) -> Page[DocumentT]:
    """A page of rows that have their document's fields."""
    found, cursor = fetch(tx, rows, query, key, descending=descending)
    return Page(items=[document.model_validate(row) for row in found], next_cursor=cursor)


def _decode(cursor: str, key: SortKey) -> list[int | str]:
    try:
        values: list[int | str] = json.loads(base64.urlsafe_b64decode(cursor + "=="))
        require_storable(values)
        fits = isinstance(values, list) and list(map(type, values)) == [each.type.python_type for each in key]
        if fits and all(isinstance(value, str) or 0 <= value < 2**63 for value in values):
            return values
    except (ValueError, RecursionError):
        pass
    raise InvalidInput("cursor", "is not a `next_cursor` of this list")
