"""The generations of a job's checkpoint."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from trainshed.store.tables.base import Base
from trainshed.store.tables.jobs import PartOfJob


class Role(StrEnum):
    LATEST = "latest"
    PREVIOUS = "previous"
    SET_ASIDE = "set_aside"
    """It was the latest, until an attempt failed to go on from it."""


class CheckpointRow(PartOfJob, Base):
    """A job has at most two. Rows of `artifacts` hold their blobs, so only those count as references."""

    __tablename__ = "checkpoints"

    role: Mapped[Role] = mapped_column(primary_key=True)
    attempt: Mapped[int]
    """The attempt that saved it, or 0 if `/retry` took it from another job."""
    saved_at: Mapped[datetime]
    contents: Mapped[dict[str, Any]]
