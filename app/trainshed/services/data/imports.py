"""Imports: datafiles that a worker fetches from a URL."""

from contextlib import suppress

from httpx import URL
from pydantic import TypeAdapter, ValidationError

from trainshed.control_plane.work import Import
from trainshed.domain import addresses
from trainshed.domain.ids import new_id
from trainshed.schemas.datafiles import Datafile, FileName, ImportRequest
from trainshed.services.common import access, vault
from trainshed.services.common.backend import Backend
from trainshed.services.common.idempotency import Once
from trainshed.services.data import datafiles
from trainshed.services.jobs import scheduling, transitions
from trainshed.services.storage import quotas
from trainshed.store.database import Transaction
from trainshed.store.tables.datafiles import DatafileRow, ImportRow

_FILE_NAME: TypeAdapter[str] = TypeAdapter(FileName)


def create(backend: Backend, once: Once, request: ImportRequest) -> Datafile:
    url = addresses.parse_url(request.url)

    def insert_rows(tx: Transaction) -> Datafile:
        common = {
            "id": new_id("df"),
            "name": request.name or _last_segment(url),
            **access.ownership(backend, once.caller, request.visibility),
        }
        row = DatafileRow(**common)
        job = ImportRow(**common, url=addresses.shown(url), expected_sha256=request.sha256, service_slots=1)
        if job.url != request.url:
            vault.seal(backend, job, request.url)
        tx.add(row)
        transitions.enqueue(tx, job)
        return datafiles.document(row, job)

    datafile = once.create(
        backend, request, Datafile, insert_rows, lambda: quotas.require_room(backend, once.caller)
    )
    scheduling.place_waiting_jobs(backend)
    return datafile


def work(backend: Backend, job: ImportRow) -> Import:
    return Import(vault.unseal(backend, job) if job.sealed else job.url, job.name, job.expected_sha256)


def _last_segment(url: URL) -> str | None:
    with suppress(ValidationError):
        return _FILE_NAME.validate_python(url.path.rpartition("/")[2])
    return None
