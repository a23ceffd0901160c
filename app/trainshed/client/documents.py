"""Internal. The server's documents, as far as the client reads them.

They are not the server's own types, because a client must keep working against a newer server: fields that
it does not know are ignored, and states are open strings.
"""

from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict, JsonValue

Item = TypeVar("Item")


class _Document(BaseModel):
    model_config = ConfigDict(frozen=True)


class Reason(_Document):
    """Why work waits, or why it ended badly."""

    code: str
    message: str


class Datafile(_Document):
    id: str
    name: str | None
    size: int
    sha256: str


class Dataset(_Document):
    id: str
    name: str | None
    state: str
    """`pending`, then `ready` or `failed`."""
    reason: Reason | None
    labels: list[str]
    counts: dict[str, int]
    warnings: list[str]


class TrainingJob(_Document):
    id: str
    name: str | None
    dataset_id: str | None
    params: dict[str, JsonValue]
    state: str
    phase: str | None
    reason: Reason | None
    attempt: int
    """The latest attempt, counted from 1. It is 0 until the first begins."""
    exit_code: int | None
    metrics: dict[str, float | None]
    """Each metric's last value. NaN and infinity are None."""
    result: JsonValue
    warnings: list[str]

    @property
    def is_final(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")


class Artifact(_Document):
    path: str
    size: int
    sha256: str


class Page(_Document, Generic[Item]):
    items: list[Item]
    next_cursor: str | None
