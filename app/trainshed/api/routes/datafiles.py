from typing import Annotated

from fastapi import Query, Request, Response

from trainshed.api import downloads, uploads
from trainshed.api.dependencies import CreateOnce, PathText, TheBackend, TheCaller, Wait, created
from trainshed.api.routing import resource_router
from trainshed.schemas.common import Page
from trainshed.schemas.datafiles import Datafile, DatafileQuery, UploadQuery
from trainshed.services import datafiles

router = resource_router("datafiles")

_RAW_BODY = {
    "required": True,
    "content": {downloads.BYTES: {"schema": {"type": "string", "format": "binary"}}},
}


@router.post("", status_code=201, openapi_extra={"requestBody": _RAW_BODY})
async def upload_datafile(
    backend: TheBackend,
    once: CreateOnce,
    query: Annotated[UploadQuery, Query()],
    request: Request,
    response: Response,
) -> Datafile:
    """The body is the file, whatever its content type, or a form with one file, as from `curl -F`."""
    return created(request, response, await uploads.receive(backend, once, query, request))


@router.get("")
def list_datafiles(
    backend: TheBackend, caller: TheCaller, query: Annotated[DatafileQuery, Query()]
) -> Page[Datafile]:
    return datafiles.list_(backend, caller, query)


@router.get("/{id}")
def get_datafile(backend: TheBackend, caller: TheCaller, id: PathText, wait: Wait = 0) -> Datafile:
    """An upload is ready from the start, so `wait` never has to hold this request."""
    return datafiles.get(backend, caller, id)


@router.get("/{id}/content", **downloads.documented_as(downloads.BYTES))
def download_datafile(
    backend: TheBackend, caller: TheCaller, id: PathText, wanted: downloads.Range = None
) -> Response:
    return downloads.file(backend, datafiles.content(backend, caller, id), wanted)


@router.delete("/{id}", status_code=204)
def delete_datafile(backend: TheBackend, caller: TheCaller, id: PathText) -> None:
    """409 while a dataset, solver or job names it."""
    datafiles.delete(backend, caller, id)
