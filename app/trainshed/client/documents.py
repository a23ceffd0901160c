"""Internal. The server's documents.

They are not the server's own types, because a client must keep working against a newer server: fields that
it does not know are kept as they come, and states are open strings. What merely echoes part of a request,
such as a solver's `spec`, stays the dictionary that a request takes.
"""

from datetime import datetime
from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue

Item = TypeVar("Item")
Fields = dict[str, JsonValue]

FINAL_STATES = ("ready", "succeeded", "failed", "cancelled")


class _Document(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


class Page(_Document, Generic[Item]):
    items: list[Item]
    next_cursor: str | None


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


class _Stateful(_Document):
    state: str
    reason: Reason | None

    @property
    def is_final(self) -> bool:
        return self.state in FINAL_STATES


class Work(_Stateful, _Resource):
    """A resource that takes time, and can be waited for."""

    version: int


class Datafile(Work):
    """`pending`, then `ready` or `failed`."""

    size: int | None
    """Like `sha256`, it is None unless the datafile is ready."""
    sha256: str | None
    url: str | None
    progress: Progress | None


class Dataset(Work):
    """`pending`, then `ready` or `failed`."""

    format: str
    splits: dict[str, Fields]
    test_fraction: float | None
    seed: int
    progress: Progress | None
    labels: list[str]
    counts: dict[str, int]
    warnings: list[str]


class Webhook(_Document):
    url: str
    state: str
    attempts: int
    reason: Reason | None
    delivered_at: datetime | None


class Solver(_Resource):
    spec: Fields
    dataset_id: str | None
    params: Fields


class TrainingJob(Work):
    sweep_id: str | None
    retry_of: str | None
    solver_id: str
    solver: Fields | None
    """The solver, if the request had it inline."""
    dataset_id: str | None
    params: Fields
    tags: list[str]
    priority: int
    resources: Fields
    nodes: int
    timeout_seconds: float | None
    max_retries: int
    init: Fields | None
    allow_secrets: list[str]
    webhook: Webhook | None
    pinned: bool
    requested_state: str | None
    """Where a running job goes once its programs have stopped."""
    phase: str | None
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


class DryRun(_Document):
    reason: Reason | None
    """What the job would wait for. It is None if the job would start now."""


class MetricPoint(_Document):
    name: str
    step: int
    value: float | None
    time: datetime
    attempt: int


class RankRecord(_Document):
    rank: int
    worker_id: str
    outcome: str | None
    reason: Reason | None
    exit_code: int | None
    log_complete: bool
    claimed_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None


class HistoryEntry(_Stateful):
    version: int
    from_state: str | None
    attempt: int
    time: datetime
    ranks: list[RankRecord]


class Artifact(_Document):
    path: str
    size: int
    sha256: str


class Prediction(Work):
    training_job_id: str
    datafile_ids: list[str]
    top_k: int
    resources: Fields
    timeout_seconds: float | None
    phase: str | None
    progress: Progress | None
    counts: dict[str, int] | None
    warnings: list[str]
    stdout_url: str
    stderr_url: str
    started_at: datetime | None
    finished_at: datetime | None


class PredictionResult(_Document):
    input: str
    label: str | None = None
    scores: dict[str, float | None] | None = None
    value: JsonValue = None
    error: str | None = None


class BestTrial(_Document):
    job_id: str
    params: Fields
    value: float


class Sweep(Work):
    solver_id: str
    algorithm: str
    space: dict[str, Fields] | None
    objective: Fields | None
    max_trials: int | None
    parallelism: int | None
    effective_parallelism: int
    timeout_seconds: float | None
    target: float | None
    max_failures: int | None
    early_stopping: Fields | None
    seed: int
    job: Fields
    from_sweep_id: str | None
    retry_of: str | None
    webhook: Webhook | None = None
    closed: bool
    counts: dict[str, int]
    stopped_early: int
    best: BestTrial | None
    finished_at: datetime | None


class Trial(_Stateful):
    job_id: str
    number: int
    key: str | None
    params: Fields
    value: float | None
    metrics: dict[str, float | None]
    result: JsonValue
    attempt: int
    worker_id: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class AddedTrials(_Document):
    items: list[Trial]


class TrialPage(Page[Trial]):
    end_cursor: str
    sweep_state: str


class User(_Document):
    id: str
    username: str
    admin: bool
    disabled: bool
    limits: Fields
    created_at: datetime


class NewUser(User):
    token: str | None = Field(repr=False)


class Token(_Document):
    id: str
    user_id: str
    name: str
    expires_at: datetime | None
    created_at: datetime


class NewToken(Token):
    token: str | None = Field(repr=False)


class Secret(_Document):
    name: str
    created_at: datetime
    updated_at: datetime


class Capacity(_Document):
    cpus: float
    memory_mb: int
    gpus: int


class Worker(_Document):
    id: str
    state: str
    host: str
    pid: int
    address: str
    isolation: str
    abilities: list[str]
    capacity: Capacity
    free: Capacity
    created_at: datetime
    seen_at: datetime
