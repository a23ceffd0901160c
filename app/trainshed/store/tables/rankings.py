"""What jobs are sorted by."""

from sqlalchemy import BigInteger, Index
from sqlalchemy.orm import Mapped, mapped_column

from trainshed.store.tables.base import Base
from trainshed.store.tables.jobs import PartOfJob


class LastValueRow(PartOfJob, Base):
    """An entry of `jobs.metrics` again, in a form that an index can order."""

    __tablename__ = "last_values"
    __table_args__ = (
        Index(None, "name", "value", "job_seq"),
        Index(None, "user_id", "name", "value", "job_seq"),
    )

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[float | None]
    job_seq: Mapped[int] = mapped_column(BigInteger)
    user_id: Mapped[str]
