"""What all resources share."""

from datetime import datetime
from enum import StrEnum
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from trainshed.domain.errors import FieldError
from trainshed.domain.fields import Id, Text

ItemT = TypeVar("ItemT")


class Document(BaseModel):
    """A response. Unknown fields are ignored, so that an older client reads a newer server."""

    model_config = ConfigDict(
        from_attributes=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
    )


class Visibility(StrEnum):
    """`team` lets every user read and use a resource, but never change it."""

    PRIVATE = "private"
    TEAM = "team"


class Readiness(StrEnum):
    PENDING = "pending"
    READY = "ready"
    FAILED = "failed"


class Resource(Document):
    id: str
    user_id: str
    name: str | None
    visibility: Visibility
    created_at: datetime


class Progress(Document):
    step: int
    total: int | None


class Page(Document, Generic[ItemT]):
    items: list[ItemT]
    next_cursor: str | None
    """Pass it as `cursor` for the next page. It is null on the last."""


class PageQuery(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    limit: int = Field(default=100, ge=1, le=1000)
    cursor: Text | None = None


class ResourceQuery(PageQuery):
    user_id: Id | None = None
    """List what you may see of this user's."""
    scope: Literal["own", "all"] = "own"
    """`all` lists everything that you may see."""


class Problem(Document):
    """An error, as RFC 9457 describes."""

    title: str
    status: int
    code: str
    detail: str
    errors: list[FieldError] = []


class Health(Document):
    status: Literal["ok"] = "ok"
