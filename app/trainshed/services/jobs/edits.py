"""Renaming and sharing a resource after it was created."""

from typing import TypeVar

from pydantic import BaseModel

from trainshed.domain.errors import NotFound
from trainshed.services.common import access
from trainshed.services.common.access import Caller
from trainshed.services.common.backend import Backend
from trainshed.services.jobs import control, transitions
from trainshed.store.database import Transaction
from trainshed.store.tables import DatafileRow, JobRow, SolverRow

JobT = TypeVar("JobT", bound=JobRow)


def edit_job(
    backend: Backend, caller: Caller, table: type[JobT], id: str, patch: BaseModel, versions: control.Versions
) -> JobT:
    def decision(tx: Transaction) -> JobT:
        job = access.changeable(tx, caller, table, id)
        apply_to_job(tx, job, patch, versions)
        return job

    return transitions.decide(backend, decision)


def apply_to_job(tx: Transaction, job: JobRow, patch: BaseModel, versions: control.Versions) -> None:
    """May raise LostRace."""
    control.require_version(job, versions)
    if changes := patch.model_dump(exclude_unset=True):
        transitions.edit(tx, job, **changes)


def apply_to_row(
    tx: Transaction, row: DatafileRow | SolverRow, patch: BaseModel, versions: control.Versions
) -> None:
    """For a resource that is no job, and so has no state machine to keep its version."""
    if tx.get(type(row), row.id, with_for_update={"key_share": True}, populate_existing=True) is None:
        raise NotFound(f"The {row.noun} {row.id} has just been deleted.")
    control.require_version(row, versions)
    if changes := patch.model_dump(exclude_unset=True):
        for column, value in {**changes, "version": row.version + 1}.items():
            setattr(row, column, value)
