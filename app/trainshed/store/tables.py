"""The tables. A change here needs a new migration."""

from datetime import datetime
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    ARRAY,
    JSON,
    BigInteger,
    DateTime,
    Double,
    Enum,
    ForeignKey,
    ForeignKeyConstraint,
    Identity,
    Index,
    MetaData,
    Text,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from trainshed.domain.datasets import DatasetFormat
from trainshed.domain.states import Hold, JobKind, JobState, Outcome, RankState, Reason, WorkerState

NOW = func.statement_timestamp(type_=DateTime(timezone=True))
"""The database's clock, the only one that leases trust. `now()` would stand still while a lock is awaited."""

# Postgres uses a partial index for a prepared statement only if it spells out the index's condition.
IS_PLACEABLE = text("jobs.state = 'queued' AND jobs.hold IS NULL")
IS_LIVE = text("ranks.state <> 'ended'")

# Users' JSON is `json`, not `jsonb`, which would reorder keys and respell numbers.
_VERBATIM_JSON = JSON(none_as_null=True)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pkey",
            "fk": "%(table_name)s_%(column_0_N_name)s_fkey",
            "uq": "%(table_name)s_%(column_0_N_name)s_key",
            "ix": "%(table_name)s_%(column_0_N_name)s_idx",
        }
    )
    type_annotation_map: ClassVar = {
        str: Text,
        float: Double,
        datetime: DateTime(timezone=True),
        list[str]: ARRAY(Text),
        dict[str, Any]: _VERBATIM_JSON,
        StrEnum: Enum(
            StrEnum, native_enum=False, length=32, values_callable=lambda kind: list(map(str, kind))
        ),
    }


class Listed(Base):
    """A row that has an id in the API. Lists are ordered by `seq`."""

    __abstract__ = True

    id: Mapped[str] = mapped_column(primary_key=True, sort_order=-2)
    seq: Mapped[int] = mapped_column(BigInteger, Identity(), unique=True, sort_order=-2)
    created_at: Mapped[datetime] = mapped_column(server_default=NOW, sort_order=-2)


class Owned(Listed):
    __abstract__ = True
    noun: ClassVar[str]

    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"), sort_order=-1)
    name: Mapped[str | None] = mapped_column(sort_order=-1)
    visibility: Mapped[str] = mapped_column(sort_order=-1)


class HasReason:
    reason_code: Mapped[str | None]
    reason_message: Mapped[str | None]

    @property
    def reason(self) -> Reason | None:
        return Reason(self.reason_code, self.reason_message or "") if self.reason_code else None

    @reason.setter
    def reason(self, reason: Reason | None) -> None:
        self.reason_code, self.reason_message = reason_columns(reason).values()


def reason_columns(reason: Reason | None) -> dict[str, str | None]:
    return {
        "reason_code": reason.code if reason else None,
        "reason_message": reason.message if reason else None,
    }


class UserRow(Listed):
    __tablename__ = "users"

    username: Mapped[str] = mapped_column(unique=True)
    admin: Mapped[bool]


class TokenRow(Listed):
    __tablename__ = "tokens"

    user_id: Mapped[str] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"), index=True)
    name: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    expires_at: Mapped[datetime | None]


class IdempotencyRow(Base):
    __tablename__ = "idempotency_keys"

    user_id: Mapped[str] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    fingerprint: Mapped[str]
    document: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(server_default=NOW, index=True)


class BlobRow(Base):
    """Written before its blob, so that no blob is ever forgotten."""

    __tablename__ = "blobs"
    __table_args__ = (Index(None, "check_after", postgresql_where=text("check_after IS NOT NULL")),)

    key: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str | None]
    attempt: Mapped[int | None]
    """With `job_id`, the attempt that is writing it. The sweeper leaves it alone while that lives."""
    check_after: Mapped[datetime | None]
    """When the sweeper should see whether anything refers to it."""
    doomed: Mapped[bool] = mapped_column(server_default=text("false"))


class StoredContent:
    blob_key: Mapped[str] = mapped_column(ForeignKey("blobs.key"), index=True)
    size: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str]


class DatafileRow(StoredContent, Owned):
    __tablename__ = "datafiles"
    __table_args__ = (Index(None, "user_id", "seq"), Index(None, "sha256"))
    noun = "datafile"


class SolverRow(Owned):
    __tablename__ = "solvers"
    __table_args__ = (Index(None, "user_id", "seq"),)
    noun = "solver"

    spec: Mapped[dict[str, Any]]
    dataset_id: Mapped[str | None]
    params: Mapped[dict[str, Any]]


