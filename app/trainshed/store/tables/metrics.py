"""The points that jobs report, and the summaries from which long curves are drawn."""

from datetime import datetime

from sqlalchemy import ARRAY, BigInteger, Double, Index
from sqlalchemy.orm import Mapped, mapped_column

from trainshed.store.tables.base import Base
from trainshed.store.tables.jobs import PartOfJob


class MetricRow(PartOfJob, Base):
    __tablename__ = "metric_points"
    __table_args__ = (Index(None, "job_id", "name", "number"),)

    attempt: Mapped[int] = mapped_column(primary_key=True)
    seq: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    name: Mapped[str]
    number: Mapped[int] = mapped_column(BigInteger)
    """Its place among the job's points of that name, counted from 0 and on through every attempt."""
    step: Mapped[int] = mapped_column(BigInteger)
    value: Mapped[float | None]
    time: Mapped[datetime]


class MetricSpanRow(PartOfJob, Base):
    """The points that stand out among `width` of one metric, from the number `start` on."""

    __tablename__ = "metric_spans"

    name: Mapped[str] = mapped_column(primary_key=True)
    width: Mapped[int] = mapped_column(primary_key=True)
    start: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    lowest: Mapped[list[float] | None] = mapped_column(ARRAY(Double))
    """A value and its point's number. Arrays compare by their first element, so `least` keeps both."""
    highest: Mapped[list[float] | None] = mapped_column(ARRAY(Double))
    first_null: Mapped[int | None] = mapped_column(BigInteger)
