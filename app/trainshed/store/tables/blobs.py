"""What is in the blob store."""

from datetime import datetime

from sqlalchemy import (
    BigInteger,
    ForeignKey,
    Index,
    text,
)
from sqlalchemy.orm import Mapped, mapped_column

from trainshed.store.tables.base import Base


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
    size: Mapped[int | None] = mapped_column(BigInteger)
    sha256: Mapped[str | None]
    """With `size`, what the API measured of a joined worker's upload. The worker's word is not taken."""


class StoredContent:
    blob_key: Mapped[str] = mapped_column(ForeignKey("blobs.key"), index=True)
    size: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str]
