"""What jobs leave behind."""

from sqlalchemy import (
    BigInteger,
    ForeignKey,
    Text,
)
from sqlalchemy.orm import Mapped, mapped_column

from trainshed.store.tables.base import Base
from trainshed.store.tables.blobs import StoredContent
from trainshed.store.tables.jobs import PartOfJob


class LogChunkRow(PartOfJob, Base):
    """Bytes `start` to `stop` of a log: in `data` while they are its live tail, then in a blob.

    The row that has neither is the gap in a log that grew past its limit.
    """

    __tablename__ = "log_chunks"

    attempt: Mapped[int] = mapped_column(primary_key=True)
    rank: Mapped[int] = mapped_column(primary_key=True)
    stream: Mapped[str] = mapped_column(primary_key=True)
    stop: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    start: Mapped[int] = mapped_column(BigInteger)
    data: Mapped[bytes | None]
    blob_key: Mapped[str | None] = mapped_column(ForeignKey("blobs.key"), index=True)


class ArtifactRow(PartOfJob, StoredContent, Base):
    __tablename__ = "artifacts"

    path: Mapped[str] = mapped_column(Text(collation="C"), primary_key=True)
