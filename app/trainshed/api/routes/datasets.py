from typing import Annotated

from fastapi import Depends, Query, Request, Response

from trainshed.api.http import waiting
from trainshed.api.http.dependencies import (
    CreateOnce,
    IfMatch,
    PathText,
    TheBackend,
    TheCaller,
    Wait,
    created,
    tagged,
)
from trainshed.api.http.problems import refusals
from trainshed.api.http.routing import resource_router
from trainshed.api.streaming import downloads, log_responses
from trainshed.domain.states import JobKind
from trainshed.schemas.common import Page, Readiness, ResourceQuery
from trainshed.schemas.datasets import Dataset, DatasetRequest
from trainshed.schemas.patches import DatasetPatch
from trainshed.services.data import datasets
from trainshed.services.jobs import control

router = resource_router("datasets")


@router.post("", status_code=201, responses=refusals(404, 409))
def create_dataset(
    backend: TheBackend, once: CreateOnce, body: DatasetRequest, request: Request, response: Response
) -> Dataset:
    """It is `pending` until a worker has checked and split it. Jobs may name it at once."""
    return created(request, response, datasets.create(backend, once, body))


@router.get("")
def list_datasets(
    backend: TheBackend, caller: TheCaller, query: Annotated[ResourceQuery, Query()]
) -> Page[Dataset]:
    """Newest first. They are your own, unless `user_id` or `scope` says otherwise."""
    return datasets.list_(backend, caller, query)


@router.get("/{id}")
async def get_dataset(
    backend: TheBackend,
    caller: TheCaller,
    id: PathText,
    request: Request,
    response: Response,
    wait: Wait = 0,
) -> Dataset:
    """With `wait`, it answers once the dataset is `ready` or has `failed`."""
    dataset = await waiting.long_poll(
        request,
        id,
        lambda: datasets.get(backend, caller, id),
        lambda found: found.state is not Readiness.PENDING,
        wait,
    )
    return tagged(response, dataset)


@router.patch("/{id}")
def edit_dataset(
    backend: TheBackend,
    caller: TheCaller,
    id: PathText,
    body: DatasetPatch,
    versions: IfMatch,
    response: Response,
) -> Dataset:
    """Rename or share it. Its datafiles keep their own visibility."""
    return tagged(response, datasets.edit(backend, caller, id, body, versions))


@router.delete("/{id}", status_code=204, responses=refusals(409))
def delete_dataset(backend: TheBackend, caller: TheCaller, id: PathText, versions: IfMatch) -> None:
    """409 while a worker prepares it, or a solver, job or sweep names it."""
    datasets.delete(backend, caller, id, versions)


@router.post("/{id}/cancel", responses=refusals(409))
def cancel_dataset(
    backend: TheBackend, caller: TheCaller, id: PathText, versions: IfMatch, response: Response
) -> Dataset:
    """Stops its preparation, after which it is `failed`."""
    control.cancel(backend, caller, JobKind.PREPARATION, id, versions)
    return tagged(response, datasets.get(backend, caller, id))


@router.get("/{id}/logs/{stream}", **downloads.documented_as(log_responses.TEXT))
def read_dataset_log(request: Annotated[log_responses.LogRequest, Depends()]) -> Response:
    """What its preparation printed."""
    return request.respond(JobKind.PREPARATION)
