from typing import Annotated

from fastapi import Query

from trainshed.api.http.dependencies import PathText, TheBackend, TheCaller
from trainshed.api.http.problems import refusals
from trainshed.api.http.routing import resource_router
from trainshed.schemas.common import Page, PageQuery
from trainshed.schemas.workers import Worker
from trainshed.services.fleet import workers

router = resource_router("workers")


@router.get("", responses=refusals(403))
def list_workers(
    backend: TheBackend, caller: TheCaller, query: Annotated[PageQuery, Query()]
) -> Page[Worker]:
    """For admins. A worker stays listed for a day after it has gone."""
    return workers.list_(backend, caller, query)


@router.get("/{id}", responses=refusals(403))
def get_worker(backend: TheBackend, caller: TheCaller, id: PathText) -> Worker:
    """For admins: what it offers, and how much of that is free."""
    return workers.get(backend, caller, id)


@router.post("/{id}/drain", responses=refusals(409))
def drain_worker(backend: TheBackend, caller: TheCaller, id: PathText) -> Worker:
    """For admins. It checkpoints its jobs, hands them back, and takes no more until it is restarted."""
    return workers.request_drain(backend, caller, id)
