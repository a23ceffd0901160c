"""Internal. The server's documents.

They are not the server's own types, because a client must keep working against a newer server: fields that
it does not know are ignored, and states are open strings.
"""

from datetime import datetime
from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict, JsonValue

Item = TypeVar("Item")


class _Document(BaseModel):
    model_config = ConfigDict(frozen=True)


class Reason(_Document):
    """Why work waits, or why it ended badly."""

    code: str
    message: str


class Progress(_Document):
    step: int
    total: int | None


class _Resource(_Document):
    id: str
    user_id: str
    name: str | None
    visibility: str
    created_at: datetime


class Datafile(_Resource):
    state: str
    """`pending`, then `ready` or `failed`."""
    reason: Reason | None
    size: int | None = None
    """Like `sha256`, it is None unless the datafile is ready."""
    sha256: str | None = None


class Dataset(_Resource):
    version: int
    format: str
    splits: dict[str, dict[str, JsonValue]]
    test_fraction: float | None
    seed: int
    state: str
    """`pending`, then `ready` or `failed`."""
    reason: Reason | None
    progress: Progress | None
    labels: list[str]
    counts: dict[str, int]
    warnings: list[str]


class TrainingJob(_Resource):
    version: int
    solver_id: str
    solver: dict[str, JsonValue] | None
    """The solver, if the request had it inline."""
    dataset_id: str | None
    params: dict[str, JsonValue]
    tags: list[str]
    priority: int
    resources: dict[str, JsonValue]
    state: str
    phase: str | None
    reason: Reason | None
    attempt: int
    """The latest attempt, counted from 1. It is 0 until the first begins."""
    exit_code: int | None
    labels: list[str]
    progress: Progress | None
    metrics: dict[str, float | None]
    """Each metric's last value. NaN and infinity are None."""
    result: JsonValue
    warnings: list[str]
    stdout_url: str
    stderr_url: str
    trained_model_url: str | None
    started_at: datetime | None
    finished_at: datetime | None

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
