"""The files that a job leaves: its model, its last checkpoint and its outputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Select,
    Text,
    any_,
    bindparam,
    delete,
    exists,
    insert,
    literal,
    select,
)

from trainshed.domain.blobs import Blob, Folder, NamedBlob
from trainshed.domain.errors import Conflict, NotFound
from trainshed.schemas.common import Page, PageQuery
from trainshed.schemas.jobs import Artifact
from trainshed.services.common import access, pages
from trainshed.services.common.access import Caller
from trainshed.services.common.backend import Backend
from trainshed.services.storage import blobs, quotas
from trainshed.store.database import Transaction
from trainshed.store.tables import ArtifactRow, JobRow, SolverRow, TrainingJobRow
from trainshed.trainers.registry import TRAINERS

OTHER_GENERATION = "other-generation/"
"""Holds the blobs of the checkpoint that a job can go back to. Nobody is shown it."""

_EXIST = select(
    exists().where(
        ArtifactRow.job_id == bindparam("job_id"), ArtifactRow.path.startswith(bindparam("folder"))
    )
)


@dataclass(frozen=True)
class ModelFolder:
    files: Iterator[NamedBlob]
    finished_at: datetime


def replace(
    backend: Backend, tx: Transaction, job_id: str, folder: str, files: Mapping[str, Blob]
) -> list[str]:
    """Touches only the rows that differ, and returns the keys of those that it dropped."""
    old = contents(tx, job_id, folder)
    dropped = {path: blob for path, blob in old.items() if files.get(path) != blob}
    if dropped:
        paths = literal([folder + path for path in dropped], ARRAY(Text))
        tx.connection().execute(
            delete(ArtifactRow).filter_by(job_id=job_id).where(ArtifactRow.path == any_(paths))
        )
    keys = [blob.key for blob in dropped.values()]
    blobs.release(backend, tx, keys)
    quotas.record_artifacts(tx, job_id, -sum(blob.size for blob in dropped.values()))
    add(tx, job_id, folder, {path: blob for path, blob in files.items() if old.get(path) != blob})
    return keys


def add(tx: Transaction, job_id: str, folder: str, files: Mapping[str, Blob]) -> None:
    if files:
        blobs.adopt(tx, [blob.key for blob in files.values()])
        rows = [{"job_id": job_id, "path": folder + path, **blob.columns} for path, blob in files.items()]
        tx.execute(insert(ArtifactRow), rows)
        quotas.record_artifacts(tx, job_id, sum(blob.size for blob in files.values()))


def exist(tx: Transaction, job_id: str, folder: Folder) -> bool:
    return bool(tx.connection().scalar(_EXIST, {"job_id": job_id, "folder": folder.value}))


def contents(tx: Transaction, job_id: str, folder: str) -> dict[str, Blob]:
    rows = tx.connection().execute(select(ArtifactRow).where(_in(job_id, folder)))
    return {row.path.removeprefix(folder): Blob.of(row) for row in rows}


def list_(backend: Backend, caller: Caller, job_id: str, query: PageQuery) -> Page[Artifact]:
    with backend.transaction() as tx:
        job = access.readable(tx, caller, TrainingJobRow, job_id)
        return pages.page(tx, _published(job), query, [ArtifactRow.path], Artifact)


def content(backend: Backend, caller: Caller, job_id: str, path: str) -> NamedBlob:
    with backend.transaction() as tx:
        return _named_blob(tx, access.readable(tx, caller, TrainingJobRow, job_id), path)


def require_model(job: JobRow) -> None:
    if not job.state.is_final:
        raise Conflict(f"The job is {job.state}, and has no model yet. Wait for it.", code="not_finished")
    if not job.has_model:
        raise NotFound(f"The job ended as {job.state} and left no model.", code="no_model")


def model(backend: Backend, caller: Caller, job_id: str) -> NamedBlob | ModelFolder:
    with backend.transaction() as tx:
        job = access.readable(tx, caller, TrainingJobRow, job_id)
        require_model(job)
        if name := TRAINERS[tx.get_one(SolverRow, job.solver_id).spec["trainer"]].model_file:
            return _named_blob(tx, job, Folder.MODEL + name)
        assert job.finished_at is not None
        return ModelFolder(_model_files(backend, job_id), job.finished_at)


def _model_files(backend: Backend, job_id: str) -> Iterator[NamedBlob]:
    query = PageQuery(limit=1000)
    while True:
        with backend.transaction() as tx:
            files = select(ArtifactRow).where(_in(job_id, Folder.MODEL))
            rows, query.cursor = pages.fetch(tx, files, query, [ArtifactRow.path])
        if not rows:
            raise NotFound(f"The job {job_id} was deleted during the download.")
        yield from (NamedBlob(row.path.removeprefix(Folder.MODEL), Blob.of(row)) for row in rows)
        if query.cursor is None:
            return


def _named_blob(tx: Transaction, job: JobRow, path: str) -> NamedBlob:
    row = tx.scalar(_published(job).where(ArtifactRow.path == path))
    if row is None:
        raise NotFound(f"The job has no artifact {path}. Its /artifacts lists those it has.")
    return NamedBlob(path.rpartition("/")[2], Blob.of(row))


def _published(job: JobRow) -> Select[ArtifactRow]:
    """A rank's model stays hidden until every rank has succeeded."""
    rows = select(ArtifactRow).where(
        ArtifactRow.job_id == job.id, ~ArtifactRow.path.startswith(OTHER_GENERATION)
    )
    return rows if job.has_model else rows.where(~ArtifactRow.path.startswith(Folder.MODEL))


def _in(job_id: str, folder: str) -> ColumnElement[bool]:
    return (ArtifactRow.job_id == job_id) & ArtifactRow.path.startswith(folder)
