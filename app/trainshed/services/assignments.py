"""What a worker is told of a rank that it has claimed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from trainshed.domain.errors import JobFailure
from trainshed.domain.resources import Resources
from trainshed.services import artifacts, datafiles, datasets, imports, leases, secrets, solvers, uses
from trainshed.services.artifacts import Folder
from trainshed.services.backend import Backend
from trainshed.services.blobs import Blob, NamedBlob
from trainshed.services.datasets import Contents, Preparation
from trainshed.services.imports import Import
from trainshed.services.leases import Claim
from trainshed.services.recipes import Ingredients
from trainshed.store.database import Transaction
from trainshed.store.tables import DatafileRow, DatasetRow, JobRow, SolverRow
from trainshed.store.tables.datafiles import ImportRow
from trainshed.store.tables.predictions import PredictionRow
from trainshed.trainers.registry import SPEC, TRAINERS

Model = NamedBlob | Mapping[str, Blob]
"""An upload, which may be an archive, or the files of a job's model."""


@dataclass(frozen=True)
class Training:
    ingredients: Ingredients
    data: Contents | None
    init: Model | None


@dataclass(frozen=True)
class Predicting:
    ingredients: Ingredients
    """Those that trained the model."""
    model: Mapping[str, Blob]
    datafiles: Mapping[str, NamedBlob]
    """By id, in the request's order."""
    top_k: int


Work = Training | Preparation | Predicting | Import


@dataclass(frozen=True)
class Assignment:
    realm: str
    """Whose caches it may use: its user's, kept apart for each other user whose code they run."""
    nodes: int
    resources: Resources
    work: Work
    checkpoint: Mapping[str, Blob]
    secrets: Mapping[str, str] = field(repr=False)


def load(backend: Backend, claim: Claim) -> Assignment:
    with backend.transaction() as tx:
        job, _ = leases.hold(tx, claim)
        solver = tx.get(SolverRow, job.solver_id) if job.solver_id else None
        resumes = job.attempt > 1 or job.retry_of is not None
        checkpoint = artifacts.contents(tx, job.id, Folder.CHECKPOINT) if resumes else {}
        work, variables = _work(backend, tx, job), secrets.for_job(backend, tx, job)
        return Assignment(_realm(tx, job, solver), job.nodes, Resources.of(job), work, checkpoint, variables)


def _realm(tx: Transaction, job: JobRow, solver: SolverRow | None) -> str:
    authors = [solver.user_id] if solver else []
    if isinstance(job, PredictionRow):
        trained = tx.get_one(JobRow, job.training_job_id)
        authors = [trained.user_id, tx.get_one(SolverRow, trained.solver_id).user_id]
    return "+".join(dict.fromkeys([job.user_id, *authors]))


def _work(backend: Backend, tx: Transaction, job: JobRow) -> Work:
    if isinstance(job, ImportRow):
        return imports.work(backend, job)
    if isinstance(job, DatasetRow):
        return datasets.preparation(tx, job)
    if isinstance(job, PredictionRow):
        return _predicting(tx, job)
    dataset = tx.get_one(DatasetRow, job.dataset_id) if job.dataset_id else None
    return Training(ingredients(tx, job), datasets.contents(tx, dataset) if dataset else None, _init(tx, job))


def ingredients(tx: Transaction, job: JobRow) -> Ingredients:
    """Those of a training job."""
    spec = SPEC.validate_python(tx.get_one(SolverRow, job.solver_id).spec)
    dataset = tx.get_one(DatasetRow, job.dataset_id) if job.dataset_id else None
    files = [tx.get_one(DatafileRow, id) for id in TRAINERS[spec.trainer].datafiles(spec).values()]
    return solvers.Inputs(files, dataset).ingredients(spec, job.params)


def _init(tx: Transaction, job: JobRow) -> Model | None:
    if job.init is None:
        return None
    if (source := job.init["job_id"]) is None:
        return datafiles.named_blob(tx.get_one(DatafileRow, job.init["datafile_id"]))
    return _model(tx, source, "init")


def _predicting(tx: Transaction, job: PredictionRow) -> Predicting:
    by_id = {file.id: datafiles.named_blob(file) for file in uses.used_by(tx, job, DatafileRow)}
    return Predicting(
        ingredients(tx, tx.get_one(JobRow, job.training_job_id)),
        _model(tx, job.training_job_id, "training_job_id"),
        {id: by_id[id] for id in job.datafile_ids},
        job.top_k,
    )


def _model(tx: Transaction, job_id: str, field: str) -> Mapping[str, Blob]:
    if model := artifacts.contents(tx, job_id, Folder.MODEL):
        return model
    raise JobFailure("input_failed", f"The job {job_id}, which `{field}` names, left no model.")
