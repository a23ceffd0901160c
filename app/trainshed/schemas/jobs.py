from datetime import datetime
from typing import Annotated, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from trainshed.domain.fields import Id, Name, Params, Strict
from trainshed.domain.states import JobState, Outcome, Reason
from trainshed.schemas.common import Document, PageQuery, Progress, Resource, ResourceQuery, Visibility
from trainshed.schemas.solvers import InlineSolver

Tags = Annotated[list[Name], Field(max_length=100)]
Priority = Annotated[int, Field(ge=-1000, le=1000)]


class JobResources(Strict):
    cpus: float = Field(default=1, ge=0.01, le=4096)


class JobRequest(Strict):
    solver_id: Id | None = None
    solver: InlineSolver | None = None
    """A solver for this job alone, in place of `solver_id`."""
    dataset_id: Id | None = None
    params: Params = {}
    name: Name | None = None
    tags: Tags = []
    priority: Priority = 0
    """Higher runs sooner."""
    resources: JobResources = JobResources()
    visibility: Visibility | None = None

    @model_validator(mode="after")
    def _one_solver(self) -> Self:
        if (self.solver_id is None) == (self.solver is None):
            raise ValueError("give either `solver_id` or `solver`")
        return self


class JobPatch(Strict):
    """Fields that are left out stay as they are."""

    name: Name | None = None
    tags: Tags | None = None
    priority: Priority | None = None
    visibility: Visibility | None = None

    @field_validator("tags", "priority", "visibility")
    @classmethod
    def _not_null(cls, value: object) -> object:
        if value is None:
            raise ValueError("cannot be null; leave it out to keep it")
        return value


class JobQuery(ResourceQuery):
    state: JobState | None = None


class TrainingJob(Resource):
    version: int
    """Sent as the ETag. It covers the state and the editable fields, not phase, metrics or progress."""
    solver_id: str
    solver: InlineSolver | None
    """The solver, if the request had it inline."""
    dataset_id: str | None
    params: dict[str, JsonValue]
    """The solver's params, overridden by the request's."""
    tags: list[str]
    priority: int
    resources: JobResources
    state: JobState
    phase: str | None
    """What a running job is doing. New phases may appear."""
    reason: Reason | None
    attempt: int
    """The latest attempt, counted from 1. It is 0 until the first begins."""
    exit_code: int | None
    labels: list[str]
    progress: Progress | None
    metrics: dict[str, float | None]
    """Each metric's last value. NaN and infinity are null."""
    result: JsonValue
    """The `result.json` that the job left in its output folder."""
    warnings: list[str]
    stdout_url: str
    stderr_url: str
    trained_model_url: str | None
    """Null until the job has succeeded and left a model."""
    started_at: datetime | None
    finished_at: datetime | None


class MetricQuery(PageQuery):
    name: Name | None = None
    limit: int = Field(default=1000, ge=1, le=10_000)


class MetricPoint(Document):
    name: str
    step: int
    value: float | None
    time: datetime
    attempt: int


class RankRecord(Document):
    rank: int
    worker_id: str
    outcome: Outcome | None
    exit_code: int | None
    log_complete: bool
    claimed_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None


class HistoryEntry(Document):
    version: int
    from_state: JobState | None
    state: JobState
    reason: Reason | None
    attempt: int
    time: datetime
    ranks: list[RankRecord] = []
    """On a move to `running`: where that attempt ran, and when."""


class Artifact(Document):
    path: str
    size: int
    sha256: str
