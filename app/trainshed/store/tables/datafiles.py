"""Datafiles, and the jobs that fetch some of them."""

from sqlalchemy import BigInteger, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from trainshed.domain.states import JobKind
from trainshed.store.tables.base import Owned
from trainshed.store.tables.jobs import JobRow
from trainshed.store.tables.secrets import Sealed


class DatafileRow(Owned):
    """Its content's three columns are null until its import, if it has one, succeeds."""

    __tablename__ = "datafiles"
    __table_args__ = (Index(None, "user_id", "seq"), Index(None, "sha256"))
    noun = "datafile"

    blob_key: Mapped[str | None] = mapped_column(ForeignKey("blobs.key"), index=True)
    size: Mapped[int | None] = mapped_column(BigInteger)
    sha256: Mapped[str | None]
    version: Mapped[int] = mapped_column(default=1)
    """An upload's. An imported datafile shows its job's."""


class ImportRow(Sealed, JobRow):
    """It has its datafile's id, so whatever uses the datafile waits for it as for any other job."""

    __tablename__ = "imports"
    __mapper_args__ = {"polymorphic_identity": JobKind.IMPORT}
    noun = "import"

    id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    url: Mapped[str]
    """As it is shown. If there is more to it, the whole URL is sealed until the job ends."""
    expected_sha256: Mapped[str | None]

    @property
    def place(self) -> str:
        return f"the URL of {self.id}"
