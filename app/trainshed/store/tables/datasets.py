"""Datasets."""

from typing import Any

from sqlalchemy import BigInteger, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from trainshed.domain.datasets import DatasetFormat
from trainshed.domain.states import JobKind
from trainshed.store.tables.jobs import JobRow


class DatasetRow(JobRow):
    """A dataset is the job that prepares it. Its summary is that job's result, and its splits its model."""

    __tablename__ = "datasets"
    __mapper_args__ = {"polymorphic_identity": JobKind.PREPARATION}
    noun = "dataset"

    id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    format: Mapped[DatasetFormat]
    splits: Mapped[dict[str, Any]]
    images: Mapped[dict[str, Any] | None]
    lines: Mapped[dict[str, Any] | None]
    name_encoding: Mapped[str | None]
    test_fraction: Mapped[float | None]
    seed: Mapped[int] = mapped_column(BigInteger)
