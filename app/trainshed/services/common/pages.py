"""Keyset pagination: a cursor holds the sort key of the last row, so pages neither skip nor repeat."""

import base64
from collections.abc import Sequence
from functools import cache
from types import GenericAlias
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter
from pydantic_core import to_json
from sqlalchemy import BigInteger, Select, Text, literal, tuple_
from sqlalchemy.orm import InstrumentedAttribute

from trainshed.domain import fields
from trainshed.domain.errors import InvalidInput
from trainshed.schemas.common import Document, Page, PageQuery
from trainshed.store.database import Transaction

RowT = TypeVar("RowT")
DocumentT = TypeVar("DocumentT", bound=Document)
Position = Annotated[int, Field(ge=0, lt=2**63)]
SortKey = Sequence[InstrumentedAttribute[Any]]


def fetch(
    tx: Transaction, rows: Select[RowT], query: PageQuery, key: SortKey, *, descending: bool = False
) -> tuple[Sequence[RowT], str | None]:
    """One page of `rows`, and the cursor of the next."""
    if query.cursor:
        texts = [column.type.python_type is str for column in key]
        values = read_cursor(query.cursor, *(fields.Text if text else Position for text in texts))
        last = tuple_(*(literal(each, Text if isinstance(each, str) else BigInteger) for each in values))
        rows = rows.where(tuple_(*key) < last if descending else tuple_(*key) > last)
    order = [column.desc() if descending else column.asc() for column in key]
    found = tx.scalars(rows.order_by(*order).limit(query.limit + 1)).all()
    if len(found) <= query.limit:
        return found, None
    return found[:-1], write_cursor(*(getattr(found[-2], column.key) for column in key))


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


def write_cursor(*values: object) -> str:
    return base64.urlsafe_b64encode(to_json(values)).decode().rstrip("=")


def read_cursor(cursor: str, *kinds: object) -> tuple[Any, ...]:
    """The values given to `write_cursor`, which should be of these types."""
    try:
        values: tuple[Any, ...] = _reader(kinds).validate_json(
            base64.urlsafe_b64decode(cursor + "=="), strict=True
        )
    except ValueError:
        raise InvalidInput("cursor", "is not a `next_cursor` of this list") from None
    return values


@cache
def _reader(kinds: tuple[object, ...]) -> TypeAdapter[Any]:
    shape: Any = GenericAlias(tuple, kinds)
    return TypeAdapter(shape)
