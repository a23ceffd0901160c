"""Solvers."""

from typing import Any

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column

from trainshed.store.tables.base import Owned


class SolverRow(Owned):
    __tablename__ = "solvers"
    __table_args__ = (Index(None, "user_id", "seq"),)
    noun = "solver"

    spec: Mapped[dict[str, Any]]
    dataset_id: Mapped[str | None]
    params: Mapped[dict[str, Any]]
    version: Mapped[int] = mapped_column(default=1)
