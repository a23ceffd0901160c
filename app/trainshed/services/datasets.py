"""Datasets, each prepared from datafiles by a job of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from trainshed.domain.datasets import DatasetFacts, DatasetFormat, DatasetSummary
from trainshed.domain.ids import new_id
from trainshed.domain.splitting import splits_after_carving
from trainshed.domain.states import JobState
from trainshed.schemas.common import Page, Readiness, ResourceQuery
from trainshed.schemas.datasets import Dataset, DatasetRequest
from trainshed.services import access, artifacts, jobs, pages, scheduling, transitions, uses
from trainshed.services.access import Caller
from trainshed.services.artifacts import Folder
from trainshed.services.backend import Backend
from trainshed.services.blobs import Blob, NamedBlob
from trainshed.services.datafiles import named_blob
from trainshed.services.idempotency import Once
from trainshed.store.database import Transaction
from trainshed.store.tables import DatafileRow, DatasetRow

_SUMMARY = TypeAdapter(DatasetSummary)
_READINESS = {
    JobState.SUCCEEDED: Readiness.READY,
    JobState.FAILED: Readiness.FAILED,
    JobState.CANCELLED: Readiness.FAILED,
}


@dataclass(frozen=True)
class Preparation:
    """The work of a dataset's own job."""

    format: DatasetFormat
    splits: Mapping[str, Sequence[NamedBlob]]
    test_fraction: float | None
    seed: int


@dataclass(frozen=True)
class Contents:
    """What a worker needs to give a ready dataset to a job."""

    tars: Mapping[str, Blob]


def create(backend: Backend, once: Once, request: DatasetRequest) -> Dataset:
    def insert_rows(tx: Transaction) -> Dataset:
        datafiles = [
            access.usable(tx, once.caller, DatafileRow, id, f"splits.{name}.datafile_ids.{index}")
            for name, split in request.splits.items()
            for index, id in enumerate(split.datafile_ids)
        ]
        row = DatasetRow(
            id=new_id("ds"),
            service_slots=1,
            **request.model_dump(exclude={"visibility"}),
            **access.ownership(backend, once.caller, request.visibility),
        )
        transitions.enqueue(tx, row, waiting_for=uses.first_pending(tx, datafiles))
        uses.record(tx, row, datafiles)
        return _document(row)

    dataset = once.create(backend, request, Dataset, insert_rows)
    scheduling.place_waiting_jobs(backend)
    return dataset


def get(backend: Backend, caller: Caller, id: str) -> Dataset:
    with backend.transaction() as tx:
        return _document(access.readable(tx, caller, DatasetRow, id))


def list_(backend: Backend, caller: Caller, query: ResourceQuery) -> Page[Dataset]:
    with backend.transaction() as tx:
        rows = access.listable(caller, DatasetRow, query)
        found, cursor = pages.fetch(tx, rows, query, [DatasetRow.seq], descending=True)
        return Page(items=[_document(row) for row in found], next_cursor=cursor)


def delete(backend: Backend, caller: Caller, id: str, versions: jobs.Versions) -> None:
    with backend.transaction() as tx:
        jobs.remove(backend, tx, access.changeable(tx, caller, DatasetRow, id), versions)


def preparation(tx: Transaction, row: DatasetRow) -> Preparation:
    by_id = {file.id: named_blob(file) for file in uses.used_by(tx, row, DatafileRow)}
    splits = {name: [by_id[id] for id in split["datafile_ids"]] for name, split in row.splits.items()}
    return Preparation(row.format, splits, row.test_fraction, row.seed)


def contents(tx: Transaction, row: DatasetRow) -> Contents:
    tars = artifacts.contents(tx, row.id, Folder.MODEL)
    return Contents({name.removesuffix(".tar"): blob for name, blob in tars.items()})


def facts(row: DatasetRow) -> DatasetFacts:
    splits = splits_after_carving(row.splits, row.test_fraction)
    summary = _SUMMARY.validate_python(row.result) if row.state is JobState.SUCCEEDED else None
    return DatasetFacts(row.format, splits, summary)


def _document(row: DatasetRow) -> Dataset:
    summary = facts(row).summary or DatasetSummary(counts={})
    return Dataset.from_row(
        row,
        state=_READINESS.get(row.state, Readiness.PENDING),
        labels=summary.labels,
        counts=summary.counts,
        warnings=summary.warnings,
    )