class JobRow(HasReason, Owned):
    """Work of any kind."""

    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "user_id", "kind", "seq"),
        Index(None, "hold", postgresql_where=text("hold IS NOT NULL")),
        Index(
            "jobs_placeable_idx",
            "kind",
            text("priority DESC"),
            "seq",
            postgresql_where=IS_PLACEABLE,
        ),
    )
    __mapper_args__ = {"polymorphic_on": "kind"}

    kind: Mapped[JobKind]
    tags: Mapped[list[str]] = mapped_column(default=list)
    solver_id: Mapped[str | None]
    owns_solver: Mapped[bool] = mapped_column(default=False)
    dataset_id: Mapped[str | None]
    params: Mapped[dict[str, Any]] = mapped_column(default=dict)

    priority: Mapped[int] = mapped_column(default=0)
    nodes: Mapped[int] = mapped_column(default=1)
    millicpus: Mapped[int] = mapped_column(default=0)
    service_slots: Mapped[int] = mapped_column(default=0)
    needs: Mapped[list[str]] = mapped_column(default=list)
    hold: Mapped[Hold | None]

    version: Mapped[int]
    state: Mapped[JobState]
    phase: Mapped[str | None]
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    attempt: Mapped[int] = mapped_column(default=0)
    lost_attempts: Mapped[int] = mapped_column(default=0)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    exit_code: Mapped[int | None]
    progress: Mapped[dict[str, Any] | None]
    metrics: Mapped[dict[str, Any]] = mapped_column(JSONB, default=dict)
    result: Mapped[Any] = mapped_column(_VERBATIM_JSON, nullable=True)
    warnings: Mapped[list[str]] = mapped_column(default=list)
    has_model: Mapped[bool] = mapped_column(default=False)


class TrainingJobRow(JobRow):
    __mapper_args__ = {"polymorphic_identity": JobKind.TRAINING}
    noun = "training job"


class DatasetRow(JobRow):
    """A dataset is the job that prepares it. Its summary is that job's result, and its splits its model."""

    __tablename__ = "datasets"
    __mapper_args__ = {"polymorphic_identity": JobKind.PREPARATION}
    noun = "dataset"

    id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    format: Mapped[DatasetFormat]
    splits: Mapped[dict[str, Any]]
    test_fraction: Mapped[float | None]
    seed: Mapped[int] = mapped_column(BigInteger)


class UseRow(Base):
    """One resource needs another, which therefore cannot be deleted."""

    __tablename__ = "uses"

    holder_id: Mapped[str] = mapped_column(primary_key=True)
    used_id: Mapped[str] = mapped_column(primary_key=True, index=True)


class PartOfJob:
    job_id: Mapped[str] = mapped_column(
        ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True, sort_order=-1
    )


class TransitionRow(PartOfJob, HasReason, Base):
    __tablename__ = "transitions"

    version: Mapped[int] = mapped_column(primary_key=True)
    from_state: Mapped[JobState | None]
    state: Mapped[JobState]
    attempt: Mapped[int]
    time: Mapped[datetime] = mapped_column(server_default=NOW)


class AttemptRow(PartOfJob, HasReason, Base):
    __tablename__ = "attempts"

    number: Mapped[int] = mapped_column(primary_key=True)
    outcome: Mapped[Outcome | None]
    """Set, with its reason, by the first rank to end badly, or else by the last to succeed."""


class RankRow(PartOfJob, Base):
    """One node of an attempt, and its lease."""

    __tablename__ = "ranks"
    __table_args__ = (
        ForeignKeyConstraint(
            ["job_id", "attempt"], ["attempts.job_id", "attempts.number"], ondelete="CASCADE"
        ),
        Index("ranks_live_idx", "worker_id", postgresql_where=IS_LIVE),
    )

    attempt: Mapped[int] = mapped_column(primary_key=True)
    rank: Mapped[int] = mapped_column(primary_key=True)
    worker_id: Mapped[str]
    millicpus: Mapped[int]
    service_slots: Mapped[int]
    state: Mapped[RankState]
    claim: Mapped[str | None]
    lease_expires_at: Mapped[datetime]
    reserved_at: Mapped[datetime] = mapped_column(server_default=NOW)
    claimed_at: Mapped[datetime | None]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    outcome: Mapped[Outcome | None]
    exit_code: Mapped[int | None]
    log_complete: Mapped[bool] = mapped_column(default=False)


class WorkerRow(Listed):
    __tablename__ = "workers"

    state: Mapped[WorkerState]
    host: Mapped[str]
    pid: Mapped[int]
    isolation: Mapped[str]
    millicpus: Mapped[int]
    service_slots: Mapped[int]
    abilities: Mapped[list[str]]
    seen_at: Mapped[datetime] = mapped_column(server_default=NOW)


class LogChunkRow(PartOfJob, Base):
    """Bytes `start` to `stop` of a log: in `data` while they are its live tail, then in a blob."""

    __tablename__ = "log_chunks"

    attempt: Mapped[int] = mapped_column(primary_key=True)
    rank: Mapped[int] = mapped_column(primary_key=True)
    stream: Mapped[str] = mapped_column(primary_key=True)
    stop: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    start: Mapped[int] = mapped_column(BigInteger)
    data: Mapped[bytes | None]
    blob_key: Mapped[str | None] = mapped_column(ForeignKey("blobs.key"), index=True)


class MetricRow(PartOfJob, Base):
    __tablename__ = "metric_points"

    attempt: Mapped[int] = mapped_column(primary_key=True)
    seq: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    name: Mapped[str]
    step: Mapped[int] = mapped_column(BigInteger)
    value: Mapped[float | None]
    time: Mapped[datetime]


class ArtifactRow(PartOfJob, StoredContent, Base):
    __tablename__ = "artifacts"

    path: Mapped[str] = mapped_column(Text(collation="C"), primary_key=True)


class ReconcilerRow(Base):
    """A single row, whose gaps show that the database was away."""

    __tablename__ = "reconciler"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    ticked_at: Mapped[datetime]
    steady_since: Mapped[datetime]
