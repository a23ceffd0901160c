"""What a worker is told of a rank that it has claimed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import select

from trainshed.domain.datasets import DatasetFormat
from trainshed.services import artifacts, datafiles, leases, solvers
from trainshed.services.artifacts import Folder
from trainshed.services.backend import Backend
from trainshed.services.blobs import Blob, NamedBlob
from trainshed.services.leases import Claim
from trainshed.services.recipes import Ingredients
from trainshed.store.database import Transaction
from trainshed.store.tables import DatafileRow, DatasetRow, JobRow, SolverRow, UseRow
from trainshed.trainers.registry import SPEC


@dataclass(frozen=True)
class Training:
    ingredients: Ingredients
    splits: Mapping[str, Blob]
    """A tar for each split of the dataset."""


@dataclass(frozen=True)
class Preparation:
    format: DatasetFormat
    splits: Mapping[str, Sequence[NamedBlob]]
    test_fraction: float | None
    seed: int


@dataclass(frozen=True)
class Assignment:
    user_id: str
    nodes: int
    cpus: float
    work: Training | Preparation
    checkpoint: Mapping[str, Blob]


def load(backend: Backend, claim: Claim) -> Assignment:
    with backend.transaction() as tx:
        job, _ = leases.hold(tx, claim)
        used = (
            select(DatafileRow)
            .join(UseRow, UseRow.used_id == DatafileRow.id)
            .where(UseRow.holder_id == job.id)
        )
        files = list(tx.scalars(used))
        work = _preparation(job, files) if isinstance(job, DatasetRow) else _training(tx, job, files)
        checkpoint = artifacts.contents(tx, job.id, Folder.CHECKPOINT) if job.attempt > 1 else {}
        return Assignment(job.user_id, job.nodes, job.millicpus / 1000, work, checkpoint)


def _training(tx: Transaction, job: JobRow, files: list[DatafileRow]) -> Training:
    spec = SPEC.validate_python(tx.get_one(SolverRow, job.solver_id).spec)
    dataset = tx.get_one(DatasetRow, job.dataset_id) if job.dataset_id else None
    tars = artifacts.contents(tx, dataset.id, Folder.MODEL) if dataset else {}
    splits = {name.removesuffix(".tar"): blob for name, blob in tars.items()}
    return Training(solvers.Inputs(files, dataset).ingredients(spec, job.params), splits)


def _preparation(dataset: DatasetRow, files: list[DatafileRow]) -> Preparation:
    by_id = {row.id: datafiles.named_blob(row) for row in files}
    splits = {name: [by_id[id] for id in split["datafile_ids"]] for name, split in dataset.splits.items()}
    return Preparation(dataset.format, splits, dataset.test_fraction, dataset.seed)
