"""What users do to work of any kind."""

from collections.abc import Collection, Mapping

from sqlalchemy import select, union

from trainshed.domain.errors import Conflict, StaleVersion
from trainshed.domain.states import CANCELLED, JobKind, JobState
from trainshed.services import access, attempts, blobs, scheduling, transitions, uses
from trainshed.services.access import Caller
from trainshed.services.backend import Backend
from trainshed.store.broker import Changed
from trainshed.store.database import Transaction
from trainshed.store.tables import ArtifactRow, DatasetRow, JobRow, LogChunkRow, TrainingJobRow

TABLES: Mapping[JobKind, type[JobRow]] = {JobKind.TRAINING: TrainingJobRow, JobKind.PREPARATION: DatasetRow}

Versions = Collection[int] | None
"""The versions that If-Match admits. None admits any."""


def require_version(job: JobRow, versions: Versions) -> None:
    if versions is not None and job.version not in versions:
        raise StaleVersion(f"The {job.noun} has changed, and is at version {job.version}. Read it again.")


def cancel(backend: Backend, caller: Caller, kind: JobKind, id: str, versions: Versions) -> None:
    """A queued job is cancelled at once; a running one once its programs have stopped."""

    def decision(tx: Transaction) -> None:
        job = access.changeable(tx, caller, TABLES[kind], id)
        require_version(job, versions)
        if job.state is JobState.QUEUED:
            transitions.move(tx, job, JobState.CANCELLED, CANCELLED, cancel_requested=True)
        elif job.state is JobState.RUNNING and not job.cancel_requested:
            transitions.edit(tx, job, cancel_requested=True)
            attempts.ask_to_stop(backend, tx, job, CANCELLED)
        elif job.state in (JobState.SUCCEEDED, JobState.FAILED):
            raise Conflict(f"The {job.noun} has already {job.state}.", code="already_finished")

    transitions.decide(backend, decision)
    scheduling.after_release(backend, kind)


def remove(backend: Backend, tx: Transaction, job: JobRow, versions: Versions) -> None:
    uses.lock_unused(tx, job)
    require_version(job, versions)
    if job.state is JobState.RUNNING:
        raise Conflict(f"The {job.noun} {job.id} is being worked on. Cancel it first.", code="running")
    keys = union(
        *(select(table.blob_key).where(table.job_id == job.id) for table in (ArtifactRow, LogChunkRow))
    )
    blobs.release(backend, tx, [key for key in tx.scalars(keys) if key is not None])
    uses.remove(tx, job)
    tx.outbox.append(Changed(job.id))
