"""Datafiles: uploaded bytes, which never change."""

import time

from trainshed.domain.errors import InvalidInput, TooLarge
from trainshed.domain.ids import new_id
from trainshed.schemas.common import Page
from trainshed.schemas.datafiles import Datafile, DatafileQuery, UploadQuery
from trainshed.services import access, blobs, pages, uses
from trainshed.services.access import Caller
from trainshed.services.backend import Backend
from trainshed.services.blobs import Blob
from trainshed.services.idempotency import Once
from trainshed.store.database import Transaction
from trainshed.store.tables import DatafileRow


class _UploadedContent(UploadQuery):
    sha256: str


def check_size(backend: Backend, size: int) -> None:
    if size > (limit := backend.settings.max_upload_bytes):
        raise TooLarge(f"A datafile holds at most {limit} bytes (TRAINSHED_MAX_UPLOAD_BYTES). Split it up.")


class DatafileUpload:
    """Takes a datafile's bytes piece by piece. No datafile exists until `finish` returns."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._upload = blobs.Upload(backend, "datafiles")
        self._renewed_at = time.monotonic()

    def write(self, data: bytes) -> None:
        check_size(self._backend, self._upload.size + len(data))
        self._upload.write(data)
        if time.monotonic() - self._renewed_at > self._backend.settings.blob_grace_seconds / 4:
            with self._backend.transaction() as tx:
                blobs.release(self._backend, tx, [self._upload.key])  # pushes the sweeper's visit back
            self._renewed_at = time.monotonic()

    def finish(self, once: Once, query: UploadQuery) -> Datafile:
        if not self._upload.size:
            raise InvalidInput("body", "is empty; send the file's bytes, as with `curl --data-binary @FILE`")
        blob = self._upload.commit()

        def insert_rows(tx: Transaction) -> Datafile:
            blobs.adopt(tx, [blob.key])
            owner = access.ownership(self._backend, once.caller, query.visibility)
            row = DatafileRow(id=new_id("df"), name=query.name, **owner, **blob.columns)
            tx.add(row)
            tx.flush()
            return Datafile.model_validate(row)

        content = _UploadedContent(name=query.name, visibility=query.visibility, sha256=blob.sha256)
        return once.create(self._backend, content, Datafile, insert_rows)

    def abort(self) -> None:
        self._upload.abort()


def get(backend: Backend, caller: Caller, id: str) -> Datafile:
    with backend.transaction() as tx:
        return Datafile.model_validate(access.readable(tx, caller, DatafileRow, id))


def content(backend: Backend, caller: Caller, id: str) -> blobs.NamedBlob:
    with backend.transaction() as tx:
        return named_blob(access.readable(tx, caller, DatafileRow, id))


def named_blob(row: DatafileRow) -> blobs.NamedBlob:
    return blobs.NamedBlob(row.name or row.id, Blob.of(row))


def list_(backend: Backend, caller: Caller, query: DatafileQuery) -> Page[Datafile]:
    rows = access.listable(caller, DatafileRow, query)
    if query.sha256:
        rows = rows.where(DatafileRow.sha256 == query.sha256.lower())
    with backend.transaction() as tx:
        return pages.page(tx, rows, query, [DatafileRow.seq], Datafile, descending=True)


def delete(backend: Backend, caller: Caller, id: str) -> None:
    with backend.transaction() as tx:
        row = access.changeable(tx, caller, DatafileRow, id)
        uses.lock_unused(tx, row)
        uses.remove(tx, row)
        blobs.release(backend, tx, [row.blob_key])
